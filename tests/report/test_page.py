"""The contents of report.html, and the identifying data that it must omit."""

import subprocess
import sys

import pandas as pd
import pytest
from bs4 import BeautifulSoup

from boldlens.figures import FIGURES
from boldlens.report import page
from boldlens.report.results import read_resource
from boldlens.stats.comparison import fit_mixed_model, run_anova, run_tukey_hsd
from tests.report.factories import (
    OUTCOMES,
    as_prediction,
    get_cached_results,
    make_results,
    override_results,
    write_figure_files,
)


def parse_report(results, figures=None, tables=()):
    return BeautifulSoup(
        page.render_report(results, figures or {}, tables)["report.html"], "html.parser"
    )


def read_table_rows(soup, name):
    lines = soup.select(f"#table-{name} tr")
    return [[cell.get_text().strip() for cell in line.select("th, td")] for line in lines]


@pytest.mark.parametrize("kind", OUTCOMES)
@pytest.mark.parametrize("is_labelled", [None, True, False], ids=["study", "scored", "unscored"])
def test_report_is_complete_for_every_outcome_type(kind, is_labelled):
    results = get_cached_results(kind)
    soup = parse_report(
        results if is_labelled is None else as_prediction(results, is_labelled=is_labelled)
    )
    assert all(soup.select(link["href"]) for link in soup.select("nav a"))
    assert bool(soup.select("#table-shift")) == (is_labelled is not None)
    assert bool(soup.select("#table-performance")) == (is_labelled is not False)
    for element in soup.select("script, style"):
        element.decompose()
    assert not {"nan", "(nan)", "True", "False", "<NA>", "positive"} & set(
        soup.get_text(" ").split()
    )


def test_demographics_are_by_class():
    table = read_table_rows(parse_report(get_cached_results()), "demographics")
    ages = get_cached_results().select_rows("subjects", **{"class": "autism"})["age"].astype(float)
    assert table[:2] == [
        ["Characteristic", "autism", "control", "All"],
        ["Subjects", "75", "75", "150"],
    ]
    assert table[2][:2] == [
        "Age, years",
        f"{ages.mean():.1f} ({ages.std():.1f}) ({ages.min():.1f} to {ages.max():.1f})",
    ]
    assert ["Sex: female", "24 (32%)", "24 (32%)", "48 (32%)"] in table


def test_scores_are_under_matching_headings():
    headings, ridge, _ = read_table_rows(parse_report(get_cached_results()), "performance")
    scores = get_cached_results().select_rows("performance", model="ridge").set_index("metric")
    for heading, metric in {"Sensitivity": "recall", "Specificity": "specificity"}.items():
        value, low, high = scores.loc[metric, ["value", "ci_low", "ci_high"]]
        assert ridge[headings.index(heading)] == f"{value:.2f} ({low:.2f} to {high:.2f})"


def test_every_figure_has_section_title_and_caption(tmp_path):
    write_figure_files(tmp_path / "any.png")
    soup = parse_report(
        get_cached_results(), dict.fromkeys(FIGURES, tmp_path / "any.png"), ["fxpnet_table_3"]
    )
    assert len(soup.select("figure")) == len(FIGURES)
    for name, product in FIGURES.items():
        (caption,) = soup.select(f"#{product.section} #figure-{name} figcaption")
        assert (
            f"{product.title}. {product.format_caption(get_cached_results())}" in caption.get_text()
        )
    assert soup.select_one("#figure-sites").find_next_sibling()["id"] == "table-sites"
    assert "tables/fxpnet_table_3.tsv" in soup.select_one("#papers").get_text()
    assert list(page._LAYOUT) == list(read_resource("texts")["sections"])
    for parts in page._LAYOUT.values():
        assert {part for part in parts if isinstance(part, str)} <= set(FIGURES)


def test_absent_outputs_have_title_and_reason():
    text = " ".join(parse_report(get_cached_results()).select_one("#absent").get_text().split())
    assert "The overlap between atlases: it takes 2 or more atlases with a known place" in text
    assert "The searchable brain: no atlas has a known place in the brain." in text


