"""Rates of each confound verdict, where the truth is known."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

from benchmarks import simulation
from benchmarks.measure import Result, format_fields
from benchmarks.simulation import Background, format_rate, load_background, map_cases
from boldlens.cohort.covariates import build_covariates
from boldlens.stats.chance import PermutationScheme
from boldlens.stats.confounds import check_confounds
from boldlens.study.scoring import predict_confound_baseline

# By name: the verdicts that would be false. See `_draw_confounded_study`.
VERDICT_CASES = {
    "prevalence depends on a scanner coded as a number": ("not_explained", "partly_explained"),
    "the label follows age": ("not_explained", "partly_explained"),
    "the label follows age, 90% missing": ("not_explained", "partly_explained"),
    "the label follows age, 95% missing": ("not_explained", "partly_explained"),
    "the score is log motion plus noise": ("not_explained", "partly_explained"),
    "the label follows age, of reliability 0.7": ("not_explained",),
    "the label follows age, known in two bands": ("not_explained",),
    "a real effect, and an IQ that is the label plus noise": ("explained", "partly_explained"),
    "the same with site, age, sex and motion": ("explained", "partly_explained"),
    "real autism": ("explained",),
}


def benchmark_verdict_errors(_: Path) -> Iterator[Result]:
    """The verdict on all confounds together, for a model that is above chance."""
    background, sizes = load_background(), {24: 200, 60: 200, 200: 100, 600: 100}
    cases = [
        (case, count, draw_count) for case in VERDICT_CASES for count, draw_count in sizes.items()
    ]
    for note in map_cases(partial(_describe_verdicts, background), cases):
        yield Result("verdict_errors", note=note)


def _describe_verdicts(background: Background, case: str, count: int, draw_count: int) -> str:
    verdicts = measure_verdicts(background, case, count, draw_count)["verdict"]
    fields: dict[str, Any] = {"subjects": count, "draws": draw_count}
    fields["false"] = format_rate(verdicts.isin(VERDICT_CASES[case]))
    for verdict in ("explained", "partly_explained", "not_explained", "undetermined", "at chance"):
        fields[verdict] = f"{(verdicts == verdict).mean():.0%}"
    return format_fields(case, fields)


def measure_verdicts(
    background: Background, case: str, count: int, draw_count: int
) -> pd.DataFrame:
    """Draw studies of one of the `VERDICT_CASES`, with three repeats each."""
    verdicts = []
    for draw in range(draw_count):
        rng = np.random.default_rng([count, draw])
        x, labels, confounds = _draw_confounded_study(background, case, count, rng)
        outcome = simulation.get_outcome("normal score" if "score" in case else "two classes 1:1")
        folds = simulation.draw_folds(labels, outcome, draw, repeat_count=3)
        study = simulation.simulate_study(x, folds, outcome, PermutationScheme(19, draw))
        if study.jackknife.estimate_metrics(study.predictions).values[0] <= study.null.max():
            verdicts.append("at chance")
            continue
        cells = {name: dict(column.astype(str).fillna("")) for name, column in confounds.items()}
        runs = pd.DataFrame({"subject": range(count), "motion": np.nan, "dead_regions": 0})
        covariates = build_covariates(cells, runs.assign(frames=100, tr=2.0))
        baseline = predict_confound_baseline(
            {"atlas": covariates}, folds[folds["seed"] == draw], outcome
        )
        table, _ = check_confounds(
            study.predictions, baseline, {"atlas": covariates}, study.jackknife
        )
        verdicts.append(table["verdict"].item() if len(table) else "undetermined")
    return pd.DataFrame({"verdict": verdicts})


def _draw_confounded_study(
    background: Background, case: str, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, pd.DataFrame]:
    """Return features, labels and confounds. The confounds are the subjects' real ones."""
    rows = rng.permutation(np.flatnonzero(background.subjects["motion"] > 0))[:count]
    x, subjects = background.features[rows], background.subjects.iloc[rows].reset_index(drop=True)
    standard_confounds = subjects[["site", "age", "sex", "motion"]]

    def draw_classes(liability: Any) -> np.ndarray:
        noisy = 2.5 * stats.zscore(np.asarray(liability, float)) + special.logit(rng.random(count))
        return (noisy > np.median(noisy)).astype(int)

    if "scanner" in case:
        codes = pd.factorize(subjects["site"])[0]
        labels = draw_classes(rng.standard_normal(codes.max() + 1)[codes])
        return x, labels, pd.DataFrame({"scanner": codes})
    if "motion plus" in case:
        labels = stats.zscore(np.log(subjects["motion"].to_numpy())) + 0.5 * rng.standard_normal(
            count
        )
        return x, labels, subjects[["motion"]]
    if "follows age" in case:
        age = subjects["age"]
        if "missing" in case:
            age = age.mask(rng.permutation(count) < count * (0.9 if "90%" in case else 0.95))
        elif "reliability" in case:
            age = age + age.std() * np.sqrt(0.3 / 0.7) * rng.standard_normal(count)
        elif "bands" in case:
            age = (age > age.median()).map({True: "old", False: "young"})
        return x, draw_classes(np.log(subjects["age"])), age.to_frame()
    if "autism" in case:
        return x, subjects["autism"].to_numpy(), standard_confounds
    labels = rng.permutation(np.arange(count) % 2)
    size = 0.2 * (100 / count) ** 0.25  # an AUROC near 0.7 to 0.8 at every count
    x = simulation.plant_effect(x, labels, simulation.get_outcome("two classes 1:1"), size / 2)
    iq = pd.DataFrame({"iq": labels + 0.7 * rng.standard_normal(count)})
    return x, labels, iq.join(standard_confounds) if "site" in case else iq
