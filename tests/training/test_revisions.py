"""A study is refitted only if a revision is incremented, so any numerical change requires one.

golden.json records the revisions, and checksums of each fit and search of a small simulated study.
After incrementing a revision, regenerate it: python -m tests.training.test_revisions
"""

import json
import re
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

from boldlens.models import MODELS, TRAINING_REVISION
from tests.workflow.invoke import FAST_WORKFLOW_SETTINGS, run_workflow

GOLDEN_PATH = Path(__file__).with_name("golden.json")
STUDY = FAST_WORKFLOW_SETTINGS | {
    "atlases": ["tiles20", "tiles30"],
    "folds": 2,
    "windows": {"length": 64},
}
STUDY |= {"models": ["ridge", "filter_prototypes", "tangent", "cpm"], "seed": 1}
STUDY |= {"study": "s", "layout": "simulated", "label": "Group", "positive": "planted"}
STUDY["simulation"] = {"subjects": 24, "runs": ["rfMRI_REST1_LR"], "frames": 96, "tr": 2}
STUDY["simulation"] |= {"vertices": 720, "parcellations": {"tiles20": 20, "tiles30": 30}}
NETWORK_STUDY = STUDY | {"models": [name for name, spec in MODELS.items() if spec.is_network]}
NETWORK_STUDY |= {"study": "networks", "atlases": ["tiles30"], "device": "cpu"}
NETWORK_STUDY["training"] = {"epochs": 1, "precision": "float32"}
SEARCH_STUDY = STUDY | {"study": "search", "atlases": ["tiles30"], "models": ["ridge"]}
SEARCH_STUDY["search"] = {"trials": 2, "inner_folds": 2, "models": ["ridge"]}
# Relative to the norm of the values. Processors round differently, and training amplifies that.
TOLERANCE = 2e-3
NETWORK_TOLERANCE = 5e-2


def iter_checksums(path):
    """For each numeric column or array, yield its log norm and a normalised random-sign sum."""
    if path.suffix == ".tsv":
        table = pd.read_csv(path, sep="\t").select_dtypes("number")
        arrays = [column for _, column in table.items()]
    elif path.suffix == ".safetensors":
        tensors = load_file(path)
        flattened = [tensors[name].ravel() for name in sorted(tensors)]
        arrays = [np.concatenate([[], *flattened])]
    elif path.name == "searches.json":
        decimals = []
        json.loads(path.read_text(), parse_float=decimals.append)
        arrays = [np.array(decimals, float)]
    else:
        arrays = []
    for array in map(np.asarray, arrays):
        values = array[np.isfinite(array)].astype(float) if array.dtype.kind in "fi" else []
        norm = np.linalg.norm(values)
        if norm > 1e-3:
            signs = np.random.default_rng(0).choice([-1, 1], len(values))
            yield from (np.log(norm), values @ signs / norm)


def compute_summaries(directory):
    summaries = {}
    for settings in (STUDY, SEARCH_STUDY, NETWORK_STUDY):
        run_workflow(directory, settings, "tables/predictions.tsv")
        cache = directory / "results" / settings["study"] / "work" / "cache"
        logs = [*cache.glob("fit_linear/**/job.log"), *cache.glob("tune/**/job.log")]
        for log in [*logs, *cache.glob("train/**/fold-1/*/job.log")]:
            name = log.parents[1].relative_to(cache)
            # The predictions after one epoch are too close to the threshold to compare.
            paths = sorted(log.parent.glob("*.safetensors" if settings is NETWORK_STUDY else "*"))
            summaries[f"{settings['study']}: {name}"] = {
                "revisions": [TRAINING_REVISION, MODELS[name.parts[4]].revision],
                "sums": [
                    round(float(value), 4) for path in paths for value in iter_checksums(path)
                ],
            }
    return dict(sorted(summaries.items()))


def get_revisions(summaries):
    return {name: summary["revisions"] for name, summary in summaries.items()}


@pytest.mark.slow
def test_fits_match_golden_checksums_for_their_revision(tmp_path):
    expected = json.loads(GOLDEN_PATH.read_text())
    actual = compute_summaries(tmp_path)
    hint = "regenerate golden.json (see the module docstring)"
    assert get_revisions(actual) == get_revisions(expected), hint
    changed = []
    for name, summary in expected.items():
        is_network = any(MODELS[part].is_network for part in name.split("/") if part in MODELS)
        tolerance = NETWORK_TOLERANCE if is_network else TOLERANCE
        if actual[name]["sums"] != pytest.approx(summary["sums"], abs=tolerance):
            changed.append(name)
    assert not changed, f"increment these models' revisions or TRAINING_REVISION, and {hint}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        text = json.dumps(compute_summaries(Path(directory)))
    GOLDEN_PATH.write_text(re.sub(r"\}, ", "},\n ", text) + "\n")
