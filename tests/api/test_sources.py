"""Several outcomes, sources and a holdout in the Python interface."""

import numpy as np
import pandas as pd
import pytest

import boldlens
from tests.cohorts import FAST_SETTINGS, derive_outcome, simulate_subjects, with_coupling

COUNT = 80
EFFECT, COVARIATE, NOISE = np.random.default_rng(0).uniform(0, 1, (3, COUNT))
REST = simulate_subjects(COUNT, regions=10, seed=1)
MOVIE = with_coupling(simulate_subjects(COUNT, regions=10, seed=2), 0.3 + 1.5 * EFFECT)


def cross_validate(series, y, **arguments):
    return boldlens.cross_validate(series, y, tr=2, **FAST_SETTINGS | arguments)


def get_score(result, model):
    return result.chance.query("model == @model")[result.outcome.metric].item()


@pytest.mark.parametrize("kind", ["two", "three", "score"])
def test_stack_follows_best_source_despite_missing_sources(kind):
    series = {"rest": REST, "movie": [None] * 6 + MOVIE[6:]}
    noise = np.random.default_rng(1).standard_normal((COUNT, 8))
    noise[::7, 2] = np.nan
    y = derive_outcome(EFFECT, kind)
    result = cross_validate(series, y, model=["stack", "ridge"], features={"noise": noise})
    sources = result.sources.set_index("source")
    assert sources.loc[["rest", "movie"], "subjects"].tolist() == [COUNT, COUNT - 6]
    assert sources.loc[["movie", "average"], "weight"].sum() > 0.75
    assert get_score(result, "stack") > sources.loc["average", "value"] - 0.02
    assert result.predictions.query("model == 'stack'")["subject"].nunique() == COUNT


def test_test_subject_label_does_not_affect_its_stack_prediction():
    series, options = {"rest": REST, "movie": MOVIE}, {"model": ["stack", "ridge"]}
    changed = EFFECT.copy()
    changed[5] += 1e-3  # too small to alter the folds
    first, second = (
        cross_validate(series, y, features=COVARIATE[:, None], **options)
        .predictions.query("model == 'stack'")
        .set_index("subject")
        for y in (EFFECT, changed)
    )
    is_same_fold = first["fold"] == first.loc[5, "fold"]
    differences = (first["predicted"] - second["predicted"]).abs()
    assert differences[is_same_fold].max() < 1e-7 < 1e-5 < differences[~is_same_fold].max()


def test_added_value_requires_more_than_the_covariate():
    y = EFFECT + 0.3 * NOISE
    result = cross_validate(MOVIE, y, confounds={"age": EFFECT}, features={"other": COVARIATE})
    table = result.added_value.set_index("baseline")
    assert table["adds_value"].to_dict() == {"confounds": False, "other": True, "all": False}
    np.testing.assert_allclose(
        table["difference"], table["combined_value"] - table["baseline_value"], atol=1e-6
    )


def test_single_outcome_is_not_its_own_feature():
    table = pd.DataFrame({"noise": NOISE, "copy": NOISE, "iq_composite": COVARIATE})
    result = cross_validate(REST, table["noise"], features=table, model="stack")
    assert result.sources.set_index("source").loc["features", "value"] < 0.4
    assert "It includes the features features. fMRI alone" in repr(result)


def test_removing_confounds_leaves_the_baseline_whole():
    options = {"confounds": {"age": COVARIATE}, "features": {"iq_composite": COVARIATE + NOISE}}
    baselines = [
        cross_validate(MOVIE, EFFECT + COVARIATE, remove=names, **options).added_value
        for names in ([], ["age"])
    ]
    assert baselines[0]["baseline_value"].min() > 0.3
    pd.testing.assert_series_equal(*(table["baseline_value"] for table in baselines))


def test_block_of_one_class_is_listed_as_not_fitted():
    features = {"severity": np.where(EFFECT > 0.5, NOISE, np.nan)}
    result = cross_validate(MOVIE, EFFECT > 0.5, features=features, model="stack")
    assert "not fitted" in result.sources.set_index("source").loc["severity", "note"]


def test_listed_outcomes_equal_single_studies():
    labels = pd.DataFrame({"age": EFFECT, "group": derive_outcome(EFFECT, "two"), "null": NOISE})
    labels.loc[::12, ["group", "null"]] = np.nan
    results = cross_validate(MOVIE, labels, confounds={"age": EFFECT, "other": COVARIATE})
    table = results.outcomes.set_index("label")
    assert table["above_chance"].tolist() == [True, True, False]
    assert (table["p_adjusted"] >= table["p"]).all()
    assert set(results["age"].confound_checks["confound"]) == {"other"}
    for label in ("group", "null"):
        alone = cross_validate(MOVIE, labels[label], confounds={"age": EFFECT, "other": COVARIATE})
        pd.testing.assert_frame_equal(results[label].performance, alone.performance, atol=1e-4)
        assert table.loc[label, "value"] == pytest.approx(get_score(alone, "ridge"), abs=1e-4)


def test_holdout_affects_no_prediction():
    is_held_out = np.arange(COUNT) >= 60
    first = cross_validate(MOVIE, EFFECT, holdout=is_held_out)
    second = cross_validate(
        MOVIE[:60] + REST[60:], np.where(is_held_out, NOISE, EFFECT), holdout=is_held_out
    )
    pd.testing.assert_frame_equal(first.predictions, second.predictions, check_exact=True)
    scores = [result.holdout.query("metric == 'r'")["value"].item() for result in (first, second)]
    assert scores[0] > 0.7 > 0.5 > scores[1]


def test_holdout_drops_relatives_of_training_subjects():
    groups = np.arange(COUNT)
    groups[-3:] = [0, 1, 2]
    result = cross_validate(MOVIE, EFFECT, groups=groups, holdout=np.arange(COUNT) >= 60)
    assert result.holdout[["subjects", "related"]].drop_duplicates().to_numpy().tolist() == [
        [17, 3]
    ]


def test_compare_pairs_two_studies():
    movie, rest = cross_validate(MOVIE, EFFECT), cross_validate(REST, EFFECT)
    row = boldlens.compare(movie, rest).iloc[0]
    assert row["difference"] == pytest.approx(get_score(movie, "ridge") - get_score(rest, "ridge"))
    assert row["ci_low"] > 0
    assert row["shared_folds"] == 1
    with pytest.raises(ValueError, match="outcomes differ"):
        boldlens.compare(movie, cross_validate(REST, NOISE))
