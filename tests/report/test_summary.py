"""Every sentence of the summary, against the tables that it is rendered from."""

from dataclasses import replace

import pandas as pd
import pytest
from scipy.stats import fisher_exact

from boldlens.cohort.outcome import create_outcome
from boldlens.figures.formatting import format_fixed, format_p_statement
from boldlens.report.summary import render_answers, render_headline
from boldlens.study.verdict import Conclusion, format_verdict
from tests.report.factories import (
    OUTCOMES,
    as_prediction,
    get_cached_results,
    make_toy_atlas,
    override_results,
)

parametrize_outcome = pytest.mark.parametrize("kind", OUTCOMES)
CLAIMS = {
    "two": "Resting-state fMRI tells autism from control better than chance",
    "several": "Resting-state fMRI tells control, autism and ADHD apart better than chance",
    "continuous": "Resting-state fMRI predicts IQ better than chance",
}


def get_answer_texts(results):
    return {
        answer.name: f"{answer.short_answer} {answer.text}".strip()
        for answer in render_answers(results)
    }


def get_confound_checks(results):
    (answer,) = (answer for answer in render_answers(results) if answer.name == "confounds")
    return {check.question: check.short_answer for check in answer.checks}


def get_first_row(results, table, **filters):
    return results.select_rows(table, **{"model": "ridge"} | filters).iloc[0]


def format_row_interval(row, decimals=2):
    return f"{format_fixed(row['ci_low'], decimals)} to {format_fixed(row['ci_high'], decimals)}"


@parametrize_outcome
def test_target_and_cohort_are_described(kind):
    results = get_cached_results(kind)
    labels = results.tables["subjects"]["label"]
    target, composition, excluded = {
        "two": ("diagnosis (autism or control)", "75 autism, 75 control", " (3 autism, 3 control)"),
        "several": (
            "diagnosis (control, autism or ADHD)",
            "50 control, 50 autism, 50 ADHD",
            " (2 control, 2 autism, 2 ADHD)",
        ),
        "continuous": ("IQ", f"IQ {labels.min():.0f} to {labels.max():.0f}", ""),
    }[kind]
    assert get_answer_texts(results)["what"] == (
        f"The models predicted {target} from the resting-state fMRI of 150 subjects "
        f"({composition}) from 2 sites. "
        f"Of 156 eligible subjects, 6 were excluded{excluded} for head motion."
    )


def test_unequal_exclusion_rates_are_reported():
    results = get_cached_results("two")
    losses = results.tables["losses"].copy()
    losses.loc[losses["name"] == "autism", "subjects"] = 75 + 15
    results = replace(results, tables=results.tables | {"losses": losses})
    p = fisher_exact([[15, 3], [75, 75]]).pvalue
    assert get_answer_texts(results)["what"].endswith(
        "In all, 17% of autism subjects were excluded against 4% of control subjects "
        f"(p = {p:.3f}), so those who remain may not be typical of their class."
    )


@parametrize_outcome
def test_significant_result_reports_scores_and_tests(kind):
    results = get_cached_results(kind)
    text = get_answer_texts(results)
    metric = results.outcome.metric
    scores = results.select_rows("performance", model="ridge").set_index("metric")
    value = scores["value"]
    name = "r =" if kind == "continuous" else "AUROC"
    assert render_headline(results) == f"{CLAIMS[kind]}, and no known confound explains it."
    assert text["performance"].startswith(
        f"{name} {value[metric]:.2f}. Its 95% confidence interval is "
        f"{format_row_interval(scores.loc[metric])}. The first listed model is Ridge, a linear "
        "model of the correlations between brain regions (toy atlas). It was scored on 150 "
        "subjects that it had not been trained on."
    )
    if kind == "two":
        assert "ranks a random autism subject above a random control subject" in text["performance"]
        assert text["performance"].endswith(
            f"It recognised {value['recall']:.0%} of autism subjects (sensitivity) and "
            f"{value['specificity']:.0%} of control subjects (specificity)."
        )
    elif kind == "several":
        assert text["performance"].endswith(
            f"{value['balanced_accuracy']:.0%} of each class (balanced accuracy), where guessing "
            "gives 33%."
        )
    else:
        assert text["performance"].endswith(
            f"off by {value['mae']:.3g} on average (mean absolute error), and accounted for "
            f"{value['r2']:.0%} of the variance (R² = {value['r2']:.2f})."
        )
    assert text["chance"] == (
        "Yes. The scoring was repeated 199 times with shuffled outcomes, and never did as well "
        "(p = 0.005)."
    )
    joint_test = get_first_row(results, "confounds")
    assert text["confounds"].startswith("No, none that is known. A confound, such as")
    assert (
        f"the confounds reach {name} {format_fixed(joint_test[f'{metric}_confounds'])}."
        in text["confounds"]
    )
    assert (
        f"keeps {joint_test[f'{metric}_adjusted']:.2f} ({format_row_interval(joint_test)})."
        in text["confounds"]
    )
    assert get_confound_checks(results) == dict.fromkeys(
        ["Head motion", "Site", "Sex", "Age"], "No"
    )


