"""Resolve an atlas from its definition, or else from the headers of its region tables."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from boldlens.atlases.atlas import Atlas
from boldlens.atlases.build import build_atlas, build_atlas_without_geometry
from boldlens.atlases.catalog import AtlasDefinition, read_atlas_registry
from boldlens.cohort.source import Source
from boldlens.errors import UnusableRunError, UserError, suggest_closest_name
from boldlens.series.align import list_table_regions
from boldlens.series.dense import require_same_space
from boldlens.series.region_tables import read_region_table
from boldlens.settings import ReadingSettings

_SAMPLED_TABLE_COUNT = 5


def resolve_atlas(
    definition: AtlasDefinition,
    sources: Sequence[Source],
    settings: ReadingSettings,
    custom_names: Iterable[str] = (),
) -> Atlas:
    """Build an atlas from `definition` or, if that has no geometry, from its region tables.

    Raise a UserError if the atlas has no labels in the format or space of a dense run.
    `custom_names` are offered as suggestions for an unknown atlas name.
    """
    name = definition.name
    atlas_sources = [
        source for source in sources if source.is_usable_for_atlas(name) and not source.fault
    ]
    first_dense_sources = {
        (source.format, source.space): source
        for source in reversed(atlas_sources)
        if source.is_dense
    }
    if definition.has_geometry:
        atlas = build_atlas(definition)
        for source in first_dense_sources.values():
            require_same_space(source, atlas)
        # Maps are written in the first volume, which should be in the template of the data.
        spaces = {space.casefold() for _, space in first_dense_sources}
        volumes = sorted(atlas.volumes, key=lambda volume: volume.space.casefold() not in spaces)
        return replace(atlas, volumes=tuple(volumes))
    if not atlas_sources or first_dense_sources:
        raise UserError(
            f"There is no atlas '{name}' to parcellate with. "
            f"{suggest_closest_name(name, [*read_atlas_registry(), *custom_names])} Or define it "
            "in `custom_atlases`."
        )
    return build_atlas_without_geometry(name, _infer_regions(atlas_sources, settings))


def _infer_regions(sources: Sequence[Source], settings: ReadingSettings) -> dict[int, str]:
    """Return the most frequent names by key among the first readable region tables."""
    counts: Counter[tuple] = Counter()
    errors = []
    for source in sources:
        path = Path(source.path)
        try:
            table = read_region_table(path, settings.variable, source.stack_index)
            names_by_key = list_table_regions(table, settings, path, source.orientation)
            counts[tuple(names_by_key.items())] += 1
        except UnusableRunError as error:
            errors.append(error)
        if counts.total() == _SAMPLED_TABLE_COUNT:
            break
    if not counts:
        raise errors[0]
    return dict(counts.most_common(1)[0][0])
