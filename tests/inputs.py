"""Small volumes, surfaces and tables in the forms that other tools write."""

from functools import cache

import nibabel
import numpy as np
from nibabel.gifti import GiftiDataArray, GiftiImage, GiftiLabel, GiftiLabelTable

from boldlens.atlases.build import build_atlas
from boldlens.atlases.catalog import get_atlas_definition
from boldlens.cohort.source import Source
from boldlens.series.align import align_region_table
from boldlens.series.parcellate import parcellate_source
from boldlens.series.recording import read_recording
from boldlens.series.region_tables import read_region_table
from tests.builders import build_toy_atlas, draw_noise, make_settings

TOY = build_toy_atlas()
SHAPE = (12, 14, 10)
AFFINE = nibabel.affines.from_matvec(12 * np.eye(3), [-66, -96, -36])


@cache
def get_cached_settings(**overrides):
    return make_settings(**overrides)


def read_aligned_table(path, atlas=TOY, **overrides):
    settings = get_cached_settings(**overrides)
    return align_region_table(read_region_table(path, settings.variable), atlas, settings, path)


def read_aligned_values(path, atlas=TOY, **overrides):
    return read_aligned_table(path, atlas, **overrides).values


def make_source(path, **overrides):
    fields = {"atlas": "", "denoised": True, "filtered": False, "listed_tr": 2.0} | overrides
    return Source("sub-01", "rest", path=str(path), **fields)


def read_source(source, atlas, settings=None):
    parcels = parcellate_source(source, [atlas])[0] if source.is_dense else None
    return read_recording(source, atlas, settings or get_cached_settings(), parcels)


def build_custom_atlas(path, **overrides):
    return build_atlas(
        get_atlas_definition(
            "own", make_settings(custom_atlases={"own": {"path": path, **overrides}})
        )
    )


def write_volume(path, values, affine=AFFINE, dtype=np.float32, code="mni"):
    """Integers are scaled by nibabel, where the values need it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    image = nibabel.Nifti1Image(values, affine, dtype=dtype)
    image.set_sform(affine, code)
    image.to_filename(path)
    return path


def make_quadrant_labels():
    """Keys 1 and 2 on the left, 3 and 4 on the right, within a margin of background."""
    keys = np.zeros(SHAPE, np.int16)
    keys[1:6, 1:7, 1:9], keys[1:6, 7:13, 1:9] = 1, 2
    keys[6:11, 1:7, 1:9], keys[6:11, 7:13, 1:9] = 3, 4
    return keys


def simulate_bold(frames=8, seed=0):
    return (1000 + 20 * draw_noise(*SHAPE, frames, seed=seed)).astype(np.float32)


def write_gifti(path, values, **meta):
    """Frames x vertices, as an array per frame."""
    arrays = [GiftiDataArray(frame.astype(np.float32), "time series") for frame in values]
    GiftiImage(meta=nibabel.gifti.GiftiMetaData(meta), darrays=arrays).to_filename(path)
    return path


def write_label_gifti(path, keys, names):
    table = GiftiLabelTable()
    for key, name in names.items():
        table.labels.append(GiftiLabel(key))
        table.labels[-1].label = name
    array = GiftiDataArray(np.array(keys, np.int32), "label")
    GiftiImage(labeltable=table, darrays=[array]).to_filename(path)
    return path
