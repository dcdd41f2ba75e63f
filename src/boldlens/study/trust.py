"""What can be trusted of a new cohort's predictions: decisions, conformal limits and outliers."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from boldlens.cohort.outcome import Outcome
from boldlens.errors import UserError
from boldlens.models import ALL_ATLASES
from boldlens.settings import PredictSettings
from boldlens.stats.score_reference import References, ScoreReference, find_reference
from boldlens.study.registry import Signatures

MEAN_SIGNATURE_FILE = "connectomes/mean.signature.npy"  # below models/
TRUST_COLUMNS = [
    *("atlas", "model", "run", "subjects", "adaptation", "shift", "shift_limit", "withheld"),
    *("coverage", "observed_coverage", "unlike_training"),
]
_ANALYSIS_COLUMNS = TRUST_COLUMNS[:3]
_MIN_CENTERED_SUBJECTS = 10
_OUTLIER_FRACTION = 0.01
_CHUNK_RUNS = 2000


def center_predictions(
    table: pd.DataFrame, references: References, atlas: str, model: str, outcome: Outcome
) -> pd.DataFrame:
    """Shift each run's scores to the training cohort's mean, and decide again. No label is used."""
    centered = []
    for run, rows in table.groupby("run", sort=False):
        if not (reference := find_reference(references, atlas, model, run)):
            raise UserError(
                "`adaptation: center` needs the training cohort's scores, which releases before "
                "0.3.0 did not store. Run the trained study again."
            )
        if len(rows) < _MIN_CENTERED_SUBJECTS:
            raise UserError(
                f"`adaptation: center` needs {_MIN_CENTERED_SUBJECTS} or more subjects to estimate "
                f"their mean score, and there are {len(rows)}. Set it to none."
            )
        scores = outcome.apply_link(rows[outcome.columns].to_numpy(float))
        values = outcome.apply_inverse_link(scores - scores.mean(0) + reference.mean)
        thresholds = rows[outcome.thresholds].to_numpy(float)
        centered.append(rows.assign(**outcome.build_prediction_columns(values, thresholds)))
    return pd.concat(centered).loc[table.index]


def assess_predictions(
    predictions: pd.DataFrame,
    references: References,
    is_unlike: pd.Series,
    outcome: Outcome,
    settings: PredictSettings,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Add conformal limits and flags to `predictions`, and test each analysis for a shift.

    Parameters
    ----------
    is_unlike : Series of bool, by subject
        The result of `flag_unlike_subjects`.

    Returns
    -------
    predictions : DataFrame
        With the added columns withheld, unlike_training, and prediction_set or the limits of the
        interval. Pass it to `withhold_decisions` before it is published.
    trust : DataFrame
        A row per atlas, model and run.
    """
    tables, rows = [], []
    for key, table in predictions.groupby(_ANALYSIS_COLUMNS, sort=False):
        table = table.assign(unlike_training=table["subject"].map(is_unlike).astype("boolean"))
        shift = limit = observed_coverage = np.nan
        if reference := find_reference(references, *key):
            values = table[outcome.columns].to_numpy(float)
            shift, limit = reference.measure_shift(outcome.apply_link(values))
            columns, is_covered = _compute_limits(table, reference, outcome, settings.coverage)
            table, observed_coverage = table.assign(**columns), is_covered.mean()
        tables.append(table.assign(withheld=shift > limit))
        assessment = settings.adaptation, shift, limit, shift > limit, settings.coverage
        unlike_count = table["unlike_training"].sum(min_count=1)
        rows.append((*key, len(table), *assessment, observed_coverage, unlike_count))
    names = [*predictions, *list_limit_columns(outcome), "unlike_training", "withheld"]
    table = pd.concat(tables).reindex(columns=names)
    return table, pd.DataFrame(rows, columns=TRUST_COLUMNS)


def list_limit_columns(outcome: Outcome) -> list[str]:
    return ["prediction_set"] if outcome.classes else ["interval_low", "interval_high"]


def withhold_decisions(predictions: pd.DataFrame, outcome: Outcome) -> pd.DataFrame:
    """Blank all that depends on a threshold in the rows that are `withheld`. Scores remain."""
    columns = list_limit_columns(outcome)
    if outcome.classes:
        predictions = predictions.astype({"predicted": "Int64"})
        columns += ["predicted", "predicted_class", "nearest_prototype", "top_regions"]
    is_withheld = predictions["withheld"].to_numpy(bool)
    return predictions.assign(**{name: predictions[name].mask(is_withheld) for name in columns})


