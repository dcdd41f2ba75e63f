import pytest

from boldlens.figures.style import apply_figure_style
from tests.figures.studies import FIGURE_SETTINGS


@pytest.fixture(autouse=True)
def figure_style():
    with apply_figure_style(FIGURE_SETTINGS):
        yield
