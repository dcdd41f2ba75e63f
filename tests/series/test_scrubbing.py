"""Censoring by displacement, derived confounds, and the degrees of freedom that cleaning leaves."""

import numpy as np
import pytest

from boldlens.cohort.discovery import find_sources
from boldlens.errors import UserError
from tests.builders import (
    build_toy_atlas,
    draw_noise,
    make_confound_table,
    make_settings,
    write_file,
    write_text_table,
)
from tests.inputs import make_source, read_source

DISPLACEMENTS = np.where(np.isin(np.arange(40), [5, 6, 20]), 0.9, 0.1)


@pytest.fixture
def read_run(tmp_path):
    def read_with_confounds(table, **cleaning):
        series = write_text_table(tmp_path / "series.tsv", draw_noise(len(table), 6))
        confounds = write_text_table(tmp_path / "confounds.tsv", table, table.columns)
        source = make_source(series, confounds=str(confounds), denoised=False)
        return read_source(source, build_toy_atlas(), make_settings(cleaning=cleaning))

    return read_with_confounds


@pytest.mark.parametrize("first_lines", [[], ["0"], ["FD", "n/a"], ["# by AFNI", "0.05"]])
def test_displacement_file_censors_frames(tmp_path, first_lines):
    write_text_table(tmp_path / "s1" / "series.tsv", draw_noise(40, 6))
    write_file(tmp_path / "s1" / "fd.1D", "\n".join([*first_lines, *map(str, DISPLACEMENTS[1:])]))
    settings = make_settings(
        data_dir=tmp_path,
        pattern="{subject}/series.tsv",
        displacement_pattern="{subject}/fd.1D",
        tr=2,
        cleaning={"max_displacement": 0.5},
    )
    recording = read_source(find_sources(settings)[0], build_toy_atlas(), settings)
    assert sorted(set(range(40)) - set(recording.frames)) == [5, 6, 20]
    assert recording.motion == pytest.approx(DISPLACEMENTS[1:].mean())


def test_confounds_table_provides_displacement(read_run):
    table = make_confound_table(40).assign(framewise_displacement=DISPLACEMENTS)
    assert len(read_run(table, max_displacement=0.5).frames) == 37


def test_scrubbing_requires_displacement_per_frame(tmp_path):
    path = write_text_table(tmp_path / "a.tsv", draw_noise(40, 6))
    settings = make_settings(cleaning={"max_displacement": 1})
    with pytest.raises(UserError, match="needs each frame's displacement"):
        read_source(make_source(path, motion=0.1), build_toy_atlas(), settings)
    short = make_source(path, displacement=str(write_file(tmp_path / "fd.txt", "0.1\n" * 30)))
    with pytest.raises(UserError, match="40 frames, but 31 displacements"):
        read_source(short, build_toy_atlas(), settings)


def test_absent_derivatives_are_computed(read_run):
    table = make_confound_table(80)
    without_derivatives = table.drop(columns=table.filter(like="derivative").columns)
    assert np.allclose(read_run(without_derivatives).regressors, read_run(table).regressors)


def test_band_limits_the_degrees_of_freedom(read_run):
    table = make_confound_table(60)
    assert read_run(table).regressors.shape == (60, 14)
    with pytest.raises(UserError, match=r"17 degrees of freedom after `cleaning\.band`, so 14"):
        read_run(table, band=[0.01, 0.08])


def test_fully_scrubbed_run_raises(read_run):
    table = make_confound_table(80).assign(std_dvars=4.0, cosine00=np.cos(np.linspace(0, 3, 80)))
    with pytest.raises(UserError, match="no frame remains: scrubbing censors all 80"):
        read_run(table, strategy="scrubbing")
