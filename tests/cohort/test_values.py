"""Missing-value codes, spellings of one value, and the default positive class."""

import unicodedata
from collections import Counter

import numpy as np
import pytest

import boldlens
from boldlens.cohort.labels import sort_classes
from boldlens.cohort.values import find_missing_codes
from boldlens.errors import UserError
from boldlens.study.inputs import open_study
from tests.builders import make_settings, write_participants, write_table_tree
from tests.cohorts import FAST_SETTINGS, simulate_subjects

IDS = [f"s{index:02d}" for index in range(16)]
SCORES = list(range(20, 84, 4))


@pytest.fixture
def load_cohort(tmp_path):
    write_table_tree(tmp_path, ids=IDS)

    def load_columns(columns, **overrides):
        write_participants(tmp_path / "participants.tsv", IDS, **columns)
        settings = make_settings(
            **{"data_dir": tmp_path, "label": "y", "positive": None} | overrides
        )
        return open_study(settings).cohort

    return load_columns


def list_codes(values):
    return sorted(find_missing_codes(Counter(map(str, values))))


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (SCORES, [-999]),
        (SCORES, [-1]),
        (SCORES, [777, 999]),
        (SCORES, [-1, -3]),
        (SCORES, [9990]),
        (np.linspace(-2.5, 2.5, 16).round(2), [-818, -121]),
        (["control", "patient"], [-1, "Don\u2019t know", "Refuse to answer"]),
        (SCORES, [999.9]),
        (SCORES, ["pending"]),
        (SCORES, ["<20"]),
        (range(20, 81), [99, 99]),
        (range(31), [97, 98, 99]),
        (range(80, 130), [0]),
        ([0, 1, 2, 3, 4], [-1, -1, -3, -3]),
        ([1, 2, 3, 4, 5], [9]),
        ([0, 1], [9]),
        ([0, 1, 3], ["pending"]),
        ([1], [-999]),
        (np.linspace(-2.5, 2.5, 12).round(2), [-9]),
        (["control", "patient"], ["Unknown"]),
        (["control", "patient"], [-999]),
        (["F", "M"], ["?", "#VALUE!", "prefer not to say"]),
    ],
)
def test_find_missing_codes_reports_planted_codes(values, codes):
    assert list_codes(values) == []
    assert list_codes([*values, *codes]) == sorted(set(map(str, codes)))


@pytest.mark.parametrize(
    "values",
    [
        [-1, 1] * 5,
        [*range(1, 100)] * 3,
        [*range(-10, 11)] * 3,
        [*range(-3, 4)] * 3,
        [*range(-90, -20)],
        [*range(10)] * 3,
        ["22-25", "26-30", "31-35", "36+"],
        [70, 81, 88, "89+"],
        ["none", "ssri", "lithium"],
    ],
)
def test_find_missing_codes_accepts_real_scales(values):
    assert list_codes(values) == []


@pytest.mark.parametrize("count", [24, 200, 2000])
def test_find_missing_codes_rarely_flags_simulated_scores(count):
    rng = np.random.default_rng(count)
    samplers = [
        lambda: rng.normal(100, 15, count),
        lambda: rng.uniform(18, 90, count),
        lambda: rng.poisson(4, count),
        lambda: rng.normal(0, 10, count),
    ]
    flags = [bool(list_codes(np.rint(sample()).astype(int))) for sample in samplers * 100]
    assert np.mean(flags) < 0.04


@pytest.mark.parametrize("missing_values", [[-999], {"Y": ["-999.0"]}])
def test_undeclared_code_raises_and_declared_code_is_missing(load_cohort, missing_values):
    columns = {"y": [-999, -999, *SCORES[2:]]}
    with pytest.raises(UserError, match=r"'y' contains '-999' \(2\).*`missing_values"):
        load_cohort(columns)
    cohort = load_cohort(columns, missing_values=missing_values)
    assert [subject.label for subject in cohort.subjects] == SCORES[2:]
    assert load_cohort(columns, missing_values=[]).subjects[0].label == -999


def test_declared_codes_do_not_suppress_detection_of_other_codes(load_cohort):
    with pytest.raises(UserError, match="'y' contains '777'"):
        load_cohort({"y": [-999, 777, *SCORES[2:]]}, missing_values=[-999])


def test_text_in_a_numeric_column_is_not_a_class(load_cohort):
    columns = {"y": [0, 1, 3, "pending"] * 4}
    with pytest.raises(UserError, match=r"'pending' \(4\)"):
        load_cohort(columns)
    cohort = load_cohort(columns, missing_values=["Pending"], outcome="classes")
    assert cohort.outcome.classes == ("0", "1", "3")
    assert load_cohort(columns, classes=[0, 1]).outcome.classes == ("0", "1")


@pytest.mark.parametrize("column", ["age", "iq"])
def test_confounds_are_checked_like_outcomes(load_cohort, column):
    columns = {"y": list("ab") * 8, "iq": SCORES} | {column: [-999, *SCORES[1:]]}
    overrides = {"confounds": {"columns": ["iq"]}}
    with pytest.raises(UserError, match=f"'{column}' contains '-999'"):
        load_cohort(columns, **overrides)
    cohort = load_cohort(columns, missing_values=[-999], **overrides)
    assert list(cohort.confounds[column].values())[:2] == ["", "24"]


def test_python_interface_checks_codes():
    series, scores = simulate_subjects(16), [-999, *SCORES[1:]]
    with pytest.raises(ValueError, match="'y' contains '-999'"):
        boldlens.cross_validate(series, scores, tr=2, **FAST_SETTINGS)
    with pytest.raises(ValueError, match="'age' contains '-999'"):
        boldlens.cross_validate(series, SCORES, tr=2, confounds={"age": scores}, **FAST_SETTINGS)
    result = boldlens.cross_validate(series, scores, tr=2, missing_values=[-999], **FAST_SETTINGS)
    assert sorted(result.predictions["label"]) == SCORES[1:]


def test_capped_age_is_read_as_its_cap(load_cohort):
    assert load_cohort({"y": ["89+", *SCORES[1:]]}).subjects[0].label == 89


def test_unicode_spellings_are_one_class(load_cohort):
    controls = ["témoin", unicodedata.normalize("NFD", "témoin"), "Témoin.", "témoin\u200b"]
    patients = ["patient", "\uff50atient", "PATIENT", "patient"]
    cohort = load_cohort({"y": (controls + patients) * 2})
    assert [subject.label for subject in cohort.subjects] == ([0] * 4 + [1] * 4) * 2


@pytest.mark.parametrize(
    "classes",
    [
        ("control", "autism"),
        ("TD", "ASD"),
        ("Typically Developing Children", "ADHD"),
        ("CN", "AD"),
        ("Healthy controls", "bipolar"),
        ("0", "1"),
    ],
)
def test_control_is_the_negative_class(classes):
    assert sort_classes(classes[::-1]) == sort_classes(classes) == list(classes)
