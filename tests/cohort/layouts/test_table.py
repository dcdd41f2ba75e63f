"""The table layout, from its files to the checked table of runs."""

import pytest

from boldlens.cohort.discovery import find_sources, select_default_atlases
from boldlens.errors import UserError
from boldlens.workflow.inventory import build_inventory
from tests import builders
from tests.builders import make_settings, validate_settings, write_file
from tests.cohort.layouts.discovered_runs import list_runs
from tests.inputs import make_source


class TestTable:
    @pytest.fixture
    def load_edited_runs(self, tmp_path):
        path = builders.write_table_tree(tmp_path) / "runs.tsv"
        original = path.read_text()

        def load_runs(edit, **overrides):
            write_file(path, edit(original))
            return validate_settings(
                make_settings(data_dir=tmp_path, **{"atlases": "toy"} | overrides)
            ).runs

        return load_runs

    @pytest.mark.parametrize(
        "edit",
        [
            lambda text: "\ufeff" + text.replace("\n", "\r\n"),
            lambda text: text.replace("\t", ";").replace(";2\n", ";2,0\n"),
            lambda text: "Our runs\n\n" + text.replace("\t", " , ") + "\n,,,,\n",
            lambda text: (
                text.replace("subject", "Subject").replace("toy", "Toy").replace("tr\n", "TR\n")
            ),
            lambda text: text.replace("series/", "series\\"),
            lambda text: text.replace("03\trest", "03\tREST"),
        ],
    )
    def test_runs_tsv_formatting_variants_parse_identically(self, load_edited_runs, edit):
        assert load_edited_runs(edit).equals(load_edited_runs(str))

    @pytest.mark.parametrize(
        ("edit", "overrides", "message"),
        [
            (lambda t: t.replace("s02\trest", "s02 rest"), {}, "line 4 has 4 cells"),
            (lambda t: t.replace("path", "file"), {}, "no column 'path'"),
            (lambda t: t.replace("\t2\n", "\t2s\n", 1), {}, "line 2: `tr` is '2s'"),
            (lambda t: t.replace("\t2\n", "\t2000\n"), {}, r"and 11 more\): .*milliseconds"),
            (lambda t: t.replace("\t2\n", "\t\n"), {}, "no file or setting specifies the TR"),
            (str, {"tr": 0.72}, "0.72 s by the setting, but 2 s by runs.tsv"),
            (lambda t: t.replace("s01", "s00"), {}, "has run rest twice"),
            (lambda t: t.replace("/1.tsv", "/0.tsv"), {}, "listed for several runs"),
            (lambda t: t.replace("toy", "", 1), {}, "`atlas` is blank"),
            (str, {"runs": ["rest", "rset"]}, "`runs` names 'rset'"),
            (lambda t: t.replace("\ttr\n", "\tconfound\n"), {}, "Rename it to 'confounds'"),
            (str, {"atlases": "toys"}, "Did you mean 'toy'"),
            (
                lambda t: t.replace("/1", "/x"),
                {},
                "3 of 12 subjects would be excluded.*\n.*missing",
            ),
        ],
    )
    def test_invalid_runs_tsv_or_setting_raises(self, load_edited_runs, edit, overrides, message):
        with pytest.raises(UserError, match=message):
            load_edited_runs(edit, **overrides)

    def test_trust_tr_overrides_the_tr_of_the_files(self, load_edited_runs):
        assert set(load_edited_runs(str, tr=0.72, trust_tr=True)["tr"]) == {0.72}

    def test_errors_of_different_kinds_are_reported_together(self, load_edited_runs, tmp_path):
        overrides = {"label": "sexe", "tr": 1, "model_settings": {"tangent": {"penality": 1}}}
        with pytest.raises(UserError, match=r"(?s)3 problems.*sexe.*the TR.*penalty"):
            build_inventory(make_settings(data_dir=tmp_path, atlases="toy", **overrides))


def create_study_with_files(data_directory, names, **overrides):
    for name in names:
        write_file(data_directory / name, "x")
    return make_settings(data_dir=data_directory, **{"atlases": "auto"} | overrides)