@parametrize_outcome
def test_regions_and_connections_have_anatomical_names(kind):
    text = get_answer_texts(get_cached_results(kind))
    contrast = "In autism" if kind == "two" else "With higher IQ"
    direction = f"{contrast}, they show lower connectivity (correlation with other regions). "
    assert text["regions"] == (
        "2 of 6 on toy. They are the right inferior temporal gyrus and the left thalamus. "
        f"{'' if kind == 'several' else direction}They lie in the "
        "default mode and subcortical networks. With so many, the signal is spread widely. "
        "At most 5% of such findings are expected to be false."
    )
    change = {"two": "is lower in autism", "several": "differs between the classes"}
    change = change.get(kind, "falls with IQ")
    assert text["connections"] == (
        "On toy, 2 of 3 pairs of networks and 2 of 15 single connections are significant. These "
        "tests allow for the confounds. "
        f"Connectivity {change}: within the default mode network; between the default mode and "
        "subcortical networks. So many pairs suggest a change across the whole brain, not in "
        "certain networks. Taken as a whole, a joined set of 4 connections among 5 "
        f"regions {change}."
    )


@parametrize_outcome
def test_null_result_reports_no_confound_or_region(kind):
    results = get_cached_results(kind, ridge=0, tangent=0)
    text = get_answer_texts(results)
    assert render_headline(results) == "No model is above chance."
    other = get_first_row(results, "chance", model="tangent")[results.outcome.metric]
    assert format_verdict(results.verdict, results.outcome, 0.05).splitlines()[1:] == [
        "No model is above chance.",
        f"Other models: tangent {other:.2f}.",
    ]
    assert text["chance"].startswith("No. ")
    assert format_p_statement(get_first_row(results, "chance")["p"]) in text["chance"]
    assert text["confounds"] == "The model is not above chance, so there is nothing to explain."
    assert text["regions"].startswith("None can be named.")
    assert text["regions"].endswith("since it is at chance.")
    assert text["connections"].startswith("None. On toy, 0 of 3 pairs")
    assert "baseline" not in text


@parametrize_outcome
def test_verdict_uses_first_model_even_if_another_is_better(kind):
    results = get_cached_results(kind, ridge=0, tangent=3)
    text = get_answer_texts(results)
    assert render_headline(results) == "The primary model, Ridge, is not above chance."
    assert format_fixed(results.verdict.score) in text["performance"]
    assert results.verdict.score == get_first_row(results, "chance")[results.outcome.metric]
    assert "Other analyses are above chance (Tangent)" in text["chance"]


@parametrize_outcome
def test_confounded_result_names_its_confound(kind):
    results = get_cached_results(kind, ridge=6, tangent=6, confounded=True)
    text = get_answer_texts(results)
    motion = results.tables["motion"].iloc[0]
    size = {"two": "Cohen's d", "several": "F", "continuous": "r"}[kind]
    value = motion[{"two": "cohens_d"}.get(kind, size)]
    assert render_headline(results) == f"{CLAIMS[kind]}, but head motion can explain that."
    assert text["confounds"].startswith("Yes. ")
    assert "Head motion can explain the result, so neither the score" in text["confounds"]
    effect = f"by {value:.2f} standard deviations" if kind == "two" else f"{size} = {value:.2f}"
    assert f"({effect}, p < 0.001)" in text["confounds"]
    assert get_confound_checks(results) == {
        "Head motion": "Yes",
        "Site": "No",
        "Sex": "No",
        "Age": "No",
    }
    assert text["regions"].endswith("since confounds are not ruled out.")


def test_headline_names_partial_confound():
    results = get_cached_results("continuous")
    single_tests = results.tables["confound_checks"]
    is_site = single_tests["confound"] == "site"
    half = results.verdict.score / 2
    single_tests = single_tests.assign(
        verdict=single_tests["verdict"].mask(is_site, "partly_explained"), r_adjusted=half
    )
    joint_test = results.tables["confounds"].assign(verdict="partly_explained", r_adjusted=half)
    results = override_results(results, confound_checks=single_tests, confounds=joint_test)
    assert (
        render_headline(results) == f"{CLAIMS['continuous']}, though site can explain part of that."
    )
    assert get_answer_texts(results)["confounds"].startswith("In part.")
    assert get_confound_checks(results)["Site"] == f"In part ({half:.2f} without it)"
    lines = format_verdict(results.verdict, results.outcome, 0.05).splitlines()
    assert f"Explained in part by site: {half:.2f} without the confounds." in lines