def test_null_result_lists_empty_figures_as_absent(tmp_path):
    write_figure_files(tmp_path / "any.png")
    figures = dict.fromkeys(["regions", "significant", "edges"], tmp_path / "any.png")
    soup = parse_report(get_cached_results(ridge=0, tangent=0), figures)
    assert [figure["id"] for figure in soup.select("figure")] == ["figure-regions"]
    assert "there is nothing significant to show" in soup.select_one("#absent").get_text()


def test_no_subject_is_named_with_label_or_relatives():
    results = get_cached_results()
    reasons = [
        "in none of the classes",
        "not selected by 'diagnosis'",
        "no value for 'Family_ID'",
        "the same scan as that of secret-9, whose label differs",
        "closely resembles a subject of another fold",
    ]
    sensitive = pd.DataFrame(
        {"subject": [f"secret-{index}" for index in range(5)], "reason": reasons}
    )
    sensitive = sensitive.assign(
        run=[""] * 3 + ["rest"] * 2, atlas=[""] * 3 + ["toy"] * 2, models=""
    )
    excluded = pd.concat(
        [results.tables["excluded"], sensitive.assign(lost=[False, False, *[True] * 3])]
    )
    files = page.render_report(override_results(results, excluded=excluded), {})
    assert "secret" not in "".join(files.values())
    assert "9 were excluded (3 autism, 3 control, 3 of unknown class)" in files["methods.txt"]
    for variant in (results, as_prediction(results)):
        text = page.render_report(variant, {})["report.html"]
        assert not any(subject in text for subject in results.tables["subjects"]["subject"])


def test_excluded_runs_are_omitted_if_counts_disclose_class():
    assert [row[0] for row in read_table_rows(parse_report(get_cached_results()), "excluded")[1:]][
        :2
    ] == [
        "sub-00000",
        "sub-00001",
    ]
    text = page.render_report(make_results(excluded_count=1), {})["report.html"]
    assert "1 was excluded (0 autism, 1 control)" in text
    assert "sub-00000" not in text


def test_selection_discloses_no_subject_family_or_diagnosis():
    def render_html(**select):
        results = override_results(
            get_cached_results("continuous"), {"select": select}, {"grouped_by": "family"}
        )
        return page.render_report(results, {})["report.html"]

    assert "sub-00000" in render_html(site=["north", "south"])
    assert "sub-00000" not in render_html(diagnosis=["autism"])
    assert "smiths" not in render_html(family=["smiths"])
    assert "sub-00010" not in render_html(participant_id=["sub-00010"])


def test_truncated_table_states_its_row_count(monkeypatch):
    monkeypatch.setattr("boldlens.report.tables.MAX_ROWS", 4)
    monkeypatch.setattr(page, "MAX_ROWS", 4)
    soup = parse_report(get_cached_results())
    assert len(read_table_rows(soup, "excluded")) == 5
    assert "the first 4 of 6 rows" in soup.select_one("#table-excluded .source").get_text()


def test_anova_mixed_model_and_tukey_notes_state_their_leniency():
    units = get_cached_results().tables["by_fold"].rename(columns={"fold": "unit"})
    units = pd.concat([units, units.assign(unit=units["unit"] + 2, auroc=units["auroc"] ** 2)])
    units["auroc"] += [0, 0.01, 0.03, 0, 0.02, 0, 0, 0.05]
    for table in (
        run_anova(units, ["auroc"]),
        fit_mixed_model(units, ["auroc"]),
        run_tukey_hsd(units, 0.05, ["auroc"]),
    ):
        assert table["note"].str.match(r"too lenient: .* share subjects.* differences\.tsv").all()


def test_report_imports_neither_torch_nor_matplotlib():
    code = (
        "import sys, boldlens.report.page; sys.exit(bool({'torch', 'matplotlib'} & {*sys.modules}))"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
