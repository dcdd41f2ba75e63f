"""GIFTI pairs, on fsLR and on a custom mesh."""

import nibabel
import numpy as np
import pytest

from boldlens.atlases.atlas import load_atlas
from boldlens.atlases.build import build_atlas
from boldlens.atlases.catalog import get_atlas_definition
from boldlens.atlases.maps import write_maps
from boldlens.errors import UserError
from boldlens.io import fslr
from tests.builders import build_glasser, draw_noise, make_settings, write_dtseries
from tests.inputs import (
    SHAPE,
    build_custom_atlas,
    make_source,
    read_source,
    write_gifti,
    write_label_gifti,
    write_volume,
)

KEYS, NAMES = np.array([0, 1, 1, 2, 2, 2]), ["unknown", "front", "back"]


def write_gifti_pair(directory, values, **source_fields):
    left, right = np.hsplit(values, 2)
    right = write_gifti(directory / "R.func.gii", right, AnatomicalStructurePrimary="CortexRight")
    return make_source(
        write_gifti(directory / "L.func.gii", left), right=str(right), **source_fields
    )


@pytest.fixture(params=["label.gii", "annot"])
def atlas(request, tmp_path):
    for side in ("lh", "rh"):
        path = tmp_path / f"{side}.own.{request.param}"
        if request.param == "annot":
            nibabel.freesurfer.write_annot(path, KEYS, np.arange(12).reshape(3, 4), NAMES)
        else:
            write_label_gifti(path, KEYS, dict(enumerate(NAMES)))
    build_custom_atlas(tmp_path / f"lh.own.{request.param}").save(tmp_path / "own.npz")
    return load_atlas(tmp_path / "own.npz")


def test_fslr_gifti_pair_equals_dtseries(tmp_path):
    values = 100 + draw_noise(3, fslr.VERTEX_COUNT)
    dense = write_dtseries(tmp_path / "a.dtseries.nii", values, 2, np.arange(fslr.VERTEX_COUNT))
    recording = read_source(write_gifti_pair(tmp_path, values, space="fsLR"), build_glasser())
    assert np.allclose(recording.values, read_source(make_source(dense), build_glasser()).values)


def test_custom_mesh_atlas_parcellates_and_writes_maps(tmp_path, atlas):
    assert atlas.names.tolist() == ["L_front", "L_back", "R_front", "R_back"]
    assert atlas.hemispheres.tolist() == ["L", "L", "R", "R"]
    values = draw_noise(5, 12)
    expected = [
        values[:, vertices].mean(1) for vertices in ([1, 2], [3, 4, 5], [7, 8], [9, 10, 11])
    ]
    assert np.allclose(
        read_source(write_gifti_pair(tmp_path, values), atlas).values.T, expected, atol=1e-6
    )
    maps = write_maps(tmp_path, atlas, {"effect": np.array([5, 6, 7, 8])})
    assert [nibabel.load(path).agg_data().tolist() for path in maps] == [
        [0, 5, 5, 6, 6, 6],
        [0, 7, 7, 8, 8, 8],
    ]


def test_mismatched_gifti_pair_raises(tmp_path):
    source = write_gifti_pair(tmp_path, draw_noise(5, 12))
    with pytest.raises(UserError, match="6 vertices, and Glasser is on fsLR 32k"):
        read_source(source, build_glasser())
    with pytest.raises(UserError, match="in fsaverage5 space"):
        read_source(
            write_gifti_pair(tmp_path, draw_noise(5, 12), space="fsaverage5"), build_glasser()
        )
    with pytest.raises(UserError, match="names the other hemisphere"):
        read_source(make_source(source.right, right=source.path), build_glasser())
    write_gifti(tmp_path / "R.func.gii", draw_noise(4, 6))
    with pytest.raises(UserError, match="4 frames, and the left hemisphere 5"):
        read_source(source, build_glasser())


def test_definition_predicts_is_mapped_of_built_atlas(tmp_path):
    for side in "LR":
        write_label_gifti(tmp_path / f"{side}.small.label.gii", KEYS, dict(enumerate(NAMES)))
        keys = np.resize(KEYS, fslr.VERTICES_PER_HEMISPHERE)
        write_label_gifti(tmp_path / f"{side}.fslr.label.gii", keys, dict(enumerate(NAMES)))
    volume = write_volume(tmp_path / "own.nii", np.resize(KEYS, SHAPE), dtype=np.int16)
    for custom_atlas, is_mapped in (
        ({"path": tmp_path / "L.small.label.gii"}, False),
        ({"path": tmp_path / "L.fslr.label.gii"}, True),
        ({"path": volume, "space": "UNCInfant"}, False),
        ({"path": volume}, True),
    ):
        atlas_definition = get_atlas_definition(
            "own", make_settings(custom_atlases={"own": custom_atlas})
        )
        assert atlas_definition.is_mapped() == build_atlas(atlas_definition).is_mapped == is_mapped
