"""Filter runs by `tasks`, `sessions` and `runs`, in the same way for every layout."""

import re
from collections.abc import Callable, Iterable, Sequence

from boldlens.errors import UserError, format_truncated_list
from boldlens.io.sheets import normalise_column_name


def filter_runs[T](
    runs: Sequence[T],
    setting: str,
    requested: Sequence[str],
    list_names: Callable[[T], Iterable[str]],
) -> list[T]:
    """Select the runs for which `list_names` includes a `requested` name; all if there is none.

    Raise a UserError that names `setting` if a requested name matches no run.
    """
    if not requested or not runs:
        return list(runs)
    run_keys = [{_normalize_name(name) for name in list_names(run)} for run in runs]
    present_keys = set().union(*run_keys)
    for value in requested:
        if _normalize_name(value) not in present_keys:
            names = sorted({next(iter(list_names(run))) for run in runs} - {""})
            raise UserError(
                f"`{setting}` names '{value}', which no run has. Found: "
                f"{format_truncated_list(names) or 'none'}."
            )
    requested_keys = {_normalize_name(value) for value in requested}
    return [run for run, keys in zip(runs, run_keys, strict=True) if keys & requested_keys]


def _normalize_name(name: str) -> str:
    """Make 1 (as YAML parses 01) equal ses-01, and year_2 equal BIDS's ses-Year2."""
    return normalise_column_name(re.sub(r"^(?:(?:task|ses|run)-)?0*(?=.)", "", name.casefold()))
