"""Anatomical names of regions and networks, as written in publications."""

import re
from functools import cache, lru_cache

import numpy as np
import yaml
lazy import pandas as pd

from boldlens.atlases.atlas import Atlas, list_labelled_voxels
from boldlens.io import PROJECT_ROOT, fslr

_HEMISPHERE_SUFFIX = re.compile(r"[ _-](L|R|lh|rh|left|right)$")
_HEMISPHERE_PREFIXES = {"L": "left ", "R": "right "}
# From a region's centre to its nearest landmark, in mm: without and with cortical vertices.
_MAX_LANDMARK_DISTANCE, _MAX_CORTICAL_LANDMARK_DISTANCE = 16, 6


def list_anatomical_names(atlas: Atlas) -> list[str]:
    """Return a name per region, such as "right inferior temporal gyrus". Names may repeat.

    A label listed in resources/anatomy.yaml is expanded. Any other cortical region is named after
    the gyrus that contains most of its vertices, and a subcortical or cerebellar one after the
    landmark that is nearest to most of its voxels. The remaining regions keep their labels.
    """
    names = []
    regions = atlas.names, atlas.hemispheres, _find_gyri(atlas), _find_deep_structures(atlas)
    for label, hemisphere, gyrus, structure in zip(*regions, strict=True):
        name = _expand_label(label, "cortex") or _expand_label(label, "deep")
        is_prose = " " in label and _HEMISPHERE_SUFFIX.search(label)  # as in Brainnetome
        if not (name or gyrus) and is_prose:
            name = _HEMISPHERE_SUFFIX.sub("", label)
        name = name or structure or gyrus
        names.append(_HEMISPHERE_PREFIXES.get(hemisphere, "") + name if name else str(label))
    return names


def is_deep(atlas: Atlas) -> np.ndarray:
    """Return a mask of the regions that a cortical surface map omits or shows only in part."""
    has_deep_label = [bool(_expand_label(label, "deep")) for label in atlas.names]
    is_near_landmark = np.array(_find_deep_structures(atlas)) != ""
    return np.array(has_deep_label) | is_near_landmark | ~np.isin(atlas.keys, atlas.vertices)


def expand_network_label(label: str) -> str:
    """Expand a network label, such as DefaultA to "default mode A". Keep an unlisted label."""
    network_names = _read_vocabulary()["networks"]
    if label not in network_names and re.search(r"[A-C\d]$", label) and label[:-1] in network_names:
        return f"{network_names[label[:-1]]} {label[-1]}"
    return network_names.get(label, label)


@cache
def _read_vocabulary() -> dict[str, dict[str, str]]:
    return yaml.safe_load((PROJECT_ROOT / "resources" / "anatomy.yaml").read_text(encoding="utf-8"))


@cache
def _index_names_by_label(section: str) -> dict[str, str]:
    return {label.casefold(): name for label, name in _read_vocabulary()[section].items()}


def _expand_label(label: str, section: str) -> str:
    names = _index_names_by_label(section)
    stem = _HEMISPHERE_SUFFIX.sub("", label).casefold()
    # Names derived from the overlap with AAL end in the region's key.
    return names.get(stem) or names.get(re.sub(r"_\d+$", "", stem), "")


@cache
def _read_landmarks() -> pd.DataFrame:
    """Read points within the subcortex and the cerebellum: MNI mm, in the right hemisphere."""
    return pd.read_csv(PROJECT_ROOT / "resources" / "deep_landmarks.tsv", sep="\t", index_col=0)


@lru_cache(maxsize=8)
def _find_deep_structures(atlas: Atlas) -> list[str]:
    """Name the subcortical or cerebellar structure of each region, or "" for any other region."""
    landmarks = _read_landmarks()
    keys, points = list_labelled_voxels(atlas.volume, atlas.affine)
    points[:, 0] = np.abs(points[:, 0])
    names = [""] * len(atlas)
    is_cortical = np.isin(atlas.keys, atlas.vertices)
    for index, voxels in pd.Series(keys).groupby(atlas.find_region_indices(keys)).indices.items():
        limit = _MAX_CORTICAL_LANDMARK_DISTANCE if is_cortical[index] else _MAX_LANDMARK_DISTANCE
        if np.linalg.norm(landmarks.to_numpy() - points[voxels].mean(0), axis=1).min() <= limit:
            distances = np.linalg.norm(points[voxels, None] - landmarks.to_numpy(), axis=2)
            label = landmarks.index[distances.argmin(1)].value_counts().idxmax()
            names[index] = _expand_label(label, "deep")
    return names


def _find_gyri(atlas: Atlas) -> list[str]:
    """Find each region's gyrus through Glasser's areas, which unlike AAL need no download."""
    if not atlas.has_fslr_labels:
        return [""] * len(atlas)
    vocabulary = _read_vocabulary()
    areas_by_gyrus = vocabulary["glasser"]
    vertex_areas, area_names = fslr.load_standard_map("mmp_1.0")
    gyrus_by_area: dict[str, int] = {}
    for gyrus_index, areas in enumerate(areas_by_gyrus.values(), 1):
        gyrus_by_area |= dict.fromkeys(areas.split(), gyrus_index)
    vertex_gyri = np.array([gyrus_by_area.get(name[2:], 0) for name in area_names])[vertex_areas]
    counts = np.zeros((len(atlas) + 1, len(areas_by_gyrus) + 1))
    np.add.at(counts, (atlas.find_region_indices(atlas.vertices), vertex_gyri), vertex_gyri > 0)
    names_by_label = vocabulary["cortex"] | vocabulary["deep"]
    gyrus_names = ["", *(names_by_label[label] for label in areas_by_gyrus)]
    return [gyrus_names[index] for index in counts[:-1].argmax(1)]
