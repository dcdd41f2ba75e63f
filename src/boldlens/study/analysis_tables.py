"""The tables of an `Analysis`, in groups that are each computed when first needed."""

from functools import cached_property

import pandas as pd

from boldlens.io.tables import add_label_columns
from boldlens.stats.checks import summarize_explanation_checks
from boldlens.study import attributing, findings, fitting, scoring
from boldlens.study.analysis import Analysis
from boldlens.study.cohort_tables import describe_cohort
from boldlens.study.region_tables import ExplainedModel, tabulate_regions
from boldlens.study.verdict import list_interpretable_models

type Tables = dict[str, pd.DataFrame]
CONNECTION_TABLES = ("edges", "networks", "components", "profiles")


class AnalysisTables:
    """Fits and scores the models on construction."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self.scores = analysis.score_models()

    @cached_property
    def cohort(self) -> Tables:
        analysis = self._analysis
        return describe_cohort(
            analysis.cohort,
            analysis.grouped.subjects,
            analysis.validated.runs,
            analysis.validated.short_runs,
            analysis.grouped.duplicates,
            analysis.folds,
        )

    @cached_property
    def details(self) -> Tables:
        """The predictions, the scores by fold, and the permutations."""
        analysis = self._analysis
        nulls = pd.concat(analysis.run_job(job).null for job in analysis.list_jobs("main"))
        return scoring.tabulate_details(
            self.scores, nulls, analysis.grouped.subjects, analysis.cohort.restricted
        )

    @cached_property
    def learning_curve(self) -> pd.DataFrame:
        analysis = self._analysis
        tables = [analysis.run_job(job).predictions for job in analysis.list_jobs("learning_curve")]
        predictions = pd.concat([table for table in tables if len(table)] or [pd.DataFrame()])
        return scoring.tabulate_learning_curve(
            self.scores.predictions, predictions, analysis.jackknife
        )

    @cached_property
    def regions(self) -> Tables:
        analysis, settings = self._analysis, self._analysis.settings
        subjects, outcome = analysis.grouped.subjects, analysis.outcome
        jobs = [job for job in analysis.list_jobs("main") if job.atlas in analysis.atlases]
        models, checks = [], []
        for job in analysis.data.execution.track_items(jobs, len(jobs), "Attributing"):
            covariates = analysis.validated.covariates[job.atlas]
            attributions, job_checks = attributing.compute_fold_attributions(
                analysis.run_job(job).models,
                analysis.get_input(job),
                analysis.build_cv(job.atlas),
                findings.build_cohort_design(subjects, covariates, outcome),
                fitting.select_model_device(analysis.get_spec(job.model), settings),
            )
            atlas, directions = analysis.atlases[job.atlas], self._tests[job.atlas].directions
            models.append(
                ExplainedModel(atlas, job.model, attributions, {}, directions, covariates)
            )
            checks.append(job_checks)
        tables = tabulate_regions(
            models,
            self.scores.predictions,
            subjects,
            list_interpretable_models(
                self.scores.tables["chance"], self.scores.tables["confounds"]
            ),
            outcome,
            settings.regions,
            settings.statistics.alpha,
        )
        summary = summarize_explanation_checks(pd.concat(checks), outcome)
        return tables | {"explanation_checks": summary}

    @cached_property
    def connections(self) -> Tables:
        return {
            name: pd.concat(
                add_label_columns(getattr(tests, name), atlas=atlas)
                for atlas, tests in self._tests.items()
            )
            for name in CONNECTION_TABLES
        }

    @cached_property
    def _tests(self) -> dict[str, findings.ConnectionTables]:
        analysis, settings = self._analysis, self._analysis.settings
        tests = {}
        for name, atlas in analysis.atlases.items():
            design = findings.build_cohort_design(
                analysis.grouped.subjects, analysis.validated.covariates[name], analysis.outcome
            )
            fisher_z = analysis.get_connectivity(name, "fisher_z")
            tests[name] = findings.test_connections(
                fisher_z, atlas, design, settings.statistics, settings.seed
            )
        return tests
