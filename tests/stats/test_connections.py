import bct
import numpy as np
import pandas as pd
import pytest
from nilearn.mass_univariate import permuted_ols
from scipy import stats
from scipy.stats import false_discovery_control

from boldlens.stats import connections
from boldlens.stats.design import build_design
from tests.builders import draw_noise
from tests.fitting import BINARY_OUTCOME, CONTINUOUS_OUTCOME, MULTICLASS_OUTCOME, make_fold_table

GRAPH = np.tril_indices(12, -1)


def run_edge_tests(
    values,
    labels,
    outcome=BINARY_OUTCOME,
    covariates=None,
    flip_count=199,
    threshold=3.1,
    **columns,
):
    subjects = make_fold_table(labels, outcome=outcome).set_index("subject").assign(**columns)
    design = build_design(subjects, pd.DataFrame(covariates, subjects.index, dtype=float), outcome)
    x = connections.standardize_measures(values.astype(np.float32) + 10, design)
    signs = connections.draw_sign_flips(design, flip_count, 0)
    return connections.test_measures(x, design, signs, GRAPH, threshold), design


def test_edges_approach_nilearns_permuted_ols_under_equal_variances():
    age, labels = draw_noise(500, seed=1), draw_noise(500, seed=2)
    values = draw_noise(500, 66) + np.outer(labels, np.linspace(0, 0.15, 66)) + age[:, None]
    actual, _ = run_edge_tests(values, labels, CONTINUOUS_OUTCOME, {"age": age}, 2000)
    expected = permuted_ols(labels[:, None], values, age[:, None], n_perm=2000, random_state=0)
    assert actual.t == pytest.approx(expected["t"][0], rel=0.15, abs=0.2)
    assert np.abs(actual.p_fwe - 10 ** -expected["logp_max_t"][0]).mean() < 0.04


def test_p_equals_an_exhaustive_sign_flip_test():
    person, labels = np.arange(32) // 2, np.arange(32) % 2
    values = draw_noise(32, 66) + 0.5 * labels[:, None]
    actual, _ = run_edge_tests(values, labels, person=person, group=person)
    differences = values[1::2] - values[::2]
    expected = stats.permutation_test(
        [differences], np.mean, permutation_type="samples", n_resamples=np.inf
    )
    assert np.log(actual.p) == pytest.approx(np.log(expected.pvalue), abs=0.1, rel=0.15)


def test_several_classes_approach_the_f_test():
    labels = np.arange(600) % 3
    values = draw_noise(600, 66) + np.outer(labels == 1, np.linspace(0, 0.3, 66))
    expected = stats.f_oneway(*(values[labels == label] for label in range(3))).pvalue
    assert np.log(run_edge_tests(values, labels, MULTICLASS_OUTCOME)[0].p) == pytest.approx(
        np.log(expected), rel=0.15
    )


def test_groups_of_unequal_size_and_one_class_each_have_power():
    group = np.repeat(np.arange(16), np.arange(3, 19))
    values = draw_noise(len(group), 66) + 2 * np.outer(group % 2, np.arange(66) < 10)
    actual, _ = run_edge_tests(values, group % 2, flip_count=999, group=group)
    assert np.flatnonzero(actual.p_fwe <= 0.05).tolist() == list(range(10))


def test_profile_detects_weak_effects_in_all_edges_of_a_region():
    labels = np.arange(200) % 2
    actual, _ = run_edge_tests(
        draw_noise(200, 66) + 0.3 * np.outer(labels, GRAPH[0] == 11), labels, flip_count=999
    )
    assert np.flatnonzero(false_discovery_control(actual.profile_p) < 0.05).tolist() == [11]


def test_components_equal_bctpys():
    labels = np.arange(40) % 2
    values = draw_noise(40, 66) + np.outer(labels, 3 * (draw_noise(66, seed=3) > 0.9))
    actual, design = run_edge_tests(values, labels, threshold=4)
    table, numbers = connections.find_components(actual, design, GRAPH, 4)
    matrices = np.zeros((12, 12, 40))
    matrices[GRAPH] = matrices[GRAPH[::-1]] = values.T
    _, expected, _ = bct.nbs_bct(
        matrices[..., 1::2], matrices[..., ::2], 4, k=2, tail="right", seed=0
    )
    positive = np.isin(numbers, table.query("direction == 'positive'")["component"])
    pairs = set(zip(numbers[positive], expected[GRAPH][positive], strict=True))
    assert np.array_equal(positive, expected[GRAPH] > 0)
    assert len(pairs) == len({a for a, _ in pairs}) == len({b for _, b in pairs})


def test_error_rate_holds_when_sites_and_families_differ_in_outcome():
    family = np.arange(120) // 3
    errors = []
    for seed in range(100):
        site = family % 2
        labels = draw_noise(40, seed=seed)[family] + 2 * site
        values = draw_noise(40, 66, seed=seed + 100)[family] + 0.5 * draw_noise(
            120, 66, seed=seed + 200
        )
        columns = {"group": family, "site": site.astype(str)}
        actual, _ = run_edge_tests(
            values + site[:, None], labels, CONTINUOUS_OUTCOME, {"site=a": site}, 99, **columns
        )
        errors.append([actual.p_fwe.min() <= 0.05, false_discovery_control(actual.p).min() < 0.05])
    assert np.mean(errors, 0).max() <= 0.1


def test_change_between_sessions_is_tested_within_person():
    person, labels = np.arange(60) // 2, np.arange(60) % 2
    values = (
        5 * draw_noise(30, 66)[person]
        + draw_noise(60, 66, seed=1)
        + np.outer(labels, np.arange(66) < 3)
    )
    actual, design = run_edge_tests(values, labels, person=person, group=person)
    assert design.is_paired
    assert actual.t == pytest.approx(stats.ttest_rel(values[1::2], values[::2]).statistic, rel=0.2)


def test_paired_design_adjusts_for_age_unless_it_orders_the_classes():
    person, later = np.arange(80) // 2, np.arange(80) % 2
    age = 20 + person + later * (1 + person % 5)
    values = draw_noise(80, 66) + np.outer(age, np.arange(66) < 3)
    columns = {"person": person, "group": person}
    actual, _ = run_edge_tests(
        values, age + draw_noise(80, seed=1), CONTINUOUS_OUTCOME, {"age": age}, **columns
    )
    assert np.abs(actual.t[:3]).max() < 3
    assert run_edge_tests(values, later, BINARY_OUTCOME, {"age": age}, **columns)[0].t[:3].min() > 5


def test_network_means_equal_a_manual_calculation():
    edges = np.array([[1.0, 2, 4, 9, 9, 9], [3, 6, 0, 9, 9, 9]], np.float32)  # one edge is dead
    networks = np.array(["x", "x", "y", ""])
    means, pairs = connections.average_network_pairs(edges, np.tril_indices(4, -1), networks)
    assert pairs.to_numpy().tolist() == [["x", "x", 1], ["x", "y", 2]]
    assert means.tolist() == [[1, 3], [3, 5]]
