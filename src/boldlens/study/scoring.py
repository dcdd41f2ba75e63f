"""Score the fits' predictions, and build the tables of performance and its tests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from boldlens.cohort.outcome import Outcome
from boldlens.io.tables import add_label_columns
from boldlens.settings import ScoreSettings
from boldlens.stats import chance, performance
from boldlens.stats.chance import PermutationScheme
from boldlens.stats.confounds import check_confounds
from boldlens.stats.ensemble import compute_ensemble_predictions
from boldlens.stats.jackknife import Jackknife
from boldlens.stats.sample_size import tabulate_sample_sizes
from boldlens.study import added_value, privacy
from boldlens.study.experiments.job import FitJob
from boldlens.study.stacking import (
    FoldIndex,
    FoldKey,
    SourceScores,
    collect_sources,
    tabulate_test_scores,
)
from boldlens.study.verdict import read_verdict
from boldlens.training.storage import FitScores

Covariates = Mapping[str, pd.DataFrame]  # by atlas


@dataclass(frozen=True)
class AddedValueSources:
    """The scores that the test of added value combines."""

    brain_model: str
    brain: SourceScores
    blocks: SourceScores

    @classmethod
    def from_jobs(
        cls, jobs: Sequence[FitJob], job_scores: Sequence[FitScores], block_scores: FitScores
    ) -> AddedValueSources:
        """Collect the scores of `list_brain_jobs`, and those of the blocks of features."""
        model = jobs[0].model if len(jobs) == 1 else "stack"
        return cls(
            model, collect_sources(jobs, job_scores, {}), collect_sources([], [], block_scores)
        )


@dataclass(frozen=True)
class ScoringResult:
    """The result of `score_models`."""

    predictions: pd.DataFrame  # with those of the derived models
    tables: dict[str, pd.DataFrame]
    jackknife: Jackknife


def score_models(
    fitted: pd.DataFrame,
    refitted_nulls: pd.DataFrame,
    folds: pd.DataFrame,
    subjects: pd.DataFrame,
    covariates: Covariates,
    sources: AddedValueSources,
    outcome: Outcome,
    settings: ScoreSettings,
) -> ScoringResult:
    """Score a study's cross-validated predictions, and test them.

    Parameters
    ----------
    fitted : pandas.DataFrame
        The held-out predictions of all fitted models.
    refitted_nulls : pandas.DataFrame
        The columns atlas, model and value, with a row per permutation of the labels.
    folds : pandas.DataFrame
        The columns seed, fold, subject and label.
    covariates : mapping of atlas to pandas.DataFrame of shape (subjects, covariates)
    """
    inference = settings.statistics
    index, pooled_covariates = FoldIndex(folds), pool_covariates(covariates)
    confound_scores = added_value.cross_validate_confounds(pooled_covariates, index, outcome)
    baseline = _tabulate_baseline(confound_scores, covariates, index, outcome)
    predictions = _append_derived_models(fitted, baseline, outcome, settings)
    jackknife = Jackknife(subjects, outcome, inference.alpha)
    scheme = PermutationScheme(inference.permutations, settings.seed, settings.has_named_folds)
    tables = build_score_tables(
        predictions,
        baseline,
        refitted_nulls,
        subjects,
        covariates,
        jackknife,
        scheme,
        settings.brain_models[0],
    )
    baselines = added_value.list_baselines(pooled_covariates, confound_scores, sources.blocks)
    tables["added_value"] = added_value.tabulate_added_value(
        sources.brain, sources.brain_model, baselines, index, jackknife
    )
    verdict = read_verdict(tables, settings.brain_models[0], outcome)
    labels = index.labels[index.subjects.isin(pooled_covariates.index)]
    tables["sample_size"] = tabulate_sample_sizes(
        verdict.score, verdict.ci_low, labels, outcome, inference.alpha
    )
    return ScoringResult(predictions, tables, jackknife)


def tabulate_details(
    scores: ScoringResult, nulls: pd.DataFrame, subjects: pd.DataFrame, restricted: list[str]
) -> dict[str, pd.DataFrame]:
    """Tabulate the predictions, for publication and complete, and the scores of folds and nulls."""
    predictions, outcome = scores.predictions, scores.jackknife.outcome
    return {
        "predictions": privacy.list_public_predictions(predictions, outcome, subjects, restricted),
        "all_predictions": outcome.decode_class_names(
            predictions.drop(columns="trained_on", errors="ignore")
        ),
        "optimism": performance.estimate_optimism(predictions, scores.jackknife),
        "by_fold": performance.score_folds(predictions, outcome),
        "permutations": tabulate_permutations(nulls, scores.tables["chance"], outcome),
    }


def pool_covariates(covariates: Covariates) -> pd.DataFrame:
    """Average each subject's covariates over the atlases, which differ only in dead regions."""
    return pd.concat(covariates.values()).groupby(level=0, sort=False).mean()


