"""Negative controls: cohorts without an effect, but with realistic nuisance variation."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.svm import SVC

from boldlens import cross_validate
from tests.builders import draw_noise
from tests.cohorts import (
    FAST_SETTINGS,
    compute_margin_over_chance,
    derive_outcome,
    simulate_subjects,
    with_coupling,
)
from tests.fitting import SEED

KINDS = pytest.mark.parametrize("kind", ["two", "three", "score"])
MODELS_BY_KIND = {"two": ["ridge", "filter_prototypes", "tangent"], "score": ["ridge", "tangent"]}
MODELS_BY_KIND["three"] = MODELS_BY_KIND["two"]


def run_study(series, y, **options):
    return cross_validate(series, y, 2.0, **FAST_SETTINGS | options)


def draw_latent(count, draw=0):
    return draw_noise(count, seed=1000 * SEED + draw + 500)


@KINDS
def test_confound_removal_does_not_leak_the_confound_into_predictions(kind):
    models = MODELS_BY_KIND[kind]
    margins, correlations = [], []
    for draw in range(4):
        iq = draw_latent(150, draw)
        y = derive_outcome(iq + 0.7 * draw_latent(150, draw + 10), kind)
        series = simulate_subjects(150, seed=SEED + draw)
        result = run_study(series, y, confounds={"iq": iq}, model=models, remove="all")
        margins.append([compute_margin_over_chance(result, model) for model in models])
        by_model = result.predictions.groupby("model")
        column = result.outcome.columns[-1]
        correlations.append(
            [np.corrcoef(rows[column], iq[rows["subject"]])[0, 1] for _, rows in by_model]
        )
    assert np.abs(np.mean(margins, 0)).max() < (0.16 if kind == "score" else 0.08)
    assert np.abs(np.mean(correlations, 0)).max() < 0.16


def test_confound_removal_removes_a_site_effect_and_retains_a_true_effect():
    y = np.arange(240) % 2
    site = np.where(np.arange(240) % 10 < 2, 1 - y, y)
    series = with_coupling(simulate_subjects(240, seed=SEED), site, slice(8, 12))
    options = {"confounds": {"site": site}, "model": MODELS_BY_KIND["two"]}
    assert compute_margin_over_chance(run_study(series, y, **options)) > 0.2
    for adjustment in ({"remove": "site"}, {"harmonise": True}):
        assert compute_margin_over_chance(run_study(series, y, **options, **adjustment)) < 0.1
        assert (
            compute_margin_over_chance(
                run_study(with_coupling(series, y, seed=1), y, **options, **adjustment)
            )
            > 0.3
        )


@pytest.mark.parametrize("shortening", ["cropped", "censored"])
def test_frame_count_does_not_predict_the_label(shortening):
    margins = []
    for draw in range(4):
        y, series = np.arange(120) % 2, simulate_subjects(120, 30, seed=SEED + draw)
        for index in np.flatnonzero(y):
            if shortening == "cropped":
                series[index] = series[index][:90]
            else:
                frames = np.random.default_rng(index).choice(120, 30, replace=False)
                series[index][frames] = np.nan
        margins.append(
            compute_margin_over_chance(run_study(series, y, model=MODELS_BY_KIND["two"][:2]))
        )
    assert np.mean(margins) < 0.1


def simulate_confounded_cohort(confound, levels):
    """Return series that differ in `confound` by the binary `levels`, and their study options."""
    series = simulate_subjects(len(levels), seed=SEED)
    pairs = zip(series, levels, strict=True)
    options = {"tr": 2.0}
    if confound == "duration":
        series = [run[:40] if level else run for run, level in pairs]
    elif confound == "dead_regions":
        series = [run * (np.arange(16) >= 3 * level) for run, level in pairs]
    elif confound == "runs":
        series = [np.split(run, 1 + 2 * level) for run, level in pairs]
    elif confound == "tr":
        options["tr"] = 2.0 - levels
    else:
        series = with_coupling(series, levels)
        motion = 0.1 + 0.2 * levels + 0.01 * draw_latent(len(levels))
        options["confounds"] = {confound: motion if confound == "motion" else levels}
    return series, options


@KINDS
@pytest.mark.parametrize(
    "confound", ["duration", "dead_regions", "runs", "tr", "site", "sex", "motion"]
)
def test_label_that_depends_only_on_a_confound_is_explained_by_it(confound, kind):
    levels = np.arange(120) % 2
    series, options = simulate_confounded_cohort(confound, levels)
    y = derive_outcome(3 * levels + draw_latent(120, 1), kind)
    result = cross_validate(series, y, model=["ridge", "tangent"], **FAST_SETTINGS | options)
    verdicts = result.confounds.set_index("model").loc[["ridge", "tangent"]]
    assert not verdicts["ruled_out"].any()
    # tangent learns every one of these confounds. ridge may not, and is then undetermined.
    assert verdicts["verdict"]["tangent"] == "explained"
    assert not result.regions["significant"].any()
    assert result.edges["significant"].mean() < 0.03


def test_single_class_site_gives_no_significant_region():
    site = np.arange(120) // 40
    y = np.where(site == 0, 1, np.arange(120) % 4 == 0)
    result = run_study(
        with_coupling(simulate_subjects(120, seed=SEED), site == 0), y, confounds={"site": site}
    )
    assert "site can explain it" in repr(result)
    assert not result.regions["significant"].any()


@KINDS
def test_planted_effect_is_localised_despite_a_confound(kind):
    effect, age = draw_latent(180), draw_latent(180, 1)
    series = with_coupling(simulate_subjects(180, 24, seed=SEED), 1.2 * stats.norm.cdf(effect))
    series = with_coupling(series, stats.norm.cdf(age + 0.5 * effect), slice(8, 12), seed=1)
    result = run_study(series, derive_outcome(effect, kind), confounds={"age": age + 0.5 * effect})
    regions = result.regions
    assert sorted(regions["key"][regions["significant"]]) == [1, 2, 3, 4]
    assert regions["significant"].tolist() == (regions["rank"] <= 4).tolist()
    assert "Not explained by age" in repr(result)
    assert set(result.edges.nlargest(6, "t")[["key_a", "key_b"]].stack()) == {1, 2, 3, 4}
    assert result.components["significant"][0]


def test_noise_is_reported_as_chance_without_a_confound_verdict():
    y = np.arange(60) % 2
    results = [
        run_study(simulate_subjects(60, seed=SEED + draw), y, confounds={"site": y})
        for draw in range(10)
    ]
    assert sum(repr(result).endswith("No model is above chance.") for result in results) >= 8


def test_duplicated_scans_count_once_and_are_excluded_if_labels_conflict():
    series, y = simulate_subjects(60, seed=SEED), np.arange(60) % 2
    series[2], series[5] = series[0].copy(), 3 * series[4][5:] + 0.3 * draw_noise(115, 16)
    result = run_study(series, y)
    assert result.excluded["subject"].tolist() == [2, 4, 5]
    assert "whose label differs" in result.excluded["reason"][1]
    assert result.predictions["subject"].nunique() == 57


def test_one_person_under_two_ids_stays_in_one_fold():
    halves = [half for run in simulate_subjects(30, 40, 300, SEED, 1) for half in np.split(run, 2)]
    result = run_study(halves, np.arange(60) // 2 % 2)
    pairs = result.duplicates[["subject", "other"]].to_numpy().tolist()
    assert pairs == np.arange(60).reshape(-1, 2).tolist()
    folds = result.predictions.sort_values("subject")["fold"].to_numpy()
    assert np.array_equal(folds[::2], folds[1::2])


def test_distinct_subjects_are_not_flagged_as_duplicates():
    series = with_coupling(
        simulate_subjects(200, 40, seed=SEED), np.arange(200) % 4 == 0, slice(20)
    )
    assert run_study(series, np.arange(200) // 100).duplicates.empty


def test_edge_tests_do_not_treat_runs_as_independent_subjects():
    series = [np.split(run, 4) for run in simulate_subjects(60, 30, 240, SEED, 1)]
    edges = run_study(series, np.arange(60) % 2).edges
    assert (edges["p"] < 0.05).mean() < 0.1


def test_relatives_share_a_fold_and_do_not_raise_the_score_above_chance():
    family = np.arange(120) // 3
    series = [third for run in simulate_subjects(40, 8, 360, SEED, 1) for third in np.split(run, 3)]
    result = run_study(series, family % 2, groups=family)
    by_family = result.predictions.groupby(family[result.predictions["subject"]])
    assert by_family["fold"].nunique().max() == 1
    assert not result.chance["above_chance"].any()


def test_noise_in_a_few_large_groups_is_not_above_chance():
    series = simulate_subjects(36, 6, 40, SEED)
    groups = np.arange(36) % 6
    rejections = []
    for draw in range(30):
        result = run_study(series, draw_latent(36, draw), groups=groups, folds=6)
        rejections.append(result.chance["above_chance"].item())
    assert sum(rejections) <= 3


def test_confound_with_missing_values_still_explains_the_score():
    age = draw_latent(240)
    series, y = (
        with_coupling(simulate_subjects(240, seed=SEED), 2 * stats.norm.cdf(age)),
        1 * (age > 0),
    )
    y = np.where(np.arange(240) % 9, y, 1 - y)
    result = run_study(series, y, confounds={"age": np.where(np.arange(240) % 3, age, np.nan)})
    assert "age can explain it" in repr(result)
    assert result.confounds["subjects"].item() == 160
    assert result.edges["significant"].sum() <= 1
    dose = np.where(y, 1 + np.arange(240) % 5, np.nan)  # blank for unmedicated subjects
    with pytest.raises(ValueError, match="dose has values only in the class '1'"):
        run_study(series, y, confounds={"dose": dose})


def test_classes_derived_from_age_get_an_undetermined_verdict():
    age = draw_latent(120)
    series = with_coupling(simulate_subjects(120, seed=SEED), 1 * (age > 0))
    assert repr(run_study(series, 1 * (age > 0), confounds={"age": age})).endswith("{age: none}`.")


def test_harmonisation_does_not_leak_the_site_into_predictions():
    site = np.arange(200) % 4
    options = {"confounds": {"site": site}, "harmonise": True, "model": ["ridge", "tangent"]}
    assert (
        abs(
            compute_margin_over_chance(
                run_study(
                    simulate_subjects(200, seed=SEED), site + 0.5 * draw_latent(200), **options
                )
            )
        )
        < 0.2
    )


def test_estimators_of_one_class_get_distinct_names_and_workflow_settings_are_rejected():
    series, y = simulate_subjects(30, 6, 40), np.arange(30) % 2
    result = run_study(series, y, model=[SVC(kernel="linear"), SVC()])
    assert result.chance["model"].tolist() == ["my_svc", "my_svc_2"]
    with pytest.raises(ValueError, match="`select` is a workflow-only setting"):
        run_study(series, y, select={"site": "a"})


def test_regions_that_are_dead_in_one_class_give_no_small_permutation_p():
    rng, y = np.random.default_rng(1), np.arange(200) % 2
    series = [rng.standard_normal((120, 30)) + 0.7 * rng.standard_normal((120, 1)) for _ in y]
    for values in series[1::4]:
        values[:, :2] = 0
    chance = run_study(series, y, model=["ridge", "cpm"], statistics={"permutations": 99}).chance
    assert chance["test"].tolist() == ["permutation"] * 2
    assert (chance["auroc"] < 0.6).all()
    assert (chance["p"] > 0.05).all()


def test_leave_site_out_score_is_unbiased_with_unequal_class_ratios():
    site = np.repeat(list("abc"), 100)
    y = np.concatenate([np.arange(100) < positive_count for positive_count in (20, 50, 80)])
    options = {"confounds": {"site": site}, "folds": "site"}
    assert (
        abs(compute_margin_over_chance(run_study(simulate_subjects(300, 8, 80), y, **options)))
        < 0.1
    )
    result = run_study(with_coupling(simulate_subjects(300, 8, 80), 0.35 * y), y, **options)
    by_site = result.sites.query("metric == 'auroc'")["value"]
    assert result.chance["auroc"].item() == pytest.approx(np.average(by_site, weights=[16, 25, 16]))
    assert result.chance["above_chance"].item()


def test_folds_too_small_for_a_correlation_are_rejected():
    with pytest.raises(ValueError, match="their median size is 1"):
        run_study(
            simulate_subjects(30, 8, 80),
            np.arange(30.0),
            confounds={"site": range(30)},
            folds="site",
        )


def test_regions_are_tested_where_the_groups_are_the_sites():
    site, y = np.repeat(np.arange(10), 16), np.arange(160) % 2
    result = run_study(
        with_coupling(simulate_subjects(160, 12, 80), y), y, confounds={"site": site}, groups=site
    )
    assert set(result.regions.nsmallest(4, "rank")["key"]) == {1, 2, 3, 4}
    assert result.regions.query("significant")["rank"].tolist() in ([1, 2, 3], [1, 2, 3, 4])


def test_data_frames_are_aligned_by_column_name():
    y, names = np.arange(60) % 2, list("abcdefgh")
    series = with_coupling(simulate_subjects(60, 8, 80), np.ones(60))
    tables = [pd.DataFrame(run, columns=names) for run in series]
    reordered = [run[names[::-1]] if label else run for run, label in zip(tables, y, strict=True)]
    assert run_study(reordered, y).predictions.equals(run_study(tables, y).predictions)
    with pytest.raises(ValueError, match=r"series\[59\] has other columns"):
        run_study([*tables[:-1], tables[-1].rename(columns={"a": "z"})], y)


def test_labels_in_python_are_read_as_in_a_participants_table():
    result = run_study(simulate_subjects(32, 8, 80), ["control", "MDD"] * 15 + ["n/a", -9999])
    assert result.outcome.classes == ("control", "MDD")
    assert result.excluded["subject"].tolist() == [30, 31]


def test_confound_named_duration_is_rejected():
    with pytest.raises(ValueError, match="conflicts with the built-in covariate for scan duration"):
        run_study(
            simulate_subjects(30, 8, 80), np.arange(30) % 2, confounds={"Duration": np.arange(30)}
        )


def test_edge_mean_excludes_subjects_with_a_dead_region():
    series = with_coupling(simulate_subjects(40, 8, 80), np.ones(40))
    for values in series[:16]:
        values[:, 0] = 0
    expected = np.mean([np.arctanh(np.corrcoef(run[:, :2].T)[0, 1]) for run in series[16:]])
    edges = run_study(series, np.arange(40) % 2, cleaning={"band": None, "detrend": False}).edges
    assert edges["mean_z"].iloc[0] == pytest.approx(expected, abs=1e-4)
