"""Inputs and params of the rules that fit, explain or apply one model."""

import pkgutil
from dataclasses import replace
from functools import cached_property
from typing import Any

import boldlens.explain.explainers
from boldlens.models import ALL_ATLASES, TRAINING_REVISION, ModelSpec, get_model_spec, is_searched
from boldlens.settings import FitSettings
from boldlens.study.experiments import get_experiment, is_permuted, selection
from boldlens.study.experiments.job import FitJob
from boldlens.study.experiments.plan import find_search_job, list_brain_jobs, list_fit_jobs
from boldlens.study.inputs import count_folds
from boldlens.workflow.cache import JobId
from boldlens.workflow.code import hash_custom_model, hash_file, hash_modules, list_custom_files
from boldlens.workflow.exits import exit_on_user_error
from boldlens.workflow.study import Study

ALL_FOLDS = "all"  # the wildcard `fold` of a closed-form model
_MODEL_KEYS = ["confounds.remove", "confounds.harmonise"]
_FIT_KEYS = ["folds", "fold_file", "seed", "seeds", "per_run"]
_FIT_KEYS += ["training.calibrate", "training.threshold"]
_NETWORK_KEYS = ["recipes", "training.epochs", "training.batch_size", "training.learning_rate"]
_NETWORK_KEYS += ["training.patience", "training.validation_share"]
_SEARCH_KEYS = ["search.trials", "search.inner_folds", "search.prune"]
# By a section that an experiment reads: the keys that change its fits. The others choose jobs.
_EXPERIMENT_KEYS = {
    "architectures": [
        f"architectures.{name}"
        for name in ("region_sets", "focus", "own_sets", "seconds", "shuffle_scopes")
    ],
    "selection": ["selection.top"],
    "protocol": ["protocol"],
}


