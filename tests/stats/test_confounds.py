import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from boldlens.cohort import covariates
from boldlens.errors import UserError
from boldlens.io.tables import add_label_columns, read_by_subject, write_table
from boldlens.stats.confounds import check_confounds
from boldlens.stats.ensemble import compute_ensemble_predictions
from boldlens.stats.jackknife import Jackknife
from boldlens.stats.performance import (
    compute_paired_differences,
    estimate_optimism,
    tabulate_calibration,
)
from boldlens.study.scoring import predict_confound_baseline
from tests.builders import draw_noise, make_settings
from tests.fitting import BINARY_OUTCOME, make_fold_table

LABELS = np.arange(400) % 2
FOLDS = make_fold_table(LABELS, 4)
JACKKNIFE = Jackknife(FOLDS, BINARY_OUTCOME, 0.05)
RUN = {"frames": 100, "tr": 2.0, "dead_regions": 0}
SITE = np.where(np.arange(400) % 10 < 2, 1 - LABELS, LABELS)  # agrees with the label in 80%


def make_covariates(**columns):
    return pd.DataFrame(columns, FOLDS["subject"], dtype=float)


def make_predictions(logits, atlas="a", model="tangent", protocol="default"):
    table = add_label_columns(FOLDS, atlas=atlas, model=model, run="all", protocol=protocol)
    return table.assign(probability=expit(logits), threshold=0.5, predicted=(logits > 0) * 1)


def test_covariates_are_parsed_from_inconsistent_cells():
    cells = {"site": ["1", "2", "2.0"], "age": ["20,5", "", "31+"], "Sex": ["F", "male", "female"]}
    by_subject = {name: dict(zip("abc", values, strict=True)) for name, values in cells.items()}
    runs = pd.DataFrame({"subject": list("aabc"), "motion": [0.1, 0.3, 0.1, 0.5]} | RUN)
    table = covariates.build_covariates(by_subject, runs)
    assert table.fillna(-1).to_dict("list") == {
        "motion": [0.2, 0.1, 0.5],
        "tr": [2, 2, 2],
        "dead_regions": [0, 0, 0],
        "duration": [400, 200, 200],
        "runs": [2, 1, 1],
        "site=1": [1, 0, 0],
        "site=2": [0, 1, 1],
        "age": [20.5, -1, 31],
        "Sex=f": [1, 0, 1],
        "Sex=m": [0, 1, 0],
    }
    assert list(covariates.select_confound_columns(table, ["sex"])) == ["Sex=f", "Sex=m"]
    with pytest.raises(
        UserError, match=r"cannot contain 'iq'.*motion, duration, runs, site, age, Sex"
    ):
        covariates.check_removable_confounds(
            table, make_settings(confounds={"remove": "iq"}).confounds
        )


