"""Which columns of a region table are regions, and in what order."""

import numpy as np
import pandas as pd
import pytest

from boldlens.errors import UserError
from boldlens.series.align import align_region_table
from boldlens.series.region_tables import read_region_table
from boldlens.study.validation import build_study_atlas
from tests.builders import build_toy_atlas, draw_noise, make_settings, write_file, write_text_table
from tests.inputs import make_source

ATLAS, SERIES = build_toy_atlas(8), draw_noise(20, 8)


def read_values(path, **overrides):
    return align_region_table(
        read_region_table(path), ATLAS, make_settings(**overrides), path
    ).values


def test_partial_reordering_requires_join_regions_by(tmp_path):
    order = [0, 1, 3, 2, 4, 5, 6, 7]
    path = write_text_table(tmp_path / "a.tsv", SERIES, ATLAS.names[order])
    with pytest.raises(UserError, match=r"except for area d, area c.*`join_regions_by"):
        read_values(path)
    assert np.array_equal(read_values(path, join_regions_by="position"), SERIES)
    assert np.array_equal(read_values(path, join_regions_by="name"), SERIES[:, order])


@pytest.mark.parametrize("names", [list(ATLAS.names), [f"ROI_{key}" for key in range(1, 9)]])
def test_global_signal_is_reported_and_can_be_dropped(tmp_path, names):
    table = pd.DataFrame(SERIES, columns=names).assign(GlobSig=SERIES.mean(1))
    path = write_file(tmp_path / "a.csv", table.to_csv(index=False))
    with pytest.raises(UserError, match=r"`drop_columns: \[GlobSig\]`"):
        read_values(path)
    with pytest.raises(UserError, match=r"`drop_columns: \[GlobSig\]`"):
        build_study_atlas("regions", [make_source(path, atlas="regions")], make_settings())
    assert np.array_equal(read_values(path, drop_columns=["glob*"]), SERIES)
    assert np.array_equal(
        read_values(write_file(path, table.T.to_csv()), drop_columns="GlobSig"), SERIES
    )
    matrix = read_values(write_file(path, table.corr().to_csv()), drop_columns="GlobSig")
    assert np.allclose(matrix, np.corrcoef(SERIES.T))


def test_unlabeled_column_is_dropped_by_position(tmp_path):
    path = write_text_table(tmp_path / "a.tsv", np.hstack([SERIES, draw_noise(20, 1)]))
    assert np.array_equal(read_values(path, drop_columns=[9]), SERIES)


@pytest.mark.parametrize(
    "first_row", [[-0.6, -0.5, -0.4, -0.3], [0.1, 0.2, 0.3, 0.4], [-2, -1, 0, 1]]
)
def test_evenly_spaced_first_frame_is_not_a_header(tmp_path, first_row):
    values = np.vstack([first_row, SERIES[:, :4]])
    path = write_text_table(tmp_path / "a.tsv", values, [f"ROI_{key}" for key in range(1, 5)])
    assert np.array_equal(read_region_table(path).values, values)
