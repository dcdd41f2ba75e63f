from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import KDTree

from boldlens.atlases.build import build_atlas
from boldlens.atlases.catalog import AtlasDefinition, AtlasFile
from boldlens.cohort.simulate import compute_planted_mask, write_tiles
from boldlens.io import fslr
from boldlens.stats import overlap, spin
from boldlens.stats.overlap import Selection, compute_hypergeometric_p
from tests.builders import build_glasser, draw_noise

PAPER_KEYS = {
    "prototype": {
        "brainnetome": [5, 6, 13, 16, 19, 21, 51, 185],
        "gordon": [25, 108, 149, 150, 272, 325],
        "glasser": [69, 87, 212, 244, 249, 256, 267],
    },
    "decision": {
        "brainnetome": [5, 6, 16, 19, 28, 51],
        "gordon": [25, 88, 149, 150, 272, 325],
        "glasser": [69, 87, 89, 230, 244, 249, 256, 267],
    },
}


@pytest.fixture(scope="module")
def paper_selections(real_atlas):
    atlases = {name: real_atlas(name) for name in PAPER_KEYS["decision"]}
    return {
        level: [Selection(atlases[name], keys) for name, keys in by_atlas.items()]
        for level, by_atlas in PAPER_KEYS.items()
    }


@pytest.fixture(scope="module")
def atlases(tmp_path_factory):
    paths = [tmp_path_factory.mktemp("tiles") / "tiles.dlabel.nii" for _ in range(2)]
    for seed, path in enumerate(paths):
        write_tiles(path, 200 + 100 * seed, seed)
    tiles = [
        build_atlas(AtlasDefinition(f"t{index}", "t", labels=AtlasFile(path)))
        for index, path in enumerate(paths)
    ]
    return [build_glasser(), *tiles]


def test_region_overlaps_equal_tables_6_and_7_with_corrected_names(paper_selections, real_data):
    table = pd.read_csv(real_data / "expected" / "fxpnet_tables_6_7.tsv", sep="\t")
    table["atlas"] = table["atlas"].str.lower()
    table["overlap_type"] = table["overlap_type"].str.replace("BN", "brainnetome").str.lower()
    expected = set(table.drop(columns="paper_name").itertuples(index=False, name=None))
    actual = {
        (level, *row[:-1])
        for level, selections in paper_selections.items()
        for row in overlap.tabulate_region_overlaps(selections).itertuples(index=False, name=None)
        if row[0] != "gordon"  # which the paper omits
    }
    assert (len(expected), actual) == (50, expected)


def test_hypergeometric_p_equals_table_8_on_its_published_inputs():
    assert compute_hypergeometric_p(9, 331, 196, 64_984) == pytest.approx(8.78e-7, rel=2e-3)
    assert compute_hypergeometric_p(5, 289, 31, 64_984) == pytest.approx(2.60e-7, rel=2e-3)


def test_region_triples_of_table_8_with_corrected_inputs(paper_selections):
    triples = overlap.run_overlap_tests(paper_selections["decision"], 200, 0.05, 0)[1]
    sizes = triples[["overlap", "size_1", "size_2", "size_3", "pair_overlap"]]
    assert sizes.to_numpy().tolist() == [[9, 331, 280, 275, 176], [5, 289, 75, 266, 36]]
    assert triples["p_hypergeometric"].tolist() == pytest.approx([7.45e-7, 8.77e-7], rel=2e-3)
    assert triples["p_fdr"].tolist() == pytest.approx([8.77e-7] * 2, rel=2e-3)


def test_spin_test_holds_its_level_and_hypergeometric_test_exceeds_it(atlases):
    rng = np.random.default_rng(0)
    rejections = []
    for draw in range(120):
        selections = [
            Selection(atlas, rng.choice(atlas.keys, 20, replace=False)) for atlas in atlases
        ]
        totals, triples = overlap.run_overlap_tests(selections, 39, 0.05, draw)
        spin_rejections = [(totals["p_spin"] <= 0.05).mean(), (triples["p_spin"] <= 0.05).any()]
        rejections.append([*spin_rejections, (triples["p_fdr"] < 0.05).any()])
    totals, triples, hypergeometric = np.mean(rejections, 0)
    assert 0.02 < totals < 0.08
    assert triples < 0.09
    assert hypergeometric > 0.3


def test_a_shared_patch_is_significant_unless_a_classifier_is_at_chance(atlases):
    patch = compute_planted_mask(None)
    largest = (np.argsort(-np.bincount(atlas.vertices[patch]))[:10] for atlas in atlases)
    selections = [Selection(atlas, keys) for atlas, keys in zip(atlases, largest, strict=True)]
    totals, triples = overlap.run_overlap_tests(selections, 200, 0.05, 0)
    assert totals["significant"].iloc[-1]
    assert triples["significant"].iloc[0]
    totals, triples = overlap.run_overlap_tests(
        [replace(selections[0], above_chance=False), *selections[1:]], 200, 0.05, 0
    )
    assert not totals["significant"][totals["overlap_type"].str.contains("glasser")].any()
    assert not triples["significant"].any()


def test_two_atlases_and_empty_selections(atlases):
    selections = [Selection(atlases[0], []), Selection(atlases[1], [1])]
    totals, triples = overlap.run_overlap_tests(selections, 200, 0.05, 0)
    assert totals["p_spin"].tolist() == [1]
    assert len(triples) == 0
    assert len(overlap.tabulate_region_overlaps(selections)) == 0


def test_cube_map_finds_the_nearest_vertex_and_spheres_are_mirrored():
    left, right = (fslr.load_mesh("sphere", side)[0] for side in "LR")
    assert np.array_equal(left * [-1, 1, 1], right)
    points = draw_noise(2000, 3)
    points *= 100 / np.linalg.norm(points, axis=1, keepdims=True)
    distances = np.linalg.norm(left[spin.find_nearest_vertices(points)] - points, axis=1)
    assert (distances - KDTree(left).query(points)[0]).mean() < 0.05  # vertices are 2 apart
