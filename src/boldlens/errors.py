"""Errors that a user can fix, which are printed without a traceback. All others are bugs."""

import difflib
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

_MAX_LISTED_ERRORS = 25

printed_errors: list[str] = []  # appended to by `show`


class UserError(Exception):
    """An invalid input or setting.

    Parameters
    ----------
    cause : str
        What is wrong, and how to fix it.
    path : str or Path, optional
        The invalid file, which prefixes the message.
    """

    def __init__(self, cause: str, path: str | Path = "") -> None:
        super().__init__(f"{path}: {cause}" if path else cause)
        self.cause = cause
        self.path = str(path)


class UnusableRunError(UserError):
    """An error in one run, which is excluded without stopping the study."""


class ErrorCollector:
    """Collects user errors in order to report them together, grouped by cause."""

    def __init__(self) -> None:
        self._paths_by_cause: dict[str, dict[str, None]] = {}  # the inner dict is an ordered set

    def __bool__(self) -> bool:
        return bool(self._paths_by_cause)

    def add(self, cause: str, path: str | Path = "") -> None:
        """Record an error."""
        self._paths_by_cause.setdefault(cause, {})[str(path)] = None

    @contextmanager
    def collect(self) -> Iterator[None]:
        """Record and suppress a `UserError` that the block raises."""
        try:
            yield
        except _CombinedError as error:
            for cause, paths in error.collector._paths_by_cause.items():
                self._paths_by_cause.setdefault(cause, {}).update(paths)
        except UserError as error:
            self.add(error.cause, error.path)

    def format_messages(self) -> list[str]:
        """Return one message per cause, with its first path and the count of further paths."""
        messages = []
        for cause, (first_path, *other_paths) in self._paths_by_cause.items():
            location = f"{first_path} (and {len(other_paths)} more)" if other_paths else first_path
            messages.append(str(UserError(cause, location)))
        return messages

    def raise_any(self) -> None:
        """Raise the recorded errors as one `UserError`, if there are any."""
        if self:
            raise self.as_error()

    def as_error(self) -> UserError:
        """Combine the recorded errors into one `UserError`."""
        return _CombinedError(self)


class _CombinedError(UserError):
    def __init__(self, collector: ErrorCollector) -> None:
        lines = messages = collector.format_messages()
        if len(messages) > 1:
            lines = [f"{len(messages)} problems:"]
            lines += [f"- {message}" for message in messages[:_MAX_LISTED_ERRORS]]
            if len(messages) > _MAX_LISTED_ERRORS:
                lines.append(f"- and {len(messages) - _MAX_LISTED_ERRORS} more")
        super().__init__("\n".join(lines))
        self.collector = collector


def make_truncation_error(path: Path) -> UnusableRunError:
    """Return the error for an image that is shorter than its header declares."""
    return UnusableRunError(
        "the file is truncated: shorter than its header declares. Fetch it again.", path
    )


def format_truncated_list(values: Iterable[object], max_count: int = 8) -> str:
    """Join the first `max_count` values and count the remainder, as in "a, b and 3 more"."""
    texts = [str(value) for value in values]
    suffix = f" and {len(texts) - max_count} more" if len(texts) > max_count else ""
    return ", ".join(texts[:max_count]) + suffix


def suggest_closest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence with the closest match for `name`, or with `valid_names` if none."""
    choices = {choice.casefold(): choice for choice in valid_names if choice}
    matches = difflib.get_close_matches(name.casefold(), choices, n=1)
    if matches:
        return f"Did you mean '{choices[matches[0]]}'?"
    return f"Choose from: {format_truncated_list(choices.values(), 20)}."


def print_error(message: str) -> None:
    """Print a fatal error message to stderr, and record it in `printed_errors`."""
    printed_errors.append(message)
    print(f"\nboldlens stopped. {message}\n", file=sys.stderr, flush=True)
