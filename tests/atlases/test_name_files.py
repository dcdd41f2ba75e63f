"""Files of region names join by key, in the forms that atlases ship."""

import pytest

from boldlens.atlases.name_files import read_region_names
from boldlens.errors import UserError
from tests.builders import write_file

EXPECTED = {1: "Alpha", 2: "Beta pars", 3: "Gamma"}


@pytest.mark.parametrize(
    "text",
    [
        "Alpha\nBeta pars\nGamma\n",
        "Background\nAlpha\nBeta pars\nGamma\n",
        "3 Gamma\n1 Alpha\n2 Beta pars\n",
        "key\tname\n3\tGamma\n1\tAlpha\n2\tBeta pars\n",
        "3,Gamma\r\n0,Unknown\r\n1,Alpha\r\n2,Beta pars\r\n",
        "Gamma 3\nAlpha 1\nBeta pars 2\n",
        "# lookup table\n3 Gamma 9 8 7 0\n1 Alpha 1 2 3 0\n2 Beta pars 4 5 6 0\n",
        "Gamma\n3 9 8 7 255\nAlpha\n1 1 2 3 255\nBeta pars\n2 4 5 6 255\n",
        '3 9 8 7 1 1 1 "Gamma"\n1 1 2 3 1 1 1 "Alpha"\n2 4 5 6 1 1 1 "Beta pars"\n',
    ],
)
def test_text_file_joins_by_key(tmp_path, text):
    names, _ = read_region_names(write_file(tmp_path / "names.txt", text), [1, 2, 3])
    assert {key: names[key] for key in EXPECTED} == EXPECTED


@pytest.mark.parametrize(
    ("text", "keys", "expected"),
    [
        ("1 A_L 2001\n2 A_R 2002\n", [2001, 2002], ["A_L", "A_R"]),
        ("1 A_L 2001\n2 A_R 2002\n", [1, 2], ["A_L", "A_R"]),
        ("Alpha\nBeta\nGamma\n", [1, 3], ["Alpha", "Gamma"]),
        ("3 V6\n1 V1\n2 46\n", [1, 2, 3], ["V1", "46", "V6"]),
        ("2.0|b\n1.0|a\n", [1, 2], ["a", "b"]),
        ("Alpha\nBeta\n", [10, 20], ["Alpha", "Beta"]),
        ("Visual 2\nMotor 1\nVisual 1\n", [1, 2, 3], ["Visual 2", "Motor 1", "Visual 1"]),
    ],
)
def test_keys_need_not_be_line_numbers(tmp_path, text, keys, expected):
    names, _ = read_region_names(write_file(tmp_path / "names.txt", text), keys)
    assert [names[key] for key in keys] == expected


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "Background\nAlpha\nBeta\n", "2 names for 3 regions"),
        ("a.txt", "1 Alpha\n2 Beta\n2 Gamma\n3 Delta\n", "keys 2 have several names"),
        ("a.csv", "key,name\n1,Alpha\nx,Beta\n", "key 'x' is not an integer"),
    ],
)
def test_inconsistent_names_raise(tmp_path, name, text, message):
    with pytest.raises(UserError, match=message):
        read_region_names(write_file(tmp_path / name, text), [1, 2, 3])
