"""The tables that describe a study's subjects and runs."""

import pandas as pd

from boldlens.cohort.records import Cohort
from boldlens.stats.demographics import build_demographics_table
from boldlens.stats.motion import compare_motion
from boldlens.study import exclusions, privacy

_RUN_COLUMNS = ["subject", "run", "atlas", "frames", "tr", "tr_source", "motion", "coverage"]
_RUN_COLUMNS += ["dead_regions", "fingerprint", "path"]


def describe_cohort(
    cohort: Cohort,
    subjects: pd.DataFrame,
    runs: pd.DataFrame,
    short_runs: pd.DataFrame,
    duplicates: pd.DataFrame,
    folds: pd.DataFrame,
) -> dict[str, pd.DataFrame]:
    """Tabulate the included and excluded subjects and runs, omitting restricted data."""
    included = exclusions.tabulate_used_subjects(runs, subjects)
    return {
        "runs": exclusions.select_used_runs(runs)[_RUN_COLUMNS],
        "excluded": exclusions.build_exclusion_table(cohort, runs, short_runs),
        "subjects": privacy.blank_restricted_columns(included, cohort.restricted),
        "duplicates": privacy.list_public_duplicates(duplicates),
        "folds": privacy.list_public_folds(folds, subjects) if len(folds) else folds,
        "losses": exclusions.tabulate_exclusion_counts(runs, subjects),
        "motion": compare_motion(included.dropna(subset="label"), cohort.outcome),
        "demographics": build_demographics_table(included, cohort.outcome, cohort.restricted),
    }
