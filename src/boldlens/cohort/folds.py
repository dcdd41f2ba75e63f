"""Stratified splits of subjects that never divide a group, such as a family."""

import zlib
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from boldlens.cohort.outcome import Outcome
from boldlens.cohort.values import normalize_id
from boldlens.errors import UserError
from boldlens.io.seeds import derive_seed
from boldlens.io.sheets import parse_finite_float
from boldlens.settings import SplitSettings

REPEAT_SEPARATOR = "\x1f"  # between a subject's named folds, if a splitter has several repeats
# Of a continuous outcome. With finer strata, a few exclusions would move more subjects.
_MIN_HASHED_STRATUM_SIZE, _MAX_HASHED_STRATA = 12, 4


def assign_stratified_group_folds(
    subjects: pd.DataFrame, outcome: Outcome, fold_count: int, seed: int
) -> np.ndarray:
    """Assign groups of subjects to folds that are stratified by the outcome.

    Groups are assigned from largest to smallest, each to the fold with the fewest members of its
    strata. scikit-learn's StratifiedGroupKFold is similar, but is slow when most groups are single
    subjects. Sites are deliberately not stratified: balancing the classes within sites would copy
    each site's chance imbalance from the training to the test set, and raise scores on pure noise.

    Parameters
    ----------
    subjects : DataFrame with the columns label and group

    Returns
    -------
    ndarray of shape (len(subjects),)
        The fold of each row, from 0 to `fold_count` - 1.
    """
    row_groups, stratum_counts, order = _tabulate_groups(subjects, outcome, seed)
    stratum_fractions = stratum_counts / np.maximum(stratum_counts.sum(0), 1)
    fold_totals = np.zeros((fold_count, stratum_counts.shape[1]))
    group_folds = np.zeros(len(stratum_counts), int)
    for group in order:
        fold = np.lexsort((fold_totals.sum(1), fold_totals @ stratum_fractions[group]))[0]
        group_folds[group] = fold
        fold_totals[fold] += stratum_counts[group]
    return group_folds[row_groups]


def compute_stratified_order(subjects: pd.DataFrame, outcome: Outcome, seed: int) -> np.ndarray:
    """Order the groups at random, such that every contiguous range of the order is stratified.

    Parameters
    ----------
    subjects : DataFrame with the columns label and group

    Returns
    -------
    ndarray of shape (len(subjects),)
        The position of each row's group, between 0 and 1. About a fraction `f` of the rows has a
        position below `f`.
    """
    row_groups, stratum_counts, _ = _tabulate_groups(subjects, outcome, seed)
    order = np.random.default_rng(seed).permutation(len(stratum_counts))
    strata = pd.Series(stratum_counts[order].argmax(1))
    quantiles = (strata.groupby(strata).cumcount() + 0.5) / strata.map(strata.value_counts())
    order = order[np.argsort(quantiles.to_numpy(), kind="stable")]
    group_sizes = stratum_counts[order].sum(1)
    positions = np.zeros(len(stratum_counts))
    positions[order] = (group_sizes.cumsum() - group_sizes / 2) / len(subjects)
    return positions[row_groups]


def select_validation_subjects(
    subjects: pd.DataFrame, outcome: Outcome, fraction: float, seed: int
) -> np.ndarray:
    """Select a stratified validation set that consists of complete groups.

    Parameters
    ----------
    subjects : DataFrame with the columns label and group
    fraction : float
        The fraction of the rows to select. It is exceeded if a class would otherwise be absent.

    Returns
    -------
    ndarray of bool, shape (len(subjects),)
        True for the rows of the validation set.
    """
    row_groups, stratum_counts, _ = _tabulate_groups(subjects, outcome, seed)
    positions = np.zeros(len(stratum_counts))
    positions[row_groups] = compute_stratified_order(subjects, outcome, seed)
    order = positions.argsort()
    is_held_out = positions <= max(fraction, positions.min())
    for has_class in stratum_counts.T[: len(outcome.classes)] > 0:
        if not has_class[is_held_out].any():
            is_held_out[order[has_class[order].argmax()]] = True
    mask = is_held_out[row_groups]
    if not all(_has_all_classes(subjects["label"][rows], outcome) for rows in (mask, ~mask)):
        raise UserError(
            "A fold has too few training subjects to hold out a validation set with every class. "
            "Add subjects, or increase `folds`."
        )
    return mask


