"""The halfpipe layout, on the files that HALFpipe wrote."""

import shutil

import numpy as np
import pytest

from boldlens.cohort.discovery import find_sources, select_default_atlases
from boldlens.errors import UserError
from boldlens.study.validation import build_study_atlas
from tests.builders import make_settings, write_file
from tests.inputs import read_source


def load_first_run(data_directory):
    settings = make_settings(layout="halfpipe", data_dir=data_directory, atlases="auto")
    sources = find_sources(settings)
    atlas = build_study_atlas(*select_default_atlases(sources, settings), sources, settings)
    return sources, atlas, read_source(sources[0], atlas)


def test_real_series_and_correlation_matrix_agree(tmp_path, real_data):
    sources, atlas, run = load_first_run(real_data / "halfpipe")
    actual = [(source.subject, source.filtered) for source in sources]
    assert actual == [("sub-10159", False), ("sub-10171", False)]
    assert (atlas.name, len(atlas), atlas.has_fslr_labels) == ("schaefer400", 434, False)
    assert (run.tr, run.motion) == (2, pytest.approx(0.162, abs=1e-3))
    file_values = np.loadtxt(sources[0].path)
    assert np.array_equal(run.dead, np.isnan(file_values).all(0))
    assert np.array_equal(run.values, np.nan_to_num(file_values))
    assert np.array_equal(run.dead, run.coverage < 0.5)

    matrix = next(real_data.glob("halfpipe/**/*correlation_matrix.tsv"))
    shutil.copyfile(matrix, write_file(tmp_path / "sub-10159/func/task-rest" / matrix.name, ""))
    has_signal = ~run.dead
    _, _, matrix_run = load_first_run(tmp_path)
    assert np.allclose(
        matrix_run.matrix[has_signal][:, has_signal], np.corrcoef(file_values.T[has_signal])
    )


def test_several_features_require_a_selection(tmp_path):
    for feature in ("gsr", "plain"):
        name = f"sub-01_ses-2_task-rest_feature-{feature}_atlas-mine_timeseries.tsv"
        write_file(tmp_path / "sub-01/ses-2/func/task-rest" / name, "x")
    overrides = {"layout": "halfpipe", "data_dir": tmp_path, "atlases": "mine"}
    with pytest.raises(UserError, match="the available features are gsr, plain"):
        find_sources(make_settings(**overrides))
    (source,) = find_sources(make_settings(**overrides, halfpipe={"feature": "Plain"}))
    assert (source.session, "feature-plain" in source.path) == ("2", True)
