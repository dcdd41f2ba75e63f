"""The report of a large study: its size, and the time to write it and to open it."""

import shutil
import statistics
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.measure import Result, Skipped, get_data_directory, time_call
from boldlens.atlases.build import build_atlas
from boldlens.atlases.catalog import get_atlas_definition
from boldlens.figures import FIGURES
from boldlens.figures.style import apply_figure_style, save_figure
from boldlens.report.page import render_report
from boldlens.report.results import Results
from boldlens.settings import load_settings
from tests.report.factories import SETTINGS, make_results

_PAGE_LOAD_COUNT = 5


def benchmark_report(directory: Path) -> Iterator[Result]:
    """Time a report of 10,000 subjects and 1,000 regions, from simulated predictions.

    It is near the worst case: 1,000 more are excluded, and every region is significant for both
    models, so that the tables are long.
    """
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        raise Skipped("needs chromium on PATH")
    settings = load_settings(SETTINGS | {"atlas_dir": get_data_directory() / "atlases"})
    atlas = build_atlas(get_atlas_definition("schaefer1000", settings))
    results = make_results(
        subject_count=10_000, excluded_count=1000, atlas=atlas, significant=len(atlas)
    )
    figures = _draw_figures(results, directory)
    seconds, files = time_call(lambda: render_report(replace(results), figures), 3)
    (path := directory / "report.html").write_text(files["report.html"], encoding="utf-8")
    note = f"{path.stat().st_size / 1e6:.1f} MB, with {len(figures)} figures"
    yield Result("report, written", "CPU", seconds, note=note)
    times = _time_page_loads(chromium, path)
    note = f"until the brain is drawn; {min(times):.2f} to {max(times):.2f} s"
    yield Result("report, opened", "Chromium", statistics.median(times), note=note)


def _draw_figures(results: Results, directory: Path) -> dict[str, Path]:
    """Draw the figures that the simulated tables support."""
    paths = {}
    for name, product in FIGURES.items():
        is_applicable = not (
            "is_continuous" in product.requires
            or "is_prediction" in product.requires
            or product.default_if
        )
        if is_applicable and all(
            results.has_table(table.partition("/")[2]) for table in product.tables
        ):
            paths[name] = directory / f"{name}.png"
            with apply_figure_style(results.settings.figures):
                save_figure(product.build_output(results), [paths[name]])
    return paths


def _time_page_loads(chromium: str, path: Path) -> list[float]:
    from playwright.sync_api import sync_playwright

    times = []
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium)
        for _ in range(_PAGE_LOAD_COUNT):
            page = browser.new_page()
            start = time.perf_counter()
            page.goto(path.as_uri())
            page.wait_for_selector("#brain")
            times.append(time.perf_counter() - start)
            page.close()
    return times
