"""The summary that opens the report: a headline, then questions with their answers.

This module selects the questions and computes their numbers. The wording, for a reader who does
not know AUROC, is in resources/report/summary/, with one template per question.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from boldlens.figures.inputs import filter_rows
from boldlens.report import anatomical_summary, cohort, new_cohort, sources
from boldlens.report.prose import ProseRenderer
from boldlens.report.results import Results, Summary
from boldlens.report.scores import classify_difference
from boldlens.study.verdict import Verdict

_BASELINE_MODEL = "tangent"


@dataclass(frozen=True)
class Answer:
    name: str
    question: str
    short_answer: str  # a word or two, such as Yes
    text: str
    is_warning: bool  # the answer limits what the study shows
    checks: Sequence[Answer] = ()  # one per confound


def render_headline(results: Results) -> str:
    """Render the study's conclusion as one sentence."""
    verdict = results.verdict
    if verdict:
        summary = _summarize_class_pairs(results, verdict)
    else:
        summary = {"is_shifted": bool(new_cohort.summarize_shift(results)["significant_shifts"])}
    summary["is_withheld"] = results.is_prediction and new_cohort.select_trust(results)["withheld"]
    return ProseRenderer(results).render_paragraph("summary/headline", summary).text


def render_answers(results: Results) -> list[Answer]:
    """Render the answer to each question that applies to the study, in reading order."""
    renderers = ProseRenderer(results), ProseRenderer(results.without_stack())

    def render_answer(name: str, template: str, summary: Summary) -> Answer:
        renderer = renderers[template in ("regions", "connections", "overlap_tests")]
        paragraph = renderer.render_paragraph(f"summary/{template}", summary)
        return Answer(
            name=name,
            question=paragraph.exports["question"],
            short_answer=paragraph.exports.get("short_answer", ""),
            text=paragraph.text,
            is_warning=paragraph.exports.get("is_warning", False),
        )

    answers = []
    for name, summary in _iter_summaries(results):
        answer = render_answer(name, name, summary)
        checks = [
            render_answer(confound, "confound_check", {"confound": confound, "result": result})
            for confound, result in summary.get("checks", {}).items()
        ]
        answers.append(replace(answer, checks=checks))
    return answers


def _iter_summaries(results: Results) -> Iterator[tuple[str, Summary]]:
    """Yield the template name and the variables of each question."""
    verdict = results.verdict
    yield "what", _summarize_target(results)
    if results.is_prediction:
        yield "trust", new_cohort.select_trust(results)
    if verdict:
        yield "performance", _summarize_performance(results)
        yield "chance", _summarize_chance(results, verdict)
    else:
        yield "performance", new_cohort.summarize_unscored_cohort(results)
    if results.is_prediction:
        yield "shift", new_cohort.summarize_shift(results)
    if verdict:
        if results.is_prediction:
            yield "calibration", new_cohort.summarize_calibration(results)
        yield "confounds", _summarize_confounds(results, verdict)
        if results.has_table("added_value"):
            yield "added_value", {"rows": results.tables["added_value"].to_dict("records")}
        if results.has_table("sources"):
            yield "sources", sources.summarize_sources(results)
        if "holdout" in results.tables:
            yield "holdout", sources.summarize_holdout(results)
        can_have_baseline = _BASELINE_MODEL in results.models or not results.is_prediction
        if verdict.above_chance and can_have_baseline:
            yield "baseline", _summarize_baseline(results, verdict)
        if results.has_table("optimism"):
            yield "optimism", _summarize_optimism(results)
    results = results.without_stack()
    if results.has_table("regions"):
        yield "regions", anatomical_summary.summarize_regions(results)
    if results.has_table("edges"):
        yield "connections", anatomical_summary.summarize_connections(results)
    if results.has_table("overlap_tests"):
        yield "overlap_tests", anatomical_summary.summarize_overlap(results)


def _summarize_class_pairs(results: Results, verdict: Verdict) -> Summary:
    """Find a class that is in every pair above chance, and the classes that it is paired with."""
    pairs = verdict.separated_pairs
    for name in results.outcome.classes:
        if pairs and all(name in pair for pair in pairs):
            partners = [second if first == name else first for first, second in pairs]
            return {
                "common_class": name,
                "partners": list(map(results.format_class_title, partners)),
            }
    return {"common_class": None}


