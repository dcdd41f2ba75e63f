import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as sklearn
from statsmodels.stats.multicomp import pairwise_tukeyhsd
from statsmodels.stats.oneway import anova_oneway

from boldlens.stats import chance, comparison, performance
from boldlens.stats.demographics import build_demographics_table
from boldlens.stats.jackknife import Jackknife
from boldlens.stats.metrics import compute_metrics, compute_primary_metric
from boldlens.stats.motion import compare_motion
from boldlens.stats.permutation import permute_labels
from tests.builders import draw_noise
from tests.fitting import BINARY_OUTCOME, CONTINUOUS_OUTCOME, MULTICLASS_OUTCOME


def make_predictions(seed, count=200, effect=1.0, model="a", copies=1):
    rng = np.random.default_rng(seed)
    label = np.arange(count) % 2
    score = rng.standard_normal(count) + effect * label
    table = pd.DataFrame({"label": label, "probability": score, "predicted": (score > 0.5) * 1})
    table = pd.concat([table.assign(group=table.index)] * copies, ignore_index=True)
    cell = {"atlas": "x", "model": model, "run": "all", "protocol": "default", "seed": 0}
    return table.assign(subject=table.index, fold=table.index // 2 % 5, **cell)


def compute_auroc_row(table):
    return performance.build_performance_table(
        table, Jackknife(table, BINARY_OUTCOME, 0.05, False)
    ).iloc[0]


def make_table(labels, predicted, **columns):
    keys = {"seed": 0, "run": "all", "fold": 0}
    return pd.DataFrame({"label": labels, "predicted": predicted, **columns, **keys})


@given(st.integers(0, 999))
def test_metrics_equal_scikit_learn_within_folds(seed):
    table = make_predictions(seed, 40).round({"probability": 1})
    y, predicted = table["label"], table["predicted"]
    names = ("balanced_accuracy", "accuracy", "f1", "precision", "recall")
    expected = [getattr(sklearn, f"{name}_score")(y, predicted) for name in names]
    specificity = sklearn.recall_score(y, predicted, pos_label=0)
    folds = [fold for _, fold in table.groupby("fold")]
    auroc = np.mean([sklearn.roc_auc_score(fold["label"], fold["probability"]) for fold in folds])
    shifted = table.assign(probability=table["probability"] + 8 * table["fold"])
    assert compute_metrics(shifted, BINARY_OUTCOME) == pytest.approx(
        [auroc, *expected, specificity]
    )


@given(st.integers(0, 999))
def test_the_jackknife_equals_leaving_each_group_out(seed):
    table = make_predictions(seed, 60).assign(
        group=np.random.default_rng(seed).integers(20, size=60)
    )
    replicates = np.array(
        [
            compute_metrics(table[table["group"] != group], BINARY_OUTCOME)
            for group in table["group"].unique()
        ]
    )
    actual = np.square(
        Jackknife(table, BINARY_OUTCOME, 0.05).estimate_metrics(table).deviations
    ).sum(0)
    assert actual == pytest.approx((len(replicates) - 1) * replicates.var(0))


def test_perfect_score_has_an_interval_of_nonzero_width():
    row = compute_auroc_row(make_predictions(0, 24, effect=99))
    assert row["value"] == row["ci_high"] == 1
    assert 0.8 < row["ci_low"] < 0.95


@given(st.integers(0, 999), st.booleans())
def test_permutations_keep_groups_intact_and_within_their_stratum(seed, varies_within_groups):
    rng = np.random.default_rng(seed)
    group = rng.integers(30, size=60)
    labels = 100 * group + np.arange(60) * varies_within_groups
    subjects = pd.DataFrame({"group": group, "label": labels})
    permuted = permute_labels(subjects, 5, seed, subjects["group"] % 3)
    assert permuted[0].tolist() == labels.tolist()
    for _, column in (permuted // 100).items():
        assert np.array_equal(column % 3, group % 3)
        assert (column.groupby(group).nunique().max(), column.nunique()) == (1, len(set(group)))


def test_intervals_cover_the_true_auroc():
    rows = [compute_auroc_row(make_predictions(seed)) for seed in range(100)]
    truth = 0.7602  # the normal CDF at 1 / sqrt(2)
    assert 0.89 <= np.mean([row["ci_low"] < truth < row["ci_high"] for row in rows]) <= 0.99


def test_identical_twins_do_not_narrow_the_interval():
    single, twins = (compute_auroc_row(make_predictions(0, copies=copies)) for copies in (1, 2))
    assert twins[["ci_low", "ci_high"]].tolist() == pytest.approx(
        single[["ci_low", "ci_high"]].tolist(), abs=1e-3
    )


def test_chance_test_and_paired_difference_detect_planted_effects():
    table = pd.concat(
        [
            make_predictions(0),
            make_predictions(0, effect=0.1, model="b"),
            make_predictions(0, effect=0.9, model="c"),
        ]
    )
    jackknife, scheme = Jackknife(table, BINARY_OUTCOME, 0.05), chance.PermutationScheme(199, 0)
    tests = chance.test_against_chance(table, {}, "a", jackknife, scheme)
    assert tests["above_chance"].tolist() == [True, False, True]
    assert tests["ci_low"][0] < compute_auroc_row(make_predictions(0))["ci_low"]
    difference = performance.compute_paired_differences(table, jackknife).iloc[1]
    assert difference["versus"] == "c"
    assert 0 < difference["ci_low"] < difference["ci_high"] < 0.05  # narrower than either score's


def test_only_secondary_analyses_of_the_brain_are_adjusted():
    models = ["a", "b", "confounds"]
    table = pd.concat(make_predictions(0, model=model) for model in models)
    null = np.r_[np.ones(2), np.zeros(97)]  # p = 0.03
    nulls = {("x", model): null for model in models}
    jackknife, scheme = Jackknife(table, BINARY_OUTCOME, 0.05), chance.PermutationScheme(99, 0)
    tests = chance.test_against_chance(table, nulls, "a", jackknife, scheme)
    assert tests["p_adjusted"].tolist() == pytest.approx([0.03, 0.06, 0.03])
    assert tests["above_chance"].tolist() == [True, False, True]


@pytest.fixture
def paper_scores(real_data):
    table = pd.read_csv(real_data / "expected" / "fxpnet_tables_3_5.tsv", sep="\t")
    return table.rename(columns={"run": "unit"})


def test_anova_equals_the_fxpnet_paper(paper_scores):
    names = ["balanced_accuracy", "accuracy", "f1", "precision"]
    table = comparison.run_anova(paper_scores, names).set_index(["term", "metric"])
    assert table["F"]["model"].round(2).tolist() == [98.64, 219.51, 530.28, 68.76]
    atlas = table.loc["atlas", "balanced_accuracy"]
    assert (round(atlas["F"], 2), round(atlas["p"], 4)) == (3.94, 0.0316)
    assert (atlas["df"], atlas["df_residual"]) == (2, 27)


def test_mixed_model_and_tukey_equal_the_fxpnet_paper(paper_scores):
    terms = comparison.fit_mixed_model(paper_scores, ["balanced_accuracy", "accuracy"])
    assert terms[terms["term"] == "model=GAT"]["estimate"].round(2).tolist() == [-5.54, -6.08]
    pairs = comparison.run_tukey_hsd(paper_scores, 0.05, ["accuracy"]).query("factor == 'model'")
    assert (pairs["p_adjusted"][pairs["level"] == "GAT"] < 0.01).all()
    expected = pairwise_tukeyhsd(paper_scores["accuracy"], paper_scores["model"])
    assert np.allclose(
        pairs[["difference", "p_adjusted"]].T, [expected.meandiffs, expected.pvalues]
    )


@pytest.mark.parametrize(
    "run_test",
    [
        comparison.run_anova,
        comparison.fit_mixed_model,
        lambda unit_scores, metrics: comparison.run_tukey_hsd(unit_scores, 0.05, metrics),
    ],
)
def test_untestable_design_is_reported_in_the_note(run_test):
    single_model = comparison.average_by_unit(
        performance.score_folds(make_predictions(0), BINARY_OUTCOME), ["auroc"]
    )
    assert single_model["unit_kind"].tolist() == ["fold"] * 5
    assert run_test(single_model, ["auroc"])["note"].str.contains("nothing to compare").all()
    perfect = pd.concat(make_predictions(0, effect=99, model=model) for model in "ab")
    constant_scores = comparison.average_by_unit(
        performance.score_folds(perfect, BINARY_OUTCOME), ["auroc"]
    )
    assert "do not vary" in run_test(constant_scores, ["auroc"])["note"][0]


def test_motion_by_class_equals_a_manual_calculation():
    subjects = pd.DataFrame({"label": [0, 0, 0, 1, 1, 1], "motion": [1.0, 2, 3, 3, 4, 5]})
    table = compare_motion(subjects.assign(**{"class": list("aaabbb")}), BINARY_OUTCOME)
    assert table.iloc[0][["cohens_d", "t"]].tolist() == pytest.approx([2, 2 / (2 / 3) ** 0.5])


@given(st.integers(0, 999))
def test_the_metrics_of_several_classes_and_of_a_score_equal_scikit_learn(seed):
    y, values = (
        np.arange(45) % 3,
        MULTICLASS_OUTCOME.apply_inverse_link(draw_noise(45, 3, seed=seed)),
    )
    predicted = values.argmax(1)
    expected = [sklearn.roc_auc_score(y, values, multi_class="ovr")]
    expected += [
        sklearn.balanced_accuracy_score(y, predicted),
        sklearn.accuracy_score(y, predicted),
    ]
    precision, recall, f1, _ = sklearn.precision_recall_fscore_support(
        y, predicted, average="macro"
    )
    table = make_table(y, predicted, **dict(zip(MULTICLASS_OUTCOME.columns, values.T, strict=True)))
    assert compute_metrics(table, MULTICLASS_OUTCOME) == pytest.approx(
        [*expected, f1, precision, recall]
    )
    assert compute_primary_metric(y[:, None], values[:, None], MULTICLASS_OUTCOME) == pytest.approx(
        expected[:1]
    )

    y, predicted = 100 + draw_noise(2, 45, seed=seed)
    expected = [
        stats.pearsonr(y, predicted)[0],
        sklearn.r2_score(y, predicted),
        sklearn.mean_absolute_error(y, predicted),
    ]
    assert compute_metrics(make_table(y, predicted), CONTINUOUS_OUTCOME) == pytest.approx(expected)


def test_motion_of_three_classes_is_tested_by_welchs_anova_and_that_of_a_score_by_r():
    labels = np.arange(60) % 3
    subjects = pd.DataFrame({"label": labels, "class": labels.astype(str)})
    subjects["motion"] = draw_noise(60) * (1 + labels) + 0.5 * labels
    expected = anova_oneway(subjects["motion"].to_numpy(), labels, use_var="unequal").pvalue
    assert compare_motion(subjects, MULTICLASS_OUTCOME)["p"][0] == pytest.approx(expected)
    actual = compare_motion(subjects.assign(**{"class": ""}), CONTINUOUS_OUTCOME)["p"].item()
    assert actual == pytest.approx(stats.pearsonr(labels, subjects["motion"]).pvalue)


def test_demographics_equal_a_manual_calculation_and_omit_restricted_extremes():
    subjects = pd.DataFrame(
        {"label": [0, 1] * 5, "class": ["a", "b"] * 5, "sex": list("FFFMMMMMMM")}
    )
    subjects = subjects.assign(
        age=list(map(str, range(20, 30))), site="", motion=np.nan, duration=300, runs=1
    )
    table = (
        build_demographics_table(subjects, BINARY_OUTCOME, ["age"])
        .set_index(["class", "variable"])
        .sort_index()
    )
    assert table.loc[[("a", "age")], ["mean", "max"]].fillna(-1).iloc[0].tolist() == [24, -1]
    sexes = table.loc[[("b", "sex")], ["level", "subjects"]]
    assert sexes.to_numpy().tolist() == [["F", 1], ["M", 4]]


def test_one_discordant_subject_leaves_unequal_groups_exchangeable():
    groups = np.repeat(np.arange(16), np.arange(3, 19))
    labels = groups % 2
    labels[-1] = 0
    permuted = permute_labels(pd.DataFrame({"label": labels, "group": groups}), 200, 0).to_numpy()
    assert np.array_equal(permuted[:, 0], labels)
    assert (permuted[:, 1:] == labels[:, None]).mean() == pytest.approx(0.5, abs=0.05)
    assert (pd.DataFrame(permuted).groupby(groups).nunique().sum() == 17).all()