def predict_confound_baseline(
    covariates: Covariates, folds: pd.DataFrame, outcome: Outcome
) -> pd.DataFrame:
    """Cross-validate the outcome's prediction from the confounds alone."""
    index = FoldIndex(folds)
    scores = added_value.cross_validate_confounds(pool_covariates(covariates), index, outcome)
    return _tabulate_baseline(scores, covariates, index, outcome)


def _tabulate_baseline(
    scores: Mapping[FoldKey, np.ndarray], covariates: Covariates, index: FoldIndex, outcome: Outcome
) -> pd.DataFrame:
    """Tabulate the predictions from the confounds alone, for each atlas's subjects."""
    table = tabulate_test_scores(scores, index, outcome)
    return pd.concat(
        add_label_columns(table[table["subject"].isin(rows.index)], atlas=atlas, model="confounds")
        for atlas, rows in covariates.items()
    )


def _append_derived_models(
    fitted: pd.DataFrame, baseline: pd.DataFrame, outcome: Outcome, settings: ScoreSettings
) -> pd.DataFrame:
    """Append the predictions of the models confounds and ensemble, if `models` lists them."""
    tables = [fitted]
    if "confounds" in settings.models:
        tables.append(baseline)
    if "ensemble" in settings.models:
        tables.append(
            compute_ensemble_predictions(performance.select_default_protocol(fitted), outcome)
        )
    return pd.concat(tables, ignore_index=True)


def build_score_tables(
    predictions: pd.DataFrame,
    baseline: pd.DataFrame,
    refitted_nulls: pd.DataFrame | None,
    subjects: pd.DataFrame,
    covariates: Covariates,
    jackknife: Jackknife,
    scheme: PermutationScheme,
    primary_model: str,
) -> dict[str, pd.DataFrame]:
    """Score the predictions: against chance, each other and the confounds, and within subgroups.

    `baseline` holds the confounds-only predictions. `refitted_nulls` has the columns atlas,
    model and value, with a row per permutation.
    """
    nulls = {}
    if refitted_nulls is not None:
        by_model = refitted_nulls.groupby(["atlas", "model"], sort=False)["value"]
        nulls = {key: values.to_numpy(float) for key, values in by_model}
    confounds, checks = check_confounds(
        predictions, baseline, covariates, jackknife, scheme.within_folds
    )
    sites = subjects.set_index("subject")["site"]
    return {
        "performance": performance.build_performance_table(predictions, jackknife),
        "chance": chance.test_against_chance(predictions, nulls, primary_model, jackknife, scheme),
        "differences": performance.compute_paired_differences(predictions, jackknife),
        "confounds": confounds,
        "confound_checks": checks,
        "sites": performance.score_strata(predictions, sites, jackknife),
        "subgroups": performance.score_subgroups(predictions, subjects, jackknife),
        "class_pairs": chance.test_class_pairs(predictions, jackknife, scheme),
        "calibration": performance.tabulate_calibration(predictions, jackknife.outcome),
    }


def tabulate_permutations(
    refitted_nulls: pd.DataFrame, tests: pd.DataFrame, outcome: Outcome
) -> pd.DataFrame:
    """List each refitted model's score as permutation 0, and then its null scores."""
    keys = ["atlas", "model"]
    observed = tests[[*keys, outcome.metric]].rename(columns={outcome.metric: "value"})
    observed = observed.merge(refitted_nulls[keys].drop_duplicates().astype(str))
    table = pd.concat([observed, refitted_nulls])
    by_model = table.groupby(keys, sort=False)
    table = table.assign(permutation=by_model.cumcount())
    return table.iloc[by_model.ngroup().to_numpy().argsort(kind="stable")]


def tabulate_learning_curve(
    main: pd.DataFrame, subsampled: pd.DataFrame, jackknife: Jackknife
) -> pd.DataFrame:
    """Score the fits on `subsampled` training subjects. The curve ends at the `main` score."""
    if subsampled.empty:
        return performance.score_training_fractions(main[:0].assign(share=1.0), jackknife)
    complete = performance.select_default_protocol(main).merge(
        subsampled[["atlas", "model"]].drop_duplicates()
    )
    predictions = pd.concat([subsampled, complete.assign(share=1.0)])
    return performance.score_training_fractions(predictions, jackknife)
