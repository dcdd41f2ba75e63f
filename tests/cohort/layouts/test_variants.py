"""Variants of file names and spaces: every subject is read, or is excluded with a reason."""

import pytest

from boldlens.cohort.discovery import find_sources
from boldlens.cohort.spaces import describe_template_mismatch
from boldlens.errors import UserError
from tests.builders import (
    draw_noise,
    make_confound_table,
    make_settings,
    validate_settings,
    write_participants,
    write_text_table,
    write_xcpd_tree,
)
from tests.inputs import make_quadrant_labels, simulate_bold, write_volume

IDS = [f"sub-{number:02d}" for number in range(1, 9)]
MNI_ENTITIES = "space-MNI152NLin6Asym_res-2"


@pytest.fixture
def write_fmriprep(tmp_path):
    """Write each subject's series under each of its names, and return the settings."""

    def write_series(entities_by_subject, atlas_entities="tpl-MNI152NLin6Asym", **overrides):
        table = make_confound_table(30)
        for index, (subject, variants) in enumerate(zip(IDS, entities_by_subject, strict=True)):
            stem = f"{subject}/func/{subject}_task-rest"
            write_text_table(
                tmp_path / f"{stem}_desc-confounds_timeseries.tsv", table, table.columns
            )
            for entities in variants:
                write_volume(
                    tmp_path / f"{stem}_{entities}_desc-preproc_bold.nii", simulate_bold(30, index)
                )
        write_participants(tmp_path / "participants.tsv", IDS)
        atlas = write_volume(tmp_path / f"{atlas_entities}_dseg.nii", make_quadrant_labels())
        defaults = {"tr": 2, "custom_atlases": {"tiny": {"path": atlas}}}
        return make_settings(layout="fmriprep", data_dir=tmp_path, **defaults | overrides)

    return write_series


def test_resolutions_may_differ_between_subjects(write_fmriprep):
    settings = write_fmriprep([[MNI_ENTITIES]] * 6 + [["space-MNI152NLin6Asym"]] * 2)
    runs = validate_settings(settings).runs
    assert runs["subject"][runs["reason"] == ""].tolist() == IDS


def test_subject_with_only_another_space_counts_as_lost(write_fmriprep):
    settings = write_fmriprep([[MNI_ENTITIES]] * 7 + [["space-T1w"]])
    with pytest.raises(UserError, match=rf"(?s)1 of 8 subjects.*sub-08.*reads \*_{MNI_ENTITIES}"):
        validate_settings(settings)


def test_entities_select_a_processing_variant(write_fmriprep):
    names = [f"proc-optcom_{MNI_ENTITIES}", f"proc-meica_{MNI_ENTITIES}", MNI_ENTITIES]
    variants = [names] * 8
    with pytest.raises(UserError, match="entity `proc`: meica, none, optcom"):
        find_sources(write_fmriprep(variants))
    sources = find_sources(write_fmriprep(variants, entities={"proc": "optcom"}))
    assert ["proc-optcom" in source.path for source in sources] == [True] * 8
    sources = find_sources(write_fmriprep(variants, entities={"proc": "none"}))
    assert ["_proc-" in source.path for source in sources] == [False] * 8
    with pytest.raises(UserError, match=r"`entities\.proc` names 'other'"):
        find_sources(write_fmriprep(variants, entities={"proc": "other"}))


@pytest.mark.parametrize("data", ["MNIInfant+5", "MNIInfant_cohort-5"])
@pytest.mark.parametrize("atlas", ["MNIInfant+5", "MNIInfant_cohort-05"])
def test_spellings_of_a_cohort_are_one_space(write_fmriprep, data, atlas):
    settings = write_fmriprep([[f"space-{data}"]] * 8, f"tpl-{atlas}", space="MNIInfant:cohort-5")
    assert {source.space for source in validate_settings(settings).cohort.sources} == {
        "MNIInfant+5"
    }


@pytest.mark.parametrize(
    ("data", "atlas"),
    [("MNIInfant_cohort-9", "MNIInfant_cohort-1"), ("MNIColin27", "MNI152NLin6Asym")],
)
def test_atlas_of_another_template_raises(write_fmriprep, data, atlas):
    settings = write_fmriprep([[f"space-{data}"]] * 8, f"tpl-{atlas}", space=data.split("_")[0])
    with pytest.raises(UserError, match="space, and tiny in"):
        validate_settings(settings)


