"""The fmriprep layout, from its files to the checked table of runs."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from boldlens.cohort.discovery import find_sources, select_default_atlases
from boldlens.errors import UserError
from tests import builders
from tests.builders import (
    FRAMES,
    draw_noise,
    make_settings,
    validate_settings,
    write_file,
    write_text_table,
)
from tests.cohort.layouts.discovered_runs import list_runs, read_first_recording


def mask_csf(table, frame):
    return table.assign(csf=table["csf"].mask(table.index == frame))


class TestFmriprep:
    @pytest.fixture
    def fmriprep(self, tmp_path):
        return lambda **overrides: make_settings(layout="fmriprep", data_dir=tmp_path, **overrides)

    @pytest.mark.parametrize(
        ("entities", "name"),
        [("task-rest", "regressors"), ("ses-a_task-rest_acq-mb_dir-AP_run-01", "timeseries")],
    )
    def test_entities_are_optional_and_confounds_are_regressed(
        self, fmriprep, tmp_path, entities, name
    ):
        builders.write_fmriprep_tree(tmp_path, 2, [entities], name)
        assert list_runs(fmriprep()) == [("sub-01", entities), ("sub-02", entities)]
        run = read_first_recording(fmriprep())
        assert (run.regressors.shape, run.tr_source) == ((FRAMES, 14), "the sidecar")

    def test_tasks_sessions_and_runs_filter_the_sources(self, fmriprep, tmp_path):
        names = ["ses-01_task-rest_run-01", "ses-02_task-nback_run-01", "ses-02_task-rest_run-02"]
        builders.write_fmriprep_tree(tmp_path, 2, names)
        for overrides, expected_indices in [
            ({}, [0, 2]),
            ({"tasks": "nback"}, [1]),
            ({"sessions": 1}, [0]),
            ({"runs": ["run-2"]}, [2]),
        ]:
            runs = {run for _, run in list_runs(fmriprep(**overrides))}
            assert sorted(runs) == [names[index] for index in expected_indices]
        with pytest.raises(
            UserError, match=r"names 'movie', which no run has\. Found: nback, rest"
        ):
            find_sources(fmriprep(tasks="movie"))

    @pytest.mark.parametrize("missing_marker", ["", "NA"])
    def test_confounds_accept_missing_markers_of_pandas_and_r(
        self, fmriprep, tmp_path, missing_marker
    ):
        path = next(builders.write_fmriprep_tree(tmp_path, 2).glob("sub-01/**/*.tsv"))
        expected = read_first_recording(fmriprep()).regressors
        write_file(path, path.read_text().replace("n/a", missing_marker))
        assert np.array_equal(read_first_recording(fmriprep()).regressors, expected)

    def test_non_steady_state_frames_are_dropped(self, fmriprep, tmp_path):
        path = next(builders.write_fmriprep_tree(tmp_path, 2).glob("sub-01/**/*.tsv"))
        table = builders.make_confound_table()
        table[["non_steady_state_outlier00", "non_steady_state_outlier01"]] = np.eye(FRAMES, 2)
        write_text_table(path, table, table.columns)
        assert read_first_recording(fmriprep()).frames.tolist() == list(range(2, FRAMES))

    def test_missing_displacement_is_computed_from_rotations_in_radians(self, fmriprep, tmp_path):
        path = next(builders.write_fmriprep_tree(tmp_path, 2).glob("sub-01/**/*.tsv"))
        table = builders.make_confound_table()
        expected = table.pop("framewise_displacement").mean()
        write_text_table(path, table, table.columns)
        assert read_first_recording(fmriprep()).motion == pytest.approx(expected)

    @pytest.mark.parametrize(
        ("corrupt_table", "message"),
        [
            (lambda table: mask_csf(table, frame=5), "'csf' is n/a in line 7"),
            (lambda table: mask_csf(table, frame=0), "'csf' is n/a in line 2"),
            (lambda table: table[:-1], "describes 79 frames"),
            (lambda table: table.drop(columns="csf"), "no column 'csf'"),
            (None, "desc-confounds_timeseries.tsv: the file is missing"),
        ],
    )
    def test_invalid_confounds_exclude_the_run(self, fmriprep, tmp_path, corrupt_table, message):
        path = next(builders.write_fmriprep_tree(tmp_path).glob("sub-01/**/*.tsv"))
        path.unlink()
        if corrupt_table:
            table = corrupt_table(builders.make_confound_table())
            write_text_table(path, table, table.columns)
        assert message in validate_settings(fmriprep()).runs["reason"][0]

    def test_real_confounds_table_yields_finite_regressors(self, fmriprep, tmp_path, real_data):
        path = next(builders.write_fmriprep_tree(tmp_path, 2).glob("sub-01/**/*.tsv"))
        shutil.copyfile(next((real_data / "confounds").glob("*.tsv")), path)
        builders.write_dtseries(next(path.parent.glob("*.nii")), draw_noise(30, 360), tr=2)
        run = read_first_recording(fmriprep())
        assert run.regressors.shape == (27, 14)
        assert np.isfinite(run.regressors).all()

    def test_two_echoes_are_two_runs_unless_they_were_combined(self, fmriprep, tmp_path):
        stem = f"{tmp_path}/sub-01/func/sub-01_task-rest"
        for name in ("echo-1_space-fsLR_bold.dtseries.nii", "echo-2_space-fsLR_bold.dtseries.nii"):
            write_file(Path(f"{stem}_{name}"), "x")
        confounds_path = write_file(Path(f"{stem}_desc-confounds_timeseries.tsv"), "x")
        assert [run for _, run in list_runs(fmriprep())] == ["task-rest_echo-1", "task-rest_echo-2"]
        (second,) = find_sources(fmriprep(runs="echo-2"))
        assert (second.run, second.confounds) == ("task-rest_echo-2", str(confounds_path))
        write_file(Path(f"{stem}_space-fsLR_bold.dtseries.nii"), "x")
        assert list_runs(fmriprep()) == [("sub-01", "task-rest")]

    def test_space_selection_on_real_file_names(self, fmriprep, tmp_path, real_data):
        for name in (real_data / "trees" / "fmriprep-21.txt").read_text().split():
            write_file(tmp_path / name, "x")

        def select_files(**overrides):
            settings = fmriprep(atlases="auto", **overrides)
            (source,) = find_sources(settings)
            names = [path.partition("task-pixar_")[2] for path in source.files]
            return names, select_default_atlases([source], settings)

        assert select_files()[0][0] == "space-fsLR_den-91k_bold.dtseries.nii"
        assert select_files()[1] == ["glasser"]
        assert select_files(space="fsaverage5")[0][1] == "hemi-R_space-fsaverage5_bold.func.gii"
        mni = "space-MNI152NLin2009cAsym_res-2_desc"
        volume = [
            f"{mni}-preproc_bold.nii.gz",
            f"{mni}-brain_mask.nii.gz",
            f"{mni}-preproc_bold.json",
        ]
        expected = ([*volume, "desc-confounds_timeseries.tsv"], ["schaefer200_tian"])
        assert select_files(space="MNI152NLin2009cAsym:res-2") == expected
        next(tmp_path.rglob("*.dtseries.nii")).unlink()
        assert select_files() == expected
        next(tmp_path.rglob(f"*{volume[0]}")).unlink()
        with pytest.raises(UserError, match=r"no series in an MNI space.*T1w, fsaverage5, native"):
            select_files()

    def test_error_for_a_directory_without_runs_lists_its_contents(self, fmriprep, tmp_path):
        write_file(tmp_path / "fmriprep/sub-01/func/a.nii", "x")
        with pytest.raises(UserError, match=r"It contains fmriprep; one file is .*func/a\.nii"):
            find_sources(fmriprep())

    def test_session_is_parsed_from_the_file_name(self, fmriprep, tmp_path):
        builders.write_fmriprep_tree(tmp_path, 2, ["ses-pre_task-rest"])
        assert find_sources(fmriprep())[0].session == "pre"
