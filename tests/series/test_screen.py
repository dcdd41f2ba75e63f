import numpy as np
import pandas as pd
import pytest

from boldlens.cohort.source import Source
from boldlens.errors import UserError
from boldlens.series.parcellate import parcellate_source
from boldlens.series.recording import read_recording
from boldlens.series.screen import choose_common_timing, choose_window, screen_runs
from boldlens.series.tr import find_tr
from boldlens.study.exclusions import find_runs_shorter_than_window, tabulate_exclusion_counts
from tests.builders import build_glasser, draw_noise, make_settings, write_dtseries, write_file


def screen_synthetic_runs(settings=None, **overrides):
    """Screen 200 identical runs, after setting the first values of each column in `overrides`."""
    defaults = {"frames": 300.0, "tr": 2.0, "motion": 0.1, "dead_regions": 0.0, "reason": ""}
    table = pd.DataFrame({"subject": range(200), "run": "rest"} | defaults)
    for column, values in overrides.items():
        table.loc[: len(values) - 1, column] = values
    table["segments"] = [[int(frames)] for frames in table["frames"]]
    runs = screen_runs(table.to_dict("records"), 6, settings or make_settings()).assign(atlas="toy")
    usable_runs = runs[runs["reason"] == ""]
    return runs, choose_window(
        choose_common_timing(usable_runs), usable_runs, (settings or make_settings()).windows
    )


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ({"motion": [0.51, 0.5, np.nan]}, "motion: 0.51 mm"),
        ({"dead_regions": [4, 3]}, "dead regions: 4 of 6"),
        ({"frames": [74]}, "too short: 148 s"),
    ],
)
def test_threshold_excludes_only_violating_run(overrides, reason):
    first, *others = screen_synthetic_runs(**overrides)[0]["reason"]
    assert reason in first
    assert not any(others)


def test_null_threshold_excludes_nothing():
    assert not screen_synthetic_runs(make_settings(quality={"max_motion": None}), motion=[3])[0][
        "reason"
    ].any()


def test_window_is_longest_that_fits_99_percent_of_runs():
    runs, timing = screen_synthetic_runs(frames=[78] * 10, tr=[2.5] * 10)
    assert (timing.tr, timing.window, timing.step, runs["reason"].any()) == (2, 64, 32, False)
    assert screen_synthetic_runs(frames=[200] * 10)[1].window == 128


def test_region_with_low_coverage_is_dead(tmp_path):
    vertices = np.flatnonzero(build_glasser().vertices)
    values = draw_noise(8, len(vertices))
    values[:, np.flatnonzero(build_glasser().vertices[vertices] == 5)[10:]] = 0
    path = write_dtseries(tmp_path / "a.dtseries.nii", values, vertices=vertices)
    source = Source("s", "rest", "", str(path), denoised=True, filtered=False)
    run = read_recording(
        source, build_glasser(), make_settings(), *parcellate_source(source, [build_glasser()])
    )
    assert np.flatnonzero(run.dead).tolist() == np.flatnonzero(~run.values.any(0)).tolist() == [4]


def test_tr_source_precedence(tmp_path):
    sidecar = str(write_file(tmp_path / "a.json", '{"RepetitionTime": 0.8}'))

    def resolve_tr(header=None, setting=None, **source_fields):
        source = Source(
            "s", "rest", "", "a.dtseries.nii", True, False, usual_tr=0.72, **source_fields
        )
        return find_tr(source, header, make_settings(tr=setting))

    assert resolve_tr() == (0.72, "the data set's table")
    assert resolve_tr(0.8) == (0.8, "the CIFTI header")
    assert resolve_tr(0.8, sidecar=sidecar) == (0.8, "the sidecar")
    assert resolve_tr(0.8, 0.8, sidecar=sidecar) == (0.8, "the setting")
    with pytest.raises(UserError, match="by the sidecar, but 1 s by the CIFTI header"):
        resolve_tr(1, sidecar=sidecar)


def test_losses_are_counted_by_class_and_site():
    runs = screen_synthetic_runs(motion=[9, 9, 9], dead_regions=[0, 0, 0, 2])[0]
    subjects = pd.DataFrame({"subject": range(200), "class": ["a", "b"] * 100})
    table = tabulate_exclusion_counts(
        runs, subjects.assign(site=["x"] * 4 + ["y"] * 196)
    ).set_index("name")
    assert table["subjects_lost"].to_dict() == {"a": 2, "b": 1, "x": 3, "y": 0}
    assert table["runs_with_dead_regions"].to_dict() == {"a": 0, "b": 1, "x": 1, "y": 0}


def test_window_models_exclude_short_run_but_not_censored_run():
    runs, timing = screen_synthetic_runs(frames=[255, 256])
    runs.at[1, "segments"] = [32] * 8
    assert (timing.window, runs["reason"].any()) == (256, False)
    assert find_runs_shorter_than_window(runs, timing)["subject"].tolist() == [0]
