import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, strategies
from scipy import special, stats

from boldlens.atlases.build import build_atlas_without_geometry
from boldlens.cohort.outcome import create_outcome
from boldlens.series.clean import zscore
from boldlens.stats.design import build_design
from boldlens.stats.regions import run_region_test
from boldlens.study import findings
from boldlens.training.connectivity_dataset import compute_connectivity_dataset
from tests.builders import draw_noise, make_settings
from tests.fitting import BINARY_OUTCOME, make_fold_table, make_series_store

LABELS = np.arange(200) % 2
SUBJECTS = make_fold_table(LABELS).set_index("subject")


def make_design(subjects=SUBJECTS, **covariates):
    return build_design(
        subjects, pd.DataFrame(covariates, subjects.index, dtype=float), BINARY_OUTCOME
    )


def find_significant_regions(signed, **covariates):
    table = run_region_test(signed[:, None], None, make_design(**covariates), 0.05)
    return np.flatnonzero(table["significant"]).tolist()


def compute_group_degrees_of_freedom(labels, nuisance, groups):
    """An oracle for `Design.group_degrees_of_freedom`, from hat matrices and statsmodels."""

    def compute_hat_matrix(columns):
        return columns @ np.linalg.pinv(columns)

    indicators = pd.get_dummies(groups, dtype=float).to_numpy()
    group_count = indicators.shape[1]
    design_hat = compute_hat_matrix(np.column_stack([labels, nuisance]))
    between = group_count - np.trace(compute_hat_matrix(indicators) @ design_hat)
    label_residuals = sm.OLS(labels, nuisance).fit().resid
    within = (1 - sm.OLS(label_residuals, indicators).fit().rsquared) * (group_count - 1)
    return max(between, within)


