"""A model that others use: its export, and what `predict` says can be trusted."""

import hashlib
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from sklearn.metrics import balanced_accuracy_score

import boldlens
from boldlens.errors import UserError
from boldlens.io.tables import read_table
from tests.builders import write_participants, write_text_table
from tests.cohorts import simulate_subjects, with_coupling
from tests.workflow.invoke import FAST_WORKFLOW_SETTINGS, run_snakemake, run_workflow

SETTINGS = FAST_WORKFLOW_SETTINGS | {
    "study": "s",
    "layout": "table",
    "data_dir": "training",
    "orientation": "frames_by_regions",
    "atlases": ["toy"],
    "models": ["ridge"],
    "label": "group",
    "confounds": {"columns": ["iq"]},
}
NEW = {key: SETTINGS[key] for key in ("layout", "orientation", "statistics", "figures")}


def simulate_cohort(count, seed, offset=0.0):
    """Half are patients, with more coupling. `offset` adds coupling to everybody."""
    labels = np.arange(count) % 2
    amounts = 0.5 + 0.4 * labels + offset + 0.2 * np.random.default_rng(seed).standard_normal(count)
    return with_coupling(simulate_subjects(count, 10, seed=seed), amounts, seed=seed), labels


def write_cohort(directory, count, seed, offset=0.0):
    series, labels = simulate_cohort(count, seed, offset)
    ids = [f"person{seed}x{index:03d}" for index in range(count)]
    directory.mkdir()
    for subject, values in zip(ids, series, strict=True):
        np.save(directory / f"{subject}.npy", values)
    rows = [(subject, "rest", "toy", f"{subject}.npy", 2) for subject in ids]
    write_text_table(directory / "runs.tsv", rows, ["subject", "run", "atlas", "path", "tr"])
    columns = {"group": np.array(["control", "patient"])[labels]}
    columns["iq"] = np.random.default_rng(seed).normal(100 + 30 * offset, 15, count).round(2)
    columns["site"] = ["rare", *["a", "a", "b", "b"] * count][:count]
    write_participants(directory / "participants.tsv", ids, **columns)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("export")
    write_cohort(directory / "training", 120, 1)
    write_cohort(directory / "shifted", 60, 2, offset=0.9)
    output = run_snakemake(directory, SETTINGS, "export").output
    assert re.search("has the checksum [0-9a-f]{64}", output)
    shutil.copytree(directory / "results/s/export", directory / "published")
    return directory


def test_export_predicts_as_its_study(directory):
    series, _ = simulate_cohort(40, 3)
    tables = [
        boldlens.load(directory / n).predict(series, tr=2) for n in ("results/s", "published")
    ]
    pd.testing.assert_frame_equal(*tables, check_exact=True)
    checksum = hashlib.sha256((directory / "published/models/study.json").read_bytes()).hexdigest()
    assert checksum in (directory / "published/MODEL_CARD.md").read_text()


def test_export_holds_no_id_hash_or_features(directory):
    export, results = directory / "published", directory / "results/s"
    contents = b"".join(path.read_bytes() for path in export.rglob("*") if path.is_file())
    assert b"person1x" not in contents
    assert b"rare" not in contents
    checksums = re.findall(rb"(?<![.0-9a-f])[0-9a-f]{12,}\b", contents)
    expected = {hashlib.sha256(p.read_bytes()).hexdigest() for p in export.rglob("*.*")}
    assert {checksum.decode() for checksum in checksums} <= expected
    arrays = [*load_file(path).values() for path in export.rglob("*.safetensors")]
    arrays += [np.load(path) for path in export.rglob("*.npy")]
    assert not any(120 in array.shape for array in arrays)
    paths = list(results.glob("work/cache/compute_connectivity/*/log_covariance/*/*.npy"))
    features = next(array for array in map(np.load, paths) if len(array) == 120)
    centre = features.mean(0)
    vectors = [row for array in arrays for row in np.atleast_2d(array.squeeze())]
    vectors = [vector for vector in vectors if len(vector) == len(centre)]
    assert len(vectors) == 2  # the centre and the weights
    for vector in vectors:
        assert np.abs(features - vector).max(1).min() > 0.01


def test_edited_export_is_refused(directory, tmp_path):
    shutil.copytree(directory / "published", tmp_path / "edited")
    np.save(tmp_path / "edited/models/connectomes/toy.npy", np.zeros(3))
    with pytest.raises(ValueError, match="has changed"):
        boldlens.load(tmp_path / "edited").predict(simulate_cohort(4, 3)[0], tr=2)
    path = tmp_path / "edited/models/study.json"
    path.write_text(path.read_text().replace("control", "healthy"))
    with pytest.raises(ValueError, match="does not have the checksum"):
        boldlens.load(tmp_path / "edited")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"models": ["svm"], "custom_models": {"svm": {"class": "sklearn.svm.SVC"}}}, "its SVC"),
        ({"confounds": {"remove": ["site"]}}, "one value of 'site'"),
    ],
)
def test_model_of_single_subjects_is_not_exported(directory, overrides, message):
    with pytest.raises(UserError, match=message):
        run_workflow(directory, SETTINGS | {"study": "refused"} | overrides, "export")
    assert not (directory / "results/refused/export").exists()


def test_shifted_cohort_gets_decisions_only_when_centred(directory):
    settings = NEW | {"study": "new", "trained": "published", "data_dir": "shifted"}
    settings |= {"label": "group"}
    assert "Decisions are withheld" in run_snakemake(directory, settings, "predict").output
    results = directory / "results/new"
    table = read_table(results / "tables/predictions.tsv")
    assert table["predicted"].isna().all()
    assert set(table["predicted_class"]) == {""}
    assert table["probability"].notna().all()
    assert "Decisions are withheld" in (results / "report.html").read_text()
    assert read_table(results / "tables/shift.tsv").set_index("measure").loc["iq", "differs"]
    assert "iq" in set(read_table(results / "tables/confound_checks.tsv")["confound"])

    output = run_snakemake(directory, settings | {"adaptation": "center"}, "predict").output
    assert "assumes that this cohort has the study's share of each class" in output
    table = read_table(results / "tables/predictions.tsv")
    assert balanced_accuracy_score(table["label"], table["predicted"]) > 0.65


def test_sets_cover_and_one_class_alone_is_no_shift(directory):
    study = boldlens.load(directory / "published")
    series, labels = simulate_cohort(600, 4)
    table = study.predict(series, tr=2)
    names = np.array(["control", "patient"])[labels]
    is_covered = [
        name in members for name, members in zip(names, table["prediction_set"], strict=True)
    ]
    assert 0.85 < np.mean(is_covered) < 0.96
    assert table["unlike_training"].mean() < 0.04
    assert not study.predict(series[1::2], tr=2)["withheld"].any()


def test_subject_with_reordered_regions_is_flagged(directory):
    series, _ = simulate_cohort(12, 5)
    series[3] = series[3][:, ::-1]
    table = boldlens.load(directory / "published").predict(series, tr=2)
    assert table.index[table["unlike_training"]].tolist() == [3]
