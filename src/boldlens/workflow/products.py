"""Which tables, figures and reports a study makes, and the targets that stand for them."""

from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

from boldlens.errors import UserError
from boldlens.figures import FIGURES, TABLES, Product
from boldlens.figures.requirements import Requirements
from boldlens.io.files import compute_digest
from boldlens.models import ALL_ATLASES
from boldlens.results.layout import ARCHIVES, is_published
from boldlens.study.experiments import selection
from boldlens.workflow.cache import JobId
from boldlens.workflow.code import hash_modules
from boldlens.workflow.data import DataInputs
from boldlens.workflow.fits import FitInputs
from boldlens.workflow.study import Study
lazy from boldlens.figures.style import check_figure_settings

# By a table that `combine_tables` makes: the rule that makes its parts.
COMBINED_TABLES = {
    **dict.fromkeys(["edges", "networks", "components", "profiles"], "test_connections"),
    **dict.fromkeys(["patterns", "pattern_reliability"], "compute_patterns"),
    **dict.fromkeys(["concepts", "contributions"], "tabulate_concepts"),
}
_REPORTED_TABLES = [
    *("subjects", "runs", "excluded", "duplicates", "losses", "motion", "demographics"),
    *("performance", "chance", "differences", "confounds", "confound_checks", "sites"),
    *("subgroups", "calibration", "by_fold", "learning_curve", "optimism", "across_runs"),
    *("regions", "edges", "networks", "components"),
    *("overlap_tests", "shift", "class_pairs", "profiles", "known_subjects"),
    *("added_value", "sample_size", "sources", "source_differences", "holdout", "trust"),
]
_STUDY_FOLDS = ("cohort/folds.tsv", "work/folds.tsv")  # a prediction has none


