"""Named sets of an atlas's regions: the whole brain, its networks, and the user's lists."""

from collections.abc import Mapping, Sequence

import numpy as np

from boldlens.atlases.atlas import Atlas
from boldlens.atlases.names import normalize_region_name
from boldlens.errors import UserError, suggest_closest_name

WHOLE_BRAIN = "whole_brain"


def build_region_sets(
    atlas: Atlas, requested: Sequence[str], custom_sets: Mapping[str, Sequence[str]]
) -> dict[str, tuple[int, ...]]:
    """Return the sorted region indices of each requested set, by set name.

    Parameters
    ----------
    requested : sequence of str
        Set names, in any spelling. If empty, all sets are returned.
    custom_sets : mapping of str to sequence of str
        The members of each user-defined set, as region names or keys.
    """
    sets = {WHOLE_BRAIN: tuple(range(len(atlas)))}
    for network in sorted(set(atlas.networks.tolist()) - {"", "None"}):
        sets[network] = tuple(np.flatnonzero(atlas.networks == network).tolist())
    for name, members in custom_sets.items():
        sets[name] = tuple(sorted({_find_region_index(atlas, member, name) for member in members}))
    set_names = {normalize_region_name(name): name for name in sets}
    selected = {}
    for name in requested:
        set_name = set_names.get(normalize_region_name(name))
        if set_name is None:
            raise UserError(
                f"{atlas.title} has no region set '{name}'. {suggest_closest_name(name, sets)}"
            )
        selected[set_name] = sets[set_name]
    return selected or sets


def _find_region_index(atlas: Atlas, member: str, set_name: str) -> int:
    """Look up `member` as a region name, or else as a key."""
    index_by_key = (
        int(atlas.find_region_indices(np.array(int(member)))) if member.isdecimal() else -1
    )
    index = atlas.index_by_name.get(normalize_region_name(member), index_by_key)
    if index < 0:
        raise UserError(
            f"The region set '{set_name}' lists '{member}', which {atlas.title} does not have. "
            f"{suggest_closest_name(member, atlas.names)}"
        )
    return index