@pytest.mark.parametrize(
    ("site", "signal", "expected"),
    [
        (SITE, 2 * SITE, [True, True, "explained", False]),
        (SITE, 2 * SITE + LABELS, [True, False, "partly_explained", True]),
        (SITE, 2 * LABELS, [True, False, "not_explained", True]),
        (LABELS, 9 * LABELS, [True, True, "undetermined", False]),
        (np.arange(400) // 200, LABELS, [False, False, "not_explained", True]),
    ],
)
def test_confound_verdict_matches_the_source_of_the_signal(site, signal, expected):
    confounds = make_covariates(**{"site=a": site, "age": draw_noise(400, seed=1)})
    baseline = predict_confound_baseline({"a": confounds}, FOLDS, BINARY_OUTCOME)
    predictions = make_predictions(signal + draw_noise(400))
    table, _ = check_confounds(predictions, baseline, {"a": confounds}, JACKKNIFE)
    columns = ["confounds_predict", "confounds_explain", "verdict", "ruled_out"]
    assert table[columns].iloc[0].tolist() == expected
    assert not expected[0] or table["confounds"].item() == "site, age"


def test_numeric_confound_rejects_text_and_round_trips_a_blank(tmp_path):
    ages = dict(zip(FOLDS["subject"], map(str, 20 + draw_noise(400)), strict=True))
    runs = FOLDS[["subject"]].assign(motion=np.nan, **RUN)

    def build_with_first_age(cell):
        return covariates.build_covariates({"age": ages | {"s0": cell}}, runs)

    with pytest.raises(UserError, match=r"age has \d+ distinct values.*non-numeric ones: adult"):
        build_with_first_age("adult")
    table = build_with_first_age("")
    write_table(tmp_path / "covariates.tsv", table.reset_index())
    pd.testing.assert_frame_equal(read_by_subject(tmp_path / "covariates.tsv"), table)
    with pytest.raises(UserError, match="remove age, but this cohort has no categorical"):
        covariates.require_confound_kinds(table, ["age="])


@pytest.mark.parametrize(
    ("name", "values", "categorical", "stored_kinds", "column_count"),
    [
        ("machine", np.arange(400) % 19, None, [], 19),
        ("machine", np.arange(400) % 19, [], [], 1),
        ("machine", np.arange(400) % 19, None, ["machine"], 1),
        ("scanner", np.arange(400) % 60, None, [], 60),
        ("iq", 70 + np.arange(400) % 60, None, [], 1),
        ("iq", 70 + np.arange(400) % 60, ["IQ"], [], 60),
        ("age", 20 + np.arange(400) % 10, None, [], 1),
    ],
)
def test_numeric_codes_are_categories(name, values, categorical, stored_kinds, column_count):
    cells = {name: dict(zip(FOLDS["subject"], map(str, values), strict=True))}
    runs = FOLDS[["subject"]].assign(motion=np.nan, **RUN)
    table = covariates.build_covariates(cells, runs, categorical, stored_kinds)
    assert covariates.select_confound_columns(table, [name]).shape[1] == column_count


def test_confound_baseline_does_not_leak_test_subjects():
    original = make_covariates(age=draw_noise(400) + LABELS)
    is_test = (FOLDS["fold"] == 1).to_numpy()
    perturbed = original.copy()
    perturbed.iloc[np.flatnonzero(is_test)[0]] = 1000
    relabelled = FOLDS.assign(label=np.where(is_test, 1 - LABELS, LABELS))

    def predict_other_test_subjects(confounds, folds):
        return predict_confound_baseline({"a": confounds}, folds, BINARY_OUTCOME).query(
            "fold == 1"
        )["probability"][1:]

    expected = predict_other_test_subjects(original, FOLDS)
    assert predict_other_test_subjects(perturbed, relabelled).equals(expected)


def test_the_ensemble_is_the_mean_of_logits_and_is_compared_with_each_atlas():
    logits = draw_noise(2, 400) + LABELS
    members = pd.concat([make_predictions(logits[0]), make_predictions(logits[1], "b")[1:]])
    table = compute_ensemble_predictions(members, BINARY_OUTCOME)
    assert table["probability"].to_numpy() == pytest.approx(
        expit([logits[0, 0], *logits.mean(0)[1:]])
    )
    pairs = compute_paired_differences(pd.concat([members, table]), JACKKNIFE)
    assert pairs[["atlas", "versus"]].to_numpy().tolist() == [["a", "ensemble"], ["b", "ensemble"]]


def test_optimism_and_calibration_equal_manual_calculations():
    unbiased = 2 * (draw_noise(400) + 2 * LABELS - 1)
    biased = draw_noise(400) + 4 * LABELS
    predictions = pd.concat(
        [make_predictions(unbiased), make_predictions(biased, protocol="published")]
    )
    row = estimate_optimism(predictions, JACKKNIFE).iloc[0]
    differences = [
        roc_auc_score(LABELS[rows], biased[rows]) - roc_auc_score(LABELS[rows], unbiased[rows])
        for rows in FOLDS.groupby("fold").indices.values()
    ]
    assert (row["metric"], row["optimism"]) == ("auroc", pytest.approx(np.mean(differences)))
    bins = tabulate_calibration(predictions, BINARY_OUTCOME)
    assert bins["subjects"].tolist() == [40] * 10
    assert (bins["probability"] - bins["share_positive"]).abs().max() < 0.15
