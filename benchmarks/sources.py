"""The stack's accuracy, and the error rates of several outcomes, added value and sample sizes."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

import boldlens
from benchmarks import simulation
from benchmarks.cohorts import NO_CLEANING, center_within_sites, load_abide, load_hcp7t
from benchmarks.measure import Result, format_fields, get_data_directory
from benchmarks.simulation import ALPHA, format_rate
from boldlens.cohort.outcome import create_outcome
from boldlens.stats.chance import PermutationScheme, adjust_by_max_statistic
from boldlens.stats.sample_size import compute_required_subjects

HCP_OUTCOMES = [
    *("Gender", "CogTotalComp_Unadj", "CogFluidComp_Unadj", "CogCrystalComp_Unadj"),
    *("PMAT24_A_CR", "Strength_Unadj", "NEOFAC_N"),
]
_STUDY_COUNT = 200
_OUTCOME_COUNT = 20
_NOISE_COLUMN_COUNT = 20


def benchmark_stack_hcp(directory: Path) -> Iterator[Result]:
    """Compare the stack of two runs with its best source and their average, and add noise."""
    rest, movie = load_hcp7t("REST1"), load_hcp7t("MOVIE2")
    series: dict[Any, Any] = {"rest": rest.series, "movie": movie.series}
    yield from _compare_stack("stack_hcp", series, rest.subjects[HCP_OUTCOMES], rest.arguments)


def benchmark_stack_abide(directory: Path) -> Iterator[Result]:
    """As `stack_hcp`, for one run on three atlases."""
    cohorts = {name: load_abide(name) for name in ("cc200", "aal116", "ho")}
    shared = set.intersection(*(set(cohort.subjects.index) for cohort in cohorts.values()))
    cohorts = {n: c.select_subjects(c.subjects.index.isin(shared)) for n, c in cohorts.items()}
    table = cohorts["cc200"].subjects
    labels = {name: table[name] for name in ("autism", "sex")}
    labels |= {name: center_within_sites(table[name], table["site"]) for name in ("age", "iq")}
    series = {("rest", name): cohort.series for name, cohort in cohorts.items()}
    atlas_directory = {"atlas_dir": get_data_directory() / "atlases"}
    yield from _compare_stack(
        "stack_abide", series, labels, cohorts["cc200"].arguments | atlas_directory
    )


def _compare_stack(
    case: str, series: Mapping[Any, Any], labels: Any, arguments: Mapping[str, Any]
) -> Iterator[Result]:
    shape = len(arguments["tr"]), _NOISE_COLUMN_COUNT
    noise = {"noise": np.random.default_rng(0).standard_normal(shape)}
    options = {"model": ["stack", "ridge"], "statistics": {"permutations": 19}, **arguments}
    results = boldlens.cross_validate(series, labels, **options)
    with_noise = boldlens.cross_validate(series, labels, features=noise, **options).outcomes
    rows = []
    for row, noisy_value in zip(results.outcomes.itertuples(), with_noise["value"], strict=True):
        sources = results[row.label].sources.set_index("source")["value"]
        best = sources.drop("average").idxmax()
        differences = results[row.label].source_differences.query("source == 'stack'")
        gap = differences.set_index("versus").loc[best]
        rows.append((row.value, sources["average"], sources[best], noisy_value))
        fields = {
            "stack": f"{row.value:.3f}",
            "average": f"{sources['average']:.3f}",
            "best source": f"{sources[best]:.3f} ({best})",
            "stack minus best": f"{gap.difference:+.3f} ({gap.ci_low:+.3f} to {gap.ci_high:+.3f})",
            "stack with noise": f"{noisy_value:.3f}",
        }
        yield Result(case, note=format_fields(row.label, fields))
    stack, average, best_value, noisy_value = np.mean(rows, 0)
    means = stack, average, best_value, stack - best_value, noisy_value
    fields = {name: f"{value:.3f}" for name, value in zip(fields, means, strict=True)}
    yield Result(case, note=format_fields("mean", fields))


def benchmark_outcome_errors(directory: Path) -> Iterator[Result]:
    """Measure the family-wise error and the power of a list of correlated outcomes."""
    features = simulation.load_background().features
    cases = [(features, 24, False), (features, 100, False), (features, 60, True)]
    for note in simulation.map_cases(_simulate_outcome_lists, cases):
        yield Result("outcome_errors", note=note)


def _simulate_outcome_lists(features: np.ndarray, count: int, is_mixed: bool) -> str:
    """A mixed list has classes and scores, and each outcome lacks a tenth of the subjects."""
    rows = []
    for draw in range(_STUDY_COUNT):
        rng = np.random.default_rng([count, draw])
        x = rng.permutation(features)[:count]
        latent = rng.standard_normal((_OUTCOME_COUNT, count)) + rng.standard_normal(count)
        scores = []
        for index, values in enumerate(latent):
            mask = rng.random(count) > 0.1 * is_mixed
            labels = values[mask]
            if is_mixed and index % 2:
                labels = (labels > np.quantile(labels, 0.75)).astype(int)
            scores.append(_score_outcome(x[mask], labels, draw))
        labels = rng.standard_normal(count)
        planted = simulation.plant_effect(x, labels, create_outcome("y", ()), 1.7 / count**0.5)
        with_effect = np.array([_score_outcome(planted, labels, draw), *scores[1:]])
        null = np.array(scores)
        p = (null >= null[:, :1]).mean(1)
        rows.append(
            {
                "any, uncorrected": (p <= ALPHA).any(),
                "any, corrected": (adjust_by_max_statistic(null[:, 0], null[:, 1:]) <= ALPHA).any(),
                "power, alone": (with_effect[0] >= with_effect[0, 0]).mean() <= ALPHA,
                "power, in the list": adjust_by_max_statistic(
                    with_effect[:, 0], with_effect[:, 1:]
                )[0]
                <= ALPHA,
            }
        )
    case = f"{count} subjects, {'scores and classes with gaps' if is_mixed else 'scores'}"
    return format_fields(case, pd.DataFrame(rows).apply(format_rate).to_dict())


def _score_outcome(features: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    """Return the observed score, followed by those of the permutations."""
    outcome = create_outcome("y", ("a", "b") if labels.dtype.kind == "i" else ())
    folds = simulation.draw_folds(labels, outcome, seed, repeat_count=2)
    study = simulation.simulate_study(features, folds, outcome, PermutationScheme(199, seed))
    return np.append(study.jackknife.estimate_metrics(study.predictions).values[0], study.null)


def benchmark_added_value_errors(directory: Path) -> Iterator[Result]:
    """Simulate outcomes that follow the real age, which the series reveal, and a noise score.

    If age is a covariate, the series only repeat it. If it is not, they add to the covariates.
    """
    cohort = load_abide("aal90").clean_series()
    series = [run[:, ::3] for run in cohort.series]
    designs = [(24, None), (60, None), (200, None), (60, 0.5), (200, 0.8)]
    cases = [(series, cohort.subjects, *design) for design in designs]
    for note in simulation.map_cases(_simulate_added_value, cases):
        yield Result("added_value_errors", note=note)


def _simulate_added_value(
    series: list[np.ndarray], subjects: pd.DataFrame, count: int, quantile: float | None
) -> str:
    rows = []
    for draw in range(_STUDY_COUNT):
        rng = np.random.default_rng([count, draw])
        indices = rng.permutation(len(series))[:count]
        age = subjects["age"].to_numpy()[indices]
        score, noise = rng.standard_normal((2, count))
        y = stats.zscore(np.log(age)) + 0.4 * score + 0.4 * noise
        result = boldlens.cross_validate(
            [series[index] for index in indices],
            y if quantile is None else y > np.quantile(y, quantile),
            subjects["tr"].iloc[0],
            confounds={"age": age, "score": score},
            features={"score only": score[:, None]},
            seed=draw,
            progress=False,
            statistics={"permutations": 19},
            **NO_CLEANING,
        )
        table = result.added_value.set_index("baseline")
        claims, gain = table["adds_value"], table["difference"]["score only"]
        rows.append((claims["confounds"] or claims["all"], claims["score only"], gain))
    false_claims, true_claims, gains = map(pd.Series, zip(*rows, strict=True))
    kind = "a score" if quantile is None else f"two classes, {1 - quantile:.0%} positive"
    fields = {"false claims": format_rate(false_claims), "power": format_rate(true_claims)}
    return format_fields(f"{count} subjects, {kind}", fields | {"mean gain": f"{gains.mean():.2f}"})


def benchmark_validation_size(directory: Path) -> Iterator[Result]:
    """Simulate validations of the size that 80% power requires, with SciPy's one-sided tests."""
    rng, draw_count = np.random.default_rng(0), 4000
    for score, fraction in [(0.2, 0), (0.5, 0), (0.6, 0.5), (0.75, 0.5), (0.75, 0.1), (0.9, 0.3)]:
        outcome = create_outcome("y", ("a", "b") if fraction else ())
        fractions = np.array([1 - fraction, fraction])
        count = int(compute_required_subjects(score, outcome, fractions, ALPHA, 0.8))
        x, noise = rng.standard_normal((2, draw_count, count))
        if fraction:
            cases, controls = np.split(x, [round(count * fraction)], 1)
            cases = cases + np.sqrt(2) * special.ndtri(score)
            p = stats.mannwhitneyu(cases, controls, alternative="greater", axis=1).pvalue
        else:
            y = score * x + np.sqrt(1 - score**2) * noise
            p = stats.pearsonr(x, y, alternative="greater", axis=1).pvalue
        case = f"AUROC {score}, {fraction:.0%} positive" if fraction else f"r {score}"
        fields = {"subjects": count, "power": f"{(p <= ALPHA).mean():.0%}"}
        yield Result("validation_size", note=format_fields(case, fields))
