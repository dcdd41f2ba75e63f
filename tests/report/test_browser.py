"""End-to-end tests of report.html in Chromium."""

import csv
import itertools
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from boldlens.cohort.outcome import create_outcome
from boldlens.report.page import render_report
from tests.report.factories import (
    as_prediction,
    load_glasser_atlas,
    make_results,
    override_results,
    write_figure_files,
)

playwright = pytest.importorskip("playwright.sync_api", reason="needs Playwright")
expect = playwright.expect
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}
MARKUP = "</script><img src=x onerror=alert(1)>{{ 7*7 }}"


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path)


@pytest.fixture(scope="module")
def results():
    results = make_results(atlas=load_glasser_atlas(), excluded_count=109, significant=59)
    return override_results(
        results, {"explainers": ["lime"]}
    )  # this adds the table of salient regions


@pytest.fixture(scope="module")
def report(results, tmp_path_factory):
    return write_report(results, tmp_path_factory.mktemp("report"))


@pytest.fixture(scope="module")
def tab(browser):
    """One tab for all tests, since a new one takes a second."""
    return browser.new_page(viewport={"width": 800, "height": 600})


@pytest.fixture
def open_report(browser, tab):
    """A function that opens a report. Fails on any page error, dialog or network request."""
    errors, pages = [], []
    listeners = {
        "pageerror": lambda error: errors.append(error),
        "dialog": lambda dialog: (errors.append(dialog), dialog.dismiss()),
        "console": lambda line: line.type == "error" and errors.append(line.text),
        "request": lambda request: (
            request.url.startswith(("file:", "data:", "blob:")) or errors.append(request.url)
        ),
    }

    def open_page(url, **options):
        page = browser.new_page(**options) if options else tab
        pages.append(page)
        for event, listener in listeners.items():
            page.on(event, listener)
        page.goto("about:blank")  # or the browser would restore the last test's controls
        page.goto(url)
        return page

    yield open_page
    for page, (event, listener) in itertools.product(pages, listeners.items()):
        page.remove_listener(event, listener)
    for page in set(pages) - {tab}:
        page.close()
    assert not errors


def write_report(results, output_directory, figures=frozendict()):
    (output_directory / "report.html").write_text(
        render_report(results, figures)["report.html"], encoding="utf-8"
    )
    return (output_directory / "report.html").as_uri()


def capture_canvases(page):
    expect(page.locator("#brain")).to_be_visible()
    return page.locator("canvas").evaluate_all(
        "canvases => canvases.map(canvas => canvas.toDataURL())"
    )


def locate_column(page, table, heading):
    position = page.locator(f"#table-{table} th").all_text_contents().index(heading) + 1
    return page.locator(f"#table-{table} tbody tr:not([hidden]) td:nth-child({position})")


def download_csv(page, table):
    with page.expect_download() as download:
        page.locator(f"#table-{table}").get_by_role("button", name="Save").click()
    *rows, _, (caption,) = csv.reader(download.value.path().read_text("utf-8-sig").splitlines())
    assert caption.startswith("Table ")
    return rows


def test_viewer_follows_menu_and_survives_back_navigation(open_report, report, tmp_path):
    page = open_report(report)
    page.fill("#region", "R_V1_ROI")
    expect(page.locator("#readout")).to_contain_text("Rank 1 of 379")
    ridge = capture_canvases(page)
    page.select_option("#map", "glasser379/tangent/effect")
    expect(page.locator("#readout")).to_contain_text("Rank 379 of 379")
    tangent = capture_canvases(page)
    assert tangent != ridge

    (tmp_path / "other.html").write_text("<p>Elsewhere</p>")
    page.goto((tmp_path / "other.html").as_uri())
    page.go_back()
    expect(page.locator("#map")).to_have_value("glasser379/tangent/effect")
    expect(page.locator("#readout")).to_contain_text("Rank 379 of 379")
    assert capture_canvases(page) == tangent

    page.select_option("#map", "glasser379/ridge/direction")
    expect(page.locator("#legend")).to_contain_text("Direction in autismlower connectivity")


def test_selected_region_is_drawn_in_matching_view(open_report, report):
    page = open_report(report)
    unselected = capture_canvases(page)
    titles = page.locator("#views figcaption").all_text_contents()
    for name, view, other in [
        ("left thalamus", "Subcortex and cerebellum", "Left lateral"),
        ("R_7m_ROI", "Right medial", "Left medial"),
        ("L_44_ROI", "Left lateral", "Right lateral"),
    ]:
        page.fill("#region", name)
        views = zip(titles, unselected, capture_canvases(page), strict=True)
        marked = [title for title, before, after in views if before != after]
        assert view in marked
        assert other not in marked
    page.fill("#region", "no such region")
    expect(page.locator("#readout")).to_have_text("No region of this atlas has that name.")


