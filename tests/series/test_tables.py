"""Region tables in the layouts that common tools write."""

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from boldlens.atlases.build import build_atlas_without_geometry
from boldlens.errors import UserError
from boldlens.series.align import list_table_regions
from boldlens.series.region_tables import read_region_table
from tests.builders import build_toy_atlas, draw_noise, write_file, write_ptseries, write_text_table
from tests.inputs import get_cached_settings, read_aligned_table, read_aligned_values

ATLAS, VALUES = build_toy_atlas(), draw_noise(20, 6)
NAMED, UNNAMED = pd.DataFrame(VALUES, columns=ATLAS.names), pd.DataFrame(VALUES)
PLAIN_CSV = NAMED.to_csv(index=False)
PLAIN_TSV = UNNAMED.to_csv(index=False, header=False, sep="\t")
TIMED = NAMED.set_axis(pd.Index(0.72 * np.arange(20), name="time"))


LAYOUTS = {
    "clean": PLAIN_CSV,
    "bom and crlf": "\ufeff" + PLAIN_CSV.replace("\n", "\r\n"),
    "tabs": PLAIN_CSV.replace(",", "\t"),
    "decimal commas": NAMED.to_csv(index=False, sep=";", decimal=","),
    "decimal commas in quotes": NAMED.to_csv(index=False, decimal=","),
    "blank lines": PLAIN_CSV.replace("\n", "\n\n", 3) + "\n\n",
    "blank rows around": ",,,,,\n" + PLAIN_CSV.replace("\n", "\n,,,,,\n", 1) + ",,,,,\n" * 3,
    "blank rows between indexed ones": NAMED.to_csv().replace("\n", "\n,,,,,,\n", 3),
    "title": "Subject 1, rest\n\n" + PLAIN_CSV,
    "padded title": "Subject 1,,,,,\n" + PLAIN_CSV,
    "title without header": "Subject 1\n" + UNNAMED.to_csv(index=False, header=False),
    "comments": "# made on Monday\n# by hand\n"
    + UNNAMED.to_csv(index=False, header=False, sep=" "),
    "case and spaces": PLAIN_CSV.upper().replace(",", " , "),
    "separator ends each row": PLAIN_CSV.replace("\n", ",\n"),
    "other column order": NAMED.iloc[:, ::-1].to_csv(index=False),
    "no header": UNNAMED.to_csv(index=False, header=False),
    "aligned columns": UNNAMED.to_string(index=False, header=False),
    "pandas index": NAMED.to_csv(),
    "pandas numbers": UNNAMED.to_csv(index=False),
    "pandas numbers and index": UNNAMED.to_csv(),
    "index without header": UNNAMED.to_csv(header=False),
    "time column": TIMED.to_csv(),
    "time column without header": TIMED.to_csv(header=False),
    "time last, subject first": TIMED.reset_index()
    .round(1)[["time"]]
    .join(NAMED)
    .iloc[:, ::-1]
    .assign(subject=7)
    .iloc[:, ::-1]
    .to_csv(),
    "subject as text": NAMED.set_axis(["sub-01"] * 20).to_csv(),
    "R": NAMED.set_axis(range(1, 21)).to_csv(index_label=False, sep=" "),
    "R without names": UNNAMED.rename(columns=lambda index: f"V{index + 1}").to_csv(index=False),
    "R with dots": PLAIN_CSV.replace("area ", "area."),
    "transposed": UNNAMED.T.to_csv(index=False, header=False),
    "transposed with names": NAMED.T.iloc[::-1].to_csv(),
    "transposed with names alone": NAMED.T.to_csv(header=False),
    "transposed with times": TIMED.T.to_csv(),
    "transposed with titled keys": UNNAMED.T.set_axis(pd.Index(range(1, 7), name="ROI")).to_csv(),
    "transposed with numbered frames": UNNAMED.T.add_prefix("t").to_csv(index=False),
    "transposed with its time column": TIMED.reset_index().T.to_csv(header=False),
    "3dROIstats -quiet": "".join(f"\t{line}\n" for line in PLAIN_TSV.splitlines()),
    "3dROIstats": UNNAMED.rename(columns=lambda index: f"Mean_{index + 1}  ")
    .set_axis(pd.MultiIndex.from_tuples([("a.nii", f"{index}[?]") for index in range(20)]))
    .to_csv(sep="\t", index_label=["File", "Sub-brick"]),
    "blank columns on both sides": "".join(f",,{line},,\n" for line in PLAIN_CSV.splitlines()),
    "index that starts later": UNNAMED.set_axis(range(5, 25)).to_csv(),
    "clock times": NAMED.set_axis([f"00:{2 * index:02d}" for index in range(20)]).to_csv(),
    "run column": NAMED.assign(run="rest").to_csv(index=False),
    "background": NAMED.assign(Background=0.5).to_csv(index=False),
    "background as key 0": pd.DataFrame(np.c_[draw_noise(20), VALUES]).to_csv(index=False),
    "bytes": NAMED.rename(columns=lambda name: str(name.encode())).to_csv(index=False),
    "common prefix": NAMED.add_prefix("atlas.").to_csv(index=False),
    "words swapped": NAMED.rename(columns=lambda name: f"{name[-1]}_area").to_csv(index=False),
    "numpy's header": "# " + PLAIN_CSV,
    "row of units": PLAIN_CSV.replace("\n", "\nau,au,au,au,au,au\n", 1),
    "keys as floats": ",".join(f"{key:e}" for key in range(1, 7))
    + "\n"
    + PLAIN_CSV.partition("\n")[2],
    "keys after the atlas's name": UNNAMED.rename(columns=lambda index: f"Toy_{index + 1}")
    .iloc[:, ::-1]
    .to_csv(index=False),
    "transposed with networks": NAMED.T.set_axis(
        pd.MultiIndex.from_arrays([["Visual", "Motor"] * 3, ATLAS.names])
    ).to_csv(header=False),
    "minus signs": PLAIN_CSV.replace("-", "\u2212"),
    "keys": "#1\t#2\t#3\t#4\t#5\t#6\n" + UNNAMED.to_csv(index=False, header=False, sep="\t"),
    "keys in another order": UNNAMED.rename(columns=lambda index: index + 1)
    .iloc[:, ::-1]
    .to_csv(index=False),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_yields_same_series(tmp_path, layout):
    assert np.array_equal(
        read_aligned_values(write_file(tmp_path / "a.txt", LAYOUTS[layout])), VALUES
    )


@pytest.mark.parametrize("table", [NAMED, TIMED], ids=["frames", "times"])
def test_skipped_index_values_mark_censored_frames(tmp_path, table):
    path = write_file(tmp_path / "a.csv", table.drop(table.index[5:8]).to_csv())
    assert read_aligned_table(path).frames.tolist() == [*range(5), *range(8, 20)]


@pytest.mark.parametrize("missing_text", ["", "n/a"])
def test_frame_of_missing_values_is_preserved(tmp_path, missing_text):
    table = NAMED.copy()
    table.iloc[5:8] = np.nan
    actual = read_aligned_values(
        write_file(tmp_path / "a.csv", table.to_csv(index=False, na_rep=missing_text))
    )
    assert np.array_equal(actual, table, equal_nan=True)


@pytest.mark.parametrize("header", [False, True])
@pytest.mark.parametrize(
    "triangle_mask", [np.tri(6, k=-1), np.tri(6, k=-1).T], ids=["lower", "upper"]
)
def test_triangle_with_blank_diagonal_is_a_matrix(tmp_path, header, triangle_mask):
    matrix = np.corrcoef(VALUES.T)
    table = pd.DataFrame(np.where(triangle_mask, matrix, np.nan), columns=ATLAS.names)
    actual = read_aligned_table(
        write_file(tmp_path / "a.csv", table.to_csv(index=False, header=header))
    )
    assert actual.frames is None
    assert np.where(np.eye(6), 1, actual.values) == pytest.approx(matrix)


@pytest.mark.parametrize("header", [False, True])
@pytest.mark.parametrize("dead", [[0], [2], [5], [0, 5]])
def test_matrix_preserves_blank_rows_of_dead_regions(tmp_path, header, dead):
    matrix = np.corrcoef(VALUES.T)
    matrix[dead] = matrix[:, dead] = np.nan
    text = pd.DataFrame(matrix, columns=ATLAS.names).to_csv(index=False, header=header)
    actual = read_aligned_table(write_file(tmp_path / "a.csv", text))
    assert actual.frames is None
    assert np.array_equal(actual.values, matrix, equal_nan=True)


@pytest.mark.parametrize("name", ["TP", "SUB", "TR"])
def test_region_named_like_an_index_is_retained_and_background_is_dropped(tmp_path, name):
    names = ["V1", "MT", name, "FEF", "PCC"]
    path = write_text_table(tmp_path / "a.tsv", VALUES, [*names, "Background"])
    regions = list_table_regions(read_region_table(path), get_cached_settings(), path, "auto")
    assert list(regions.values()) == names
    assert np.array_equal(
        read_aligned_values(path, build_atlas_without_geometry("own", regions)), VALUES[:, :5]
    )


def test_npz_names_are_used_or_rejected(tmp_path):
    path, values, names = tmp_path / "a.npz", VALUES[:, ::-1], ATLAS.names[::-1]
    for name_arrays in (
        {"names": names.astype("S")},
        {"names": names, "names2": names, "nets": list("aabbcc")},
    ):
        np.savez(path, series=values, **name_arrays)
        assert np.array_equal(read_aligned_values(path), VALUES)
    np.savez(path, series=values, names=names.astype(object))
    with pytest.raises(UserError, match=r"'names' may name the regions.*astype\(str\)"):
        read_aligned_values(path)
    np.savez(path, series=values, names=names, short=list("abcdef"))
    with pytest.raises(UserError, match="several lists that may name the regions: names, short"):
        read_aligned_values(path)


def test_unsupported_format_raises(tmp_path):
    with (tmp_path / "a.npy").open("wb") as file:
        np.savez(file, VALUES)
    for path, message in (
        (tmp_path / "a.npy", "not an array file"),
        (tmp_path / "a.h5", "format .h5 is not supported"),
    ):
        with pytest.raises(UserError, match=message):
            read_aligned_values(path)


def test_npy_and_ptseries_are_read(tmp_path):
    np.save(tmp_path / "a.npy", VALUES.T)
    assert np.array_equal(read_aligned_values(tmp_path / "a.npy"), VALUES)
    assert np.allclose(
        read_aligned_values(write_ptseries(tmp_path / "a.ptseries.nii", VALUES, ATLAS.names, 2)),
        VALUES,
    )


@pytest.mark.parametrize("column", [0, 3, 5])
@pytest.mark.parametrize("missing_text", ["n/a", "NA", "NaN", ""])
def test_column_of_missing_values_is_preserved(tmp_path, column, missing_text):
    table = NAMED.copy()
    table.iloc[:, column] = np.nan
    actual = read_aligned_values(
        write_file(tmp_path / "a.csv", table.to_csv(index=False, na_rep=missing_text))
    )
    assert np.array_equal(actual, table, equal_nan=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NAMED.assign(**{"area c": "#NUM!"}).to_csv(), "line 2 has '#NUM!'"),
        (PLAIN_CSV[:-20], "line 21 has 4 values.*truncated"),
        (PLAIN_CSV.replace(str(VALUES[4, 2]), "oops"), "line 6 has 'oops'"),
        (PLAIN_CSV.replace("area c", "area x"), r"lack 1 of toy's \(area c\)"),
        (
            NAMED.assign(extra=1.5).to_csv(index=False),
            "7 regions, of which toy lacks extra. List those in `drop_columns`",
        ),
        (UNNAMED.iloc[:, 1:].to_csv(index=False, header=False), "20 rows and 5 columns"),
        (UNNAMED.T.to_csv(), "20 regions, which does not fit.*regions_by_frames"),
        (UNNAMED[:6].iloc[:, 1:].to_csv(index=False), "5 regions, which does not fit"),
        (pd.concat([NAMED, NAMED]).to_csv(), "decrease from 19 to 0"),
        (pd.concat([TIMED, TIMED]).reset_index().to_csv(), "decrease from 13.68 to 0"),
        (NAMED.assign(run=[1] * 10 + [2] * 10).to_csv(), "'run' varies.*several runs"),
        ("area c,area b,area a,area d\n" + PLAIN_CSV.partition("\n")[2], "line 1 has 4 values"),
        (PLAIN_CSV.replace(str(VALUES[4, 0]), "#DIV/0!"), "line 6 has '#DIV/0!'"),
        (UNNAMED[:6].to_csv(index=False, header=False), "Set `orientation`"),
    ],
)
def test_malformed_table_raises(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read_aligned_values(write_file(tmp_path / "a.csv", text))


def test_table_contradicting_orientation_raises(tmp_path):
    with pytest.raises(UserError, match="Check `atlases` and `orientation`"):
        read_aligned_values(
            write_text_table(tmp_path / "a.tsv", VALUES.T), orientation="frames_by_regions"
        )


def test_unknown_atlas_uses_header_or_requires_orientation(tmp_path):
    for layout in ("clean", "pandas index", "transposed with names", "time last, subject first"):
        path = write_file(tmp_path / "a.csv", LAYOUTS[layout])
        assert (
            sorted(
                list_table_regions(
                    read_region_table(path), get_cached_settings(), path, "auto"
                ).values()
            )
            == ATLAS.names.tolist()
        )
    for layout in ("R without names", "index that starts later", "no header", "3dROIstats -quiet"):
        write_file(path, LAYOUTS[layout])
        with pytest.raises(UserError, match="Set `orientation`"):
            list_table_regions(read_region_table(path), get_cached_settings(), path, "auto")
    assert (
        len(
            list_table_regions(
                read_region_table(path), get_cached_settings(), path, "frames_by_regions"
            )
        )
        == 6
    )


def test_original_abide_files_equal_numpy_loadtxt(real_data, real_atlas):
    for name, file in (("aal116", "aal"), ("ho", "ho"), ("cc200", "cc200")):
        path = real_data / "abide" / "original" / f"OHSU_0050142_rois_{file}.1D"
        assert np.array_equal(read_aligned_values(path, real_atlas(name)), np.loadtxt(path))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_accented_names_are_read_in_each_excel_encoding(tmp_path, encoding):
    path = tmp_path / "a.csv"
    path.write_bytes(PLAIN_CSV.replace("area a", "Précunéus").encode(encoding))
    assert (
        list_table_regions(read_region_table(path), get_cached_settings(), path, "auto")[1]
        == "Précunéus"
    )


def test_xlsx_npz_and_mat_are_read(tmp_path):
    NAMED.iloc[:, ::-1].to_excel(tmp_path / "a.xlsx", startrow=2, startcol=1)
    np.savez(tmp_path / "a.npz", series=VALUES[:, ::-1], labels=ATLAS.names[::-1], tr=2)
    savemat(tmp_path / "a.mat", {"ROISignals": VALUES, "TR": 2})
    names = ATLAS.names[::-1].astype(object)
    savemat(tmp_path / "b.mat", {"roi": {"data": VALUES.T[::-1], "names": names}})
    for name in ("a.xlsx", "a.npz", "a.mat", "b.mat"):
        assert np.array_equal(read_aligned_values(tmp_path / name), VALUES)


def test_several_arrays_require_variable(tmp_path):
    savemat(tmp_path / "a.mat", {"raw": VALUES + 1, "clean": VALUES})
    with pytest.raises(UserError, match=r"several tables: raw, clean. Name one in `variable`"):
        read_aligned_values(tmp_path / "a.mat")
    assert np.array_equal(read_aligned_values(tmp_path / "a.mat", variable="clean"), VALUES)


def test_truncated_oversized_or_hdf5_array_raises(tmp_path):
    np.save(tmp_path / "a.npy", VALUES)
    original = (tmp_path / "a.npy").read_bytes()
    for content in (
        original[:-8],
        original[:40],
        original.replace(b"(20, 6), }" + b" " * 10, b"(200000000000, 6), }"),
    ):
        (tmp_path / "a.npy").write_bytes(content)
        with pytest.raises(UserError, match="the file is truncated"):
            read_aligned_values(tmp_path / "a.npy")
    (tmp_path / "a.mat").write_bytes(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM" + bytes(400))
    with pytest.raises(UserError, match=r"7\.3 is not read"):
        read_aligned_values(tmp_path / "a.mat")


def test_frame_limit_is_checked_before_parsing(tmp_path):
    with pytest.raises(UserError, match="100,002 frames are more than the limit"):
        read_aligned_values(
            write_file(tmp_path / "a.csv", "1,2.5,3\n" * 5 + "1,oops,3\n" + "1,2.5,3\n" * 99_996)
        )