def test_pattern_discovers_runs_without_runs_tsv(tmp_path):
    names = [
        f"{subject}/ses-{session}/{subject}_x_AAL.csv"
        for subject in ("s1", "s2")
        for session in (1, 2)
    ]
    names += ["s1/ses-1/s2_x_AAL.csv", "s1/ses-1/s1_x_Ho.csv", "notes.txt"]
    pattern = "{subject}/ses-{session}/{subject}_*_{atlas}.csv"
    settings = create_study_with_files(tmp_path, names, pattern=pattern, sessions=1)
    sources = find_sources(settings)
    assert [(source.subject, source.session, source.atlas) for source in sources] == [
        ("s1", "1", "aal"),
        ("s1", "1", "ho"),
        ("s2", "1", "aal"),
    ]
    assert select_default_atlases(sources, settings) == ["aal", "ho"]
    all_sessions = create_study_with_files(tmp_path, [], pattern=pattern)
    assert list_runs(all_sessions)[-1] == ("s2", "ses-2_run-1")


@pytest.mark.parametrize(("atlases", "expected"), [("auto", "regions"), ("aal116", "aal116")])
def test_tables_without_an_atlas_use_the_only_atlas(tmp_path, atlases, expected):
    settings = create_study_with_files(
        tmp_path, ["a.csv", "participants.csv"], pattern="{subject}.csv", atlases=atlases
    )
    sources = find_sources(settings)
    assert [(source.subject, source.atlas) for source in sources] == [("a", expected)]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            {"pattern": "{subject}.tsv"},
            r"no run was found.*It contains data; one file is data/a_b_c\.csv",
        ),
        ({"pattern": "{subjet}.csv"}, "Did you mean 'subject'"),
        ({"pattern": "data/*.csv"}, "must contain {subject}"),
        ({"pattern": "data/{subject}_{run}.csv"}, "matches this name in two ways"),
        (
            {"pattern": "data/{subject}.csv", "atlases": "a,b"},
            "atlas is not specified, and `atlases` has a, b",
        ),
        ({"pattern": "{subject}.csv", "layout": "xcpd"}, "needs `layout: table`"),
        ({}, "no runs.tsv. It contains data"),
    ],
)
def test_invalid_pattern_raises(tmp_path, overrides, message):
    with pytest.raises(UserError, match=message):
        find_sources(create_study_with_files(tmp_path, ["data/a_b_c.csv"], **overrides))


def test_a_pair_of_hemispheres_is_one_run(tmp_path):
    names = ["a_hemi-L_bold.func.gii", "a_hemi-R_bold.func.gii"]
    (source,) = find_sources(
        create_study_with_files(tmp_path, names, pattern="{subject}_hemi*.gii")
    )
    assert source.files == [str(tmp_path / name) for name in names]


def test_sidecar_tr_must_match_runs_tsv(tmp_path):
    write_file(builders.write_table_tree(tmp_path) / "series" / "0.json", '{"RepetitionTime": 0.8}')
    with pytest.raises(UserError, match=r"TR is 2 s by runs\.tsv, but 0\.8 s by the sidecar"):
        validate_settings(make_settings(data_dir=tmp_path, atlases="toy"))


def test_hcp_motion_file_marks_a_run_as_denoised(tmp_path):
    rows = [("a", "a.csv", "a/Movement_Regressors.txt"), ("b", "b.csv", "b/confounds.tsv")]
    builders.write_text_table(tmp_path / "runs.tsv", rows, ["subject", "path", "confounds"])
    sources = find_sources(make_settings(data_dir=tmp_path))
    assert [source.denoised for source in sources] == [True, False]


@pytest.mark.parametrize("schaefer", ["schaefer100", "4s156parcels", "schaefer2018combined"])
def test_schaefer_is_the_default_among_pipeline_atlases(schaefer):
    sources = [make_source("a.tsv", atlas=name) for name in ("brainnetome", "gordon", schaefer)]
    assert select_default_atlases(sources, make_settings(layout="xcpd")) == [schaefer]


def test_a_label_that_is_the_site_is_not_permuted_within_sites(tmp_path):
    ids = [f"s{index:02d}" for index in range(12)]
    builders.write_table_tree(tmp_path)
    builders.write_participants(tmp_path / "participants.tsv", ids, site=["a", "b"] * 6)
    cohort = validate_settings(
        make_settings(data_dir=tmp_path, atlases="toy", label="site", positive="b")
    ).cohort
    assert {subject.site for subject in cohort.subjects} == {""}
