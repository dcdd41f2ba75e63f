"""Progress bars for the long steps of the Python interface."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

lazy from tqdm import tqdm

_DELAY_SECONDS = 2  # a shorter step shows nothing


@dataclass(frozen=True)
class Execution:
    """How a step runs. Neither field affects its result."""

    thread_count: int = 1
    shows_progress: bool = False

    @contextmanager
    def track_progress(self, description: str) -> Iterator[Callable[[float], None]]:
        """Yield a function that takes the completed fraction of a step."""
        if not self.shows_progress:
            yield lambda _: None
            return
        bar_format = "{desc}: {percentage:3.0f}% [{elapsed}<{remaining}]"
        with tqdm(desc=description, total=1, delay=_DELAY_SECONDS, bar_format=bar_format) as bar:
            yield lambda fraction: bar.update(min(fraction, 1) - bar.n)

    def track_items[T](self, items: Iterable[T], count: int, description: str) -> Iterator[T]:
        """Yield the `count` `items`, and show the progress through them."""
        with self.track_progress(description) as report:
            for index, item in enumerate(items, 1):
                yield item
                report(index / count)