class Products:
    def __init__(self, study: Study, data: DataInputs, fits: FitInputs) -> None:
        self._study, self._data, self._fits = study, data, fits

    @cached_property
    def mapped_atlases(self) -> list[str]:
        """The atlases that lie on fsLR or in MNI space, and so can be drawn."""
        return [a for a in self._study.settings.atlases if self._data.get_definition(a).is_mapped()]

    @cached_property
    def targets(self) -> dict[str, list[JobId]]:
        """The jobs that each named target stands for."""
        settings = self._study.settings
        if settings.figures.font or settings.figures.palette:  # now, and not after training
            check_figure_settings(settings.figures)
        targets = {name: list(jobs) for name, jobs in self._table_targets.items() if name != "all"}
        for name, job in self._formatting_jobs.items():
            targets.setdefault(name, [job])  # `performance` and `regions` stand for tables
        targets["figures"] = [job for job in self.default_jobs if job.rule == "plot_figure"]
        targets["all"] = [*self.default_jobs, self._study.identify_job("render_report")]
        if settings.trained:
            targets["predict"] = targets["all"]
        else:
            targets["export"] = [*targets["performance"], self._study.identify_job("export_model")]
        records = [*self._table_targets["check"], self._study.identify_job("write_provenance")]
        return {name: list(dict.fromkeys(records + jobs)) for name, jobs in targets.items()}

    @cached_property
    def default_jobs(self) -> list[JobId]:
        """The jobs of the tables and figures that are made by default."""
        products = FIGURES | TABLES
        return self._table_targets["all"] + [
            job
            for name, job in self._formatting_jobs.items()
            if not self._requirements.find_unmet_reason(products[name].default_if)
        ]

    @cached_property
    def absent(self) -> dict[str, str]:
        """The reason for each target that this study cannot make."""
        reasons = {"predict": self._requirements.is_prediction()}
        reasons |= dict.fromkeys(
            ["regions", "connections", "export"], self._requirements.is_study()
        )
        reasons["overlap"] = reasons["regions"] or self._requirements.has_mapped_atlases(2)
        reasons["holdout"] = reasons["regions"] or self._requirements.has_holdout()
        reasons["outcomes"] = "`label` is not a list"
        for name, product in (FIGURES | TABLES).items():
            reasons[name] = reasons.get(name) or self._find_missing_requirement(product)
        return {name: reason for name, reason in reasons.items() if reason}

    @cached_property
    def files(self) -> dict[str, tuple[JobId, str]]:
        """The job and output of every file that the study can publish, by its published name."""
        jobs = [
            *self._formatting_jobs.values(),
            self._study.identify_job("write_provenance"),
            self._study.identify_job("render_report"),
        ]
        jobs += [] if self._study.settings.trained else [self._study.identify_job("export_model")]
        return self._table_files | self._index_files(jobs)

    def list_jobs(self, target: str) -> list[JobId]:
        """List the jobs of a named target, or of a published file."""
        target = "all" if target == "report.html" else target
        if target in self.targets:
            return self.targets[target]
        archives = (
            archive
            for archive, patterns in ARCHIVES.items()
            if any(fnmatchcase(target, pattern) for pattern in patterns)
        )
        for name in (target, *archives):
            if name in self.files:
                return [*self.targets["check"], self.files[name][0]]
        name = Path(target).stem
        if reason := self.absent.get(name):
            raise UserError(f"This study cannot make {name}: {reason}.")
        raise UserError(f"This study does not make {target}. Check the name, and its settings.")

    def find_producer(self, target: str) -> JobId | None:
        """Find the one job that writes a published file, a figure or a paper's table."""
        if target in self.files:
            return self.files[target][0]
        job = self._formatting_jobs.get(target)
        return job if job in self.targets.get(target, ()) else None

    def request_files(self, wildcards: Any, names: list[str]) -> list[str]:
        """Request files by their published names."""
        return [self._study.cache.request(wildcards, *self.files[name]) for name in names]

    def list_tables(self, product: str) -> list[str]:
        """List the tables that a figure or a paper's table reads."""
        spec = (FIGURES | TABLES)[product]
        names = [f"{table}.tsv" for table in spec.tables]
        return names if spec.shows_subjects else list(map(self._prefer_complete_table, names))

    def describe_product(self, product: str) -> list[Any]:
        """Identify the code of a figure or a paper's table, which the registry imports by name."""
        spec = (FIGURES | TABLES)[product]
        module = spec.function.partition(".")[0]
        return [hash_modules(f"boldlens.figures.{module}"), spec.function, spec.arguments]

    def hash_registry(self) -> str:
        """Hash the titles and captions of all figures and tables."""
        return compute_digest([vars(product) for product in (FIGURES | TABLES).values()])

    def request_model_files(self, wildcards: Any) -> list[str]:
        """Request one file of stored models per network, from which the report takes its recipe."""
        first_jobs = [self._fits.list_jobs("main", model=name)[0] for name in self.list_networks()]
        return self._fits.request_fits(wildcards, "models", first_jobs)

    def list_networks(self) -> list[str]:
        """List the networks that this study trains."""
        settings = self._study.settings
        if settings.trained:
            return []
        return [model for model in settings.fitted if self._fits.get_spec(model).is_network]

    def describe_study(self) -> dict[str, Any]:
        """Return the metadata of the study that figures and the report show."""
        settings = self._study.settings
        is_rms = self._data.has_relative_rms
        return {
            "outcome": self._study.inventory.cohort.outcome.as_json(),
            "models": settings.brain_models,
            "display_names": settings.display_names,
            "alpha": settings.statistics.alpha,
            "remark": self._study.remark,
            "is_prediction": bool(settings.trained),
            "motion_measure": "relative RMS displacement" if is_rms else "framewise displacement",
        }

    def list_default_files(self, *patterns: str) -> list[str]:
        """List the published names of `default_jobs` that match any of `patterns`."""
        names = self._index_files(self.default_jobs)
        return [name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns)]

    def list_reported_tables(self) -> list[str]:
        names = {Path(name).stem: name for name in self.list_default_files("tables/*", "cohort/*")}
        reported = _REPORTED_TABLES + ["predictions"] * bool(self._study.settings.trained)
        return [self._prefer_complete_table(names[table]) for table in reported if table in names]

    def list_parts(self, rule: str) -> list[JobId]:
        """List the jobs of a rule that has one per atlas, model or explainer."""
        settings = self._study.settings
        pairs = [(atlas, model) for atlas in settings.atlases for model in settings.fitted]
        match rule:
            case "test_connections":
                return [self._study.identify_job(rule, atlas=atlas) for atlas in settings.atlases]
            case "run_explainer":
                explainers = selection.list_explainer_pairs(settings)
                return [
                    self._study.identify_job(rule, atlas=atlas, model=model, explainer=explainer)
                    for atlas, model in pairs
                    for explainer, explained in explainers
                    if explained == model
                ]
            case "compute_patterns":
                pairs = [
                    (atlas, model)
                    for atlas, model in pairs
                    if self._fits.list_jobs("halves", atlas=atlas, model=model)
                ]
            case "tabulate_concepts":
                pairs = [
                    (atlas, model)
                    for atlas, model in pairs
                    if self._fits.get_spec(model).has_concepts
                ]
            case "apply_across_runs":
                runs = {source.run for source in self._study.inventory.cohort.sources}
                pairs = pairs if settings.per_run and len(runs) > 1 else []
            case "apply_stack":
                return [self._study.identify_job(rule)] if "stack" in settings.models else []
            case "apply_models":
                manifest = self._study.manifest
                has_all = settings.atlases == manifest["settings"]["atlases"]
                pairs = [
                    (atlas, model)
                    for model in settings.fitted
                    for atlas in [*settings.atlases, *[ALL_ATLASES] * has_all]
                    if manifest["models"].get(atlas, {}).get(model)
                ]
        return [self._study.identify_job(rule, atlas=atlas, model=model) for atlas, model in pairs]

    def request_parts(self, wildcards: Any, reference: str) -> list[str]:
        """Request an output, as "attribute.checks", of each of a rule's `list_parts`."""
        rule, name = reference.split(".")
        return [self._study.cache.request(wildcards, job, name) for job in self.list_parts(rule)]

    @cached_property
    def _table_targets(self) -> dict[str, list[JobId]]:
        settings = self._study.settings
        rules = ("build_atlas", "clean_series")
        check = [
            self._study.identify_job(rule, atlas=atlas)
            for rule in rules
            for atlas in settings.atlases
        ]
        check += [
            self._study.identify_job("check_study"),
            self._study.identify_job("describe_cohort"),
        ]
        if settings.trained:
            scores = [self._study.identify_job("score_predictions")]
            return {"check": check, "performance": scores, "all": check + scores}

        def list_combined(*parts_rules: str) -> list[JobId]:
            tables = [
                table
                for table, rule in COMBINED_TABLES.items()
                if rule in parts_rules and self.list_parts(rule)
            ]
            return [self._study.identify_job("combine_tables", table=table) for table in tables]

        def list_if(condition: object, rule: str) -> list[JobId]:
            return [self._study.identify_job(rule)] if condition else []

        scores = list(
            map(
                self._study.identify_job,
                ("score", "store_models", "fit_anova", "fit_mixed_effects"),
            )
        )
        targets = {
            "check": check,
            "performance": scores
            + list_if("stack" in settings.models, "fit_stack")
            + list_if(self.list_parts("apply_across_runs"), "score_across_runs"),
            "connections": list_combined("test_connections", "compute_patterns"),
            "regions": [self._study.identify_job("rank_regions")],
        }
        targets |= (
            {"overlap": [self._study.identify_job("test_overlap")]}
            if len(self.mapped_atlases) > 1
            else {}
        )
        if self._study.inventory.study.holdout:
            targets["holdout"] = [self._study.identify_job("evaluate_holdout")]
        experiments = [
            *list_if(
                self._fits.list_jobs(*settings.architectures.experiments), "score_architectures"
            ),
            *list_if(selection.list_selection_experiments(settings), "score_explainers"),
            *list_combined("tabulate_concepts"),
            *list_if(any(map(self._fits.identify_search, self._fits.jobs)), "tabulate_trials"),
        ]
        return targets | {"all": [job for jobs in targets.values() for job in jobs] + experiments}

    @cached_property
    def _table_files(self) -> dict[str, tuple[JobId, str]]:
        return self._index_files(self._table_targets["all"])

    @cached_property
    def _formatting_jobs(self) -> dict[str, JobId]:
        return {
            name: self._study.identify_job(
                "plot_figure" if name in FIGURES else "format_table", product=name
            )
            for name, product in (FIGURES | TABLES).items()
            if not self._find_missing_requirement(product)
        }

    def _index_files(self, jobs: list[JobId]) -> dict[str, tuple[JobId, str]]:
        omitted = _STUDY_FOLDS if self._study.settings.trained else ()
        return {
            name: (job, output)
            for job in jobs
            for output, name in self._study.cache.list_file_names(job).items()
            if is_published(name) and name not in omitted
        }

    def _prefer_complete_table(self, name: str) -> str:
        """Aggregates are computed from the complete table in work/, where there is one."""
        private_name = f"work/{Path(name).name}"
        return private_name if private_name in self._table_files else name

    def _find_missing_requirement(self, product: Product) -> str | None:
        absent = [table for table in product.tables if f"{table}.tsv" not in self._table_files]
        requirements = ["is_study"] * bool(absent) + list(product.requires)
        reason = self._requirements.find_unmet_reason(requirements)
        return reason or (f"it has no {absent[0]}.tsv" if absent else None)

    @cached_property
    def _requirements(self) -> Requirements:
        inventory, settings = self._study.inventory, self._study.settings
        return Requirements(
            settings,
            inventory.cohort,
            self.mapped_atlases,
            is_motion_measured=any(
                source.confounds or source.displacement or source.motion is not None
                for source in inventory.cohort.sources
            ),
            has_region_names=any(self._data.get_definition(a).names for a in settings.atlases),
            has_held_out_subjects=bool(inventory.study.holdout),
            fits_learning_curve=not settings.trained
            and bool(self._fits.list_jobs("learning_curve")),
        )
