"""Connectivity matrices of every kind and format give the same correlations."""

import numpy as np
import pandas as pd
import pytest
from nibabel.cifti2 import ParcelsAxis
from scipy.io import savemat

from boldlens.cohort.discovery import find_sources, select_default_atlases
from boldlens.errors import UserError
from boldlens.io.cifti import build_surface_axis, write_cifti
from boldlens.study.validation import build_study_atlas
from tests.builders import build_toy_atlas, draw_noise, make_settings, write_file
from tests.inputs import get_cached_settings, make_source, read_source

ATLAS = build_toy_atlas()
SERIES = (draw_noise(40, 6) + 0.6 * draw_noise(40, 1, seed=1)) * [2, 2.5, 3, 3.5, 4, 3]
R, EYE = np.corrcoef(SERIES.T), np.eye(6, dtype=bool)
Z = np.arctanh(np.where(EYE, 0, R))
NAMED = pd.DataFrame(R, ATLAS.names, ATLAS.names)


def read_matrix(path, **overrides):
    return read_source(make_source(path, listed_tr=None), ATLAS, get_cached_settings(**overrides))


def save_matrix(directory, matrix):
    np.savetxt(directory / "a.txt", matrix)
    return directory / "a.txt"


@pytest.mark.parametrize(
    ("matrix", "kind"),
    [
        (R, "auto"),
        (np.triu(R), "auto"),
        (np.where(np.tri(6), R, np.nan), "auto"),
        (np.cov(SERIES.T), "auto"),
        (np.cov(SERIES.T) / 1e8, "auto"),
        (R * 39 / 40, "auto"),
        (np.where(EYE, np.inf, Z), "auto"),
        (Z + np.diag([np.inf, 18.7, 18.4, np.inf, 18.7, 18.0]), "auto"),
        (np.where(EYE, np.arctanh(0.999), Z), "auto"),
        (np.where(EYE, np.nan, Z), "fisher_z"),
        (np.where(EYE, 1, Z), "fisher_z"),
        (np.where(EYE, 0, R), "correlation"),
    ],
)
def test_every_kind_converts_to_pearson_correlation(tmp_path, matrix, kind):
    run = read_matrix(save_matrix(tmp_path, matrix), matrix_kind=kind)
    assert np.allclose(run.matrix, R)
    assert (run.values, len(run.frames), np.isnan(run.tr), run.dead.any()) == (None, 0, True, False)


def test_every_format_yields_same_matrix(tmp_path):
    reversed_table = NAMED.iloc[::-1, ::-1]
    np.save(tmp_path / "a.npy", R.astype(np.float32))
    savemat(
        tmp_path / "a.mat",
        {"R": reversed_table.to_numpy(), "names": reversed_table.index.to_numpy(object)},
    )
    reversed_table.to_excel(tmp_path / "a.xlsx")
    write_file(tmp_path / "both.csv", reversed_table.to_csv(sep=";", decimal=","))
    write_file(tmp_path / "columns moved.csv", NAMED.iloc[:, ::-1].to_csv())
    write_file(tmp_path / "header.csv", reversed_table.to_csv(index=False))
    write_file(tmp_path / "index.csv", reversed_table.to_csv(header=False))
    write_file(tmp_path / "numbers.csv", pd.DataFrame(R).to_csv())
    write_file(tmp_path / "lower.csv", NAMED.where(np.tri(6) > 0).to_csv())
    write_file(
        tmp_path / "upper.csv", NAMED.where(np.tri(6).T > 0).to_csv(index=False, header=False)
    )
    brain_models = [build_surface_axis(np.array([index, 40_000 + index])) for index in range(6)]
    parcels = ParcelsAxis.from_brain_models(
        list(zip(reversed_table.index, brain_models, strict=True))
    )
    write_cifti(tmp_path / "a.pconn.nii", reversed_table.to_numpy(), parcels, parcels)
    for path in tmp_path.iterdir():
        assert np.allclose(read_matrix(path).matrix, R, atol=1e-6), path.name


@pytest.mark.parametrize(("missing_value", "diagonal_value"), [(np.nan, np.nan), (0, 0), (0, 1)])
def test_dead_region_is_zero(tmp_path, missing_value, diagonal_value):
    matrix, expected = R.copy(), R.copy()
    matrix[0] = matrix[:, 0] = missing_value
    matrix[0, 0] = diagonal_value
    expected[0] = expected[:, 0] = 0
    run = read_matrix(save_matrix(tmp_path, matrix))
    assert np.allclose(run.matrix, expected)
    assert run.dead.tolist() == [True] + [False] * 5


@pytest.mark.parametrize(
    ("matrix", "kind", "message"),
    [
        (Z, "auto", "Set `matrix_kind` to correlation or fisher_z"),
        (np.abs(Z) * 900, "auto", "do not fit a correlation, Fisher z or covariance"),
        (Z - 0.3 * EYE, "auto", "cannot infer the kind of matrix"),
        (np.cov(SERIES.T), "correlation", "do not fit a correlation matrix"),
        (R + 0.2 * np.tri(6, k=-1), "auto", "not symmetric"),
        (R[:5], "auto", "begins as a connectivity matrix, but has 5 rows"),
        (R[:5, :5], "auto", "5 regions, which does not fit"),
        (np.where(np.isclose(R, R[0, 1]), np.nan, R), "auto", "connections are missing"),
    ],
)
def test_invalid_matrix_raises(tmp_path, matrix, kind, message):
    with pytest.raises(UserError, match=message):
        read_matrix(save_matrix(tmp_path, matrix), matrix_kind=kind)


