"""Confounds and censored frames, against nilearn."""

import shutil

import numpy as np
import pandas as pd
import pytest
from nilearn import signal
from nilearn.interfaces.fmriprep import load_confounds_strategy

from boldlens.cohort.discovery import find_sources
from boldlens.errors import UserError
from boldlens.series.clean import clean_signals, zscore
from tests.builders import (
    build_toy_atlas,
    draw_noise,
    make_confound_table,
    make_settings,
    write_file,
    write_text_table,
)
from tests.inputs import (
    build_custom_atlas,
    make_quadrant_labels,
    make_source,
    read_source,
    simulate_bold,
    write_volume,
)


@pytest.fixture
def real_run(tmp_path, real_data):
    """A small volume beside a real table of confounds."""
    func_directory = tmp_path / "sub-10159" / "func"
    series = func_directory / "sub-10159_task-rest_space-MNI152NLin6Asym_desc-preproc_bold.nii.gz"
    write_volume(series, simulate_bold(152))
    for path in (real_data / "halfpipe/derivatives/fmriprep/sub-10159/func").iterdir():
        shutil.copyfile(path, func_directory / path.name)
    atlas = build_custom_atlas(write_volume(tmp_path / "atlas.nii", make_quadrant_labels()))

    def read_run(**cleaning):
        settings = make_settings(layout="fmriprep", data_dir=tmp_path, tr=2, cleaning=cleaning)
        return read_source(find_sources(settings)[0], atlas, settings), settings.cleaning

    return series, read_run


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("gsr", [False, True])
@pytest.mark.parametrize("name", ["simple", "scrubbing", "compcor"])
def test_each_strategy_equals_nilearn(real_run, name, gsr):
    series, read_run = real_run
    strategy = f"{name}+gsr" if gsr else name
    run, cleaning = read_run(strategy=strategy, detrend=False, harmonics=0, band=None)
    options = {"global_signal": "basic"} if gsr else {}
    confounds, sample_mask = load_confounds_strategy(str(series), name, **options)
    assert ("global_signal" in confounds, len(run.frames) < 152) == (gsr, name == "scrubbing")
    raw = read_run(confounds=[])[0].values
    expected = signal.clean(
        raw, confounds=confounds, sample_mask=sample_mask, detrend=False, standardize=None
    )
    actual, _ = clean_signals(run.values, run.tr, cleaning, run.regressors, run.frames)
    assert np.abs(actual - zscore(expected)).max() < 1e-6


def test_strategy_reports_missing_inputs(real_run):
    series, read_run = real_run
    next(series.parent.glob("*.json")).unlink()
    with pytest.raises(UserError, match=r"timeseries\.json: the file is missing"):
        read_run(strategy="compcor")
    table = make_confound_table(152).drop(columns="csf")
    write_text_table(next(series.parent.glob("*.tsv")), table, table.columns)
    with pytest.raises(UserError, match=r"nilearn's strategy simple cannot be applied.*csf"):
        read_run(strategy="simple")


def test_wildcards_select_columns_and_outlier_columns_censor(real_run):
    series, read_run = real_run
    table = pd.read_csv(next(series.parent.glob("*.tsv")), sep="\t")
    run, _ = read_run(
        confounds=["trans_?", "a_comp_cor_0[0-4]", "trans_x", "motion_outlier*", "cosine*"]
    )
    is_retained = table.filter(like="motion_outlier").sum(axis=1) == 0
    names = ["trans_x", "trans_y", "trans_z", *(f"a_comp_cor_0{index}" for index in range(5))]
    assert run.frames.tolist() == table.index[is_retained].tolist()
    assert np.allclose(
        run.regressors, table.loc[is_retained, [*names, *table.filter(like="cosine")]]
    )
    with pytest.raises(UserError, match=r"no column 'acompcor\*'"):
        read_run(confounds=["acompcor*"])
    with pytest.raises(UserError, match="would leave no signal"):
        read_run(confounds=["*"])


@pytest.mark.filterwarnings("error")
def test_rows_of_zeros_are_censored_and_an_infinite_region_is_dead(tmp_path):
    values = draw_noise(20, 6)
    values[5:9], values[[0, 12], 0] = 0, np.inf
    path = write_file(
        tmp_path / "a.1D", pd.DataFrame(values).to_csv(sep=" ", index=False, header=False)
    )
    run = read_source(make_source(path), build_toy_atlas())
    assert run.frames.tolist() == [*range(5), *range(9, 20)]
    assert run.dead.tolist() == [True] + [False] * 5