def _summarize_target(results: Results) -> Summary:
    return {
        "classes": results.display_classes,
        "cohort": cohort.summarize_cohort(results),
        "predictions": new_cohort.summarize_predictions(results) if results.is_prediction else None,
        "exclusions": cohort.summarize_exclusions(results),
        "imbalance": cohort.find_exclusion_imbalance(results),
    }


def _summarize_performance(results: Results) -> Summary:
    rows = results.select_primary_analysis("performance", protocol="default")
    return {
        "scores": rows.groupby("metric")["value"].mean().to_dict(),
        "scored_count": rows["subjects"].max(),
        "run_count": rows["run"].nunique(),
    }


def _summarize_chance(results: Results, verdict: Verdict) -> Summary:
    (row,) = results.select_primary_analysis("chance").itertuples()
    return {
        "is_refitted": row.test == "permutation" and not results.is_prediction,
        "is_minimum_p": verdict.p < 1.5 / (results.settings.statistics.permutations + 1),
        "validation_size": sources.find_validation_size(results),
        "interval_includes_chance": verdict.ci_low <= results.outcome.chance,
    }


def _summarize_confounds(results: Results, verdict: Verdict) -> Summary:
    summary: Summary = {
        "missing_motion_count": int(results.tables["subjects"]["motion"].isna().sum()),
        "motion_test": _find_motion_effect(results) if verdict.above_chance else None,
    }
    if not (verdict.confounds and verdict.above_chance):
        return summary
    (row,) = results.select_primary_analysis("confounds").to_dict("records")
    # This is missing for a new cohort that is too small for cross-validation.
    confounds_score = row[f"{results.outcome.metric}_confounds"]
    return summary | {
        "confounds_score": None if pd.isna(confounds_score) else confounds_score,
        "adjusted_interval": (row["ci_low"], row["ci_high"]),
        "checks": verdict.by_confound | dict.fromkeys(_list_missing_confounds(results, verdict)),
    }


def _find_motion_effect(results: Results) -> Summary | None:
    """Return the test of head motion against the outcome, if it is significant."""
    tests = results.select_rows("motion", note="").to_dict("records")
    return tests[0] if tests and tests[0]["p"] < results.alpha else None


def _list_missing_confounds(results: Results, verdict: Verdict) -> list[str]:
    """List which of age, sex and motion have no values. Restricted columns are only blanked."""
    subjects = results.tables["subjects"]
    restricted = results.provenance["data"]["restricted"]
    missing = [
        name for name in ("age", "sex") if (subjects[name] == "").all() and name not in restricted
    ]
    if subjects["motion"].isna().all():
        missing.append("motion")
    return [name for name in missing if name not in verdict.by_confound]


def _summarize_baseline(results: Results, verdict: Verdict) -> Summary:
    has_baseline = _BASELINE_MODEL in results.models
    return {
        "baseline": _BASELINE_MODEL,
        "has_baseline": has_baseline,
        "comparison": _find_baseline_comparison(results, verdict) if has_baseline else None,
    }


def _find_baseline_comparison(results: Results, verdict: Verdict) -> Summary | None:
    """Compare the primary model with the baseline, or its best competitor if it is the baseline."""
    pairs = filter_rows(_mirror_differences(results), versus=_BASELINE_MODEL)
    if verdict.model == _BASELINE_MODEL:
        pairs = filter_rows(pairs, versus_atlas=verdict.atlas).query("model != 'confounds'")
        if pairs.empty:
            return None
        pair = pairs.nlargest(1, "difference").iloc[0]
    else:  # a model of all atlases is compared with the baseline's best atlas
        pairs = filter_rows(pairs, model=verdict.model, model_atlas=verdict.atlas)
        pair = pairs.nsmallest(1, "difference").iloc[0]
    return pair.to_dict() | {"ranking": classify_difference(pair["ci_low"], pair["ci_high"])}


def _mirror_differences(results: Results) -> pd.DataFrame:
    """Return the paired differences with each pair of models in both orders."""
    pairs = results.tables["differences"]
    pairs = pairs.rename(columns={f"{results.outcome.metric}_difference": "difference"})
    swaps = {"model": "versus", "model_atlas": "versus_atlas", "ci_low": "ci_high"}
    mirrored = pairs.rename(columns=swaps | {second: first for first, second in swaps.items()})
    mirrored[["difference", "ci_low", "ci_high"]] *= -1
    return pd.concat([pairs, mirrored])


def _summarize_optimism(results: Results) -> Summary:
    rows = results.select_rows("optimism", metric=results.outcome.metric)
    return {"optimism_by_model": rows.groupby("model", sort=False)["optimism"].mean().to_dict()}
