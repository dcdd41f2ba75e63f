"""Reading participants tables in the formats that spreadsheets export."""

import pandas as pd
import pytest

from boldlens.errors import UserError
from boldlens.io.sheets import parse_finite_float, read_sheet
from tests.builders import write_file

TABLE = pd.DataFrame(
    {"id": ["007", "s2", "s3"], "site": ["Zürich", "Köln", "Genève"], "age": [31.5, None, 40]}
)
TEXT = "id\tpatient\tsmoker\tnote\ns1\t1\t0\t\ns2\t1\t0\t\ns3\t0\t1\t\ns4\t0\t1\t\n"


def read_columns(path):
    sheet = read_sheet(path, ["id"])
    return (
        sheet.get_column("id"),
        sheet.get_column("site"),
        [age and float(age) for age in sheet.get_column("age")],
    )


EXPECTED = (["007", "s2", "s3"], ["Zürich", "Köln", "Genève"], [31.5, "", 40])


@pytest.mark.parametrize(
    ("encoding", "sep"), [("utf-8", ","), ("utf-8-sig", ","), ("cp1252", ";"), ("utf-16", "\t")]
)
def test_excel_text_exports_are_read(tmp_path, encoding, sep):
    TABLE.to_csv(tmp_path / "a.csv", index=False, sep=sep, encoding=encoding, lineterminator="\r\n")
    assert read_columns(tmp_path / "a.csv") == EXPECTED


@pytest.mark.parametrize("site", ["dРd글", "22 µm ±€", "éé"])  # noqa: RUF001
def test_utf_8_is_not_misdetected(tmp_path, site):
    assert read_sheet(write_file(tmp_path / "a.csv", f"id,site\ns0,{site}\n")).get_column(
        "site"
    ) == [site]


def test_cover_sheet_and_title_are_skipped(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as workbook:
        pd.DataFrame({"About": ["our study", "2024"]}).to_excel(workbook, sheet_name="cover")
        TABLE.to_excel(workbook, sheet_name="data", index=False, startrow=2, startcol=1)
        workbook.sheets["data"]["A1"] = "Participants"
    assert read_columns(tmp_path / "a.xlsx") == EXPECTED
    assert read_sheet(tmp_path / "a.xlsx", ["id"]).line_numbers == [4, 5, 6]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.tsv", TEXT.replace("s3\t", "s3  "), "line 4 has 3 cells, but the header has 4"),
        (
            "a.tsv",
            TEXT.replace("s3\t", "s3\t\t").replace("1\t\ns4", "1\tx\ns4"),
            "line 4 has 5 cells",
        ),
        ("a.tsv", TEXT.replace("0\t\ns3", '0\t"left\ns3'), "a quote in line 3 is not closed"),
        ("a.tsv", "\0\1\2" * 50, "not text"),
        ("a.xlsx", TEXT, "not a readable .xlsx"),
        ("a.xls", TEXT, "Save the table as .xlsx or CSV"),
    ],
)
def test_malformed_table_raises_with_cause(tmp_path, name, text, message):
    with pytest.raises(UserError, match=message):
        read_sheet(write_file(tmp_path / name, text), ["id"])


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("1,200.5\t1|1,500\t2|980\t3", [1200.5, 1500, 980]),
        ("1.200,5\t1|1.500\t2|n/a\t3", [1200.5, 1500, None]),
        ("1 200 000\t1|1 500\t2", [1_200_000, 1500]),
        ("1,200\t0.5|1,500\t2", [1200, 1500]),
        ("1,200\t0,5|1,500\t2", [1.2, 1.5]),
        ("0,200\t1|1,500\t2", [0.2, 1.5]),
        ("1.200\t1|1.500\t2", [1.2, 1.5]),
    ],
)
def test_thousands_separators_are_distinguished_from_decimal_marks(tmp_path, rows, expected):
    sheet = read_sheet(write_file(tmp_path / "a.tsv", "icv\tother\n" + rows.replace("|", "\n")))
    assert list(map(parse_finite_float, sheet.get_column("icv"))) == expected


def test_ambiguous_comma_raises(tmp_path):
    sheet = read_sheet(write_file(tmp_path / "a.csv", 'id,icv\na,980\nb,"1,234"\n'))
    with pytest.raises(
        UserError, match="line 3, the comma in 'icv' may mark decimals or thousands"
    ):
        sheet.get_column("icv")
