"""Figure style, files and captions, and the selection of figures for a study."""

import re
import subprocess
import sys
from dataclasses import replace
from importlib import import_module

import pytest
from PIL import Image

from boldlens.cohort.outcome import create_outcome
from boldlens.errors import UserError
from boldlens.figures import FIGURES, FORMATS, TABLES
from boldlens.figures.style import apply_figure_style, save_figure
from tests import builders
from tests.figures.studies import CLASSES, FIGURE_SETTINGS, make_scored_inputs
from tests.workflow.invoke import list_pending_jobs


def write_figure(directory, name="roc", inputs=None, remark="", **style):
    paths = {kind: directory / f"{name}.{kind}" for kind in FORMATS}
    with apply_figure_style(FIGURE_SETTINGS.model_copy(update=style)):
        figure = FIGURES[name].build_output(inputs or make_scored_inputs("two"))
        save_figure(figure, list(paths.values()), remark)
    return figure, {kind: path.read_bytes() for kind, path in paths.items()}


def test_files_are_reproducible_and_embed_fonts(tmp_path):
    files = write_figure(tmp_path, remark="simulated data")[1]
    assert files == write_figure(tmp_path, remark="simulated data")[1]
    assert b"/FontFile2" in files["pdf"]
    assert b"/Type3" not in files["pdf"]
    assert b"Date" not in files["pdf"]
    assert b">Simulated data<" in files["svg"]


def test_style_settings_are_applied(tmp_path):
    style = {"font": "DejaVu Serif", "palette": ["teal"], "width": 254, "dpi": 40}
    files = write_figure(tmp_path, "performance", **style)[1]
    assert Image.open(tmp_path / "performance.png").width == 400
    assert re.search(rb"/MediaBox \[ 0 0 720 ", files["pdf"])
    assert b"DejaVuSerif" in files["pdf"]
    assert b"#008080" in files["svg"]


@pytest.mark.parametrize("name", ["exclusions", "confusion", "confounds", "motion", "roc"])
def test_long_names_are_literal_and_fit_minimum_page_width(tmp_path, name):
    names = ("$x_{1}$ and a long name " * 3, "$\\bad{$ and another long name " * 3)
    inputs = make_scored_inputs("two")
    renamed = dict(zip(CLASSES["two"], names, strict=True))
    tables = {key: table.replace(renamed) for key, table in inputs.tables.items()}
    inputs = replace(inputs, tables=tables, outcome=create_outcome("Score", names))
    figure, files = write_figure(tmp_path, name, inputs, width=80, dpi=100)
    assert name == "confounds" or b"$x_{1}$" in files["svg"]
    bounding_box = figure.get_tightbbox()
    assert -0.01 <= bounding_box.x0 < bounding_box.x1 <= 80 / 25.4 + 0.01


def test_import_preserves_rcparams_and_skips_slow_modules():
    code = """
import sys, boldlens.figures as figures
assert "matplotlib" not in sys.modules
import matplotlib
before = str(dict.items(matplotlib.rcParams))
for product in figures.FIGURES.values():
    __import__("boldlens.figures." + product.function.split(".")[0])
assert before == str(dict.items(matplotlib.rcParams))
assert not {"torch", "nilearn", "sklearn", "matplotlib.pyplot"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("kind", CLASSES)
def test_every_product_has_a_function_and_a_caption(kind):
    inputs = replace(make_scored_inputs(kind), tables={}, remark="simulated data")
    for product in (FIGURES | TABLES).values():
        module, function = product.function.split(".")
        assert hasattr(import_module(f"boldlens.figures.{module}"), function)
        caption = product.format_caption(inputs)
        assert caption.endswith(". (Simulated data.)")
        assert "positive class" not in caption


def test_captions_name_the_classes_and_a_code_names_its_column():
    assert "telling patient from control" in FIGURES["roc"].format_caption(
        make_scored_inputs("two")
    )
    coded = replace(make_scored_inputs("two"), outcome=create_outcome("DX", ("2", "1")), alpha=0.01)
    assert "telling DX = 1 from DX = 2" in FIGURES["roc"].format_caption(coded)
    assert "99% intervals" in FIGURES["roc"].format_caption(coded)


def list_jobs(directory, target="all", **overrides):
    builders.write_table_tree(directory / "data", subjects=24)
    study = {"study": "s", "layout": "table", "data_dir": "data", "label": "sex", "positive": "F"}
    return list_pending_jobs(directory, study | overrides, target)


@pytest.mark.parametrize(("model", "is_default"), [("ridge", False), ("fxpnet", True)])
def test_paper_figures_are_default_only_with_their_model(tmp_path, model, is_default):
    jobs = [job.partition(" ") for job in list_jobs(tmp_path, models=[model])]
    default_products = {name for rule, _, name in jobs if rule in ("plot_figure", "format_table")}
    assert {"roc", "confusion", "top_regions", "connectogram"} <= default_products
    assert any(name.startswith("fxpnet") for name in default_products) == is_default
    assert ("permutations" in default_products) != is_default
    assert "plot_figure fxpnet_figure_5" in list_jobs(tmp_path, "fxpnet_figure_5", models=[model])


@pytest.mark.parametrize(
    ("figure", "reason"),
    [("predicted", "the outcome has classes"), ("subgroups", "besides the outcome")],
)
def test_figure_with_unmet_requirement_raises(tmp_path, figure, reason):
    with pytest.raises(UserError, match=reason):
        list_jobs(tmp_path, figure)


@pytest.mark.parametrize(
    ("style", "message"),
    [
        ({"font": "DejaVu Serf"}, "`figures.font` is 'DejaVu Serf'.*Did you mean 'DejaVu Serif'"),
        ({"palette": ["orange", "bleu"]}, "`figures.palette` has 'bleu', which is not a colour"),
    ],
)
def test_invalid_style_raises_before_any_job(tmp_path, style, message):
    with pytest.raises(UserError, match=message):
        list_jobs(tmp_path, figures=style)
