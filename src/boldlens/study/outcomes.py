"""The table of several outcomes: each one's primary score, with p adjusted over all of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from boldlens.cohort.covariates import list_varying_confounds
from boldlens.errors import format_truncated_list
from boldlens.models import ALL_ATLASES
from boldlens.settings import Settings
from boldlens.stats import chance
from boldlens.stats.confounds import check_confounds
from boldlens.stats.permutation import compute_p_value
from boldlens.study import exclusions, scoring, summary
from boldlens.study.analysis import Analysis
from boldlens.study.experiments.plan import get_combined_atlas
from boldlens.study.subjects import SESSION

_MAX_LISTED_OUTCOMES = 12  # in the plan and in the terminal's answer
_VERDICT_PHRASES = {
    "explained": ", but confounds can explain it",
    "partly_explained": ", in part through confounds",
    "undetermined": "; undetermined for confounds",
}


@dataclass(frozen=True)
class OutcomeScore:
    row: dict[str, Any]  # of outcomes.tsv, before the adjustment
    null: np.ndarray  # the score of each permutation


def score_outcome(analysis: Analysis) -> OutcomeScore:
    """Cross-validate the primary model, and test it against chance and, if above, the confounds."""
    settings, outcome, jackknife = analysis.settings, analysis.outcome, analysis.jackknife
    model, inference = settings.brain_models[0], settings.statistics
    null = np.zeros(0)
    if model == "stack":
        atlas, predictions = get_combined_atlas(settings), analysis.stack.predictions
    else:
        jobs = [job for job in analysis.list_jobs("main") if job.model == model]
        job = min(jobs, key=lambda job: job.atlas != ALL_ATLASES)
        result = analysis.run_job(job)
        atlas, predictions, null = (
            job.atlas,
            result.predictions,
            result.null["value"].to_numpy(float),
        )
    if not len(null):
        scheme = chance.PermutationScheme(
            inference.permutations, settings.seed, settings.has_named_folds
        )
        null = chance.simulate_null(predictions, jackknife, scheme)
    estimate = jackknife.estimate_metrics(predictions)
    value, (low, high) = estimate.values[0], jackknife.compute_interval(estimate)[:, 0]
    p = float(compute_p_value(value - 1e-9, null))
    row: dict[str, Any] = {
        "label": settings.label,
        "atlas": atlas,
        "model": model,
        "metric": outcome.metric,
    }
    row |= {"value": value, "ci_low": low, "ci_high": high, "p": p}
    row |= {"subjects": predictions["subject"].nunique()}
    if model == "stack" and analysis.feature_fits.scores:
        row["features"] = ", ".join(dict.fromkeys(key[0] for key in analysis.feature_fits.scores))
    row |= {"verdict": _check_confounds(analysis, predictions) if p <= inference.alpha else ""}
    return OutcomeScore(row, null)


def tabulate_outcomes(scores: list[OutcomeScore], alpha: float) -> pd.DataFrame:
    """Build outcomes.tsv. `verdict` is the joint confound verdict of an outcome above chance."""
    table = pd.DataFrame([score.row for score in scores])
    nulls = np.array([score.null for score in scores])
    adjusted = np.fmax(chance.adjust_by_max_statistic(table["value"].to_numpy(), nulls), table["p"])
    chance_levels = np.where(table["metric"] == "auroc", 0.5, 0)
    table.insert(8, "p_adjusted", adjusted)
    table.insert(9, "above_chance", (adjusted <= alpha) & (table["value"] > chance_levels))
    return table.assign(verdict=table["verdict"].where(table["above_chance"], ""))


def format_outcome_answer(table: pd.DataFrame) -> str:
    """Format the outcomes above chance as a few lines for the terminal."""
    above = table[table["above_chance"]]
    model = table["model"].iloc[0]
    model += ", of fMRI and the other features together," if "features" in table else ""
    lines = [
        f"{model} is above chance for {len(above)} of {len(table)} outcomes, after correction."
    ]
    shown = table if len(table) <= _MAX_LISTED_OUTCOMES else above[:_MAX_LISTED_OUTCOMES]
    for row in shown.itertuples():
        interval = "" if pd.isna(row.ci_low) else f" ({row.ci_low:.2f} to {row.ci_high:.2f})"
        score = f"{'AUROC' if row.metric == 'auroc' else 'r'} {row.value:.2f}{interval}"
        finding = "above chance" if row.above_chance else "not above chance"
        lines.append(f"  {row.label}: {score}, {finding}{_VERDICT_PHRASES.get(row.verdict, '')}.")
    return "\n".join(lines)


def format_outcome_plan(
    analyses: Mapping[str, Analysis], settings: Settings, notes: list[str]
) -> str:
    """Format the plan of a list of outcomes."""
    first = next(iter(analyses.values()))
    subjects = {
        *analysis.used_runs["subject"].str.replace(SESSION, "", regex=True)
        for analysis in analyses.values()
    }
    atlases = (f"{atlas.title}, {len(atlas)} regions" for atlas in first.atlases.values())
    rows = [("Subjects", str(len(subjects))), *(("Atlas", text) for text in atlases)]
    if first.cohort.task_count > 1:
        rows.append(("Tasks", format_truncated_list(sorted(set(first.cohort.tasks.values())))))
    rows += summary.describe_blocks(first.data.features)
    rows.append(("Models", f"{first.settings.brain_models[0]} scores every outcome"))
    for label, analysis in list(analyses.items())[:_MAX_LISTED_OUTCOMES]:
        table = analysis.grouped.subjects
        labels = table["label"][table["subject"].isin(analysis.used_runs["subject"])]
        text = summary.describe_outcome(analysis.outcome, labels)[1].removeprefix(f"{label}, ")
        rows.append(("Outcome", f"{label}: {len(labels)} subjects; {text}"))
    if len(analyses) > _MAX_LISTED_OUTCOMES:
        rows.append(("", f"and {len(analyses) - _MAX_LISTED_OUTCOMES} more outcomes"))
    confounds = {
        *list_varying_confounds(next(iter(analysis.validated.covariates.values())))
        for analysis in analyses.values()
    }
    rows.append(("Checked", f"against {', '.join(sorted(confounds)) or 'no confound'}"))
    rows.append(
        ("Folds", f"{first.folds['fold'].max()}, by {first.cohort.grouped_by or 'subject'}")
    )
    return summary.format_plan_rows([*rows, *(("Note", note) for note in notes)], settings)


def tabulate_exclusions(analyses: Mapping[str, Analysis]) -> pd.DataFrame:
    """List every excluded run and subject once, with the outcomes whose cohorts exclude it."""
    tables = [
        exclusions.build_exclusion_table(
            analysis.cohort, analysis.validated.runs, analysis.validated.short_runs
        ).assign(outcomes=label)
        for label, analysis in analyses.items()
    ]
    by_row = pd.concat(tables).groupby(exclusions.EXCLUDED_COLUMNS, sort=False)["outcomes"]
    return by_row.agg(
        lambda labels: "all" if len(labels) == len(analyses) else ", ".join(labels)
    ).reset_index()


def _check_confounds(analysis: Analysis, predictions: pd.DataFrame) -> str:
    covariates, outcome = analysis.validated.covariates, analysis.outcome
    baseline = scoring.predict_confound_baseline(covariates, analysis.folds, outcome)
    table, _ = check_confounds(
        predictions, baseline, covariates, analysis.jackknife, analysis.settings.has_named_folds
    )
    return str(table["verdict"].iloc[0]) if len(table) else ""
