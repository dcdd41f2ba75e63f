"""Longitudinal and split participants tables."""

import pandas as pd
import pytest

from boldlens.errors import UserError
from boldlens.study.inputs import open_study
from tests.builders import (
    make_settings,
    write_file,
    write_fmriprep_tree,
    write_participants,
    write_table_tree,
    write_text_table,
)

IDS = [f"sub-{number:02d}" for number in range(1, 7)]
SCORES = [21, 32, 43, 54, 65, 76]


@pytest.fixture
def load_cohort(tmp_path):
    def load_table(table=None, sessions_on_disk=("1", "2"), **overrides):
        write_fmriprep_tree(tmp_path, 6, [f"ses-{name}_task-rest" for name in sessions_on_disk])
        if table is not None:
            write_text_table(tmp_path / "participants.tsv", table, table.columns)
        defaults = {"label": "score", "positive": None, "outcome": "continuous"}
        return open_study(
            make_settings(layout="fmriprep", data_dir=tmp_path, **defaults | overrides)
        ).cohort

    return load_table


def create_table(session, **columns):
    return pd.DataFrame({"participant_id": IDS, "session_id": session, "score": SCORES} | columns)


def list_runs(cohort):
    return [(source.subject, source.session) for source in cohort.sources]


def test_score_joins_only_the_scans_of_its_session(load_cohort):
    table = create_table(["ses-1"] * 3 + ["ses-2"] * 3)
    assert list_runs(load_cohort(table)) == list(zip(IDS, "111222", strict=True))
    cohort = load_cohort(table, sessions=[2])
    assert list_runs(cohort) == [(subject, "2") for subject in IDS[3:]]
    assert [(row.subject, row.lost) for row in cohort.left_out] == [
        (subject, False) for subject in IDS[:3]
    ]
    assert len(load_cohort(table, columns={"session": "none"}).sources) == 12


def test_fixed_label_applies_to_all_sessions(load_cohort):
    table = create_table("ses-1", sex=list("FM") * 3)
    assert len(load_cohort(table, label="sex", outcome="auto").sources) == 12


def test_disjoint_session_names_raise(load_cohort):
    with pytest.raises(UserError, match="for the sessions baseline, but the data have 1, 2"):
        load_cohort(create_table("baseline"))


def test_fixed_attributes_apply_to_other_sessions_but_age_does_not(load_cohort):
    attributes = {
        "sex": list("FM") * 3,
        "site": list("aaabbb"),
        "hand": list("LRRRRL"),
        "age": SCORES,
    }
    table = pd.concat(
        [create_table("ses-1", family_id=list("aabbcd"), **attributes), create_table("ses-2")]
    )
    cohort = load_cohort(table, sessions=[2], confounds={"columns": ["hand"]})
    actual = {name: list(cohort.confounds[name].values()) for name in attributes}
    assert actual == attributes | {"age": [""] * 6}
    assert [subject.group for subject in cohort.subjects] == [0, 0, 1, 1, 2, 3]


def test_bids_session_files_are_read(load_cohort, tmp_path):
    for subject, score in zip(IDS, SCORES, strict=True):
        text = f"session_id\tscore\nses-01\t{score}\nses-02\t{score + 1}\n"
        write_file(tmp_path / subject / f"{subject}_sessions.tsv", text)
    assert [subject.label for subject in load_cohort(sessions=[1]).subjects] == SCORES
    assert [subject.label for subject in load_cohort().subjects][:3] == [21, 22, 32]


def test_event_names_match_bids_session_labels(load_cohort):
    events = "baseline_year_1_arm_1", "2_year_follow_up_y_arm_1"
    table = pd.concat([create_table(events[0], score=1), create_table(events[1])])
    table = table.rename(columns={"session_id": "eventname"})
    cohort = load_cohort(table, ("baselineYear1Arm1", "2YearFollowUpYArm1"), sessions=[events[1]])
    assert [subject.label for subject in cohort.subjects] == SCORES


def test_ids_join_without_punctuation_unless_ambiguous(tmp_path):
    write_table_tree(tmp_path, ids=["sub-NDARINVA", "sub-NDARINVB", "sub-a112", "sub-x"])
    ids = ["NDAR_INVA", "NDAR_INVB", "a1_12", "a11_2", "x"]
    write_participants(tmp_path / "participants.tsv", ids, "src_subject_id", sex=list("FMFMF"))
    cohort = open_study(make_settings(data_dir=tmp_path)).cohort
    assert [subject.label for subject in cohort.subjects] == [1, 0, 1]
    assert [row.subject for row in cohort.left_out if row.lost] == ["sub-a112"]


def test_tables_with_equal_columns_are_stacked(tmp_path):
    write_table_tree(tmp_path, ids=IDS)
    paths = [
        write_participants(tmp_path / "a.csv", IDS[:4]),
        write_participants(tmp_path / "b.csv", IDS[4:]),
    ]
    cohort = open_study(make_settings(data_dir=tmp_path, participants=paths)).cohort
    assert ([subject.subject for subject in cohort.subjects], cohort.left_out) == (IDS, [])


def test_excluding_all_subjects_names_the_cause(tmp_path):
    write_table_tree(tmp_path, ids=IDS)
    write_participants(tmp_path / "participants.tsv", IDS, sex=list("FM") * 3, family_id=[""] * 6)
    with pytest.raises(UserError, match=r"All subjects are excluded: no value for 'family_id'"):
        open_study(make_settings(data_dir=tmp_path))


def test_select_applies_to_each_session(load_cohort):
    table = pd.concat([create_table("ses-1", qc="fail"), create_table("ses-2", qc="pass")])
    cohort = load_cohort(table, select={"qc": "pass"})
    assert list_runs(cohort) == [(subject, "2") for subject in IDS]


def test_session_like_column_raises_unless_configured(load_cohort):
    table = create_table(["1"] * 3 + ["2"] * 3).rename(columns={"session_id": "VISCODE"})
    with pytest.raises(UserError, match=r"columns: \{session: VISCODE\}"):
        load_cohort(table)
    assert len(load_cohort(table, columns={"session": "VISCODE"}).sources) == 6


def test_scans_without_a_session_use_the_attributes_of_the_labeled_session(tmp_path):
    write_table_tree(tmp_path, ids=IDS)
    table = pd.concat([create_table("1", age=SCORES), create_table("2", age=70, score=None)])
    write_text_table(tmp_path / "participants.tsv", table, table.columns)
    settings = make_settings(data_dir=tmp_path, label="score", positive=None, outcome="continuous")
    assert [int(subject.age) for subject in open_study(settings).cohort.subjects] == SCORES


def test_stacked_tables_may_name_an_attribute_differently(tmp_path):
    write_table_tree(tmp_path, ids=IDS)
    first = write_participants(tmp_path / "a.csv", IDS[:4], sex=list("FMFM"), age=SCORES[:4])
    second = write_participants(tmp_path / "b.csv", IDS[4:], sex=list("FM"), age_at_scan=SCORES[4:])
    cohort = open_study(make_settings(data_dir=tmp_path, participants=[first, second])).cohort
    assert [int(subject.age) for subject in cohort.subjects] == SCORES
