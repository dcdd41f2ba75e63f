"""The summary, the methods, the tables and the figures of one study must be consistent."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from boldlens.figures import FIGURES
from boldlens.report import cohort, new_cohort
from boldlens.report.methods import render_methods
from boldlens.study import predicting, shift
from tests.figures.studies import get_figure_text
from tests.report.factories import (
    as_prediction,
    get_cached_results,
    override_results,
    with_second_atlas,
)
from tests.report.test_summary import get_answer_texts


def make_shifted_cohort(measure, **by_atlas):
    """Make a new cohort with these values of `measure`. The training mean is 20, and the SD 5."""
    results = as_prediction(get_cached_results())
    predictions, outcome = results.tables["predictions"], results.outcome
    manifest = {"predictions": shift.compute_prediction_moments(predictions, outcome)}
    manifest["atlases"] = {name: {"covariates": {measure: [100, 20, 5]}} for name in by_atlas}
    covariates = {name: pd.DataFrame({measure: values}) for name, values in by_atlas.items()}
    return override_results(
        results, shift=shift.build_shift_table(manifest, covariates, {}, predictions, outcome)
    )


def test_large_nonsignificant_shift_is_reported_as_uncertain():
    text = get_answer_texts(make_shifted_cohort("age", toy=np.linspace(18, 31, 10)))["shift"]
    assert text.startswith("Too few subjects to tell. It is apart in age (24.5 against 20.0)")


def test_shift_on_second_atlas_is_in_summary_table_and_figure():
    results = make_shifted_cohort("age", toy=np.linspace(15, 25, 50), b=np.linspace(35, 45, 50))
    assert "age (40.0 against 20.0)" in get_answer_texts(results)["shift"]
    cells = [column.cells[0].text for column in new_cohort.tabulate_shift(results).columns]
    assert cells == ["Age", "20.0", "40.0", "4.00", "yes"]
    assert "20.0 → 40.0, differs" in get_figure_text(FIGURES["shift"].build_output(results))


def test_small_new_cohort_reports_no_confounds_model():
    results = as_prediction(get_cached_results(ridge=8, tangent=8))
    subjects = results.tables["subjects"]
    subjects = pd.concat([subjects.query("label == 0")[:40], subjects.query("label == 1")[:4]])
    subjects = subjects.assign(group=range(44))
    predictions = results.tables["predictions"].merge(subjects[["subject"]])
    covariates = {"toy": subjects.set_index("subject")[["motion"]]}
    tables = predicting.score_new_cohort(
        predictions, subjects, covariates, pd.Series(), results.outcome, results.settings
    )
    results = override_results(results, **tables, subjects=subjects)
    assert "the model keeps" in get_answer_texts(results)["confounds"]
    assert "no brain data" not in get_answer_texts(results)["confounds"]
    assert "from these alone" not in render_methods(results).text


@pytest.mark.parametrize("in_training_study", [False, True])
def test_variance_is_inflated_only_with_training_subjects(in_training_study):
    results = as_prediction(get_cached_results(tangent=None))
    predictions, subjects = results.tables["predictions"], results.tables["subjects"]
    subjects = subjects.assign(group=range(150))

    covariates = {"toy": subjects.set_index("subject")[["motion"]]}

    def compute_width(study_folds):
        tables = predicting.score_new_cohort(
            predictions, subjects, covariates, study_folds, results.outcome, results.settings
        )
        row = tables["chance"].iloc[0]
        return row["ci_high"] - row["ci_low"]

    ratio = compute_width(pd.Series(int(in_training_study), subjects["subject"])) / compute_width(
        pd.Series()
    )
    assert ratio == pytest.approx(2.5**0.5 if in_training_study else 1, abs=0.05)
    matches = results.tables["known_subjects"].assign(subjects=int(in_training_study))
    assert (
        "variance multiplied"
        in render_methods(override_results(results, known_subjects=matches)).text
    ) == in_training_study


@pytest.mark.parametrize(("signal", "is_flagged"), [(0, False), (6, True)])
def test_figure_flags_confounding_only_above_chance(signal, is_flagged):
    labels = get_figure_text(
        FIGURES["confounds"].build_output(
            get_cached_results(ridge=signal, tangent=signal, confounded=True)
        )
    )
    assert ("(confounded)" in labels) == ("(explained)" in labels) == is_flagged


def test_overlap_of_confounded_model_is_not_interpreted():
    row = {"model": "ridge", "level": "decision", "overlap_type": "toy&b", "p_spin_fdr": 0.001}
    tests = pd.DataFrame([row | {"above_chance": False, "significant": False}])
    text = get_answer_texts(override_results(get_cached_results(), overlap_tests=tests))[
        "overlap_tests"
    ]
    assert text.startswith("Not to be interpreted.")


def test_regions_are_named_only_on_interpretable_atlas():
    results = with_second_atlas(get_cached_results(significant=0))
    confounds = results.tables["confounds"]

    def get_regions_answer(confounded):
        flagged = confounds.assign(
            ruled_out=~confounds["atlas"].isin(confounded), verdict="explained"
        )
        return get_answer_texts(override_results(results, confounds=flagged))["regions"]

    assert "Ridge on toy leans most" in get_regions_answer([])
    assert "Ridge on B leans most" in get_regions_answer(["toy"])
    assert (
        get_regions_answer(["toy", "b"])
        == "None can be named. On each atlas alone, the model is confounded."
    )
    assert "(all atlases together)" in get_answer_texts(results)["performance"]


def test_component_on_second_atlas_is_reported():
    results = with_second_atlas(get_cached_results(significant=0), components={"significant": True})
    text = get_answer_texts(results)["connections"]
    assert text.startswith("On B, ")
    assert "a joined set of 4 connections" in text


def test_summary_and_flow_chart_count_duplicate_scan_equally():
    copy = {"subject": "copy", "run": "rest", "atlas": "toy", "models": "", "lost": False}
    copy["reason"] = "a copy of run rest of sub-00010"
    excluded = pd.concat(
        [get_cached_results().tables["excluded"], pd.DataFrame([copy])], ignore_index=True
    )
    results = override_results(get_cached_results(), excluded=excluded)
    assert ". Of 157 eligible subjects, 7 were excluded" in get_answer_texts(results)["what"]
    assert "Excluded (n = 7)" in get_figure_text(FIGURES["exclusions"].build_output(results))


def test_single_exclusion_from_small_class_is_no_imbalance():
    results = get_cached_results()
    subjects, losses = results.tables["subjects"], results.tables["losses"].copy()
    subjects = pd.concat([subjects.query("label == 0"), subjects.query("label == 1")[:11]])
    losses["subjects"] = losses["name"].map({"autism": 12, "control": 75})
    assert not cohort.find_exclusion_imbalance(
        override_results(results, subjects=subjects, losses=losses)
    )


def test_motion_measure_is_named_consistently():
    results = replace(get_cached_results(), motion_measure="relative RMS displacement")
    rows = " ".join(cell.text for cell in cohort.tabulate_demographics(results).columns[0].cells)
    for text in (
        rows,
        render_methods(results).text,
        get_figure_text(FIGURES["motion"].build_output(results)),
    ):
        assert "relative RMS displacement" in text
        assert "framewise" not in text


def test_flagged_frames_are_reported_as_censored():
    settings = {"layout": "fmriprep", "cleaning": {"confounds": ["csf", "motion_outlier*"]}}
    text = render_methods(
        override_results(get_cached_results(), settings, {"denoised": [False]})
    ).text
    assert "regressed on nuisance signals (csf)" in text
    assert "were left out, and so were those flagged by motion_outlier*." in text


@pytest.mark.parametrize("figure", ["top_regions", "significant"])
def test_multiclass_captions_omit_directions(figure):
    assert "colour" in FIGURES[figure].format_caption(get_cached_results("two"))
    assert "colour" not in FIGURES[figure].format_caption(get_cached_results("several"))