def test_pixar_matrices_require_only_pattern(tmp_path, real_data):
    with np.load(real_data / "pixar" / "basc64_edges.npz") as archive:
        subjects, edges = archive["participant_id"][::10], archive["edges"][::10]
    lower = np.tril_indices(64, -1)
    subjects, edges = np.sort(subjects), edges[np.argsort(subjects)]
    for subject, subject_edges in zip(subjects, edges, strict=True):
        matrix = np.eye(64)
        matrix[lower] = matrix.T[lower] = subject_edges
        np.savetxt(tmp_path / f"{subject}.csv", matrix, delimiter=",")
    settings = make_settings(data_dir=tmp_path, pattern="{subject}.csv", atlases="auto")
    sources = find_sources(settings)
    atlas = build_study_atlas(*select_default_atlases(sources, settings), sources, settings)
    assert np.allclose([read_source(source, atlas).matrix[lower] for source in sources], edges)


def test_matrix_kind_overrides_diagonal(tmp_path):
    path = save_matrix(tmp_path, np.where(EYE, np.linspace(0.5, 0.75, 6), R))
    assert np.allclose(read_matrix(path, matrix_kind="correlation").matrix, R)
    with pytest.raises(UserError, match="cannot infer the kind of matrix"):
        read_matrix(path)
    assert read_matrix(save_matrix(tmp_path, np.cov(SERIES.T))).matrix_kind == "covariance"


def test_matrix_kind_rejects_time_series(tmp_path):
    with pytest.raises(UserError, match="40 x 6 values is not a symmetric matrix"):
        read_matrix(save_matrix(tmp_path, SERIES), matrix_kind="correlation")


@pytest.mark.parametrize("kind", ["auto", "fisher_z"])
def test_z_scores_are_rejected(tmp_path, kind):
    with pytest.raises(UserError, match=r"exceed 0\.98, which is implausible"):
        read_matrix(
            save_matrix(tmp_path, np.where(EYE, 15, Z * np.sqrt(200 - 3))), matrix_kind=kind
        )


@pytest.mark.parametrize("labels", [range(6), range(1, 7), ATLAS.names])
@pytest.mark.parametrize("mask", [np.tri(6, k=-1), np.tri(6, k=-1).T, np.tri(6), np.ones((6, 6))])
@pytest.mark.parametrize("options", [{"header": False, "index": False, "sep": "\t"}, {}])
def test_edge_list_equals_its_matrix(tmp_path, labels, mask, options):
    rows = [(labels[i], labels[j], R[i, j]) for i, j in np.argwhere(mask)]
    edges = pd.DataFrame(rows, columns=["source", "target", "r"])
    path = write_file(tmp_path / "a.txt", edges.to_csv(**options))
    assert np.allclose(read_matrix(path, matrix_kind="correlation").matrix, R)
    with pytest.raises(UserError, match="does not list each pair once"):
        read_matrix(
            write_file(path, edges[edges["r"].round(6) != R[2, 3].round(6)].to_csv(**options))
        )


@pytest.mark.parametrize("count", [3, 6])
def test_stack_index_selects_matrix(tmp_path, count):
    stack = np.array([np.corrcoef(draw_noise(40, 6, seed=seed).T) for seed in range(count)])
    np.save(tmp_path / "a.npy", stack)
    savemat(tmp_path / "a.mat", {"r": stack.T})
    for path in tmp_path / "a.npy", tmp_path / "a.mat":
        assert np.allclose(read_source(make_source(path, stack_index=2), ATLAS).matrix, stack[1])
        with pytest.raises(UserError, match=f"has {count} matrices.*`stack_index`"):
            read_matrix(path)


def test_conn_targets_that_are_not_sources_are_dropped(tmp_path):
    values = np.hstack([np.where(EYE, np.nan, Z), draw_noise(6, 2)])
    names = np.array([*ATLAS.names, "extra 1", "extra 2"], object)
    variables = {"names": names[:6], "names2": names, "SE": np.ones((6, 8))}
    savemat(tmp_path / "one.mat", variables | {"Z": values})
    savemat(tmp_path / "all.mat", variables | {"Z": np.dstack([0.5 * values, values])})
    assert np.allclose(read_matrix(tmp_path / "one.mat").matrix, R)
    assert np.allclose(
        read_source(make_source(tmp_path / "all.mat", stack_index=2), ATLAS).matrix, R
    )


def test_afni_netcc_yields_correlations(tmp_path):
    blocks = [pd.DataFrame(m).to_csv(sep="\t", index=False, header=False) for m in (R, Z)]
    header = "# 6  # Number of network ROIs\n# 2  # Number of netcc matrices\n  1\t2\t3\t4\t5\t6\n"
    path = write_file(tmp_path / "a.netcc", f"{header}# CC\n{blocks[0]}# FZ\n{blocks[1]}")
    assert np.allclose(read_matrix(path).matrix, R)


@pytest.mark.parametrize("columns", [["i", "j", "r", "p"], ["r", "i", "j"], ["i", "j", "r", "id"]])
def test_edge_list_may_have_other_columns_and_any_order(tmp_path, columns):
    first, second = np.triu_indices(6, 1)
    edges = pd.DataFrame({"i": first, "j": second, "r": R[first, second], "p": 0.01, "id": "s1"})
    path = write_file(
        tmp_path / "a.csv", "Title\n" + edges.sort_values("r")[columns].to_csv(index=False)
    )
    assert np.allclose(read_matrix(path, matrix_kind="correlation").matrix, R)


def test_conn_series_are_read_from_their_cells(tmp_path):
    cells = np.empty(6, object)
    cells[:] = [np.column_stack([column, -column]) for column in SERIES.T]
    savemat(tmp_path / "a.mat", {"data": cells, "names": np.array(ATLAS.names, object)})
    assert np.allclose(read_source(make_source(tmp_path / "a.mat"), ATLAS).values, SERIES)
