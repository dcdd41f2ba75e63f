"""The files of a `cross_validate` result: tables, figures, a report and models."""

import tempfile
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from boldlens.api.viewer import Viewer
from boldlens.atlases.catalog import get_atlas_definition
from boldlens.figures import FIGURES, FORMATS, TABLES
from boldlens.figures.requirements import Requirements
from boldlens.io.files import compute_checksum, write_json, write_text
from boldlens.io.tables import write_table
from boldlens.results.provenance import build_provenance
from boldlens.study import privacy
from boldlens.study.analysis import Analysis
from boldlens.study.analysis_tables import CONNECTION_TABLES, AnalysisTables
from boldlens.study.manifest import StoredAtlas, build_study_manifest, write_study_description
from boldlens.study.registry import REGISTRY_FILE, Signatures, write_registry
from boldlens.study.shift import ConnectomeAccumulator
from boldlens.training.fits import ALL_SUBJECTS
from boldlens.training.storage import save_fitted_models
lazy from boldlens.report.page import render_report
lazy from boldlens.report.results import Results

_COHORT_TABLES = ("runs", "excluded", "subjects", "duplicates", "folds")
_WORKFLOW_ONLY = "only the workflow makes it"


class ResultFiles:
    """Writes each table on first use, so that figures read exactly what the workflow's would.

    `score_holdout` is None without a holdout.
    """

    def __init__(
        self,
        analysis: Analysis,
        tables: AnalysisTables,
        signatures: Signatures,
        score_holdout: Callable[[], pd.DataFrame] | None,
    ) -> None:
        self._analysis, self._settings, self._signatures = analysis, analysis.settings, signatures
        self._scratch = tempfile.TemporaryDirectory()
        self._getters: dict[str, Callable[[], pd.DataFrame]] = {}

        def register(directory: str, names: Any, get_group: Callable[[], Any]) -> None:
            for name in names:
                self._getters[f"{directory}/{name}"] = lambda name=name: get_group()[name]  # type: ignore[misc]

        register("cohort", _COHORT_TABLES, lambda: tables.cohort)
        register("tables", ("losses", "motion", "demographics"), lambda: tables.cohort)
        register("tables", tables.scores.tables, lambda: tables.scores.tables)
        register("tables", ("predictions", "by_fold", "permutations"), lambda: tables.details)
        register("tables", ("regions", "explanation_checks"), lambda: tables.regions)
        register("tables", CONNECTION_TABLES, lambda: tables.connections)
        self._getters["tables/learning_curve"] = lambda: tables.learning_curve
        self._getters["work/predictions"] = lambda: tables.details["all_predictions"]
        self._getters["work/folds"] = lambda: analysis.folds
        if score_holdout:
            self._getters["tables/holdout"] = score_holdout
        self._predictions = tables.scores.predictions

    @cached_property
    def viewer(self) -> Viewer:
        analysis, directory = self._analysis, Path(self._scratch.name)

        def write_once(name: str) -> None:
            for variant in (name, f"work/{Path(name).name}"):
                if variant in self._getters and not (directory / f"{variant}.tsv").exists():
                    self._write_table(directory, variant)

        return Viewer(
            directory, analysis.atlases, analysis.outcome, self._settings, self._absent, write_once
        )

    def render_report(self, figure_directory: Path) -> dict[str, str]:
        """Draw the default figures into `figure_directory`, and render the report's files."""
        names = [
            name
            for name, product in FIGURES.items()
            if not (
                name in self._absent or self._requirements.find_unmet_reason(product.default_if)
            )
        ]
        for name in self._analysis.data.execution.track_items(names, len(names), "Drawing"):
            self.viewer.draw_figure(name, [figure_directory / f"{name}.{ext}" for ext in FORMATS])
        tables = {
            Path(name).name: self.viewer.read_table(name)
            for name in self._getters
            if not name.startswith("work/")
        }
        atlases, recipes = self._analysis.validated.atlases, {}
        for job in self._analysis.list_jobs("main"):
            if self._analysis.get_spec(job.model).is_network:
                fit = self._analysis.run_job(job).models[0]
                recipe = fit.model.settings.model_dump(mode="json", fallback=repr)
                recipes[job.model] = recipe | {"epochs_run": len(fit.losses)}
        results = Results(
            **vars(self.viewer.build_inputs(tables)),
            provenance=self.provenance,
            timings={atlas.name: vars(timing) for atlas, timing in atlases.items()},
            recipes=recipes,
        )
        return render_report(results, {name: figure_directory / f"{name}.png" for name in names})

    def write_results(self, directory: Path, private_directory: Path) -> None:
        """Write a results directory. `private_directory` stands for its work/."""
        for name in self._getters:
            if name.startswith("work/"):
                write_table(private_directory / f"{Path(name).name}.tsv", self._getters[name]())
            else:
                self._write_table(directory, name)
        for name, atlas in self._analysis.atlases.items():
            regions = pd.DataFrame(atlas.get_region_columns())
            write_table(directory / "atlases" / f"{name}.tsv", regions)
        self._write_models(directory / "models", private_directory / Path(REGISTRY_FILE).name)
        write_json(directory / "provenance.json", self.provenance)
        for name, text in self.render_report(directory / "figures").items():
            write_text(directory / name, text)

    @cached_property
    def provenance(self) -> dict[str, Any]:
        definitions = [
            get_atlas_definition(name, self._settings)
            for name, atlas in self._analysis.atlases.items()
            if atlas.is_mapped
        ]
        facts = {"formats": ["array"], "filtered": [False], "denoised": [True]}
        return build_provenance(
            self._settings, self._analysis.cohort, definitions, self._absent, facts
        )

    def _write_table(self, directory: Path, name: str) -> None:
        write_table(directory / f"{name}.tsv", self._getters[name](), self._settings.remark)

    def _write_models(self, directory: Path, registry_path: Path) -> None:
        analysis, settings, checksums = self._analysis, self._settings, {}
        for (atlas_name, model), fits in analysis.list_stored_models().items():
            for fold in sorted({fit.fit.fold for fit in fits}):
                experiment = "whole" if fold == ALL_SUBJECTS else "main"
                name = f"{experiment}/{atlas_name}/{model}/fold-{fold}.safetensors"
                save_fitted_models(directory / name, [fit for fit in fits if fit.fit.fold == fold])
                checksums[name] = compute_checksum(directory / name)
        atlases, runs = {}, analysis.validated.runs
        for atlas, timing in analysis.validated.atlases.items():
            atlas_runs, connectome = runs[runs["atlas"] == atlas.name], ConnectomeAccumulator()
            used_runs = analysis.used_runs[analysis.used_runs["atlas"] == atlas.name]
            for run in analysis.data.series[atlas.name].subset_runs(used_runs):
                connectome.add_run(run)
            covariates = analysis.validated.covariates[atlas.name]
            atlases[atlas.name] = StoredAtlas(
                atlas, vars(timing), atlas_runs, covariates, connectome.compute_moments()
            )
        subjects = analysis.grouped.subjects
        folds = analysis.folds.pivot(index="subject", columns="seed", values="fold")
        folds = folds[list(settings.get_repeat_seeds())]
        manifest = build_study_manifest(
            settings,
            settings.remark,
            analysis.cohort,
            atlases,
            checksums,
            folds,
            privacy.has_private_folds(subjects),
            self._predictions,
            analysis.blocks,
        )
        write_study_description(directory, manifest, atlases, self._signatures)
        write_registry(registry_path, subjects, analysis.used_runs, self._signatures, folds)

    @cached_property
    def _absent(self) -> dict[str, str]:
        reasons = {}
        for name, product in (FIGURES | TABLES).items():
            is_computed = name in FIGURES and set(product.tables) <= self._getters.keys()
            reason = self._requirements.find_unmet_reason(product.requires)
            if reason or not is_computed:
                reasons[name] = reason or _WORKFLOW_ONLY
        return reasons

    @cached_property
    def _requirements(self) -> Requirements:
        analysis = self._analysis
        return Requirements(
            self._settings,
            analysis.cohort,
            [name for name, atlas in analysis.atlases.items() if atlas.is_mapped],
            is_motion_measured=bool(analysis.used_runs["motion"].notna().any()),
            has_region_names=any(any(atlas.networks) for atlas in analysis.atlases.values()),
            has_held_out_subjects="tables/holdout" in self._getters,
            fits_learning_curve=bool(analysis.list_jobs("learning_curve")),
        )
