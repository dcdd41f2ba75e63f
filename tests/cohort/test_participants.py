import pytest

from boldlens.cohort.assembly import assemble_cohort, open_participants
from boldlens.cohort.discovery import find_sources
from boldlens.errors import UserError
from tests.builders import make_settings, write_file, write_participants, write_table_tree

IDS = ["0050001", "0050002", "0050003", "0050004"]
VALID_TABLE = "subject,sex,age\n0050001,F,21.5\n0050002,M,30\n0050003,F,25\n0050004,M,41\n"


@pytest.fixture
def load_cohort(tmp_path):
    write_table_tree(tmp_path, ids=IDS)

    def load_table(text, extra_tables=(), **overrides):
        paths = [write_file(tmp_path / "people.csv", text), *extra_tables]
        settings = make_settings(data_dir=tmp_path, atlases="toy", participants=paths, **overrides)
        sources = find_sources(settings)
        participants = open_participants(settings, (source.subject for source in sources))
        return assemble_cohort(settings, sources, participants)

    return load_table


def get_labels(cohort):
    return {subject.subject: subject.label for subject in cohort.subjects}


def map_lines(text, transform):
    return "".join(transform(line) + "\n" for line in text.splitlines())


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + VALID_TABLE,
        VALID_TABLE.replace("\n", "\r\n"),
        VALID_TABLE.replace("\n", "\r"),
        VALID_TABLE.replace(",", "\t"),
        VALID_TABLE.replace(",", ";").replace(".", ","),
        VALID_TABLE.replace(",", " , "),
        VALID_TABLE.replace(",", "  "),
        VALID_TABLE.replace("\n", "\n\n,,\n"),
        "Our cohort, as of May\n\n" + VALID_TABLE,
        "Our cohort,,\n" + VALID_TABLE,
        "sep=;\n" + VALID_TABLE.replace(",", ";"),
        VALID_TABLE.replace("subject,sex", " Subject ,SEX"),
        VALID_TABLE.replace("3,F", "3,f").replace("4,M", "4,Male"),
        VALID_TABLE.replace("005", "5"),
        VALID_TABLE.replace("005", "sub-005"),
        VALID_TABLE.replace("005", "5").replace(",F", ".0,F"),
        map_lines(VALID_TABLE, lambda line: ",".join(f'"{cell}"' for cell in line.split(","))),
        map_lines(VALID_TABLE, lambda line: line + ","),
        map_lines(VALID_TABLE, lambda line: line if line[0] == "s" else f"row{line[6]},{line}"),
        "\n".join(VALID_TABLE.splitlines()[i] for i in (0, 4, 2, 1, 3)),
        VALID_TABLE + "50001,F,21.5\n",
        VALID_TABLE + VALID_TABLE,
        map_lines(VALID_TABLE, lambda line: line + (",drugs" if line[0] == "s" else ",a;b")),
    ],
)
def test_table_formatting_variants_parse_identically(load_cohort, text):
    cohort = load_cohort(text)
    assert get_labels(cohort) == dict(zip(IDS, [1, 0, 1, 0], strict=True))
    ages = [float(subject.age.replace(",", ".")) for subject in cohort.subjects]
    assert ages == [21.5, 30, 25, 41]


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        (VALID_TABLE + "50002,F,30\n", {}, "line 3 and line 6 are both subject 50002"),
        (VALID_TABLE, {"label": "sexe"}, "no column 'sexe'.*Did you mean 'sex'"),
        (VALID_TABLE, {"label": "age"}, "more than two classes"),
        (VALID_TABLE, {"positive": "W"}, r"`positive` names 'W'.*F \(2\), M \(2\)"),
        (VALID_TABLE.replace("M", "F"), {}, "two classes are needed"),
        (VALID_TABLE.replace("subject", "code"), {}, "columns: {subject"),
        (VALID_TABLE.replace("005", "x"), {}, "no ID in the table"),
        (VALID_TABLE.replace("21.5", "21,5"), {}, "line 2 has 4 cells"),
        (VALID_TABLE.replace("age", "sex"), {}, "two columns are named 'sex'"),
        (
            VALID_TABLE.replace("age", "mean_fd").replace("30", "high"),
            {},
            "'mean_fd' contains 'high'",
        ),
        (
            VALID_TABLE,
            {"classes": {"F": "M", "M": "F"}},
            "value of one class and the name of the other",
        ),
        (VALID_TABLE, {"select": {"age": [99]}}, "`select` requests '99'"),
        (VALID_TABLE, {"label": "sexe", "groups": "kin"}, "2 problems"),
    ],
)
def test_invalid_table_or_setting_raises(load_cohort, text, overrides, message):
    with pytest.raises(UserError, match=message):
        load_cohort(text, **overrides)


@pytest.mark.parametrize("missing", ["", "n/a", "NA", "-9999", "-9999.0"])
def test_missing_label_excludes_the_subject(load_cohort, missing):
    cohort = load_cohort(VALID_TABLE.replace("3,F", f"3,{missing}"))
    assert [(row.subject, row.reason) for row in cohort.left_out] == [
        (IDS[2], "no value for 'sex'")
    ]


def test_ids_only_in_the_data_or_only_in_the_table_are_reported(load_cohort):
    excluded = load_cohort(VALID_TABLE.replace("0050004", "0050009")).left_out
    assert [(row.subject, row.lost) for row in excluded] == [("0050004", True), ("0050009", False)]


def test_classes_setting_selects_and_merges_values(load_cohort):
    text = "id,dx\n50001,1\n50002,2\n50003,3\n50004,1.0\n"
    selected = load_cohort(text, label="dx", positive=3, classes=[1, 3])
    assert get_labels(selected) == {IDS[0]: 0, IDS[2]: 1, IDS[3]: 0}
    assert not selected.left_out[0].lost
    merged = load_cohort(text, label="dx", positive="ill", classes={1: "well", 2: "ill", 3: "ill"})
    assert merged.outcome.classes == ("well", "ill")
    assert list(get_labels(merged).values()) == [0, 1, 1, 0]


def test_yaml_booleans_match_yes_and_no(load_cohort):
    cohort = load_cohort(VALID_TABLE.replace("F", "yes").replace("M", "No"), positive=True)
    assert cohort.outcome.classes == ("No", "yes")


def test_select_uses_a_column_of_a_second_table(load_cohort, tmp_path):
    second_table = write_participants(
        tmp_path / "more.tsv", IDS[::-1], "Subject", hand=list("LRRR")
    )
    cohort = load_cohort(VALID_TABLE, extra_tables=[second_table], select={"hand": "r"})
    assert list(get_labels(cohort)) == IDS[:3]
    assert {source.subject for source in cohort.sources} == set(IDS[:3])


def test_family_column_is_detected_and_its_values_are_never_exposed(load_cohort, tmp_path):
    family_table = write_file(
        tmp_path / "kin.csv", "Subject,Family_ID\n50001,77_88\n50002,77_88\n50003,99\n"
    )
    cohort = load_cohort(VALID_TABLE, extra_tables=[family_table])
    assert [subject.group for subject in cohort.subjects] == [0, 0, 1]
    assert "relatives cannot be kept together" in cohort.left_out[0].reason
    assert "77_88" not in repr(cohort)
    write_file(family_table, "Subject,Family_ID\n50001,77_88\n50001,55_66\n")
    with pytest.raises(UserError) as error:
        load_cohort(VALID_TABLE, extra_tables=[family_table])
    assert "77_88" not in str(error.value)
