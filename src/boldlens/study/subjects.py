"""Merge the IDs of one person into groups, drop duplicated scans, and assign the folds."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from boldlens.cohort.folds import assign_folds
from boldlens.cohort.records import Cohort, Subject
from boldlens.errors import UserError
from boldlens.io.seeds import derive_seed
from boldlens.settings import FoldSettings
from boldlens.stats.permutation import permute_labels
from boldlens.study.exclusions import format_exclusions, select_cohort_runs

SESSION = re.compile(r"(?i)[_-]ses(sion)?[_-]?[a-z0-9]+$")
_MAX_IDS_PER_PERSON = 20  # a larger cluster of similar runs is a site or an artefact
FOLD_COLUMNS = ["seed", "fold", "subject", "label", "group"]


@dataclass(frozen=True)
class GroupedSubjects:
    """The result of `group_subjects`. The workflow stores each field as a table of its name."""

    subjects: pd.DataFrame  # a row each, with the fields of `Subject` and its class
    dropped: pd.DataFrame  # the columns subject, run, reason and lost
    duplicates: pd.DataFrame  # the pairs that the participants table did not already join


def _tabulate_subjects(cohort: Cohort) -> pd.DataFrame:
    """Tabulate the cohort's subjects. A missing label is NaN."""
    table = pd.DataFrame(map(vars, cohort.subjects), columns=list(Subject.__dataclass_fields__))
    labels = table["label"].astype(float)
    has_integer_labels = cohort.outcome.classes and labels.notna().all()
    return _assign_labels(table, labels.astype(int) if has_integer_labels else labels, cohort)


def group_subjects(cohort: Cohort, pairs: pd.DataFrame, settings: FoldSettings) -> GroupedSubjects:
    """Merge the groups of the IDs that are one person, by session suffixes or by similar data.

    Of two copies of a scan, the second is dropped; if their labels conflict, both are.

    Parameters
    ----------
    pairs : DataFrame with the columns subject, run, other, other_run and kind
        Runs that are of "one person", or copies of "one scan".
    """
    if not cohort.subjects:
        reasons = [(exclusion.subject, exclusion.reason) for exclusion in cohort.left_out]
        raise UserError(f"All subjects are excluded.\n{format_exclusions(reasons)}")
    pairs = select_cohort_runs(pairs, cohort)
    table = _tabulate_subjects(cohort).set_index("subject", drop=False).rename_axis(None)
    stems = table["person"].str.replace(SESSION, "", regex=True)
    table["person"] = stems.where(stems.duplicated(keep=False), table["person"])
    first_ids = table.groupby("person")["subject"].transform("first")
    session_links = pd.DataFrame({"subject": table["subject"], "other": first_ids})
    families = _merge_groups(table["group"], session_links)

    is_copy = pairs["kind"] == "one scan"
    is_same_family = families[pairs["subject"]].to_numpy() == families[pairs["other"]].to_numpy()
    clusters = _merge_groups(pd.Series(range(len(table)), table.index), pairs[~is_same_family])
    cluster_sizes = clusters.map(clusters.value_counts())[pairs["subject"]].to_numpy()
    max_cluster_size = min(_MAX_IDS_PER_PERSON, max(2, len(table) // 6))
    pairs = pairs[is_copy | (~is_same_family & (cluster_sizes <= max_cluster_size))]

    dropped = _list_dropped_copies(pairs[pairs["kind"] == "one scan"], table["label"])
    links = pairs
    if settings.has_named_folds:
        fold = table["fold" if settings.fold_file else "site"]
        crosses_folds = fold[pairs["subject"]].to_numpy() != fold[pairs["other"]].to_numpy()
        reason = "closely resembles a subject of another fold"
        dropped += [(subject, "", reason, True) for subject in pairs["other"][crosses_folds]]
        links = pairs[~crosses_folds]
    table["group"] = _merge_groups(families, links)
    # A copy of a scan is not a relative. With `folds: site`, a fold reveals only the site.
    relatives = _merge_groups(families, links[links["kind"] != "one scan"])
    has_relative = table.groupby(relatives)["person"].transform("nunique") > 1
    # Folds follow from the family's ID, so they would also link relatives in two studies.
    has_relative |= table["family"] != ""
    are_folds_sites = settings.folds == "site" and not settings.fold_file
    table["has_private_fold"] = has_relative & (not are_folds_sites)
    if settings.shuffle_labels:  # by entire groups, so that a leak between relatives is detectable
        shuffled = permute_labels(table, 1, derive_seed("shuffle", settings.seed))[1]
        table = _assign_labels(table, shuffled, cohort)
    return GroupedSubjects(
        table.reset_index(drop=True),
        pd.DataFrame(dropped, columns=["subject", "run", "reason", "lost"]),
        pairs,
    )


def assign_study_folds(
    grouped: GroupedSubjects, cohort: Cohort, settings: FoldSettings
) -> pd.DataFrame:
    """Assign the folds of every repeat."""
    return assign_folds(grouped.subjects, cohort.outcome, settings)[FOLD_COLUMNS]


def _assign_labels(
    table: pd.DataFrame, labels: pd.Series | np.ndarray, cohort: Cohort
) -> pd.DataFrame:
    table = table.assign(label=labels)
    names = dict(enumerate(cohort.outcome.classes))
    return table.assign(**{"class": [names.get(label, "") for label in table["label"]]})


def _list_dropped_copies(
    pairs: pd.DataFrame, labels: pd.Series
) -> list[tuple[str, str, str, bool]]:
    """List (subject, run, reason, lost) of the runs to drop. Being a copy is transitive."""
    copies_by_run: dict[tuple[str, str], set[tuple[str, str]]] = {}
    for pair in pairs.itertuples():
        first, second = (pair.subject, pair.run), (pair.other, pair.other_run)
        copies = copies_by_run.get(first, {first}) | copies_by_run.get(second, {second})
        copies_by_run |= dict.fromkeys(copies, copies)
    dropped = []
    for (subject, run), copies in sorted(copies_by_run.items()):
        conflicting = [other for other, _ in copies if labels[other] != labels[subject]]
        first_subject, first_run = min(copies)
        if conflicting:
            reason = f"the same scan as that of {min(conflicting)}, whose label differs"
            dropped.append((subject, run, reason, True))
        elif (subject, run) != (first_subject, first_run):
            dropped.append((subject, run, f"a copy of run {first_run} of {first_subject}", False))
    return dropped


def _merge_groups(groups: pd.Series, links: pd.DataFrame) -> pd.Series:
    """Merge the groups of each link's subject and other by union-find, and renumber from 0."""
    parents = {group: group for group in groups}

    def find_root(group: int) -> int:
        while parents[group] != group:
            group = parents[group]
        return group

    for first, second in zip(groups[links["subject"]], groups[links["other"]], strict=True):
        low, high = sorted((find_root(first), find_root(second)))
        parents[high] = low
    return pd.Series(pd.factorize(groups.map(find_root))[0], groups.index)
