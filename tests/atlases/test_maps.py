import nibabel
import numpy as np
import pandas as pd

from boldlens.atlases.maps import list_map_filenames, write_maps
from boldlens.io import fslr
from tests.builders import build_glasser, build_toy_atlas
from tests.inputs import AFFINE, build_custom_atlas, make_quadrant_labels, write_volume


def test_volume_atlas_writes_reproducible_nifti_maps(tmp_path):
    atlas = build_custom_atlas(write_volume(tmp_path / "a.nii", make_quadrant_labels()))
    maps = {"effect": np.array([10.0, 20, 30, 40]), "rank": np.array([4, 3, 2, 1])}
    first, second = (write_maps(tmp_path / name, atlas, maps, "simulated data") for name in "ab")
    assert [path.name for path in first] == list_map_filenames(atlas)
    assert [path.read_bytes() for path in first] == [path.read_bytes() for path in second]

    image = nibabel.load(tmp_path / "a" / "own.nii.gz")
    assert np.array_equal(image.get_fdata()[..., 0], 10 * make_quadrant_labels())
    assert np.array_equal(image.affine, AFFINE)
    names = pd.read_csv(tmp_path / "a" / "own.volumes.tsv", sep="\t")["name"]
    assert names.tolist() == ["effect (simulated data)", "rank (simulated data)"]


def test_surface_atlas_writes_dscalar_and_atlas_without_geometry_writes_nothing(tmp_path):
    (path,) = write_maps(tmp_path, build_glasser(), {"key": build_glasser().keys})
    assert np.array_equal(
        nibabel.load(path).get_fdata()[0], build_glasser().vertices[fslr.load_cortex_vertices()]
    )
    assert write_maps(tmp_path, build_toy_atlas(), {"key": build_toy_atlas().keys}) == []