class FitInputs:
    def __init__(self, study: Study) -> None:
        self._study = study

    @cached_property
    def jobs(self) -> list[FitJob]:
        """All jobs of fits. A prediction has none."""
        inventory = self._study.inventory
        if inventory.settings.trained:
            return []
        return list_fit_jobs(
            inventory.settings, count_folds(inventory.study), inventory.cohort.task_count
        )

    def get_spec(self, model: str) -> ModelSpec:
        return get_model_spec(model, self._study.settings.custom_models)

    def is_closed_form(self, wildcards: Any) -> bool:
        return not self.get_spec(wildcards.model).is_network

    def get_input_kind(self, model: str) -> str:
        """Return what a model reads. A stored one keeps the input that it was trained on."""
        return (
            self._study.manifest.get("input_kinds", {}).get(model)
            or self.get_spec(model).input_kind
        )

    def list_atlases(self, atlas: str) -> list[str]:
        """List the atlases that the wildcard `atlas` stands for."""
        return list(self._study.settings.atlases) if atlas == ALL_ATLASES else [atlas]

    def list_jobs(self, *experiments: str, atlas: str = "", model: str = "") -> list[FitJob]:
        """List the jobs of these experiments, of one atlas and model or of all."""
        return [
            job
            for job in self.jobs
            if job.experiment in experiments
            and atlas in ("", job.atlas)
            and model in ("", job.model)
        ]

    def get_job(self, wildcards: Any) -> FitJob:
        """Find the job of `train`, `fit_linear` or `tune` that has these wildcards."""
        fold = dict(wildcards.items()).get("fold", ALL_FOLDS)
        candidates = self.list_jobs(
            wildcards.experiment, atlas=wildcards.atlas, model=wildcards.model
        )
        return next(job for job in candidates if fold in (ALL_FOLDS, str(job.folds[0])))

    def identify_fit(self, job: FitJob) -> JobId:
        wildcards = {"experiment": job.experiment, "atlas": job.atlas, "model": job.model}
        if job.model == "stack":
            return self._study.identify_job("fit_stack")
        if self.get_spec(job.model).is_network:
            return self._study.identify_job("train", **wildcards, fold=job.folds[0])
        return self._study.identify_job("fit_linear", **wildcards)

    def identify_search(self, job: FitJob) -> JobId | None:
        """Find the job of `tune` that gives `job` its settings, if any does."""
        if source := find_search_job(job, self._study.settings):
            return self._study.identify_job(
                "tune", **{"fold": ALL_FOLDS} | dict(self.identify_fit(source).wildcards)
            )
        return None

    def request_fits(self, wildcards: Any, output: str, selected: list[FitJob]) -> list[str]:
        """Request one output of each of the `selected` jobs."""
        return [
            self._study.cache.request(wildcards, self.identify_fit(job), output) for job in selected
        ]

    def request_outputs(
        self, wildcards: Any, *experiments: str, output: str = "predictions"
    ) -> list[str]:
        """Request an `output` of all jobs of these experiments."""
        return self.request_fits(wildcards, output, self.list_jobs(*experiments))

    def request_models(self, wildcards: Any, *experiments: str) -> list[str]:
        """Request the stored fits of the job's atlas and model."""
        jobs = self.list_jobs(*experiments, atlas=wildcards.atlas, model=wildcards.model)
        return self.request_fits(wildcards, "models", jobs)

    def list_stored_jobs(self, *experiments: str) -> list[FitJob]:
        """List the jobs of these experiments, followed by the stack's if the study has one."""
        jobs, settings = self.list_jobs(*experiments), self._study.settings
        if "stack" in settings.models:
            jobs.append(replace(self.list_jobs("average")[0], experiment="main", model="stack"))
        return jobs

    def request_stored(self, wildcards: Any, output: str, *experiments: str) -> list[str]:
        """Request an `output` of each of `list_stored_jobs`."""
        return self.request_fits(wildcards, output, self.list_stored_jobs(*experiments))

    @cached_property
    def brain_jobs(self) -> list[FitJob]:
        return list_brain_jobs(self.jobs, self._study.settings)

    def list_tasks(self, wildcards: Any) -> dict[str, str]:
        """Map run names to tasks, for a job whose fits are per task."""
        is_per_task = dict(wildcards.items()).get("experiment") == "tasks"
        return self._study.inventory.cohort.tasks if is_per_task else {}

    def request_search(self, wildcards: Any) -> list[str]:
        search = self.identify_search(self.get_job(wildcards))
        return [self._study.cache.request(wildcards, search, "searches")] if search else []

    def request_all_searches(self, wildcards: Any) -> list[str]:
        searches = dict.fromkeys(filter(None, map(self.identify_search, self.jobs)))
        return [self._study.cache.request(wildcards, search, "searches") for search in searches]

    def request_rankings(self, wildcards: Any) -> list[str]:
        """Request the rankings from which a job takes its regions, if it selects any."""
        if not (pair := selection.parse_explainer_pair(wildcards.experiment)):
            return []
        explainer, model = pair
        job = self._study.identify_job(
            "run_explainer", atlas=wildcards.atlas, model=model, explainer=explainer
        )
        return [self._study.cache.request(wildcards, job, "rankings", by_content=True)]

    def request_series(self, wildcards: Any) -> list[str]:
        """Request the series of a model that reads them, or measures them among chosen regions."""
        experiment_name = dict(wildcards.items()).get("experiment", "")
        reads_series = self.get_input_kind(wildcards.model) in ("windows", "runs")
        if not (reads_series or selection.parse_explainer_pair(experiment_name)):
            return []
        timing = "window.timing" if reads_series else "clean_series.timing"
        references = ["clean_series.series", "clean_series.segments", "clean_series.amplitudes"]
        references += ["select_runs.used", timing]
        return [self._study.cache.content_of(reference)(wildcards) for reference in references]

    def request_connectivity(self, wildcards: Any, measure: str = "") -> list[str]:
        """Request each atlas's connectivity and used runs, unless the model reads series."""
        measure = measure or self.get_input_kind(wildcards.model)
        atlases = self.list_atlases(dict(wildcards.items()).get("atlas", ALL_ATLASES))
        atlases = [] if measure in ("windows", "runs") else atlases
        paths = []
        for atlas in atlases:
            producer = self._study.identify_job(
                "compute_connectivity", atlas=atlas, measure=measure
            )
            outputs = [(producer, name) for name in ("vectors", "runs", "metadata")]
            outputs.append((self._study.identify_job("select_runs", atlas=atlas), "used"))
            paths += [self._study.cache.request(wildcards, *output, True) for output in outputs]
        return paths

    def request_region_names(self, wildcards: Any) -> list[str]:
        """Request the atlas of a job whose experiment chooses regions by name or network."""
        if "architectures" not in get_experiment(wildcards.experiment).setting_sections:
            return []
        return [self._study.cache.content_of("build_atlas.atlas")(wildcards)]

    def list_explained_experiments(self) -> list[str]:
        """List the experiments whose models an explainer ranks."""
        settings = self._study.settings
        if settings.protocol == "published" and settings.selection.top:
            return ["main", "whole"]
        return ["main"]

    def request_removed_covariates(self, wildcards: Any) -> list[str]:
        confounds = self._study.settings.confounds
        if not (confounds.remove or confounds.harmonise):
            return []
        atlas = dict(wildcards.items()).get("atlas", ALL_ATLASES)
        producer = self._study.identify_job("select_runs", atlas=self.list_atlases(atlas)[0])
        return [self._study.cache.request(wildcards, producer, "removed", by_content=True)]

    def get_revision(self, model: str) -> list[Any]:
        """Identify how a model trains: by revisions that are raised by hand, and a user's code."""
        spec = self.get_spec(model)
        with exit_on_user_error():
            custom = spec.custom and [hash_custom_model(spec.custom), spec.custom.input]
        return [TRAINING_REVISION, spec.revision, custom]

    def list_custom_files(self, wildcards: Any) -> dict[str, str]:
        """Map the files of a user's model to the hashes that entered its keys."""
        model = self.get_spec(wildcards.model).custom
        return {str(path): hash_file(path) for path in (list_custom_files(model) if model else ())}

    def hash_model(self, model: str) -> list[Any]:
        """Identify all of a model's code, which the registry imports by name."""
        module = self.get_spec(model).class_path.partition(".")[0]
        return [hash_modules(f"boldlens.models.{module}"), self.get_revision(model)]

    def hash_explainers(self) -> str:
        package = boldlens.explain.explainers
        modules = pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
        return hash_modules(*sorted(module.name for module in modules))

    def get_model_key(self, model: str) -> dict[str, Any]:
        """Return the settings that change what a fitted model does."""
        return self._select_settings(
            _MODEL_KEYS + ["training.precision"] * self.get_spec(model).is_network
        )

    def get_stack_key(self) -> dict[str, Any]:
        """Return the settings that change the stack, and the fits on blocks of features."""
        return self._select_settings(_FIT_KEYS + _MODEL_KEYS)

    def get_fit_key(self, wildcards: Any, is_search: bool = False) -> dict[str, Any]:
        """Return the settings that change a job's fits, and none of other models or experiments."""
        job, settings = self.get_job(wildcards), self._study.settings
        keys = _FIT_KEYS + _SEARCH_KEYS * is_search
        keys += _NETWORK_KEYS * self.get_spec(job.model).is_network
        keys += [
            key
            for name in get_experiment(job.experiment).setting_sections
            for key in _EXPERIMENT_KEYS[name]
        ]
        outcome = self._study.inventory.cohort.outcome
        if job.experiment == "main" and is_permuted(job.model, outcome, settings):
            keys.append("statistics.permutations")
        values = self._select_settings(keys) | self.get_model_key(job.model)
        values["model_settings"] = settings.model_settings.get(job.model, {})
        return values | {
            "search": find_search_job(job, settings) == job,
            "is_searched": is_searched(job.model, settings),
        }

    def _select_settings(self, keys: list[str]) -> dict[str, Any]:
        values = {}
        for key in keys:
            section, _, name = key.partition(".")
            values[key] = self._fit_settings[section][name] if name else self._fit_settings[section]
        return values

    @cached_property
    def _fit_settings(self) -> dict[str, Any]:
        return self._study.select(FitSettings)({"outcome": self._study.outcome})
