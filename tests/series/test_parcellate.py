import shutil
import subprocess

import numpy as np
import pytest
from nibabel.cifti2 import BrainModelAxis, SeriesAxis

from boldlens.atlases.build import build_atlas
from boldlens.atlases.catalog import AtlasDefinition, AtlasFile
from boldlens.io import fslr
from boldlens.io.cifti import build_surface_axis, open_cifti, write_cifti
from boldlens.series.parcellate import parcellate_cifti
from tests.builders import build_glasser, draw_noise, write_dtseries


def test_large_means_keep_precision_and_exclude_dead_vertices(tmp_path):
    vertices = np.arange(fslr.VERTEX_COUNT)  # with the medial wall
    values = (10_000 + 50 * draw_noise(12, len(vertices))).astype(np.float32)
    keys = build_glasser().vertices
    dead_vertices = np.flatnonzero(keys == 1)[::2]
    values[:, dead_vertices[0]], values[3, dead_vertices[1]], values[:, dead_vertices[2:]] = (
        np.nan,
        np.inf,
        0,
    )
    values[:, keys == 2] = 5
    path = write_dtseries(tmp_path / "a.dtseries.nii", values, vertices=vertices)
    (parcels,) = parcellate_cifti(open_cifti(path), [build_glasser()])

    is_live = ~np.isin(vertices, dead_vertices)
    for key in (1, 3, 200, 360):
        expected = values[:, (keys == key) & is_live].mean(1, dtype=float)
        assert np.abs(parcels.means[:, key - 1] - expected).max() < 1e-4
    assert parcels.coverage[:3] == pytest.approx([0.5, 0, 1], abs=0.01)
    assert not parcels.means[:, 1].any()


def test_means_equal_cifti_reference_ptseries(real_data):
    dense_path, labels, parcels = (
        next((real_data / "cifti").glob(f"*.{kind}.nii"))
        for kind in ("dtseries", "dlabel", "ptseries")
    )
    atlas = build_atlas(AtlasDefinition("conte", "Conte", labels=AtlasFile(labels), map_name="1"))
    (actual,) = parcellate_cifti(open_cifti(dense_path), [atlas])
    reference = open_cifti(parcels)
    columns = [atlas.names.tolist().index(name) for name in reference.list_parcel_names()]
    is_fully_covered = (
        actual.coverage[columns] == 1
    )  # the example keeps constant vertices in its means
    assert is_fully_covered.sum() >= 50
    assert np.allclose(
        actual.means[:, columns].T[is_fully_covered], reference.read()[is_fully_covered], atol=1e-5
    )


def build_grayordinate_axis(real_data, reverse=False):
    grayordinates = open_cifti(real_data / "cifti" / "ones.dscalar.nii").parse_grayordinates()
    axis, order = build_surface_axis(fslr.load_cortex_vertices()), np.arange(91_282)
    for name, rows in list(grayordinates.structures.items())[2:]:
        order[rows] = order[rows][:: -1 if reverse else 1]
        voxels = grayordinates.voxels[order[rows]]
        axis += BrainModelAxis(
            name, voxels, affine=grayordinates.affine, volume_shape=(91, 109, 91)
        )
    return axis, order


@pytest.mark.skipif(not shutil.which("wb_command"), reason="needs Connectome Workbench")
def test_three_atlases_in_one_pass_equal_workbench(real_data, real_atlas, tmp_path):
    dense_path = tmp_path / "a.dtseries.nii"
    values = (10_000 + 50 * draw_noise(10, 91_282)).astype(np.float32)
    write_cifti(dense_path, values, SeriesAxis(0, 1, 10), build_grayordinate_axis(real_data)[0])
    files = {
        "brainnetome": "*246regions.dlabel.nii",
        "glasser": "*Glasser*.nii",
        "gordon": "*Gordon*.nii",
    }
    atlases = [real_atlas(name) for name in files]
    for atlas, actual in zip(
        atlases, parcellate_cifti(open_cifti(dense_path), atlases), strict=True
    ):
        labels = next((real_data / "atlases").glob(files[atlas.name]))
        output_path = tmp_path / "b.ptseries.nii"
        command = [
            "wb_command",
            "-cifti-parcellate",
            dense_path,
            labels,
            "COLUMN",
            output_path,
            "-legacy-mode",
        ]
        subprocess.run(command, check=True, capture_output=True)
        reference = open_cifti(output_path)
        assert reference.list_parcel_names() == atlas.aliases.tolist()
        assert np.abs(actual.means - reference.read().T).max() < 2e-3


def test_voxels_match_by_coordinates_not_row_order(real_data, real_atlas, tmp_path):
    values, means = draw_noise(4, 91_282), []
    for reverse in (False, True):
        axis, order = build_grayordinate_axis(real_data, reverse)
        write_cifti(tmp_path / "a.dtseries.nii", values[:, order], SeriesAxis(0, 1, 4), axis)
        (parcels,) = parcellate_cifti(
            open_cifti(tmp_path / "a.dtseries.nii"), [real_atlas("brainnetome")]
        )
        means.append(parcels.means[:, 210:])
    assert means[0].all()
    assert np.allclose(*means)
