from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest

from boldlens.atlases.atlas import load_atlas
from boldlens.atlases.build import build_atlas
from boldlens.atlases.catalog import get_atlas_definition
from boldlens.errors import UserError
from boldlens.io import fslr
from boldlens.io.cifti import open_cifti, write_dlabel
from tests.builders import build_glasser, make_settings, write_file
from tests.inputs import build_custom_atlas

HEMISPHERE_KEYS = np.repeat([7, 30], fslr.VERTICES_PER_HEMISPHERE)


def test_glasser_lists_right_hemisphere_first():
    atlas = build_glasser()
    assert (atlas.names[0], atlas.names[266], len(atlas)) == ("R_V1_ROI", "L_9a_ROI", 360)
    assert (
        atlas.vertices[: fslr.VERTICES_PER_HEMISPHERE][
            fslr.get_cortex_mask()[: fslr.VERTICES_PER_HEMISPHERE]
        ].min()
        == 181
    )


def test_glasser_network_sizes_match_published_sizes():
    assert pd.Series(build_glasser("glasser379").networks).value_counts().to_dict() == {
        **{"Visual1": 6, "Visual2": 54, "Somatomotor": 39, "Cingulo-Opercular": 56},
        **{"Dorsal-Attention": 23, "Language": 23, "Frontoparietal": 50, "Auditory": 15},
        **{"Default": 77, "Posterior-Multimodal": 7, "Ventral-Multimodal": 4},
        **{"Orbito-Affective": 6, "Subcortex": 19},
    }


def test_packaged_glasser_equals_original_dlabel(real_data):
    original = build_custom_atlas(next((real_data / "atlases").glob("*Glasser*.dlabel.nii")))
    assert np.array_equal(original.vertices, build_glasser().vertices)
    assert np.array_equal(original.names, build_glasser().names)


def test_glasser379_assigns_subcortex_from_cifti_structures(real_data):
    grayordinates = open_cifti(real_data / "cifti" / "ones.dscalar.nii").parse_grayordinates()
    expected = np.load(fslr.get_hcp_data_path("mmp_1.0.npz"))["map_all"]
    assert np.array_equal(
        build_glasser("glasser379").assign_grayordinates(grayordinates)[59_412:] + 1,
        expected[59_412:],
    )


@pytest.mark.parametrize(
    ("name", "region_count", "key", "expected_name"),
    [
        ("brainnetome", 246, 74, "TE1.0 and TE1.2 R"),
        ("gordon", 333, 1, "L_Default_1"),
        ("schaefer200", 200, 200, "17Networks_RH_TempPar_4"),
        ("schaefer100", 100, 1, "17Networks_LH_VisCent_ExStr_1"),
        ("schaefer400", 400, 1, "17Networks_LH_VisCent_ExStr_1"),
        ("schaefer1000", 1000, 555, "17Networks_RH_VisPeri_ExStrInf_10"),
        ("schaefer200_tian", 232, 1, "aHIP-rh"),
        ("schaefer400_tian", 432, 33, "7Networks_LH_Vis_1"),
        ("aal90", 90, 8302, "Temporal_Inf_R"),
        ("aal116", 116, 9170, "Vermis_10"),
        ("ho", 111, 702, "Precentral_702_L"),
        ("cc200", 200, None, None),
    ],
)
def test_registered_atlas_has_expected_regions(real_atlas, name, region_count, key, expected_name):
    atlas = real_atlas(name)
    assert len(atlas) == len(set(atlas.names)) == region_count
    assert (atlas.vertices[fslr.load_cortex_vertices()] > 0).mean() > 0.7
    assert key is None or atlas.names[atlas.keys == key] == expected_name


def test_aal_surface_projection_overlaps_glasser_areas(real_atlas):
    aal = real_atlas("aal116")
    for area, gyrus in [("L_4_ROI", "Precentral_L"), ("R_V1_ROI", "Calcarine_R")]:
        overlapping_keys = aal.vertices[
            build_glasser().vertices == build_glasser().keys[build_glasser().names == area]
        ]
        assert aal.names[aal.keys == np.bincount(overlapping_keys).argmax()] == gyrus
    assert (aal.vertices > 9000).mean() < 0.005  # the cerebellum is not cortex


def test_unused_label_keys_are_not_regions(real_data, tmp_path):
    assert (
        len(build_custom_atlas(real_data / "atlases" / "fsaverage.BN_Atlas.32k_fs_LR.dlabel.nii"))
        == 210
    )


def test_custom_dlabel_with_sparse_keys_round_trips(tmp_path):
    write_dlabel(tmp_path / "a.dlabel.nii", HEMISPHERE_KEYS, {7: "L_all", 8: "unused", 30: "R_all"})
    build_custom_atlas(tmp_path / "a.dlabel.nii").save(tmp_path / "a.npz")
    atlas = load_atlas(tmp_path / "a.npz")
    assert (atlas.keys.tolist(), atlas.hemispheres.tolist()) == ([7, 30], ["L", "R"])


