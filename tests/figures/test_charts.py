"""The plotted values equal those in the tables."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from boldlens.figures import FIGURES
from boldlens.figures.inputs import filter_rows
from boldlens.figures.outcomes import round_to_row_totals
from tests.figures.studies import (
    CLASSES,
    SUBJECT_COUNT,
    get_figure_text,
    make_scored_inputs,
    replace_tables,
)

parametrize_outcome_kinds = pytest.mark.parametrize("kind", CLASSES)


def get_line_data(ax, label):
    (match,) = (artist for artist in ax.lines if artist.get_label().startswith(label))
    return match.get_xydata()


def get_score_row(inputs, metric, model="ridge"):
    return inputs.select_rows("performance", model=model, metric=metric).iloc[0]


@parametrize_outcome_kinds
def test_performance_shows_each_score_with_its_interval(kind):
    inputs = make_scored_inputs(kind)
    first, second = FIGURES["performance"].build_output(inputs).axes
    scores = inputs.select_rows("performance", metric=inputs.outcome.metric)
    assert [label.get_text() for label in first.get_yticklabels()] == ["Ridge", "CPM"]
    np.testing.assert_allclose(get_line_data(first, "toy")[:, 0], scores["value"])
    limits = np.array(first.collections[0].get_segments())[..., 0]
    np.testing.assert_allclose(limits, scores[["ci_low", "ci_high"]])
    if inputs.outcome.classes:
        assert second.lines[-1].get_xdata()[0] == 1 / len(inputs.outcome.classes)


@pytest.mark.parametrize("name", ["performance", "sites", "subgroups"])
def test_score_axis_is_clipped_to_metric_range(name):
    inputs = make_scored_inputs("two")
    widest = inputs.tables[name].assign(ci_low=0, ci_high=1)
    assert FIGURES[name].build_output(replace_tables(inputs, **{name: widest})).axes[
        0
    ].get_xlim() == (0, 1)


def test_the_area_under_each_roc_curve_is_the_tabulated_one():
    inputs = make_scored_inputs("two")
    figure = FIGURES["roc"].build_output(inputs)
    for model, title in {"ridge": "Ridge", "cpm": "CPM"}.items():
        x, y = get_line_data(figure.axes[0], title).T
        assert np.trapezoid(y, x) == pytest.approx(
            get_score_row(inputs, "auroc", model).value, abs=0.003
        )
    assert "patient against control" in get_figure_text(figure)


def test_the_curves_of_several_classes_average_to_the_tabulated_area():
    inputs = make_scored_inputs("several")
    ax = FIGURES["roc"].build_output(inputs).axes[0]
    areas = [np.trapezoid(*get_line_data(ax, name).T[::-1]) for name in CLASSES["several"]]
    assert np.mean(areas) == pytest.approx(get_score_row(inputs, "auroc").value, abs=0.003)


def test_the_confusion_matrix_has_sensitivity_and_specificity_on_its_diagonal():
    inputs = make_scored_inputs("two")
    figure = FIGURES["confusion"].build_output(inputs)
    rates = [get_score_row(inputs, metric).value for metric in ("specificity", "recall")]
    np.testing.assert_allclose(figure.axes[0].collections[0].get_array().diagonal(), rates)
    assert f"Sensitivity {rates[1]:.2f}" in get_figure_text(figure)
    assert f"patient (n = {SUBJECT_COUNT // 2})" in get_figure_text(figure)


def test_each_of_several_classes_has_its_specificity():
    rows = make_scored_inputs("several").select_rows("predictions", model="ridge")
    specificity = (rows["predicted"][rows["label"] != "e f"] != "e f").mean()
    annotations = FIGURES["confusion"].build_output(make_scored_inputs("several")).axes[0].texts
    assert annotations[-1].get_text() == f"{specificity:.2f}"


def test_predicted_against_observed_has_a_point_per_subject():
    inputs = make_scored_inputs("continuous")
    ax = FIGURES["predicted"].build_output(inputs).axes[0]
    by_subject = inputs.select_rows("predictions", model="ridge").groupby("subject")
    np.testing.assert_allclose(ax.lines[0].get_xydata(), by_subject[["label", "predicted"]].mean())
    assert ax.get_xlim() == ax.get_ylim()
    assert f"r = {get_score_row(inputs, 'r').value:.2f}" in ax.get_title("left")


def test_null_histogram_excludes_observed_score():
    ax = FIGURES["permutations"].build_output(make_scored_inputs("two")).axes[0]
    counts, bins, _ = ax.patches[0].get_data()
    observed = make_scored_inputs("two").tables["chance"]["auroc"][0]
    assert (counts.sum(), ax.lines[0].get_xdata()[0]) == (39, observed)
    assert bins.max() < 0.6
    assert "p = 0.025" in ax.get_title("left")


@parametrize_outcome_kinds
def test_learning_and_calibration_curves_match_tables(kind):
    inputs = make_scored_inputs(kind)
    drawn = get_line_data(FIGURES["learning_curve"].build_output(inputs).axes[0], "Ridge")
    np.testing.assert_allclose(
        drawn, inputs.tables["learning_curve"][["training_subjects", "value"]]
    )
    bins = inputs.select_rows("calibration", model="ridge").iloc[:3, 2:4]
    np.testing.assert_allclose(
        FIGURES["calibration"].build_output(inputs).axes[0].lines[0].get_xydata(), bins
    )


@parametrize_outcome_kinds
def test_a_confounded_model_is_marked(kind):
    inputs = make_scored_inputs(kind)
    table = inputs.tables["confounds"].assign(
        verdict=["explained", "not_explained"], ruled_out=[False, True]
    )
    figure = FIGURES["confounds"].build_output(replace_tables(inputs, confounds=table))
    drawn = get_line_data(figure.axes[0], "Confounds regressed out")[:, 0]
    np.testing.assert_allclose(drawn, table[f"{inputs.outcome.metric}_adjusted"])
    assert "Ridge on toy (confounded) | " in get_figure_text(figure)
    assert "CPM on toy (confounded)" not in get_figure_text(figure)


def test_single_class_site_is_annotated_as_unscorable():
    sites = make_scored_inputs("two").tables["sites"].copy()
    sites.loc[sites["site"] == "south", ["value", "ci_low", "ci_high"]] = np.nan
    ax = (
        FIGURES["sites"]
        .build_output(replace_tables(make_scored_inputs("two"), sites=sites))
        .axes[0]
    )
    assert [(text.get_text(), text.get_position()[1]) for text in ax.texts] == [
        ("cannot be scored", 1)
    ]


def test_the_flow_chart_counts_each_subject_once():
    format_motion_reason = "motion: {} mm, above `quality.max_motion` (0.5)".format
    rows = [
        ("x", format_motion_reason(0.7), True),
        ("x", format_motion_reason(0.8), True),
        ("y", format_motion_reason(1.25), True),
    ]
    rows += [
        ("s0", format_motion_reason(0.9), True),
        ("z", "in none of the classes", False),
    ]  # s0 has a good run
    excluded = pd.DataFrame(rows, columns=["subject", "reason", "lost"]).assign(atlas="")
    figure_text = get_figure_text(
        FIGURES["exclusions"].build_output(
            replace_tables(make_scored_inputs("two"), excluded=excluded)
        )
    )
    for box in (
        "with imaging data n = 63",
        "Not eligible (n = 1) • in none of the classes: 1",
        "Eligible n = 62",
        "Excluded (n = 2) • head motion: 2",
        "Analysed n = 60",
        "patient n = 30 of 30",
    ):
        assert box in figure_text


def test_quality_shows_runs_only_where_they_differ_from_subjects():
    inputs = make_scored_inputs("two")
    assert "Runs excluded" not in get_figure_text(FIGURES["quality"].build_output(inputs))
    losses = inputs.tables["losses"].assign(runs_excluded=2)
    assert "Runs excluded" in get_figure_text(
        FIGURES["quality"].build_output(replace_tables(inputs, losses=losses))
    )


@parametrize_outcome_kinds
def test_motion_title_includes_p_value(kind):
    inputs = make_scored_inputs(kind)
    assert f"p = {inputs.tables['motion']['p'][0]:.2f}" in get_figure_text(
        FIGURES["motion"].build_output(inputs)
    )


@parametrize_outcome_kinds
def test_prediction_histogram_counts_all_subjects(kind):
    inputs = make_scored_inputs(kind)
    table = filter_rows(inputs.tables["predictions"], seed=1).assign(label=np.nan, withheld=False)
    names = dict(enumerate(inputs.outcome.classes))
    table["predicted_class"] = table["predicted"].map(lambda label: names.get(label, label))
    inputs = replace(replace_tables(inputs, predictions=table), is_prediction=True)
    steps = FIGURES["predictions"].build_output(inputs).axes[0].patches
    assert sum(step.get_data().values.sum() for step in steps) == SUBJECT_COUNT


def test_shift_on_any_atlas_is_plotted():
    columns = {"atlas": ["toy", "other"], "model": np.nan, "measure": "dead_regions"}
    columns |= {"training_mean": 1, "new_mean": [1.1, 3], "difference": [0.1, 2]}
    shift = pd.DataFrame(columns | {"differs": [False, True]})
    figure = FIGURES["shift"].build_output(replace_tables(make_scored_inputs("two"), shift=shift))
    assert figure.axes[0].lines[-1].get_xydata().tolist() == [[2, 0]]
    assert "1.00 → 3.00, differs" in get_figure_text(figure)


def test_specificity_is_undefined_without_controls():
    inputs = make_scored_inputs("two")
    scores = inputs.tables["performance"].copy()
    scores.loc[scores["metric"] == "specificity", ["value", "ci_low", "ci_high"]] = np.nan
    inputs = replace_tables(
        inputs, predictions=inputs.select_rows("predictions", label=1), performance=scores
    )
    assert "Specificity not defined" in get_figure_text(FIGURES["confusion"].build_output(inputs))


def test_rounded_confusion_rows_add_up_to_their_totals():
    counts = np.random.default_rng(0).dirichlet([1, 1, 1], 50) * 479
    rounded = round_to_row_totals(counts)
    assert (rounded.sum(1) == 479).all()
    assert np.abs(rounded - counts).max() < 1