def test_region_test_equals_statsmodels_regression_with_clustered_errors():
    groups = np.arange(200) // 4
    sex = (draw_noise(200) + LABELS > 0) * 1.0
    signed = draw_noise(200, 5, seed=1) + np.outer(LABELS, [2, 0.6, 0, -1, -1]) + sex[:, None]
    nuisance = np.column_stack([sex, np.ones(200)])
    options = {"groups": groups, "use_correction": False}
    fits = [
        sm.OLS(values, np.column_stack([LABELS, nuisance])).fit(
            cov_type="cluster", cov_kwds=options
        )
        for values in signed.T
    ]
    effects = np.array([fit.params[0] for fit in fits])
    errors = np.array([fit.bse[0] for fit in fits])
    floor = np.clip(2 * np.median(effects), 0.1 * effects.max(), 0.3 * effects.max())
    # The labels and sex vary within groups, so they use less than 1 of the 49 of 50 groups.
    degrees_of_freedom = compute_group_degrees_of_freedom(LABELS, nuisance, groups)
    assert 48 < degrees_of_freedom <= 49 + 1e-9
    t = (effects - floor) / (errors * np.sqrt(2 * 50 / degrees_of_freedom))
    p_fdr = stats.false_discovery_control(stats.t.sf(t, degrees_of_freedom))

    design = make_design(SUBJECTS.assign(group=groups), sex=sex)
    actual = run_region_test(signed[:, None], None, design, 0.05)
    assert design.group_degrees_of_freedom == pytest.approx(degrees_of_freedom)
    assert actual["contribution"].to_numpy() == pytest.approx(effects)
    assert actual["effect"].to_numpy() == pytest.approx(t / np.sqrt(t**2 + degrees_of_freedom))
    assert actual["p_fdr"].to_numpy() == pytest.approx(p_fdr)


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        pytest.param(np.arange(200), 200 - 3, id="singletons"),
        pytest.param(np.arange(200) % 20, 20 - 3, id="label and sex constant within groups"),
        pytest.param(np.arange(200) // 4, 50 - 1, id="label and sex balanced within groups"),
    ],
)
def test_group_degrees_of_freedom_equal_those_of_balanced_designs(groups, expected):
    design = make_design(SUBJECTS.assign(group=groups), sex=np.arange(200) // 2 % 2)
    assert design.group_degrees_of_freedom == pytest.approx(expected)


@given(strategies.floats(1, 1000), strategies.floats(1e-6, 1e6))
def test_regions_below_the_floor_are_not_significant_for_any_effect_or_scale(effect, scale):
    sizes = effect * np.array([1, 0.7, 0.08, 0.05, 0, -0.5])
    signed = scale * (0.3 * draw_noise(200, 6) / effect + np.outer(LABELS, sizes))
    assert find_significant_regions(signed) == [0, 1]


def test_noise_and_dead_regions_are_significant_within_the_error_rate():
    is_live = np.arange(30) > 0
    draws = [
        find_significant_regions(draw_noise(200, 30, seed=seed) * is_live) for seed in range(100)
    ]
    assert sum(map(bool, draws)) <= 5


def test_site_effect_is_not_significant_after_adjustment():
    site = np.where(np.arange(200) % 10 < 2, 1 - LABELS, LABELS)
    signed = draw_noise(200, 5) + np.outer(site, [3, 0, 0, 0, 0])
    assert find_significant_regions(signed) == [0]
    assert find_significant_regions(signed, **{"site=a": site}) == []
    assert find_significant_regions(signed, **{"site=a": LABELS}) == []


def test_directions_and_partners_match_planted_effects():
    def simulate_run(index):
        series = draw_noise(150, 7, seed=index)
        shared = draw_noise(150, 2, seed=index + 999)
        label = LABELS[index]
        series[:, :2] += shared[:, :1] * (1 + 0.3 * label)
        series[:, 2:4] += shared[:, 1:] * [1, -1] * (1 + 0.3 * label)  # further below zero
        series[:, 4] += np.roll(series[:, 4], 1) * 0.3 * label
        series[:, 5] -= np.roll(series[:, 5], 1) * 0.3 * label
        return zscore(series)

    data = compute_connectivity_dataset(
        make_series_store(list(map(simulate_run, range(200)))), "fisher_z"
    )
    atlas = build_atlas_without_geometry("toy", dict(enumerate("abcdefg", 1)))
    settings = make_settings(statistics={"permutations": 99, "alpha": 0.001}).statistics
    table = findings.test_connections(data, atlas, make_design(), settings, 0).directions
    expected = (
        ["higher connectivity"] * 2
        + ["lower connectivity"] * 2
        + ["higher autocorrelation", "lower autocorrelation", ""]
    )
    assert table["direction"].tolist() == expected
    first_partners = table["partners"].str.extract(r"^(\w) \((\w+): (\S+) against (\S+)\)")[:4]
    assert first_partners[0].tolist() == list("badc")
    is_higher = first_partners[2].astype(float) > first_partners[3].astype(float)
    assert is_higher.tolist() == (first_partners[1] == "higher").tolist()


@pytest.mark.parametrize("is_within", [True, False])
def test_error_rate_holds_with_few_large_groups(is_within):
    """The outcome varies within groups that are also the sites, or only between groups."""
    group = np.repeat(np.arange(12), 10)
    labels = (np.arange(120) if is_within else group) % 2
    subjects = pd.DataFrame({"label": labels, "group": group, "person": range(120), "site": ""})
    covariates = pd.DataFrame({"age": draw_noise(120, seed=3)})
    if is_within:
        covariates = covariates.join(
            pd.get_dummies(group, prefix="site", prefix_sep="=", dtype=float)
        )
    design = build_design(subjects, covariates, create_outcome("y", ("a", "b")))
    signed = draw_noise(120, 1, 2000) + draw_noise(12, 1, 2000, seed=1)[group]
    degrees_of_freedom = design.group_degrees_of_freedom
    t = run_region_test(signed, None, design, 0.05)["t"]
    assert 8 < degrees_of_freedom <= 11
    assert (t > special.stdtrit(degrees_of_freedom, 0.95)).mean() < 0.05