def test_names_of_opposite_hemisphere_raise(tmp_path):
    write_dlabel(tmp_path / "a.dlabel.nii", HEMISPHERE_KEYS, {7: "one", 30: "two"})
    names = write_file(tmp_path / "names.txt", "Area_R\nArea_L\n")
    with pytest.raises(UserError, match="2 regions lie in the hemisphere opposite"):
        build_custom_atlas(tmp_path / "a.dlabel.nii", names=names)


def test_custom_volume_names_join_by_key(tmp_path):
    volume = np.ones((20, 24, 20), np.int16)
    volume[10:] = 5
    affine = nibabel.affines.from_matvec(8 * np.eye(3), [-76, -108, -64])
    nibabel.Nifti1Image(volume, affine).to_filename(tmp_path / "halves.nii.gz")
    names = write_file(tmp_path / "names.csv", "index,label\n5,right half\n1,left half\n")
    atlas = build_custom_atlas(tmp_path / "halves.nii.gz", names=names)
    assert atlas.names.tolist() == ["left half", "right half"]


def test_registered_atlas_downloads_from_mirror(real_data, server, tmp_path):
    server_directory, url = server
    for path in (real_data / "atlases").glob("*Gordon*"):
        (server_directory / path.name).symlink_to(path)
    settings = make_settings(atlas_dir=tmp_path / "atlases", atlas_mirror=url)
    assert len(build_atlas(get_atlas_definition("gordon", settings))) == 333
    assert len(list((tmp_path / "atlases").iterdir())) == 2


@pytest.mark.parametrize(
    "name", ["schaefer100", "schaefer1000", "schaefer200_tian", "schaefer400_tian"]
)
def test_dlabel_and_volume_centroids_agree(real_atlas, name):
    atlas = real_atlas(name)
    surface_centroids = replace(atlas, volumes=()).compute_centroids()
    assert len(atlas.volumes) == 1 + name.endswith("tian")
    for volume in atlas.volumes:
        distances = np.linalg.norm(
            replace(atlas, volumes=(volume,)).compute_centroids() - surface_centroids, axis=1
        )
        assert np.nanmax(distances) < 12


def test_centroids_include_glasser_subcortex(real_data):
    atlas = build_glasser("glasser379")
    grayordinates = open_cifti(real_data / "cifti" / "ones.dscalar.nii").parse_grayordinates()
    regions, centres = atlas.assign_grayordinates(grayordinates), atlas.compute_centroids()
    for region in range(360, 379):
        points = nibabel.affines.apply_affine(
            grayordinates.affine, grayordinates.voxels[regions == region]
        )
        assert centres[region] == pytest.approx(points.mean(0), abs=0.06)
    assert (np.sign(centres[:360, 0]) == np.repeat([1, -1], 180)).all()


def test_dlabel_with_several_maps_requires_map_setting(real_data):
    path = next((real_data / "cifti").glob("*.dlabel.nii"))
    with pytest.raises(UserError, match=r"contains the maps 1 \(.*3 \(.*Set `map`"):
        build_custom_atlas(path)
    second_map = build_custom_atlas(path, map=2)
    assert second_map.keys.tolist() == np.unique(open_cifti(path).read()[:, 1])[1:].tolist()
    assert np.array_equal(
        build_custom_atlas(path, map=open_cifti(path).list_label_maps()[1]).keys, second_map.keys
    )


def test_definition_lists_all_files():
    assert [file.path.name for file in get_atlas_definition("ho", make_settings()).files] == [
        *("ho_mask_pad.nii.gz", "aal_mask_pad.nii.gz", "aal.tsv")
    ]
    assert len(get_atlas_definition("schaefer200_tian", make_settings()).files) == 3


def test_saved_atlas_is_byte_identical_after_round_trip(real_atlas, tmp_path):
    real_atlas("schaefer200_tian").save(tmp_path / "a.npz")
    atlas = load_atlas(tmp_path / "a.npz")
    replace(atlas, names=atlas.names.astype("U90")).save(tmp_path / "b.npz")
    assert (tmp_path / "a.npz").read_bytes() == (tmp_path / "b.npz").read_bytes()
    assert [volume.space for volume in atlas.volumes] == ["MNI152NLin6Asym", "MNI152NLin2009cAsym"]


def test_format_1_atlas_loads():
    atlas = load_atlas(Path(__file__).parents[1] / "stored/format-1/models/atlases/toy.npz")
    assert (atlas.name, atlas.volumes, atlas.mesh) == ("toy", (), None)
    assert np.isnan(atlas.compute_centroids()).all()