def test_viewer_works_by_touch_on_phone(open_report, report):
    page = open_report(report, **PHONE)
    canvases = page.locator("canvas")
    canvases.nth(0).tap()
    expect(page.locator("#readout b")).to_contain_text("left ")
    width = canvases.nth(4).bounding_box()["width"]
    canvases.nth(4).tap(position={"x": 0.58 * width, "y": 0.4 * width})  # from above
    expect(page.locator("#readout b")).to_contain_text("right ")
    page.locator("#table-regions [data-region$='/2/effect'] button").tap()
    expect(page.locator("#readout b")).to_have_text("right middle temporal gyrus (R_MST_ROI)")
    expect(page.locator("#views")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_viewer_works_by_keyboard(open_report, report):
    page = open_report(report)
    before = capture_canvases(page)
    page.locator("canvas").first.press("ArrowRight")
    assert capture_canvases(page)[0] != before[0]
    page.locator("#reset").press("Enter")
    assert capture_canvases(page) == before

    page.locator("#region").focus()
    page.keyboard.type("thal")
    for key in ("Tab", "Tab", "Tab", "Enter"):  # past the menu and the first match
        page.keyboard.press(key)
    expect(page.locator("#readout b")).to_have_text("right thalamus (thalamus_right)")
    page.locator("#table-regions [data-region*='tangent'] button").first.press("Enter")
    expect(page.locator("#map")).to_have_value("glasser379/tangent/effect")
    expect(page.locator("#readout")).to_be_focused()
    expect(page.locator("#readout b")).to_have_text("brainstem (brainStem)")


def test_tables_sort_blanks_last_filter_and_export(open_report, report):
    page = open_report(report)
    q = locate_column(page, "salient", "q")
    for order in ("ascending", "descending"):
        page.locator("#table-salient").get_by_role("button", name="q").first.press("Enter")
        expect(page.locator("#table-salient th[aria-sort]")).to_have_attribute("aria-sort", order)
        expect(q).to_have_text(["0.002"] * 6 + [""] * 6)
    rank = locate_column(page, "regions", "Rank")
    page.locator("#table-regions th").get_by_role("button", name="Rank").click()
    expect(rank.last).to_have_text("59")  # and not 9

    page.locator("#table-regions input").fill("tangent THALAMUS")
    expect(page.locator("#table-regions output")).to_have_text(
        "2 of 118 rows match “tangent THALAMUS”"
    )
    headings, *rows = download_csv(page, "regions")
    assert [row[headings.index("Region")].partition(" MNI")[0] for row in rows] == [
        "Right thalamus (thalamus_right)",
        "Left thalamus (thalamus_left)",
    ]
    headings, first, *_ = download_csv(page, "edges")
    assert float(first[headings.index("Effect")]) == -0.3


def test_every_row_prints_on_a4_with_its_significance(open_report, report, results, tmp_path):
    if not shutil.which("pdftotext"):
        pytest.skip("needs pdftotext")
    page = open_report(report, viewport={"width": 673, "height": 900})  # A4 within its margins
    page.pdf(path=tmp_path / "report.pdf", format="A4")
    command = ["pdftotext", "-layout", tmp_path / "report.pdf", "-"]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert all(subject in text for subject in results.tables["excluded"]["subject"])
    regions = text.partition("The top regions of each model")[2].partition("regions.tsv")[0]
    assert sum("0.002" in line and "yes" in line for line in regions.splitlines()) == 2 * 59
    assert regions.count("Significant") > 1  # the headings, on each page
    page.emulate_media(media="print")
    assert (
        max(page.locator("table").evaluate_all("tables => tables.map(table => table.offsetWidth)"))
        <= 673
    )


def test_report_is_readable_without_javascript(open_report, report):
    page = open_report(report, java_script_enabled=False)
    expect(page.locator("h1")).to_contain_text("tells autism from control")
    expect(page.locator("#table-regions tbody tr")).to_have_count(118)
    expect(page.locator("#methods")).to_contain_text("a jackknife over")
    expect(page.locator("button:visible, input:visible, select:visible")).to_have_count(0)


def test_user_text_is_escaped(open_report, tmp_path):
    atlas = replace(load_glasser_atlas(), names=np.array([MARKUP, *load_glasser_atlas().names[1:]]))
    results = make_results(atlas=atlas, outcome=create_outcome(MARKUP, ("=1+1", MARKUP)))
    excluded = results.tables["excluded"].assign(subject=["=cmd()", "+1", "-a", "@b", 'c"d', "e,f"])
    page = open_report(write_report(override_results(results, excluded=excluded), tmp_path))
    expect(page.locator("h1")).to_contain_text(MARKUP)
    page.fill("#region", "onerror")
    expect(page.locator("#readout b")).to_contain_text(MARKUP)
    expect(page.locator("img")).to_have_count(0)
    subjects = [row[0] for row in download_csv(page, "excluded")[1:]]
    assert subjects == ["'=cmd()", "'+1", "'-a", "'@b", 'c"d', "e,f"]
    assert "'=1+1" in download_csv(page, "demographics")[0]


def test_report_alone_gives_out_its_vector_figures(open_report, results, tmp_path):
    (tmp_path / "mailed").mkdir()
    figures = {"regions": write_figure_files(tmp_path / "regions.png")}
    page = open_report(write_report(results, tmp_path / "mailed", figures))
    for suffix in ("pdf", "svg"):
        with page.expect_download() as download:
            page.locator("#figure-regions").get_by_role("link", name=suffix.upper()).click()
        assert download.value.suggested_filename == f"regions.{suffix}"
        assert download.value.path().read_bytes() == (tmp_path / f"regions.{suffix}").read_bytes()
    targets = page.locator("a[href]").evaluate_all("links => links.map(link => link.href)")
    assert {url.partition("#")[0] for url in targets if url.startswith("file:")} == {page.url}


@pytest.mark.parametrize("name", ["right angular gyrus", "left cuneus"])
def test_region_search_prefers_whole_words(open_report, report, name):
    page = open_report(report)
    page.fill("#region", name)
    expect(page.locator("#readout b")).to_contain_text(f"{name} (")
    assert all(text.startswith(name) for text in page.locator("#matches button").all_inner_texts())


def test_table_search_matches_phrases_numbers_and_ids(open_report, results, tmp_path):
    subjects = [str(50_039 + index) for index in range(len(results.tables["excluded"]))]
    excluded = results.tables["excluded"].assign(subject=subjects)
    page = open_report(write_report(override_results(results, excluded=excluded), tmp_path))

    def search(table, query, heading):
        page.locator(f"#table-{table} input").fill(query)
        return locate_column(page, table, heading).all_inner_texts()

    assert {text[:13] for text in search("regions", "left thalamus", "Region")} == {"Left thalamus"}
    assert set(search("edges", "-0.30", "Effect")) == {"\N{MINUS SIGN}0.30"}
    assert search("demographics", "male", "Characteristic") == ["Sex: male"]
    for query in ("sub-50039", "0050039"):
        assert search("excluded", query, "Subject") == ["50039"]
    assert "max_motion" not in page.locator("#table-excluded").inner_text()


def test_back_returns_from_the_brain_to_the_table(open_report, report):
    page = open_report(report)
    button = page.locator("#table-edges [data-region] button").first
    button.click()
    expect(page.locator("#views")).to_be_in_viewport()
    page.go_back()
    expect(button).to_be_in_viewport()


def test_focus_is_not_hidden_under_the_sticky_heading(open_report, report):
    page = open_report(report)
    page.locator("#table-regions [data-region] button").nth(30).focus()
    for _ in range(12):
        page.keyboard.press("Shift+Tab")
        heading = page.locator("#table-regions th").first.bounding_box()
        assert page.locator(":focus").bounding_box()["y"] >= heading["y"] + heading["height"] - 1


def test_prototype_row_opens_its_untested_map(open_report, results, tmp_path):
    regions = results.tables["regions"]
    regions = regions.assign(level=regions["level"].replace("lime", "prototype"))
    page = open_report(write_report(override_results(results, regions=regions), tmp_path))
    page.locator("#table-salient [data-region$='prototype'] button").first.click()
    expect(page.locator("#map")).to_have_value(re.compile("evidence-prototype$"))
    expect(page.locator("#readout")).to_contain_text("not tested. A prototype is")
    expect(page.locator("#legend")).not_to_contain_text("significant")


def test_phone_shows_figures_significance_and_contents(open_report, results, tmp_path):
    figures = {"regions": write_figure_files(tmp_path / "regions.png", (2100, 600))}
    page = open_report(write_report(results, tmp_path, figures), **PHONE)
    assert page.locator("#figure-regions img").bounding_box()["width"] > 600
    page.locator("#table-regions").scroll_into_view_if_needed()
    box = page.locator("#table-regions td.verdict").first.bounding_box()
    assert box["x"] + box["width"] <= 360
    page.locator("#to-contents").tap()
    expect(page.locator("#contents")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_print_has_coordinates_directions_and_the_search_term(open_report, report):
    page = open_report(report)
    page.locator("#table-regions input").fill("thalamus")
    page.emulate_media(media="print")
    text = page.locator("#table-regions").inner_text()
    page.emulate_media(media="screen")
    assert "match “thalamus”" in text
    assert "MNI " in text
    assert "lower connectivity" in text
    assert "Partners: " in text


def test_opening_uses_display_names_and_names_no_unused_paper(open_report, tmp_path):
    results = make_results(outcome=create_outcome("DX_GROUP", ("control", "autism")))
    results = results.with_display_names(results.settings.display_names)
    results.provenance["absent"]["fxpnet_figure_5"] = "`models` does not include fxpnet"
    text = open_report(write_report(results, tmp_path)).locator("body").text_content()
    assert "diagnosis (autism or control)" in text
    assert not re.search("DX_GROUP|FXP-Net|refits|Cohen|Haufe", text)


def test_shifted_prediction_withholds_decisions(open_report, tmp_path):
    page = open_report(write_report(as_prediction(make_results(), shift_size=4), tmp_path))
    expect(page.locator("h1")).to_contain_text("Decisions are withheld")
    expect(page.locator("#table-predictions td").last).to_have_text("withheld")