def test_undetermined_confound_is_named_with_its_reason():
    results = get_cached_results("two")
    test = {
        "verdict": "undetermined",
        "ruled_out": False,
        "reason": "it is known for only 9 subjects",
    }
    single_tests = results.tables["confound_checks"].copy()
    single_tests.loc[single_tests["confound"] == "age", list(test)] = list(test.values())
    joint_test = results.tables["confounds"].assign(**test)
    results = override_results(results, confound_checks=single_tests, confounds=joint_test)
    assert render_headline(results) == f"{CLAIMS['two']}, but age cannot be ruled out as the cause."
    assert (
        "For age, the answer is open: it is known for only 9"
        in get_answer_texts(results)["confounds"]
    )
    assert get_confound_checks(results)["Age"] == "Undetermined"


@pytest.mark.parametrize(
    ("joint_verdict", "ruled_out", "conclusion", "headline", "terminal_line"),
    [
        ("explained", False, Conclusion.CONFOUNDED, "can explain that.", "But "),
        ("undetermined", False, Conclusion.POSSIBLY_CONFOUNDED, "as the cause.", "Undetermined"),
        ("partly_explained", True, Conclusion.PARTLY_CONFOUNDED, "part of that.", "Explained in"),
        (
            "undetermined",
            True,
            Conclusion.POSSIBLY_PARTLY_CONFOUNDED,
            "whole cause.",
            "Undetermined",
        ),
        ("not_explained", True, Conclusion.NOT_CONFOUNDED, "explains it.", "Not explained"),
    ],
)
def test_headline_and_terminal_follow_the_conclusion(
    joint_verdict, ruled_out, conclusion, headline, terminal_line
):
    results = get_cached_results("two")
    joint_test = results.tables["confounds"].assign(verdict=joint_verdict, ruled_out=ruled_out)
    results = override_results(results, confounds=joint_test)
    assert results.verdict.conclusion is conclusion
    assert render_headline(results).endswith(headline)
    lines = format_verdict(results.verdict, results.outcome, 0.05).splitlines()
    assert lines[1].startswith(terminal_line)


def test_headline_claims_only_significant_class_pairs():
    results = get_cached_results("several")
    pairs = results.tables["class_pairs"]
    results = override_results(
        results, class_pairs=pairs.assign(above_chance=pairs["class_a"] == "control")
    )
    assert "tells control from autism and ADHD better than chance" in render_headline(results)


@parametrize_outcome
@pytest.mark.parametrize(
    ("signals", "short_answer", "relation"),
    [
        ({"tangent": 0}, "Yes.", "ahead of"),
        ({"tangent": 4}, "No.", "behind"),
        ({}, "Not clearly.", "level with"),
    ],
)
def test_baseline_comparison_reports_paired_difference(kind, signals, short_answer, relation):
    results = get_cached_results(kind, **signals)
    row = get_first_row(results, "differences")
    metric = results.outcome.metric
    assert get_answer_texts(results)["baseline"] == (
        f"{short_answer} The baseline, Tangent, is a widely used linear model of connectivity. "
        f"Ridge is {relation} it on toy: the difference in {results.metric_symbol} is "
        f"{format_fixed(row[f'{metric}_difference'], 3)} ({format_row_interval(row, 3)})."
    )


def test_baseline_difference_is_independent_of_row_orientation():
    results = get_cached_results("two", tangent=4)
    differences = results.tables["differences"]
    mirrored = differences.assign(
        model="tangent", versus="ridge", auroc_difference=-differences["auroc_difference"]
    )
    mirrored = mirrored.assign(ci_low=-differences["ci_high"], ci_high=-differences["ci_low"])
    assert (
        get_answer_texts(override_results(results, differences=mirrored))["baseline"]
        == get_answer_texts(results)["baseline"]
    )
    text = get_answer_texts(override_results(results, {"models": ["tangent", "ridge"]}))["baseline"]
    assert "The best other model, Ridge, is behind it on toy" in text


def test_baseline_answer_with_single_model():
    assert get_answer_texts(get_cached_results(tangent=None))["baseline"].startswith(
        "Not compared."
    )
    assert get_answer_texts(get_cached_results(ridge=None))["baseline"].startswith(
        "It is the baseline,"
    )


def test_headline_warns_of_unmeasured_motion():
    results = get_cached_results(has_motion=False)
    assert render_headline(results) == f"{CLAIMS['two']}, but head motion was not measured."
    assert (
        "Head motion was not measured, so it cannot be ruled out"
        in get_answer_texts(results)["confounds"]
    )
    assert get_confound_checks(results)["Head motion"] == "Not known"
    null = get_cached_results(ridge=0, tangent=0, has_motion=False)
    assert "Head motion was not measured" in get_answer_texts(null)["confounds"]