@pytest.mark.parametrize(
    ("data_code", "atlas_code", "space", "error"),
    [
        (3, 4, None, "Talairach space"),
        (5, 4, None, "neither MNI nor Talairach"),
        (4, 3, None, "in MNI space, and tiny is in Talairach"),
        (3, 3, None, None),
        (2, 4, None, None),
        (3, 4, "MNI", None),
    ],
)
def test_form_codes_are_compared(tmp_path, data_code, atlas_code, space, error):
    for index, subject in enumerate(IDS):
        write_volume(tmp_path / "runs" / f"{subject}.nii", simulate_bold(8, index), code=data_code)
    write_participants(tmp_path / "participants.tsv", IDS)
    atlases = {
        "tiny": {
            "path": write_volume(tmp_path / "atlas.nii", make_quadrant_labels(), code=atlas_code)
        }
    }
    settings = make_settings(
        data_dir=tmp_path, pattern="runs/{subject}.nii", tr=2, custom_atlases=atlases, space=space
    )
    if error:
        with pytest.raises(UserError, match=error):
            validate_settings(settings)
    else:
        assert (validate_settings(settings).runs["reason"] == "").all()


def test_mismatch_between_mni152_templates_is_described():
    text = describe_template_mismatch("A", ["MNI152NLin6Asym"], ["MNI152NLin2009cAsym"])
    assert "defined in MNI152NLin6Asym, and was applied to data in MNI152NLin2009cAsym" in text
    assert not describe_template_mismatch("A", ["MNI152NLin6Asym"], ["MNI152NLin6Asym", "fsLR"])


def test_hashed_xcpd_columns_are_read(tmp_path):
    write_xcpd_tree(tmp_path, 8)
    settings = make_settings(layout="xcpd", data_dir=tmp_path)
    expected = validate_settings(settings).runs
    for path in tmp_path.glob("sub-*/func/*.tsv"):
        header, body = path.read_text().split("\n", 1)
        path.write_text(
            "\t".join(f"{name}_hash-e083b4a2" for name in header.split("\t")) + "\n" + body
        )
    assert validate_settings(settings).runs.equals(expected)
    assert expected["motion"].notna().all()


@pytest.mark.parametrize("name", ["sub-08_aal.tsv", "sub-08_AAL (1).CSV", "sub-08_aal.csv.gz"])
def test_near_match_of_a_pattern_counts_as_lost(tmp_path, name):
    matching_names = [f"{subject}_aal.csv" for subject in IDS[:7]]
    for index, file_name in enumerate([*matching_names, name, "notes_aal.txt"]):
        write_text_table(tmp_path / file_name, draw_noise(30, 6, seed=index), list("abcdef"), ",")
    write_participants(tmp_path / "participants.tsv", IDS)
    with pytest.raises(UserError, match=r"(?s)1 of 8 subjects.*does not match `pattern`"):
        validate_settings(make_settings(data_dir=tmp_path, pattern="{subject}_aal.csv", tr=2))


def test_atlas_alias_maps_a_name_in_the_files(tmp_path):
    write_text_table(tmp_path / "s1_aal.csv", draw_noise(30, 6))
    overrides = {"data_dir": tmp_path, "pattern": "{subject}_{atlas}.csv", "atlases": "aal116"}
    with pytest.raises(UserError, match="atlas_aliases"):
        find_sources(make_settings(**overrides))
    assert (
        find_sources(make_settings(atlas_aliases={"aal": "aal116"}, **overrides))[0].atlas
        == "aal116"
    )


@pytest.mark.parametrize("cleaning", [{"strategy": "simple"}, {"confounds": ["global_signal"]}])
def test_denoising_of_denoised_data_raises(tmp_path, cleaning):
    with pytest.raises(UserError, match="cannot apply: the data are denoised already"):
        find_sources(
            make_settings(layout="xcpd", data_dir=write_xcpd_tree(tmp_path, 2), cleaning=cleaning)
        )


def test_subject_directory_without_a_match_counts_as_lost(tmp_path):
    for index, subject in enumerate(IDS):
        name = "ses-1/rerun.csv" if subject == "sub-08" else "series.csv"
        write_text_table(
            tmp_path / subject / name, draw_noise(30, 6, seed=index), list("abcdef"), ","
        )
    write_participants(tmp_path / "participants.tsv", IDS)
    with pytest.raises(UserError, match=r"(?s)1 of 8 subjects.*rerun\.csv"):
        validate_settings(make_settings(data_dir=tmp_path, pattern="{subject}/series.csv", tr=2))


def test_subject_with_only_companion_files_counts_as_lost(write_fmriprep):
    with pytest.raises(UserError, match=r"(?s)1 of 8 subjects.*sub-08"):
        validate_settings(write_fmriprep([[MNI_ENTITIES]] * 7 + [[]]))


def test_phase_images_are_not_pooled_with_magnitudes(write_fmriprep):
    variants = [[f"part-{name}_{MNI_ENTITIES}" for name in ("mag", "phase")]] * 8
    with pytest.raises(UserError, match="entity `part`: mag, phase"):
        find_sources(write_fmriprep(variants))
