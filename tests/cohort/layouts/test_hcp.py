"""The hcp layout, from its files to the checked table of runs."""

from pathlib import Path

import numpy as np
import pytest

from boldlens.cohort.discovery import find_sources
from boldlens.errors import UserError
from tests import builders
from tests.builders import draw_noise, make_settings, validate_settings, write_file, write_hcp_run
from tests.cohort.layouts.discovered_runs import list_runs, read_first_recording


class TestHcp:
    @pytest.fixture
    def hcp(self, tmp_path):
        return lambda **overrides: make_settings(
            layout="hcp", data_dir=tmp_path, label="Gender", **overrides
        )

    def test_families_come_from_the_restricted_table(self, hcp, tmp_path):
        builders.write_hcp_tree(tmp_path)
        validated = validate_settings(hcp())
        assert validated.cohort.grouped_by == "Family_ID"
        assert validated.folds["fold"][0] == validated.folds["fold"][1]
        assert set(validated.runs["tr_source"]) == {"the CIFTI header"}

    def test_missing_family_column_raises_and_suggests_both_fixes(self, hcp, tmp_path):
        (builders.write_hcp_tree(tmp_path) / "RESTRICTED.csv").unlink()
        for overrides in ({}, {"groups": None}):
            with pytest.raises(UserError, match=r"restricted table.*`groups: none`"):
                validate_settings(hcp(**overrides))
        assert len(validate_settings(hcp(groups="none", seeds=1)).folds) == 12

    def test_subjects_whose_series_were_not_downloaded_count_as_lost(self, hcp, tmp_path):
        for path in sorted(builders.write_hcp_tree(tmp_path).rglob("*.dtseries.nii"))[:2]:
            path.unlink()
        with pytest.raises(UserError, match=r"2 of 12 subjects would be excluded.*\n.*is missing"):
            validate_settings(hcp())

    def test_tasks_sessions_and_runs_filter_the_sources(self, hcp, tmp_path):
        names = ["rfMRI_REST1_7T_PA", "rfMRI_REST1_LR", "rfMRI_REST2_RL", "tfMRI_MOVIE1_7T_AP"]
        for run in [*names, "tfMRI_WM_LR"]:
            write_hcp_run(tmp_path, "100206", run)
        for overrides, expected_indices in [
            ({}, [1, 2]),
            ({"tasks": ["rest7t", "movie7t"]}, [0, 3]),
            ({"sessions": 2}, [2]),
            ({"runs": ["REST1_LR", "tfMRI_MOVIE1_7T_AP"]}, [1, 3]),
        ]:
            runs = [run for _, run in list_runs(hcp(**overrides))]
            assert runs == [names[index] for index in expected_indices]

        with pytest.raises(UserError, match="`runs` names 'REST3_RL', which no run has"):
            find_sources(hcp(runs=["REST1_LR", "REST3_RL"]))

    def test_the_2025_release_unpacks_deeper_and_has_concatenated_runs(self, hcp, tmp_path):
        for run in ("rfMRI_REST1_LR", "rfMRI_REST"):
            write_hcp_run(tmp_path / "100206_Rest3TRecommended", "100206", run, "2025")
        assert list_runs(hcp()) == [("100206", "rfMRI_REST1_LR")]

    def test_releases_are_never_mixed(self, hcp, tmp_path):
        write_hcp_run(tmp_path, "100206")
        write_hcp_run(tmp_path, "100307", release="2025")
        with pytest.raises(UserError, match="must not be mixed"):
            find_sources(hcp())
        sources = find_sources(hcp(hcp={"release": 2025}))
        exists = {source.subject: Path(source.path).exists() for source in sources}
        assert exists == {"100206": False, "100307": True}  # the first counts as lost

    def test_error_for_1_6_mm_files_names_the_expected_suffix(self, hcp, tmp_path):
        write_hcp_run(tmp_path, "100206", release="_Atlas_1.6mm_MSMAll_hp2000_clean.dtseries.nii")
        with pytest.raises(UserError, match=r"_Atlas_MSMAll_hp2000_clean\.dtseries\.nii.*2 mm"):
            find_sources(hcp())

    def test_missing_runs_are_skipped_and_short_or_truncated_runs_are_excluded(self, hcp, tmp_path):
        builders.write_hcp_tree(tmp_path, runs=["rfMRI_REST1_LR", "rfMRI_REST1_RL"])
        write_hcp_run(tmp_path, "100206").unlink()
        write_hcp_run(tmp_path, "100207", values=draw_noise(15, 360))
        truncated = write_hcp_run(tmp_path, "100208")
        truncated.write_bytes(truncated.read_bytes()[:-4])
        runs = validate_settings(hcp()).runs
        short_reason, truncated_reason = runs["reason"][runs["reason"] != ""]
        assert len(runs) == 23
        assert "too short" in short_reason
        assert "truncated" in truncated_reason

    def test_rotations_are_in_degrees_and_the_file_may_be_absent(self, hcp, tmp_path):
        series_path = write_hcp_run(tmp_path, "100206", values=draw_noise(2, 360))
        path = series_path.with_name("Movement_Regressors.txt")
        assert read_first_recording(hcp()).motion is None
        write_file(path, "  0.0" * 12 + "\n  0.1  0.0  0.0  1.0  0.0  0.0" + "  9.0" * 6 + " \n")
        assert read_first_recording(hcp()).motion == pytest.approx(0.1 + 50 * np.pi / 180)
        write_hcp_run(tmp_path, "100206")
        with pytest.raises(UserError, match="describes 2 frames, but the series has 80"):
            read_first_recording(hcp())

    def test_relative_rms_is_the_fallback_for_movement_regressors(self, hcp, tmp_path):
        run_directory = write_hcp_run(tmp_path, "100206", values=draw_noise(4, 360)).parent
        write_file(run_directory / "Movement_RelativeRMS_mean.txt", "0.07\n")
        assert read_first_recording(hcp()).motion == 0.07
        for first_frame in ("0\n", ""):
            write_file(run_directory / "Movement_RelativeRMS.txt", f"{first_frame}0.1\n0.2\n0.6\n")
            assert read_first_recording(hcp()).motion == pytest.approx(0.3)
        write_file(run_directory / "Movement_Regressors.txt", ("  0.0" * 12 + "\n") * 4)
        assert read_first_recording(hcp()).motion == 0
