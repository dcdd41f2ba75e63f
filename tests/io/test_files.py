import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boldlens.errors import UserError
from boldlens.io import limits
from boldlens.io.files import get_input_size, make_slug, write_atomically
from boldlens.io.tables import read_table, write_table
from boldlens.io.text import read_text
from tests.builders import write_file


def test_failed_atomic_write_preserves_file_and_removes_temporary(tmp_path):
    path = write_file(tmp_path / "table.tsv", "old")
    with pytest.raises(OSError, match="full"), write_atomically(path) as temporary_path:
        temporary_path.write_text("half")
        raise OSError("full")
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\n", "git lfs pull"),
        ("/annex/objects/MD5E-s438--0a1b.nii\n", "datalad get"),
        ("", "empty"),
    ],
)
def test_pointer_or_empty_file_raises(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        get_input_size(write_file(tmp_path / "run.nii", content))


def test_broken_symbolic_link_raises(tmp_path):
    (tmp_path / "run.nii").symlink_to("elsewhere")
    with pytest.raises(UserError, match="broken symbolic link to elsewhere"):
        get_input_size(tmp_path / "run.nii")


def test_oversized_table_raises_before_reading(tmp_path):
    with (tmp_path / "huge.tsv").open("wb") as file:
        file.truncate(limits.MAX_TABLE_BYTES + 1)
    with pytest.raises(UserError, match="more than the limit"):
        read_text(tmp_path / "huge.tsv")


@given(st.text(min_size=1), st.text(min_size=1))
def test_slugs_are_safe_and_distinct(first, second):
    assert make_slug(first).replace("-", "").replace("_", "x").isalnum() or set(first) == {"-"}
    assert (make_slug(first).lower() == make_slug(second).lower()) == (first == second)


def test_text_cells_are_escaped_and_round_trip(tmp_path):
    texts = ["007", "NA", "=1+1", "@x", "-a", "'=b", "-1", 'q"{é}', "a\tb", "1e5"]
    write_table(tmp_path / "t.tsv", pd.DataFrame({"subject": texts, "value": -1.5}))
    assert read_table(tmp_path / "t.tsv")["subject"].tolist() == texts
    cells = [line.split("\t")[0] for line in (tmp_path / "t.tsv").read_text().splitlines()]
    assert cells[3:8] == ["'=1+1", "'@x", "'-a", "''=b", "-1"]