def assign_folds(subjects: pd.DataFrame, outcome: Outcome, settings: SplitSettings) -> pd.DataFrame:
    """Assign the subjects to cross-validation folds, once per seed.

    Parameters
    ----------
    subjects : DataFrame with the columns subject, label and group
        It also needs the column fold with `fold_file`, and the column site with `folds: site`.
        The optional columns family and person identify a group, in place of its subject IDs.

    Returns
    -------
    DataFrame
        One row per seed and subject, with the added columns seed and fold. Folds start at 1.
    """
    seeds = settings.get_repeat_seeds(is_fast_model=not settings.has_named_folds)
    if settings.fold_file:
        names = subjects["fold"].str.split(REPEAT_SEPARATOR, expand=True)
        folds = [
            _encode_named_folds(subjects.assign(fold=column), "fold", str(settings.fold_file))
            for _, column in names.items()
        ]
        folds = [folds[repeat % len(folds)] for repeat in range(len(seeds))]
    elif settings.folds == "site":
        folds = [_encode_named_folds(subjects, "site", "`folds: site`")] * len(seeds)
    else:
        folds = list(_iter_hashed_folds(subjects, outcome, settings.folds, seeds))
    table = subjects.iloc[np.tile(np.arange(len(subjects)), len(seeds))].reset_index(drop=True)
    return table.assign(seed=np.repeat(seeds, len(subjects)), fold=np.concatenate(folds) + 1)