def test_headline_warns_without_confounds():
    results = get_cached_results()
    results = override_results(
        results, **{name: results.tables[name][:0] for name in ("confounds", "confound_checks")}
    )
    assert render_headline(results).endswith("but no confound could be checked.")
    assert get_answer_texts(results)["confounds"].startswith("Not checked.")


def test_nonsignificant_regions_are_reported_as_ranking():
    text = get_answer_texts(get_cached_results(significant=0))["regions"]
    assert text.startswith("No single region is significant. Ridge on toy leans most on the right")
    assert text.endswith("but that is only a ranking.")


def test_permutation_test_overlap_and_optimism_are_reported():
    results = get_cached_results()
    tests = pd.DataFrame({"overlap_type": ["toy&b", "toy&c"], "significant": [True, False]})
    results = override_results(
        results,
        chance=results.tables["chance"].assign(test="permutation", p=1 / 200, ci_low=0.49),
        overlap_tests=tests.assign(model="ridge", level="decision", above_chance=True),
        optimism=pd.DataFrame([{"model": "fxpnet", "metric": "auroc", "optimism": 0.031}]),
    )
    others = {name: replace(make_toy_atlas(), name=name, title=name.upper()) for name in "bc"}
    text = get_answer_texts(replace(results, atlases=results.atlases | others))
    assert text["chance"].endswith(
        "The whole analysis was repeated 199 times with shuffled outcomes, and never did as well "
        "(p = 0.005). That test is "
        "one-sided, which is why the two-sided interval can include chance."
    )
    assert text["overlap_tests"].startswith("In part.")
    assert "more than chance allows between toy and B." in text["overlap_tests"]
    assert "The other atlases have 0 of 6 on B and 0 of 6 on C." in text["regions"]
    assert text["optimism"].endswith("changes AUROC by 0.031 for FXP-Net.")


def test_scan_type_is_inferred_from_run_names():
    results = get_cached_results()
    for run, scans in {"1": "fMRI", "task-nback": "Task fMRI"}.items():
        renamed = override_results(results, runs=results.tables["runs"].assign(run=run))
        assert render_headline(renamed).startswith(f"{scans} tells")


@parametrize_outcome
def test_prediction_is_scored_and_compared_with_training_cohort(kind):
    results = as_prediction(get_cached_results(kind))
    text = get_answer_texts(results)
    predictions = results.select_rows("predictions", model="ridge")
    assert render_headline(results).startswith(f"{CLAIMS[kind]} in the new cohort")
    assert "They are those of the study first." in text["what"]
    if kind == "continuous":
        assert f"predicted a mean IQ of {predictions['predicted'].mean():.3g}" in text["what"]
    else:
        assert f"{(predictions['predicted'] == 1).sum()} as autism" in text["what"]
    assert "on 150 subjects of the new cohort" in text["performance"]
    assert text["shift"].startswith("No.")
    assert text["calibration"].startswith("Yes.")
    assert "regions" not in text

    shifted = get_answer_texts(
        as_prediction(get_cached_results(kind), age=40, offset=10 if kind == "continuous" else 0.3)
    )
    age = results.tables["subjects"]["age"].astype(float).mean()
    assert shifted["shift"].startswith(f"Yes. It differs in age ({age:.1f} against 40.0).")
    assert shifted["calibration"].startswith("No.")


@parametrize_outcome
def test_unlabelled_prediction_reports_no_score(kind):
    results = as_prediction(get_cached_results(kind), is_labelled=False)
    assert render_headline(results) == "The stored models were applied to 150 subjects."
    assert list(get_answer_texts(results)) == ["what", "trust", "performance", "shift"]
    assert get_answer_texts(results)["performance"].startswith(
        "Not scored. No subject's outcome is known"
    )
    shifted = as_prediction(get_cached_results(kind), age=40, is_labelled=False)
    assert render_headline(shifted).endswith("150 subjects, who differ from the training cohort.")


def test_single_class_cohort_reports_correct_count():
    results = as_prediction(get_cached_results(), is_labelled=False)
    controls = get_cached_results().select_rows("subjects", label=0)
    correct_count = (
        results.select_rows("predictions", model="ridge", label=0)["predicted"] == 0
    ).sum()
    text = get_answer_texts(override_results(results, subjects=controls))["performance"]
    assert text.endswith(f"The model recognised {correct_count} of 75 control subjects.")


def test_coded_classes_are_prefixed_with_their_column():
    text = get_answer_texts(get_cached_results(outcome=create_outcome("group", ("2", "1"))))
    assert "150 subjects (75 with group = 1, 75 with group = 2)" in text["what"]
    assert (
        "a random subject with group = 1 above a random subject with group = 2"
        in text["performance"]
    )
