"""The folds of a scikit-learn splitter, or of a list of splits."""

from typing import Any

import numpy as np

from boldlens.cohort.folds import REPEAT_SEPARATOR
from boldlens.errors import UserError
from boldlens.io import limits


def is_splitter(value: Any) -> bool:
    """Return whether `value` is a splitter or an iterable of splits, not a setting of `folds`."""
    return not isinstance(value, str) and (hasattr(value, "split") or hasattr(value, "__iter__"))


def assign_split_folds(cv: Any, labels: np.ndarray, groups: Any, mask: np.ndarray) -> list[str]:
    """Name each subject's folds, one per repeat, as `Subject.fold` holds them.

    Parameters
    ----------
    cv : splitter, or list of pairs of training and test indices
        A splitter is applied to the subjects in `mask`. Indices refer to all subjects.
    labels, groups, mask : arrays with a value per subject, in the caller's order
        `groups` may be None.
    """
    included = np.flatnonzero(mask)
    splits = cv
    if hasattr(cv, "test_fold"):  # a PredefinedSplit has a fold for every subject
        splits = cv.split()
    elif hasattr(cv, "split"):
        arguments = [included[:, None], labels[mask]]
        if "Group" in type(cv).__name__ and groups is None:
            raise UserError(f"{type(cv).__name__} requires `groups`.")
        arguments += [groups[mask]] if "Group" in type(cv).__name__ else []
        splits = ((included[train], included[test]) for train, test in cv.split(*arguments))
    repeats: list[np.ndarray] = []
    for train, test in splits:
        if not repeats or repeats[-1][mask].all():
            repeats.append(np.zeros(len(mask), int))
        folds, is_test, is_training = repeats[-1], *np.zeros((2, len(mask)), bool)
        is_test[test], is_training[train] = True, True
        if folds[is_test & mask].any() or (is_test == is_training)[mask].any():
            break
        folds[is_test & mask] = folds.max() + 1
        limits.check_limit(len(repeats), 100, "repeats in `cv`")
    else:
        if repeats and repeats[-1][mask].all():
            return [REPEAT_SEPARATOR.join(map(str, row)) for row in np.transpose(repeats)]
    raise UserError(
        "`cv` must test every subject once per repeat, and train on all others, as KFold, "
        "GroupKFold and RepeatedStratifiedKFold do. ShuffleSplit and TimeSeriesSplit do not. For "
        "one split, use `holdout`."
    )
