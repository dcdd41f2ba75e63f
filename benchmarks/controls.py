"""Negative controls on ABIDE's real series. Each could produce a false finding."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats
from sklearn.metrics import roc_auc_score

import boldlens
from benchmarks.cohorts import Cohort, build_abide_settings, center_within_sites, load_abide
from benchmarks.measure import Result
from benchmarks.workflow import run_workflow
from boldlens.io.tables import read_table

FAST_SETTINGS: dict[str, Any] = {"seeds": 1, "statistics": {"permutations": 39}}
_DEFAULT_MODELS = ["ridge", "filter_prototypes", "tangent"]


def benchmark_controls(directory: Path) -> Iterator[Result]:
    aal, cc200 = load_abide("aal90"), load_abide()
    notes = chain(
        _check_confound_removal(aal, directory),
        _check_scan_length(cc200),
        _check_duplicates(cc200, directory),
        _check_confounded_labels(aal),
        _check_multiple_runs(aal),
        _check_shuffled_labels(aal),
    )
    for note in notes:
        yield Result("controls", note=note)


def _run_study(cohort: Cohort, y: Any, **options: Any) -> Any:
    return boldlens.cross_validate(cohort.series, y, **cohort.arguments | FAST_SETTINGS | options)


def _check_confound_removal(cohort: Cohort, directory: Path) -> Iterator[str]:
    """Labels depend on IQ, and scans are shuffled among subjects. Half form a new cohort."""
    iq = cohort.subjects["iq"][cohort.subjects["iq"] > 0].to_numpy()[:600]
    settings = {"layout": "table", "pattern": "{subject}.npy", "tr": 2, "label": "y", "positive": 1}
    settings |= {"orientation": "frames_by_regions"} | FAST_SETTINGS
    settings |= {"confounds": {"columns": ["iq"], "remove": "all"}}
    rows = []
    for draw in range(10):
        rng = np.random.default_rng(draw)
        y = 1 * (rng.random(600) < special.expit(-1.5 * stats.zscore(iq)))
        scans = [cohort.series[index] for index in rng.permutation(len(cohort))[:600]]
        study_directory = directory / f"removal-{draw}"
        (study_directory / "data").mkdir(parents=True)
        for index, scan in enumerate(scans[:300]):
            np.save(study_directory / "data" / f"{index}.npy", scan)
        participants = pd.DataFrame({"subject": range(300), "y": y[:300], "iq": iq[:300]})
        participants.to_csv(study_directory / "data" / "participants.tsv", sep="\t", index=False)
        run_workflow(study_directory, "performance", **settings)
        study = boldlens.load(study_directory / "results/b")
        for model in _DEFAULT_MODELS:
            out_of_fold = study.predictions.query("model == @model")
            external = study.predict(scans[300:], 2.0, {"iq": iq[300:]}, model)
            external["subject"] += 300
            for method, table in (("cross-validation", out_of_fold), ("predict", external)):
                indices, logits = table["subject"].astype(int), special.logit(table["probability"])
                r = np.corrcoef(logits, iq[indices])[0, 1]
                rows.append((model, method, roc_auc_score(y[indices], logits), r))
    table = pd.DataFrame(rows, columns=["model", "method", "auroc", "r"])
    for (model, method), mean in table.groupby(["model", "method"], sort=False).mean().iterrows():
        scores = f"AUROC {mean['auroc']:.3f}, r with IQ {mean['r']:+.3f}"
        yield f"IQ removed, scans shuffled, 10 draws: {model}, {method}: {scores}"


def _check_scan_length(cohort: Cohort) -> Iterator[str]:
    """Labels are random at the NYU site, and one class has fewer frames."""
    cohort = cohort.select_subjects(cohort.subjects["site"] == "NYU")
    for method, fraction in (("cut", 0.75), ("censored", 0.75), ("cut", 0.5)):
        tables = []
        for draw in range(4):
            rng = np.random.default_rng(draw)
            y, series = rng.permutation(np.arange(len(cohort)) % 2), list(cohort.series)
            for index in np.flatnonzero(y):
                run = series[index]
                if method == "cut":
                    series[index] = run[np.arange(len(run)) < fraction * len(run)]
                else:
                    is_censored = rng.permutation(len(run)) >= fraction * len(run)
                    series[index] = np.where(is_censored[:, None], np.nan, run)
            result = _run_study(cohort.with_series(series), y, model=_DEFAULT_MODELS)
            tables.append(result.chance.merge(result.confounds[["model", "ruled_out"]]))
        for model, rows in pd.concat(tables).groupby("model", sort=False):
            missed_count = (rows["above_chance"] & rows["ruled_out"]).sum()
            yield (
                f"One class {method} to {fraction:.0%}, 4 draws: {model}: "
                f"AUROC {rows['auroc'].mean():.3f}; {rows['above_chance'].sum()} above chance, "
                f"{missed_count} not put down to duration"
            )


def _check_duplicates(cohort: Cohort, directory: Path) -> Iterator[str]:
    run_workflow(directory, "check", **build_abide_settings(quality={"max_motion": None}))
    for kind, pairs in read_table(directory / "results/b/work/duplicates.tsv").groupby("kind"):
        yield f"ABIDE as it is, {kind}: {len(pairs)} pairs"
    nyu = cohort.select_subjects(cohort.subjects["site"] == "NYU")
    for name, subset in (("NYU", nyu), ("all sites", cohort)):
        halves = [half for run in subset.series for half in np.array_split(run, 2)]
        scan_indices = np.arange(len(halves)) // 2
        doubled = Cohort(halves, subset.subjects.iloc[scan_indices])
        pairs = _run_study(doubled, scan_indices % 2, model="cpm").duplicates
        true_count = (pairs["subject"] // 2 == pairs["other"] // 2).sum()
        yield (
            f"Scans split into two IDs, {name}: {true_count / len(subset):.1%} of {len(subset)} "
            f"are found, and {len(pairs) - true_count} others"
        )


def _check_confounded_labels(cohort: Cohort) -> Iterator[str]:
    """Labels are drawn with log-odds of 2.5 times a confound's z-score."""
    subjects = cohort.subjects
    confounds = subjects[["site", "age", "sex", "motion"]]
    causes = {
        "motion": np.log(subjects["motion"]),
        "age": center_within_sites(np.log(subjects["age"]), subjects["site"]),
    }
    for name, values in causes.items():
        has_finding, aurocs = [], []
        probabilities = special.expit(2.5 * stats.zscore(values))
        for draw in range(20):
            y = np.random.default_rng(draw).random(len(cohort)) < probabilities
            result = _run_study(cohort, 1 * y, confounds=confounds, model=_DEFAULT_MODELS[:2])
            has_finding.append(result.regions["significant"].any())
            aurocs.append(result.chance["auroc"].iloc[0])
        yield (
            f"Labels that follow {name}, ridge and filter_prototypes: "
            f"AUROC {np.mean(aurocs):.2f}; {sum(has_finding)} of 20 draws flag a region"
        )


