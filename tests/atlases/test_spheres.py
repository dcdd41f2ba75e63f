"""Atlases from coordinates, and the anatomical names of subcortical and cerebellar regions."""

import nibabel
import numpy as np
import pandas as pd
import pytest
from nilearn.maskers import NiftiSpheresMasker

from boldlens.atlases.anatomy import list_anatomical_names
from boldlens.atlases.build import build_atlas
from boldlens.atlases.catalog import get_atlas_definition
from boldlens.errors import UserError
from boldlens.series.parcellate import parcellate_source
from tests.builders import draw_noise, make_settings, write_file
from tests.inputs import make_source, write_volume

CENTRES = "x,y,z,network\n-12,-18,6,a\n26,2,0,a\n38,-68,-32,b\n-40,-22,56,b\n"


def build_spheres(path, **options):
    settings = make_settings(custom_atlases={"spheres": {"coordinates": path, **options}})
    return build_atlas(get_atlas_definition("spheres", settings))


def test_sphere_means_equal_nilearn(tmp_path):
    atlas = build_spheres(write_file(tmp_path / "centres.csv", CENTRES))
    affine = nibabel.affines.from_matvec(2 * np.eye(3), [-50, -80, -40])
    path = write_volume(tmp_path / "bold.nii", 100 + draw_noise(50, 50, 55, 3), affine)
    (parcels,) = parcellate_source(make_source(path, space="MNI152NLin6Asym"), [atlas])
    centres = pd.read_csv(tmp_path / "centres.csv")[["x", "y", "z"]].to_numpy()
    expected = NiftiSpheresMasker(centres, 5, standardize=None).fit_transform(path)
    assert parcels.means == pytest.approx(expected, abs=1e-3)
    assert atlas.networks.tolist() == list("aabb")
    assert list_anatomical_names(atlas) == [
        "left thalamus",
        "right putamen",
        "right cerebellar crus I",
        "left postcentral gyrus",
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [("0,0,300,a", "line 6 is outside"), ("26,2,0,a", "repeats"), ("1,,2,a", "y is '' on line 6")],
)
def test_invalid_centre_is_refused(tmp_path, row, message):
    with pytest.raises(UserError, match=message):
        build_spheres(write_file(tmp_path / "centres.csv", CENTRES + row))


def test_shen_names_agree_with_its_published_lobes(real_atlas, real_data):
    atlas = real_atlas("shen268")
    lobes = (pd.read_csv(real_data / "atlases/xilin_268parc_labels.csv")["Lobe"] - 1) % 10 + 1
    names = pd.Series(list_anatomical_names(atlas))
    assert not names.str.contains(r"\d").any()
    assert names.str.contains("cerebell|vermis").eq(lobes == 8).mean() > 0.98
    assert names[lobes == 9].str.contains("thalamus|caudate|putamen|accumbens").mean() > 0.85
    assert names[lobes == 10].str.contains("brainstem|diencephalon").mean() > 0.75
    assert names[:133].str.startswith("right").all()
