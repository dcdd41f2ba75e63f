"""A small seeded part of the benchmark `error_rates`, on simulated series."""

import numpy as np
import pandas as pd
import pytest

from benchmarks import connection_errors, score_errors, simulation, verdict_errors
from boldlens import cross_validate
from boldlens.stats.chance import PermutationScheme
from tests.builders import draw_noise
from tests.cohorts import simulate_subjects, with_coupling

FEATURES = draw_noise(400, 120).astype(np.float32)


@pytest.mark.parametrize("design", ["two classes 1:1", "lognormal score"])
def test_the_simulation_equals_cross_validate(design):
    outcome = simulation.get_outcome(design)
    labels = simulation.draw_labels(design, 40, np.random.default_rng(0))
    settings = {"seed": 3, "seeds": 2, "statistics": {"permutations": 19}}
    result = cross_validate(simulate_subjects(40, 12, 80), labels, 2.0, **settings)
    analysis = result._analysis
    features = analysis.get_connectivity("regions", "log_covariance").features.x
    folds = simulation.draw_folds(labels, outcome, 3, repeat_count=2)
    study = simulation.simulate_study(features, folds, outcome, PermutationScheme(19, 3))
    estimate = study.jackknife.estimate_metrics(study.predictions)
    actual = [estimate.values[0], *study.jackknife.compute_interval(estimate)[:, 0]]
    expected = result.chance[[outcome.metric, "ci_low", "ci_high"]].iloc[0].tolist()
    assert actual == pytest.approx(expected, abs=1e-3)
    null = analysis.run_job(analysis.list_jobs("main")[0]).null["value"].to_numpy()
    assert study.null == pytest.approx(null, abs=1e-2)


def test_null_cohort_of_24_scores_at_chance_with_nominal_coverage():
    draws = score_errors.measure_scores(
        FEATURES, "two classes 1:1", 24, 0, 60, permutation_count=19
    )
    assert draws["value"].mean() == pytest.approx(0.5, abs=0.04)
    assert draws["is_covered"].mean() >= 0.9
    assert draws[["above_chance", "above_chance_fixed"]].mean().max() <= 0.1


@pytest.mark.parametrize("design", ["two classes 1:9", "three classes 1:1:1", "lognormal score"])
@pytest.mark.parametrize("sd_ratio", [0.67, 1.5])
def test_unequal_variances_do_not_inflate_the_connection_error_rate(design, sd_ratio):
    edges = draw_noise(500, 435).astype(np.float32)
    assert (
        connection_errors.measure_connections(edges, design, 100, sd_ratio, 40).mean().max()
        <= 0.125
    )


@pytest.mark.parametrize("case", list(verdict_errors.VERDICT_CASES)[:5:2])
def test_confound_that_is_the_sole_cause_is_not_ruled_out(case):
    rng = np.random.default_rng(0)
    subjects = pd.DataFrame({"site": rng.integers(19, size=300), "sex": rng.integers(2, size=300)})
    subjects = subjects.assign(age=rng.uniform(7, 50, 300), motion=rng.lognormal(-2, 0.7, 300))
    traces = np.log(subjects[["age", "motion"]]).to_numpy() @ draw_noise(2, 120, seed=1)
    features = FEATURES[:300] + traces + draw_noise(19, 120, seed=2)[subjects["site"]]
    background = simulation.Background(features.astype(np.float32), features, subjects)
    verdicts = verdict_errors.measure_verdicts(background, case, 200, 8)["verdict"]
    assert verdicts.isin(verdict_errors.VERDICT_CASES[case]).sum() <= 1
    assert (verdicts == "explained").sum() >= 5


def test_the_headline_names_only_the_classes_that_differ():
    y = np.array(["adhd", "autism", "control"])[np.arange(90) % 3]
    result = cross_validate(with_coupling(simulate_subjects(90), y == "control"), y, 2.0, seeds=1)
    assert result.class_pairs["above_chance"].tolist() == [False, True, True]
    assert "adhd from control, autism from control." in repr(result)


def test_learning_curve_ends_at_the_score_and_small_sites_get_no_interval():
    site = np.where(np.arange(60) < 8, "small", "large")
    result = cross_validate(simulate_subjects(60), np.arange(60) % 2, 2.0, confounds={"site": site})
    assert result.learning_curve["value"].iloc[-1] == result.chance["auroc"].item()
    sites = result.sites.query("metric == 'auroc'").set_index("site")
    assert sites["ci_low"].isna().to_dict() == {"large": False, "small": True}
    assert sites["note"]["small"] == "too few subjects for an interval"