def _check_multiple_runs(cohort: Cohort) -> Iterator[str]:
    """There is no effect, and each scan is split into four runs."""
    cohort = cohort.select_subjects(cohort.subjects["site"] == "NYU")
    quarters = cohort.with_series([np.array_split(run, 4) for run in cohort.series])
    fractions = []
    for draw in range(20):
        y = np.random.default_rng(draw).permutation(np.arange(len(cohort)) % 2)
        fractions.append(
            (_run_study(quarters, y)._connections["regions"].directions["direction"] != "").mean()
        )
    fraction = np.mean(fractions)
    yield f"No effect, four runs each, 20 draws: {fraction:.1%} of regions get a direction"


def _check_shuffled_labels(cohort: Cohort) -> Iterator[str]:
    """Each kind of outcome is shuffled within sites, so that it still differs between sites."""
    subjects = cohort.subjects
    outcomes = {
        "autism": subjects["autism"],
        "age": subjects["age"],
        "three age groups": pd.qcut(subjects["age"], 3, labels=["young", "middle", "old"]),
    }
    for name, values in outcomes.items():
        effect_count = finding_count = 0
        for draw in range(5):
            y = values.groupby(subjects["site"]).transform(np.random.default_rng(draw).permutation)
            result = _run_study(cohort, list(y), confounds=subjects[["site"]])
            is_above_chance = result.chance["above_chance"].item()
            effect_count += is_above_chance and result.confounds["ruled_out"].item()
            finding_count += result.regions["significant"].any()
        yield (
            f"{name.capitalize()}, shuffled within sites, ridge, 5 draws: {effect_count} are "
            f"called a brain effect, and {finding_count} flag a region"
        )
