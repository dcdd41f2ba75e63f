"""Oversized inputs are refused before they are parsed, and settings files get plain messages."""

import tracemalloc
import zipfile

import numpy as np
import openpyxl
import pytest

from boldlens.cohort.participants import Participants
from boldlens.errors import UserError
from boldlens.io.settings_file import check_arguments
from boldlens.series.region_tables import read_region_table
from tests.builders import make_settings, write_file


def write_long_table(path):
    write_file(path, "subject,sex\n" + "s1,F\n" * 3_000_000)


def write_wide_table(path):
    write_file(path, ("s1,F" + "," * 16_382 + "\n") * 3_200)


def write_stray_cell(path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["subject", "sex"])
    workbook.active["XFD5000"] = "x"
    workbook.save(path)


def write_long_workbook(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", "<row><c><v>1</v></c></row>" * 1_000_000)


def write_large_array(path):
    np.savez_compressed(path, series=np.zeros((6_000, 6_000), np.int8))


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.csv", write_long_table, "rows"),
        ("a.csv", write_wide_table, "cells"),
        ("a.xlsx", write_stray_cell, "cell XFD5000"),
        ("a.xlsx", write_long_workbook, "rows"),
        ("a.npz", write_large_array, "6,000 regions"),
    ],
)
def test_oversized_input_is_refused_in_little_memory(tmp_path, name, write, message):
    write(path := tmp_path / name)
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match=message):
            read_region_table(path) if name == "a.npz" else Participants([path])
        assert tracemalloc.get_traced_memory()[1] < 60e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("study: témoin".encode("cp1252"), "not UTF-8"),
        ("study: a".encode("utf-16"), "not UTF-8"),
        (b'study: a\ndata_dir: "C:\\Users\\me"', "line 2 .* Write paths with /"),
        (b"columns:\n\tsite: a", "line 2 .* Indent with spaces"),
        (b"study = a", "`setting: value`"),
    ],
)
def test_invalid_settings_file_names_the_cause(tmp_path, content, message):
    (tmp_path / "my.yaml").write_bytes(content)
    with pytest.raises(UserError, match=message):
        check_arguments(["check", f"--configfile={tmp_path}/my.yaml", "--cores", "1"])


@pytest.mark.parametrize(
    ("path", "message"), [("data\new", "backslash as an escape"), ("D:\\data", "/mnt/d/data")]
)
def test_windows_path_names_the_cause(path, message):
    with pytest.raises(UserError, match=message):
        make_settings(data_dir=path)


def test_truncated_manifest_names_the_file(tmp_path):
    write_file(tmp_path / "models" / "study.json", '{"format_version": 3, "sett')
    with pytest.raises(UserError, match=r"study\.json: this JSON file is truncated"):
        make_settings(trained=tmp_path)
