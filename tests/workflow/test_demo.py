"""The demo as shipped. It takes minutes, so runs only with `pytest -m slow`."""

import numpy as np
import pytest

from boldlens.atlases.atlas import load_atlas
from boldlens.cohort.simulate import compute_planted_mask
from tests.fitting import SEED
from tests.workflow.invoke import LOCAL_OPTIONS, read_result_table, run_snakemake, select_rows

pytestmark = pytest.mark.slow

ATLASES, MODELS = ["glasser", "tiles100", "tiles200"], ["ridge", "fxpnet", "tangent"]


def test_demo_detects_planted_patch(tmp_path):
    run_snakemake(tmp_path, {"seed": 2025 + SEED}, execution_options=LOCAL_OPTIONS)
    results = tmp_path / "results" / "demo"
    patch = compute_planted_mask(None)
    names = "chance", "confounds", "regions", "overlap_tests"
    chance, confounds, regions, overlap = (
        read_result_table(tmp_path, "demo", name) for name in names
    )
    assert (results / "report.html").exists()
    for atlas in ATLASES:
        vertices = load_atlas(results / "models" / "atlases" / f"{atlas}.npz").vertices
        for model in MODELS:
            (score,) = select_rows(chance, atlas=atlas, model=model).itertuples()
            (check,) = select_rows(confounds, atlas=atlas, model=model).itertuples()
            assert score.above_chance and score.auroc < 1
            assert check.confounds_predict and check.ruled_out
            top = select_rows(regions, atlas=atlas, model=model, level="decision").nsmallest(
                3, "rank"
            )
            assert len(top) == 3
            assert model != MODELS[0] or top["significant"].all()
            assert patch[np.isin(vertices, top["key"])].mean() > 0.6
    assert np.ptp(chance.groupby("model")["auroc"].mean()) > 0.02
    for model in MODELS:
        triple_overlap = select_rows(
            overlap, model=model, level="decision", overlap_type="&".join(ATLASES)
        )
        assert triple_overlap["significant"].tolist() == [True]


@pytest.mark.exhaustive
def test_no_overlap_is_significant_without_effect(tmp_path):
    run_snakemake(tmp_path, {"simulation": {"effect": 0}}, "overlap")
    overlap = read_result_table(tmp_path, "demo", "overlap_tests")
    assert set(overlap["model"]) == set(MODELS)
    assert not overlap["significant"].any()
    assert not read_result_table(tmp_path, "demo", "triple_overlap")["significant"].any()
