"""The arguments of `cross_validate`, converted to each outcome's cohort and to cleaned data."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from boldlens.api import arrays, sources
from boldlens.api.splitters import assign_split_folds
from boldlens.api.subjects import SubjectIndex
from boldlens.cohort.covariates import get_confound_name, select_removed_covariates
from boldlens.cohort.features import check_blocks
from boldlens.cohort.folds import REPEAT_SEPARATOR
from boldlens.cohort.labels import (
    LabelColumn,
    Labels,
    encode_new_labels,
    read_outcome,
    sort_classes,
)
from boldlens.cohort.outcome import Outcome
from boldlens.cohort.outcome_lists import remove_confound
from boldlens.cohort.records import Cohort, Subject, SubjectExclusion
from boldlens.cohort.values import check_missing_codes, normalize_value
from boldlens.errors import UserError
from boldlens.io.files import compute_digest
from boldlens.io.progress import Execution
from boldlens.io.sheets import normalise_column_name
from boldlens.series.store import CleanedSeries
from boldlens.settings import Settings
from boldlens.study.analysis import Analysis, PreparedData
from boldlens.study.holdout import Holdout, TrainingCohort
from boldlens.study.inputs import require_fast_primary_model, resolve_auto_models
from boldlens.study.registry import Signatures
from boldlens.training.connectivity_dataset import ConnectivityDataset, compute_connectivity_dataset


@dataclass(frozen=True)
class _ConnectivityCache:
    """Computes the connectivity of each atlas and measure once."""

    series: Mapping[str, CleanedSeries]
    execution: Execution
    datasets: dict[tuple[str, str], ConnectivityDataset] = field(default_factory=dict)

    def __call__(self, atlas: str, measure: str) -> ConnectivityDataset:
        if (atlas, measure) not in self.datasets:
            self.datasets[atlas, measure] = compute_connectivity_dataset(
                self.series[atlas], measure, *astuple(self.execution)
            )
        return self.datasets[atlas, measure]


class ArrayStudy:
    """The data of `cross_validate`, aligned and validated.

    Parameters
    ----------
    data : mapping
        The arguments tr, groups, confounds, features and holdout.
    labels : mapping of an outcome's name to its values
    cv : splitter or list of splits, optional
    """

    def __init__(
        self,
        series: Any,
        labels: Mapping[str, Any],
        data: Mapping[str, Any],
        atlas: Any,
        cv: Any,
        settings: Settings,
        execution: Execution,
    ) -> None:
        self.subjects = index = SubjectIndex(series, {"y": labels, **data})
        self._sources = sources.parse_sources(index.align_series(series), atlas, settings)
        self._execution, self._cv, count = execution, cv, len(index)
        labels = index.align(labels, "y", allows_missing=True)
        self._tr, groups, holdout = (index.align(data[k], k) for k in ("tr", "groups", "holdout"))
        confounds, features = (index.align(data[k], k, True) for k in ("confounds", "features"))
        confound_table = arrays.build_confound_table(confounds, index.ids)
        self._confounds = arrays.mask_missing_codes(confound_table, settings.missing_values)
        for name, values in self._confounds.items():
            cells = arrays.format_participant_cells(values)
            check_missing_codes(cells, name, settings.missing_values, "confounds")
        self._features = sources.parse_feature_blocks(features, confound_table.index, settings)
        self._groups = arrays.broadcast_to_subjects(groups, count, "groups")
        flags = arrays.broadcast_to_subjects(
            False if holdout is None else holdout, count, "holdout"
        )
        self._is_held_out = np.array(flags)
        if self._is_held_out.dtype != bool or (holdout is not None and len(set(flags)) < 2):
            raise UserError("`holdout` must be a Boolean mask that selects some of the subjects.")
        self.has_holdout = holdout is not None
        self._cells = {}
        for name, values in labels.items():
            table = pd.DataFrame(
                {name: arrays.broadcast_to_subjects(values, count, name)}, dtype=object
            )
            table = arrays.mask_missing_codes(table, settings.missing_values)
            self._cells[name] = np.array(arrays.format_participant_cells(table[name]), object)
        for name, values in labels.items() if not settings.listed_outcomes else ():
            self._drop_outcome_columns(str(getattr(values, "name", name)), self._cells[name])
        atlases = [source.atlas.name for source in self._sources]
        blocks = {name: list(table) for name, table in self._features.items()}
        self.settings = settings.model_copy(update={"atlases": atlases, "features": blocks})

    def create_analyses(self) -> dict[str, Analysis]:
        """Clean the training subjects' runs once, and validate each outcome."""
        settings_by_label = {label: self._derive_settings(label) for label in self._cells}
        cohorts = []
        for label, settings in settings_by_label.items():
            outcome, labels = read_outcome(self._get_column(label, ~self._is_held_out), settings)
            cohorts.append(self._build_cohort(label, outcome, labels, ~self._is_held_out))
        is_included = self._confounds.index.isin(
            [*(s.subject for s in c.subjects) for c in cohorts]
        )
        cleaned = {
            source.atlas: source.clean_subjects(
                is_included, self._tr, self._confounds, self.settings, execution=self._execution
            )
            for source in self._sources
        }
        first = next(iter(cleaned.values()))
        self.signatures = Signatures(
            self._sources[0].atlas.name, first.signature_subjects, first.signatures
        )
        series = {atlas.name: cohort.series for atlas, cohort in cleaned.items()}
        tasks = {**cohort.tasks for cohort in cleaned.values()}
        # A level that only the holdout has gets no column.
        blocks = {
            name: table.loc[is_included, table[is_included].fillna(0).any()]
            for name, table in self._features.items()
        }
        check_blocks(blocks, tasks.values())

        measure_connectivity = _ConnectivityCache(series, self._execution)
        screened = {atlas: (cohort.runs, cohort.series.timing) for atlas, cohort in cleaned.items()}
        data = PreparedData(
            screened, first.pairs, blocks, measure_connectivity, series, self._execution
        )
        analyses = {}
        for (label, settings), cohort in zip(settings_by_label.items(), cohorts, strict=True):
            cohort = replace(cohort, tasks=tasks)
            if self._cv is not None:
                cohort, settings = self._apply_splitter(cohort, settings)
            settings = resolve_auto_models(settings, cohort.outcome, cohort.task_count)
            if self.settings.listed_outcomes:
                require_fast_primary_model(settings)
            analyses[label] = Analysis(cohort, data, settings)
        return analyses

    def load_holdout(self, analysis: Analysis) -> tuple[Holdout, TrainingCohort]:
        """Clean the holdout's runs with the timing of `analysis`."""
        settings, outcome = analysis.settings, analysis.outcome
        column = self._get_column(settings.label, self._is_held_out)
        labels = encode_new_labels(outcome, column, settings)
        cohort = self._build_cohort(settings.label, outcome, labels, self._is_held_out)
        if not cohort.subjects:
            raise UserError(f"No subject of `holdout` has a value for '{settings.label}'.")
        is_included = self._confounds.index.isin([subject.subject for subject in cohort.subjects])
        for source in self._sources:
            if not any(source.runs[index] for index in np.flatnonzero(is_included)):
                raise UserError(f"No subject of `holdout` has series on {source.atlas.name}.")
        cleaned = {
            source.atlas.name: source.clean_subjects(
                is_included,
                self._tr,
                self._confounds,
                settings,
                analysis.validated.atlases[source.atlas],
            )
            for source in self._sources
        }
        first = next(iter(cleaned.values()))
        holdout = Holdout(
            replace(cohort, tasks={**part.tasks for part in cleaned.values()}),
            {name: part.runs for name, part in cleaned.items()},
            {name: part.series for name, part in cleaned.items()},
            first.pairs,
            Signatures("", first.signature_subjects, first.signatures),
            self._features,
        )
        covariates = next(iter(analysis.validated.covariates.values()))
        removed = select_removed_covariates(covariates, settings.confounds)
        return holdout, TrainingCohort(analysis.grouped.subjects, self.signatures, removed)

    def _apply_splitter(self, cohort: Cohort, settings: Settings) -> tuple[Cohort, Settings]:
        """Give each subject the folds of `cv`, as if they came from a `fold_file`."""
        index = self.subjects
        positions = index.positions[index.ids.get_indexer([s.subject for s in cohort.subjects])]
        mask, labels = np.zeros(len(index), bool), np.zeros(len(index))
        mask[positions], labels[positions] = True, [subject.label for subject in cohort.subjects]
        groups = np.array(self._groups)[index.positions.argsort()] if cohort.grouped_by else None
        folds = assign_split_folds(self._cv, labels, groups, mask)
        subjects = [
            replace(subject, fold=folds[position])
            for subject, position in zip(cohort.subjects, positions, strict=True)
        ]
        update = {"fold_file": Path("cv"), "seeds": folds[0].count(REPEAT_SEPARATOR) + 1}
        return replace(cohort, subjects=subjects), settings.model_copy(update=update)

    def _drop_outcome_columns(self, name: str, cells: np.ndarray) -> None:
        """Drop each feature or confound that is the single outcome, by its name or its values."""
        numbers = pd.to_numeric(cells, errors="coerce").astype(float)

        def select_others(table: pd.DataFrame) -> pd.DataFrame:
            names = table.columns.map(get_confound_name).map(normalise_column_name)
            return table.loc[:, names != normalise_column_name(name)]

        blocks = {}
        for block, table in self._features.items():
            is_copy = [np.array_equal(table[c], numbers, equal_nan=True) for c in table]
            blocks[block] = select_others(table.loc[:, ~np.array(is_copy)])
        self._features = {block: table for block, table in blocks.items() if len(table.columns)}
        if name.casefold() != "motion":
            self._confounds = select_others(self._confounds)

    def _derive_settings(self, label: str) -> Settings:
        """Derive one outcome's settings. Of two classes, the last is positive by default."""
        settings = self.settings
        cells = self._get_column(label, ~self._is_held_out).cells
        distinct = {normalize_value(cell): cell for cell in cells}
        for listed in settings.listed_outcomes:
            if listed.label == label.strip():
                values = dict(listed) | {"listed_outcomes": [], "label": label}
                if len(distinct) == 2 and normalize_value(settings.positive or "") in distinct:
                    values["positive"] = listed.positive or settings.positive
                elif len(distinct) != 2 and listed.outcome == "auto" and not listed.classes:
                    values["outcome"] = settings.outcome
                settings = remove_confound(settings.model_copy(update=values), label)
        if len(distinct) == 2 and settings.positive is None and not settings.classes:
            settings = settings.model_copy(update={"positive": sort_classes(distinct.values())[-1]})
        return settings

    def _get_column(self, label: str, mask: np.ndarray) -> LabelColumn:
        return LabelColumn(label, list(filter(None, self._cells[label][mask])), {}, Path(label))

    def _build_cohort(
        self, label: str, outcome: Outcome, labels: Labels, mask: np.ndarray
    ) -> Cohort:
        is_listed = bool(self.settings.listed_outcomes)
        table = self._confounds[mask]
        is_label = is_listed & (table.columns == label.casefold())
        confounds = arrays.format_confound_cells(table.loc[:, ~is_label])
        if is_listed and label.casefold() == "motion":
            confounds["motion"] = {}  # hides the runs' motion
        demographic_names = [name for name in ("site", "sex", "age") if name in confounds]
        subjects, excluded = [], []
        group_numbers: dict[Any, int] = {}
        for index, subject_id in zip(np.flatnonzero(mask), table.index, strict=True):
            cell, group = self._cells[label][index], self._groups[index]
            if normalize_value(cell) not in labels:
                reason = "in none of the classes" if cell else f"no value for '{label}'"
                excluded.append(SubjectExclusion(subject_id, reason, not (cell or is_listed)))
                continue
            family = "" if pd.isna(group) else compute_digest(normalize_value(str(group)))
            subjects.append(
                Subject(
                    subject_id,
                    labels[normalize_value(cell)],
                    group_numbers.setdefault(family or subject_id, len(group_numbers)),
                    person=subject_id if self.subjects.is_named else str(index),
                    family=family,
                    **{name: confounds[name][subject_id] for name in demographic_names},
                )
            )
        grouped_by = "groups" if any(subject.family for subject in subjects) else None
        return Cohort(outcome, subjects, [], excluded, grouped_by, confounds)
