"""The arguments of `StoredStudy.predict`, cleaned as the stored study's data were."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from boldlens.api import arrays, sources
from boldlens.api.subjects import RUN_LIST_HINT, SubjectIndex
from boldlens.atlases.atlas import Atlas, load_atlas
from boldlens.cohort import covariates
from boldlens.cohort.outcome import parse_outcome
from boldlens.errors import UserError, format_truncated_list
from boldlens.io.tables import add_label_columns
from boldlens.io.threads import count_cpus
from boldlens.models import ALL_ATLASES
from boldlens.series.store import Timing
from boldlens.settings import Settings
from boldlens.study import exclusions, fitting, predicting, trust
from boldlens.study.manifest import clip_to_training_range
from boldlens.study.registry import Signatures, match_subjects
from boldlens.training.connectivity_dataset import build_atlas_input, build_model_input


class NewCohort:
    """`settings.trained` is the directory of the study that `manifest` describes.

    `data` holds the arguments tr, confounds and features.
    """

    def __init__(
        self,
        manifest: Mapping[str, Any],
        settings: Settings,
        series: Any,
        atlas: str | None,
        data: Mapping[str, Any],
    ) -> None:
        assert settings.trained
        self._manifest, self._settings, self._directory = manifest, settings, settings.trained
        self._outcome = parse_outcome(manifest["outcome"])
        order = manifest["settings"]["atlases"]
        if isinstance(series, Mapping) and all(isinstance(v, list) for v in series.values()):
            tasks = {str(key[0] if isinstance(key, tuple) else key).casefold() for key in series}
            if unknown := sorted(tasks - set(manifest.get("tasks", [arrays.DEFAULT_TASK]))):
                raise UserError(f"The study has no task '{unknown[0]}'. {RUN_LIST_HINT}")
        self.subjects = index = SubjectIndex(series, data)
        parsed = sources.parse_sources(
            index.align_series(series), atlas, settings, self._load_atlas
        )
        self._sources = sorted(parsed, key=lambda source: order.index(source.atlas.name))
        confounds, features = (index.align(data[k], k, True) for k in ("confounds", "features"))
        self._tr = index.align(data["tr"], "tr")
        self._confounds = arrays.build_confound_table(confounds, index.ids)
        self._features = sources.parse_feature_blocks(features, index.ids, settings)

    def predict(self, model: str, filtered: bool) -> pd.DataFrame:
        """Build the table of predictions of the stored `model`."""
        atlas = self._select_model_atlas(model)
        predicting.verify_stored_files(self._directory, self._manifest)
        files = self._manifest["models"][atlas][model]
        fits = predicting.load_stored_models(
            self._directory, files, self._outcome, self._settings.custom_models
        )
        spec = next(fit.spec for fit in fits if fit.fit.atlas)
        cleaned = {source.atlas.name: self._clean(source, filtered) for source in self._sources}
        first_atlas, first = next(iter(cleaned.items()))
        used_runs = exclusions.select_used_runs(first.runs)
        if spec.input_kind == "windows":
            short_runs = exclusions.find_runs_shorter_than_window(used_runs, first.series.timing)
            arrays.require_usable_runs(exclusions.mark_dropped_runs(used_runs, short_runs))
        removed = self._build_removed_covariates(first_atlas, used_runs)
        signatures = Signatures(first_atlas, first.signature_subjects, first.signatures)
        matches = match_subjects(self._directory, self._manifest, used_runs, signatures=signatures)
        datasets = {
            name: build_model_input(spec, cohort.series, count_cpus())
            for name, cohort in cleaned.items()
        }
        centering = predicting.get_centering(self._manifest, self._settings.adaptation)
        if model == "stack":
            tasks = {**cohort.tasks for cohort in cleaned.values()}
            table = predicting.predict_stack(
                fits, datasets, tasks, self._features, matches, removed, centering
            )
        else:
            names = np.concatenate([source.atlas.names for source in self._sources])
            device = fitting.select_model_device(spec, self._settings)
            table, _ = predicting.predict_new_cohort(
                fits, build_atlas_input(datasets), matches, removed, names, device, centering
            )
        unlabelled = pd.DataFrame({"subject": self._confounds.index, "label": np.nan})
        table = add_label_columns(table, atlas=atlas, model=model)
        outcome, settings = self._outcome, self._settings
        table, assessment = trust.assess_predictions(
            predicting.tabulate_new_predictions(table, unlabelled, outcome, settings),
            self._manifest.get("references", {}),
            trust.flag_unlike_subjects(self._directory, self._manifest, signatures),
            outcome,
            settings,
        )
        row = trust.select_primary_row(assessment, model)
        if row["withheld"]:
            warnings.warn(" ".join(trust.describe_trust(row, outcome)), stacklevel=3)
        return trust.withhold_decisions(table, outcome)

    def _select_model_atlas(self, model: str) -> str:
        stored = [atlas for atlas, models in self._manifest["models"].items() if model in models]
        names = [source.atlas.name for source in self._sources]
        if not stored:
            raise UserError(f"Only the workflow applies the model {model}. Name a stored model.")
        if model == "stack" or len(names) == 1:
            return stored[0] if model == "stack" else names[0]
        if ALL_ATLASES not in stored or names != self._manifest["settings"]["atlases"]:
            raise UserError(
                f"The study has no {model} on {' and '.join(names)} together. Pass one atlas."
            )
        return ALL_ATLASES

    def _clean(self, source: sources.AtlasRuns, filtered: bool) -> arrays.CleanedCohort:
        timing = Timing(**self._manifest["atlases"][source.atlas.name]["timing"])
        mask = np.ones(len(self._confounds), bool)
        cleaned = source.clean_subjects(
            mask, self._tr, self._confounds, self._settings, timing, filtered
        )
        arrays.require_usable_runs(cleaned.runs)
        return cleaned

    def _build_removed_covariates(self, atlas: str, runs: pd.DataFrame) -> pd.DataFrame:
        stored = self._manifest["atlases"][atlas]
        cells = arrays.format_confound_cells(self._confounds)
        table = covariates.build_covariates(cells, runs, stored_kinds=stored["removed"])
        covariates.require_confound_kinds(table, stored["removed"])
        return clip_to_training_range(table, stored)

    def _load_atlas(self, requested: str | None, region_count: int) -> Atlas:
        atlases = [
            load_atlas(self._directory / "models" / "atlases" / f"{name}.npz")
            for name in self._manifest["settings"]["atlases"]
        ]
        matches = [a for a in atlases if len(a) == region_count and requested in (None, a.name)]
        if len(matches) != 1:
            available = format_truncated_list(f"{a.name} ({len(a)} regions)" for a in atlases)
            raise UserError(
                f"`series` has {region_count} regions, and the study's atlases are {available}. "
                "Pass series of one of them, and set `atlas` if two have the same size."
            )
        return matches[0]
