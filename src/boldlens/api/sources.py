"""The forms of `series` and `features` in the Python interface: tasks, atlases and blocks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from boldlens.api import arrays
from boldlens.atlases.atlas import Atlas
from boldlens.cohort.features import Blocks, encode_block
from boldlens.cohort.values import check_missing_codes
from boldlens.errors import UserError
from boldlens.io.progress import Execution
from boldlens.series.store import Timing
from boldlens.settings import Settings

type AtlasLoader = Callable[[str | None, int], Atlas]  # by name, if any, and region count


@dataclass(frozen=True)
class AtlasRuns:
    """Each subject's runs on one atlas, with the task of each. A subject may have none."""

    atlas: Atlas
    runs: list[list[np.ndarray]]
    tasks: list[list[str]]

    def clean_subjects(
        self,
        mask: np.ndarray,
        tr: Any,
        confounds: pd.DataFrame,
        settings: Settings,
        timing: Timing | None = None,
        filtered: bool = False,
        execution: Execution | None = None,
    ) -> arrays.CleanedCohort:
        """Clean the runs of the subjects in `mask`. `tr` and `confounds` describe all subjects."""
        indices = np.flatnonzero(mask)

        def select_trs(values: Any) -> np.ndarray:
            return np.array(arrays.broadcast_to_subjects(values, len(mask), "tr"), object)[mask]

        trs = (
            {k: select_trs(v) for k, v in tr.items()} if isinstance(tr, Mapping) else select_trs(tr)
        )
        runs, tasks = [self.runs[i] for i in indices], [self.tasks[i] for i in indices]
        return arrays.clean_arrays(
            runs, trs, confounds[mask], settings, timing, True, filtered, tasks, execution
        )


def parse_sources(
    series: Any, atlas: Any, settings: Settings, load_atlas: AtlasLoader | None = None
) -> list[AtlasRuns]:
    """Group `series` by atlas, with columns in atlas order.

    `series` is a list of subjects, or a mapping to such lists from a task or from a pair of a task
    and an atlas's name. In a mapping, None marks a subject who lacks that source. `atlas` is a
    name, a list of region names or None. With `load_atlas`, the atlases are a stored study's.
    """
    sources = series if isinstance(series, Mapping) and series else {"": series}
    by_atlas: dict[str, AtlasRuns] = {}
    for key, subjects in sources.items():
        task, atlas_name = key if isinstance(key, tuple) else (key, "")
        present, indices = subjects, None
        if isinstance(series, Mapping):
            if np.ndim(subjects[0] if len(subjects) else 0) == 1:
                raise UserError("`series` must map each task to a list with an entry per subject.")
            indices = [index for index, subject in enumerate(subjects) if subject is not None]
            present = [subjects[index] for index in indices]
        runs = arrays.parse_subject_runs(present)
        region_count = runs[0][0].shape[1]
        if atlas_name not in by_atlas:
            if load_atlas:
                resolved = load_atlas(atlas_name or atlas, region_count)
            else:
                resolved = arrays.build_array_atlas(
                    atlas_name or atlas, present, region_count, settings
                )
            by_atlas[atlas_name] = AtlasRuns(
                resolved, [[] for _ in subjects], [[] for _ in subjects]
            )
        merged = by_atlas[atlas_name]
        if region_count != len(merged.atlas) or len(subjects) != len(
            next(iter(by_atlas.values())).runs
        ):
            raise UserError(
                f"series[{key!r}] has {len(subjects)} subjects and {region_count} regions, unlike "
                "the first source. Use None for a missing subject, and keys such as "
                "('rest', 'aal90') for several atlases."
            )
        has_other_names = not (atlas_name or load_atlas or isinstance(atlas, str))
        runs = arrays.align_table_columns(runs, present, merged.atlas, settings, has_other_names)
        for index, subject_runs in zip(indices or range(len(runs)), runs, strict=True):
            merged.runs[index] += subject_runs
            merged.tasks[index] += [str(task).casefold()] * len(subject_runs)
    return list(by_atlas.values())


def parse_feature_blocks(features: Any, subject_ids: pd.Index, settings: Settings) -> Blocks:
    """Encode `features`: a table with a row per subject, or a mapping of names to such tables."""
    if features is None:
        return {}
    blocks = {}
    for name, values in (
        features if isinstance(features, Mapping) else {"features": features}
    ).items():
        table = pd.DataFrame(values).rename(columns=str)
        location = f"features[{name!r}]"
        if len(table) != len(subject_ids):
            raise UserError(f"{location} has {len(table)} rows, for {len(subject_ids)} subjects.")
        cells = {}
        for column, series in arrays.mask_missing_codes(table, settings.missing_values).items():
            texts = arrays.format_participant_cells(series)
            check_missing_codes(texts, column, settings.missing_values, location)
            cells[column] = dict(zip(subject_ids, texts, strict=True))
        blocks[str(name)] = encode_block(cells, location)
    return blocks