def select_primary_row(trust: pd.DataFrame, primary_model: str) -> dict[str, Any]:
    """Select the primary model's row of trust.tsv, preferring all atlases and a withheld run."""
    rows = trust[trust["model"] == primary_model].to_dict("records")
    atlas = min(rows, key=lambda row: row["atlas"] != ALL_ATLASES)["atlas"]
    return max((row for row in rows if row["atlas"] == atlas), key=lambda row: row["withheld"])


def describe_trust(row: Mapping[str, Any], outcome: Outcome) -> list[str]:
    """Describe a row of trust.tsv, as lines for the terminal."""
    lines = []
    decisions = "Decisions" if outcome.classes else "Intervals"
    mixture = "share of each class" if outcome.classes else f"mean {outcome.name}"
    if row["withheld"]:
        cause = "mix of the classes" if outcome.classes else f"level of {outcome.name}"
        lines += [
            f"{decisions} are withheld: this cohort's scores lie {row['shift']:.1f} SD beyond what "
            f"any {cause} could explain, as after a change of scanner or population.",
            f"The scores still rank the subjects. If the cohort has about the study's {mixture}, "
            "set `adaptation` to center.",
        ]
    elif row["adaptation"] == "center":
        lines.append(
            f"Scores were centred, which assumes that this cohort has the study's {mixture}."
        )
    elif pd.isna(row["shift"]):
        lines.append(
            "This model was stored without its scores, so it has no conformal limits and no test "
            "for a shift. Run its study again to get them."
        )
    if pd.notna(count := row["unlike_training"]) and count:
        lines.append(
            f"{count:,.0f} of {row['subjects']:,} subjects are unlike the training subjects."
        )
    return lines


def fit_outlier_limit(
    signatures: Signatures, subjects: pd.Index
) -> tuple[np.ndarray, float | None]:
    """Compute the mean signature of `subjects`, and the distance that 1% of new ones exceed."""
    mask = signatures.mask_subjects(subjects)
    selected = Signatures("", signatures.subjects[mask], signatures.values[mask])
    count = len(set(selected.subjects))
    if count < 4:
        return np.zeros(0, np.float32), None
    live_counts = np.count_nonzero(selected.values, 0)
    mean = (selected.values.sum(0, np.float64) / live_counts.clip(1)).astype(np.float32)
    # A subject is nearer to a mean that includes it than a new subject is.
    inflation = np.sqrt((count + 1) / (count - 1))
    logs = np.log((compute_signature_distances(selected, mean) * inflation).clip(lower=1e-12))
    quantile = special.stdtrit(count - 1, 1 - _OUTLIER_FRACTION) * np.sqrt(1 + 1 / count)
    limit = max(logs.mean() + quantile * logs.std(), logs.quantile(1 - _OUTLIER_FRACTION))
    return mean, float(f"{np.exp(limit):.3g}")


def flag_unlike_subjects(
    results_directory: Path, manifest: Mapping[str, Any], signatures: Signatures
) -> pd.Series:
    """Flag connectivity that is far from the training mean. Empty if that cannot be checked."""
    limit = manifest.get("outlier_limits", {}).get(signatures.atlas)
    if limit is None or not len(signatures.subjects):
        return pd.Series(dtype=bool)
    mean = np.load(results_directory / "models" / MEAN_SIGNATURE_FILE)
    return compute_signature_distances(signatures, mean) > limit


def compute_signature_distances(signatures: Signatures, mean: np.ndarray) -> pd.Series:
    """Compute the RMS deviation of the live edges from `mean`, averaged over a subject's runs."""
    distances = []
    for start in range(0, len(signatures.values), _CHUNK_RUNS):
        values = signatures.values[start : start + _CHUNK_RUNS].astype(np.float32)
        squares = np.square((values - mean) * (values != 0)).sum(1)
        distances.append(np.sqrt(squares / np.count_nonzero(values, 1).clip(1)))
    return pd.Series(np.concatenate(distances)).groupby(signatures.subjects).mean()


def _compute_limits(
    table: pd.DataFrame, reference: ScoreReference, outcome: Outcome, coverage: float
) -> tuple[dict[str, Any], pd.Series]:
    """Return the columns of limits, and whether they cover each known label."""
    values = table[outcome.columns].to_numpy(float)
    labels = table["label"].astype(float).reset_index(drop=True).dropna()
    if not outcome.classes:
        low, high = reference.compute_intervals(values, coverage).T
        is_covered = labels.between(low[labels.index], high[labels.index])
        return {"interval_low": low, "interval_high": high}, is_covered
    sets = reference.compute_sets(values, coverage)
    sets[np.arange(len(sets)), table["predicted"].to_numpy(int)] = True  # so that none is empty
    names = ["; ".join(np.array(outcome.classes)[members]) for members in sets]
    return {"prediction_set": names}, pd.Series(sets[labels.index, labels.to_numpy(int)])
