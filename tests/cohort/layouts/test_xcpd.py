"""The xcpd layout, from its files to the checked table of runs."""

import json

import numpy as np
import pytest

from boldlens.cohort.discovery import find_sources
from tests import builders
from tests.builders import (
    FRAMES,
    build_glasser,
    draw_noise,
    make_settings,
    write_file,
    write_text_table,
)
from tests.cohort.layouts.discovered_runs import list_runs, read_first_recording


class TestXcpd:
    STEM = "sub-01/func/sub-01_task-rest"
    TSV = "space-fsLR_den-91k_seg-Glasser_stat-mean_timeseries.tsv"

    @pytest.fixture
    def xcpd(self, tmp_path):
        return lambda **overrides: make_settings(layout="xcpd", data_dir=tmp_path, **overrides)

    @pytest.mark.parametrize(
        "suffix",
        [
            "atlas-Glasser_den-91k_timeseries.tsv",
            "den-91k_seg-Glasser_stat-mean_timeseries.tsv",
            "atlas-Glasser_stat-mean_timeseries.tsv",
        ],
    )
    def test_file_names_of_all_versions_are_read(self, xcpd, tmp_path, suffix):
        builders.write_xcpd_tree(tmp_path, 2, suffix)
        run, source = read_first_recording(xcpd()), find_sources(xcpd())[0]
        assert np.array_equal(run.values, draw_noise(FRAMES, 360))
        assert (run.tr, source.filtered, run.regressors.shape[1]) == (2, True, 0)
        assert 0 < run.motion < 0.2

    def test_each_acquisition_counts_once(self, xcpd, tmp_path):
        builders.write_xcpd_tree(tmp_path, 2)
        write_file(tmp_path / f"{self.STEM}_{self.TSV}", "concatenated")
        write_file(tmp_path / f"{self.STEM}_run-1_{self.TSV[:-3]}ptseries.nii", "a copy")
        write_file(
            tmp_path / f"{self.STEM}_run-1_seg-Glasser_stat-pearsoncorrelation_relmat.tsv", "x"
        )
        assert list_runs(xcpd()) == [
            (subject, "task-rest_run-1") for subject in ("sub-01", "sub-02")
        ]
        assert find_sources(xcpd())[0].path.endswith(".tsv")

    def test_concatenated_file_is_not_selected_as_run_1(self, xcpd, tmp_path):
        builders.write_xcpd_tree(tmp_path, 2)
        (tmp_path / f"{self.STEM}_run-1_{self.TSV}").rename(
            tmp_path / f"{self.STEM}_run-2_{self.TSV}"
        )
        write_file(tmp_path / f"{self.STEM}_{self.TSV}", "concatenated")
        assert list_runs(xcpd(runs=1)) == [("sub-02", "task-rest_run-1")]

    def test_ptseries_is_read_without_a_tsv(self, xcpd, tmp_path):
        path = tmp_path / f"{self.STEM}_{self.TSV[:-3]}ptseries.nii"
        builders.write_ptseries(path, draw_noise(FRAMES, 360), build_glasser().names[::-1], tr=0.8)
        run = read_first_recording(xcpd())
        assert run.tr == 0.8
        assert np.allclose(run.values[:, ::-1], draw_noise(FRAMES, 360))

    def test_low_coverage_is_a_dead_region(self, xcpd, tmp_path):
        builders.write_xcpd_tree(tmp_path, 2)
        values = draw_noise(FRAMES, 360)
        values[:, 0] = np.nan
        write_text_table(
            tmp_path / f"{self.STEM}_run-1_{self.TSV}", values, builders.list_xcpd_names()
        )
        assert np.flatnonzero(read_first_recording(xcpd()).dead).tolist() == [0]

    def test_cut_and_interpolated_frames_are_censored(self, xcpd, tmp_path):
        builders.write_xcpd_tree(tmp_path, 2)
        path = tmp_path / f"{self.STEM}_run-1_outliers.tsv"
        write_text_table(path, [0] * 10 + [1] * 3 + [0] * 70, ["framewise_displacement"])
        assert list(map(len, read_first_recording(xcpd()).segments)) == [10, 70]
        write_text_table(path, [0] * 10 + [1] * 3 + [0] * 67, ["framewise_displacement"])
        run = read_first_recording(xcpd())
        assert run.frames.tolist() == [*range(10), *range(13, 80)]
        assert np.array_equal(run.values, draw_noise(FRAMES, 360)[run.frames])

    def test_filtered_displacement_is_preferred(self, xcpd, tmp_path):
        builders.write_xcpd_tree(tmp_path, 2)
        header = ["framewise_displacement", "framewise_displacement_filtered"]
        write_text_table(tmp_path / f"{self.STEM}_run-1_motion.tsv", [[0.6, 0.1]] * FRAMES, header)
        assert read_first_recording(xcpd()).motion == pytest.approx(0.1)

    @pytest.mark.parametrize(
        ("sidecar_fields", "filtered"),
        [
            ({"SoftwareFilters": {"Bandpass filter": {"Filter order": 2}}}, True),
            ({"SoftwareFilters": {"High-pass filter": {"Filter order": 2}}}, False),
            ({"SoftwareFilters": None}, False),
            ({"NuisanceParameters": "36P"}, False),
            ({}, True),
        ],
    )
    def test_filtered_flag_is_read_from_the_sidecar(self, xcpd, tmp_path, sidecar_fields, filtered):
        sidecar = next(builders.write_xcpd_tree(tmp_path, 2).glob("sub-01/**/*bold.json"))
        write_file(sidecar, json.dumps(sidecar_fields))
        assert find_sources(xcpd())[0].filtered == filtered

    def test_dense_series_is_used_for_atlases_without_a_table(self, xcpd, tmp_path):
        builders.write_xcpd_tree(tmp_path, 2)
        write_file(
            tmp_path / f"{self.STEM}_run-1_space-fsLR_den-91k_desc-denoised_bold.dtseries.nii", "x"
        )
        for atlases, expected in [
            ("auto", {("glasser", False)}),
            ("gordon", {("", True)}),
            ("glasser,gordon", {("glasser", False), ("gordon", True)}),
        ]:
            sources = find_sources(xcpd(atlases=atlases))
            readable = [source for source in sources if not source.fault]
            assert {(source.atlas, source.is_dense) for source in readable} == expected
            unread_subjects = [source.subject for source in sources if source.fault]
            assert unread_subjects == (["sub-02"] if atlases == "gordon" else [])

    def test_real_nifti_file_names_are_parsed(self, xcpd, tmp_path, real_data):
        for name in (real_data / "trees" / "xcpd-nifti.txt").read_text().split():
            if "." in name:
                write_file(tmp_path / name, "x")
        sources = find_sources(xcpd(atlases="auto", tasks="imagery"))
        assert [source.run for source in sources] == [f"task-imagery_run-0{n}" for n in (1, 2)]
        suffixes = [name.rsplit("_", 1)[1] for name in sources[0].files]
        assert suffixes == ["bold.nii.gz", "bold.json", "motion.tsv", "outliers.tsv"]
        assert sources[0].path.endswith("MNI152NLin6Asym_res-2_desc-denoised_bold.nii.gz")