def _iter_hashed_folds(
    subjects: pd.DataFrame, outcome: Outcome, fold_count: int, seeds: Iterable[int]
) -> Iterator[np.ndarray]:
    """Sort each stratum's groups by a hash of their identity, and cut it into equal parts.

    A subject's fold is then close to `fold_count` times its hash, whoever else is included, so
    that two studies share nearly all folds. Large groups cannot be balanced that way.
    """
    row_groups = pd.factorize(subjects["group"])[0]
    sizes = np.bincount(row_groups)
    labels = subjects["label"].to_numpy(float)
    by_group = pd.Series(labels).groupby(row_groups)
    if outcome.classes:  # groups with several classes form strata of their own
        strata = pd.factorize(by_group.min() * len(outcome.classes) + by_group.max(), sort=True)[0]
    else:
        stratum_count = np.clip(len(sizes) // _MIN_HASHED_STRATUM_SIZE, 1, _MAX_HASHED_STRATA)
        ranks = by_group.mean().rank(method="min").to_numpy(int) - 1
        strata = ranks * stratum_count // len(sizes)
    identities = pd.Series(_hash_identities(subjects)).groupby(row_groups).min().to_numpy()
    stratum_sizes = np.bincount(strata, sizes)
    # Each stratum rounds differently, so that their remainders go to different folds.
    phases = (np.arange(len(stratum_sizes)) + 0.5) / len(stratum_sizes)
    has_small_groups = sizes.max() == 1 or sizes.max() * fold_count * 4 <= len(subjects)

    for seed in seeds:
        order = np.lexsort((_mix_hashes(identities, derive_seed("folds", seed)), strata))
        sorted_sizes, sorted_strata = sizes[order], strata[order]
        starts = sorted_sizes.cumsum() - sorted_sizes
        starts = starts - (stratum_sizes.cumsum() - stratum_sizes)[sorted_strata]
        positions = (starts + phases[sorted_strata] * sorted_sizes) / stratum_sizes[sorted_strata]
        folds = (positions * fold_count).astype(int)[order.argsort()][row_groups]
        cell_count = len(np.unique(folds + fold_count * labels * bool(outcome.classes)))
        if has_small_groups and cell_count == fold_count * outcome.output_count:
            yield folds
        else:
            yield assign_stratified_group_folds(
                subjects, outcome, fold_count, derive_seed("folds", seed)
            )


def _hash_identities(subjects: pd.DataFrame) -> np.ndarray:
    """Hash each row's family if it has one, and otherwise its person's ID."""
    persons = subjects.get("person", subjects["subject"])
    families = subjects.get("family", [""] * len(subjects))
    keys = (
        family or normalize_id(str(person))
        for family, person in zip(families, persons, strict=True)
    )
    return np.array([zlib.crc32(key.encode()) for key in keys], np.uint64)


def _mix_hashes(hashes: np.ndarray, seed: int) -> np.ndarray:
    """Apply the finaliser of SplitMix64 (Steele et al. 2014), keyed by a 32-bit `seed`."""
    mixed = hashes | np.uint64(seed << 32)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(multiplier)
    return mixed ^ (mixed >> np.uint64(31))


def check_folds(folds: pd.DataFrame, outcome: Outcome, fold_count: int, qualifier: str) -> None:
    """Raise a UserError unless each fold has every class, and leaves enough of it for training.

    `qualifier` is inserted into the message, for example " after exclusions".
    """
    min_training_groups = 2 if outcome.classes else 5
    for _, split in folds.groupby("seed"):
        for name, members in _split_by_class(split, outcome).items():
            group_counts = members.groupby("fold")["group"].nunique()
            total = group_counts.sum()
            if len(group_counts) < fold_count or total - group_counts.max() < min_training_groups:
                group_note = f" in {total} groups" if total < len(members) else ""
                raise UserError(
                    f"Too few subjects for {fold_count} folds{qualifier}: {name} has "
                    f"{len(members)}{group_note}, and is in {len(group_counts)} of the folds. Each "
                    "fold must contain every class, and leave two of each for training. Add "
                    "subjects, or change `folds`, `groups` or `fold_file`."
                )


def check_site_folds(
    folds: pd.DataFrame, outcome: Outcome, fold_count: int, qualifier: str
) -> None:
    """Check leave-one-site-out folds. A site may lack a class if the others have enough of it."""
    if folds["fold"].nunique() < fold_count:
        raise UserError(f"A site has no subjects{qualifier}. Exclude it with `select`.")
    for name, members in _split_by_class(folds, outcome).items():
        group_counts = members.groupby("fold")["group"].nunique()
        if group_counts.empty or group_counts.sum() - group_counts.max() < 2:
            raise UserError(
                f"{name[0].upper()}{name[1:]} is almost confined to one site{qualifier}, so no "
                "model can be trained without that site. Set `folds` to a number."
            )


def _split_by_class(subjects: pd.DataFrame, outcome: Outcome) -> dict[str, pd.DataFrame]:
    """Return the rows of each class, keyed by its description in messages."""
    rows_by_class = {
        f"class '{name}'": subjects[subjects["label"] == label]
        for label, name in enumerate(outcome.classes)
    }
    return rows_by_class or {"the cohort": subjects}


def _has_all_classes(labels: pd.Series, outcome: Outcome) -> bool:
    return labels.nunique() >= max(len(outcome.classes), 1)


def _tabulate_groups(
    subjects: pd.DataFrame, outcome: Outcome, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's group index, groups x strata counts, and the groups by decreasing size."""
    row_groups, group_names = pd.factorize(subjects["group"])
    strata = outcome.assign_strata(subjects["label"].to_numpy())
    stratum_counts = np.zeros((len(group_names), max(strata.max() + 1, len(outcome.classes))))
    np.add.at(stratum_counts, (row_groups, strata), 1)
    tie_breakers = np.random.default_rng(seed).random(len(group_names))
    order = np.lexsort((tie_breakers, *stratum_counts.T[1:], -stratum_counts.sum(1)))
    return row_groups, stratum_counts, order


def _encode_named_folds(subjects: pd.DataFrame, column: str, origin: str) -> np.ndarray:
    """Number the values of `column` from 0. `origin` is the file or setting that defines them."""
    names = sorted(set(subjects[column]), key=lambda name: (parse_finite_float(name) or 0, name))
    if len(names) < 2:
        hint = " If the site is the outcome, set `folds` to a number." * (column == "site")
        raise UserError(f"only 1 fold is defined; expected at least 2.{hint}", origin)
    divided = subjects[subjects.groupby("group")[column].transform("nunique") > 1]
    if len(divided):
        raise UserError(
            f"members of {divided['group'].nunique()} groups are in different folds, which leaks "
            "test data into training. Keep each group in one fold, or set `groups: none`.",
            origin,
        )
    return subjects[column].map({name: index for index, name in enumerate(names)}).to_numpy()
