"""The search spaces of hyperparameters."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class SearchRange:
    """A range to search. It holds integers if `low` and `high` are both integers."""

    low: float
    high: float
    log: bool = False
    step: int = 1


SearchSpace = Mapping[
    str, SearchRange | tuple
]  # by setting name; a tuple lists categorical choices


def extend_search_space(space: SearchSpace, recipe: Mapping[str, Any]) -> SearchSpace:
    """Extend a paper's ranges to include the values of a tuned recipe.

    The range of `learning_rate` is replaced, since a short schedule needs higher rates.
    """
    adapted = dict(space)
    for name, values in space.items():
        if name == "learning_rate":
            adapted[name] = SearchRange(recipe[name] / 30, 3 * recipe[name], log=True)
        elif isinstance(values, SearchRange):
            low, high = min(values.low, recipe[name]), max(values.high, recipe[name])
            adapted[name] = replace(values, low=low, high=high)
    return adapted
