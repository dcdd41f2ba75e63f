"""The style, layout and export of all figures. See `apply_figure_style`."""

import io
import math
import string
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib
from fontTools import subset
from matplotlib import font_manager, rcParams
from matplotlib.axes import Axes
from matplotlib.colors import is_color_like, to_hex
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.rcsetup import cycler

from boldlens.errors import UserError, suggest_closest_name
from boldlens.io.files import write_atomically
from boldlens.settings import Figures

# Okabe and Ito's, then three of Tol's: all distinct to colour-blind readers.
_PALETTE = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442"]
_PALETTE += ["#332288", "#882255", "#999933"]
_MARKERS = "osD^vP<X>*"
GREY, LIGHT_GREY, RED, BLUE = "#6b6b6b", "#efefef", "#c8372d", "#2166ac"

COLUMN, COLUMN_AND_A_HALF = 89 / 183, 136 / 183  # as fractions of a journal page's width
_DEFAULT_FONT = "DejaVu Sans"
_FONT_SIZE, _MIN_FONT_SIZE = 7, 5  # points
_MIN_UNSCALED_WIDTH = 6.7  # inches; on a narrower page, text and panels shrink together
_NOTEBOOK_DPI = 110
_UNDATED_METADATA = {".svg": {"Date": None}, ".pdf": {"CreationDate": None}}


def check_figure_settings(settings: Figures) -> None:
    """Raise a `UserError` for an invalid colour or a font that is not installed."""
    for palette_colour in settings.palette:
        if not is_color_like(palette_colour):
            raise UserError(
                f"`figures.palette` has '{palette_colour}', which is not a colour. "
                "Use names such as orange, or codes in quotes such as '#0072B2'."
            )
    font_names = sorted({font.name for font in font_manager.fontManager.ttflist})
    if settings.font and settings.font.casefold() not in map(str.casefold, font_names):
        raise UserError(
            f"`figures.font` is '{settings.font}', which matplotlib does not find on this machine. "
            f"{suggest_closest_name(settings.font, font_names)}"
        )


@contextmanager
def apply_figure_style(settings: Figures) -> Iterator[None]:
    """Set the rcParams for drawing and saving figures. The user's matplotlibrc is ignored."""
    check_figure_settings(settings)
    inches = settings.width / 25.4
    scale = min(max(inches / _MIN_UNSCALED_WIDTH, _MIN_FONT_SIZE / _FONT_SIZE), 1)
    palette = dict.fromkeys([*map(to_hex, settings.palette), *_PALETTE])
    rc_params: dict[Any, Any] = dict(matplotlib.rcParamsDefault.find_all("^(?!backend)"))
    rc_params |= {
        "figure.figsize": (inches, inches),
        "figure.dpi": settings.dpi,
        "font.family": [settings.font, _DEFAULT_FONT] if settings.font else [_DEFAULT_FONT],
        "font.size": _FONT_SIZE * scale,
        "axes.prop_cycle": cycler(color=list(palette)),
        "axes.titlesize": "medium",
        "axes.titlelocation": "left",
        "axes.titley": 1,  # automatic placement would take a third of the drawing time
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.formatter.useoffset": False,
        "lines.linewidth": 1.1 * scale,
        "lines.markersize": 4 * scale,
        "legend.frameon": False,
        "legend.columnspacing": 1.4,
        "legend.handletextpad": 0.5,
        "legend.handlelength": 1.4,
        "image.interpolation": "none",
        "pdf.fonttype": 42,  # TrueType, since journals reject Type 3
        "svg.fonttype": "none",  # text stays editable
        "svg.hashsalt": "boldlens",  # makes the files reproducible
        "text.parse_math": False,  # a user's $ is a dollar sign
    }
    rc_params |= dict.fromkeys(("axes.linewidth", "xtick.major.width", "ytick.major.width"), 0.6)
    with matplotlib.rc_context(rc_params):
        yield


def get_page_width() -> float:
    """Return the page width in the unscaled inches of `create_figure`."""
    return rcParams["figure.figsize"][0] / _get_scale()


class DisplayedFigure(Figure):
    """A figure that a notebook displays without pyplot."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=_NOTEBOOK_DPI)
        return buffer.getvalue()


def create_figure(height: float, width_fraction: float = 1) -> Figure:
    """Create a figure on a fraction of the page width. `height` in inches scales with the font."""
    width = min(get_page_width(), width_fraction * max(get_page_width(), _MIN_UNSCALED_WIDTH))
    return DisplayedFigure((width * _get_scale(), height * _get_scale()))


def create_panel_grid(count: int, height: float, max_columns: int = 3) -> tuple[Figure, list[Axes]]:
    """Create a figure of `count` panels, each `height` inches high, in evenly filled rows."""
    count = max(count, 1)
    max_columns = max(min(max_columns, int(get_page_width() / 2.2)), 1)
    row_count = math.ceil(count / max_columns)
    column_count = math.ceil(count / row_count)
    figure = create_figure(row_count * height + 0.2, COLUMN if column_count == 1 else 1)
    axes = [figure.add_subplot(row_count, column_count, index + 1) for index in range(count)]
    return figure, axes


def get_colour(index: int) -> str:
    """Return the palette's colour for a series index."""
    colours = rcParams["axes.prop_cycle"].by_key()["color"]
    return colours[index % len(colours)]


def get_series_style(index: int) -> dict[str, Any]:
    """Return a series' colour and its marker, which identifies it in greyscale, unclipped."""
    style = {"color": get_colour(index), "marker": _MARKERS[index % len(_MARKERS)]}
    # An unclipped line without points would collapse the layout.
    return style | {"clip_on": False, "in_layout": False}


def add_panel_letters(axes: Iterable[Axes]) -> None:
    """Prefix the titles with A, B and so on, if there are at least two panels."""
    axes = list(axes)
    for panel_letter, ax in zip(
        string.ascii_uppercase, axes if len(axes) > 1 else [], strict=False
    ):
        ax.set_title(f"{panel_letter}   {ax.get_title('left')}")


def add_top_legend(figure: Figure, ax: Axes, max_columns: int = 4) -> None:
    """Add the legend of `ax` above all panels, if it has several series."""
    handles, labels = ax.get_legend_handles_labels()
    if len(labels) > 1:
        column_count = min(max_columns, count_legend_columns(figure, labels))
        figure.legend(handles, labels, loc="outside upper center", ncols=column_count)


def count_legend_columns(figure: Figure, labels: Iterable[str]) -> int:
    """Count the columns of a legend that fit across a figure."""
    return max(1, count_line_characters(figure) // (max(map(len, labels), default=0) + 6))


def count_line_characters(figure: Figure) -> int:
    """Return a conservative count of the characters that fit across `figure`."""
    return int(figure.get_figwidth() * 72 / (0.56 * rcParams["font.size"]))


def wrap_text(text: str, width: int, indent: str = "") -> str:
    """Wrap each line of `text` at `width` characters, with `indent` on continuation lines."""
    lines = text.split("\n")
    return "\n".join(textwrap.fill(line, width, subsequent_indent=indent) for line in lines)


def truncate_label(text: str, max_length: int = 32) -> str:
    """Elide the middle of a long label. Its suffix often distinguishes it, and is retained."""
    if len(text) <= max_length:
        return text
    suffix_length = max_length // 3
    return f"{text[: max_length - suffix_length - 1]}…{text[-suffix_length:]}"


def save_figure(figure: Figure, paths: Sequence[Path], remark: str = "") -> None:
    """Lay out `figure` once, and write it to each of `paths` at exactly its width."""
    lay_out_figure(figure, remark)
    for path in paths:
        options: dict[str, Any] = {"metadata": _UNDATED_METADATA.get(path.suffix)}
        options |= {"pil_kwargs": {"compress_level": 2}} if path.suffix == ".png" else {}
        with write_atomically(path) as temporary_path, _drop_font_layout_tables():
            figure.savefig(temporary_path, **options)


def lay_out_figure(figure: Figure, remark: str = "") -> None:
    """Fix the layout. A `remark`, such as that the data are simulated, goes above it in red."""
    width, height = figure.get_size_inches()
    remark = wrap_text(remark.capitalize(), count_line_characters(figure))
    remark_height = 0.14 * _get_scale() * len(remark.splitlines())
    figure.set_size_inches(width, height + remark_height)
    content_box = (0, 0, 1, height / (height + remark_height))
    layout = ConstrainedLayoutEngine(rect=content_box)
    aspects = {ax: ax.get_aspect() for ax in figure.axes}
    for ax in aspects:  # the layout engine underestimates the margins of a fixed-aspect panel
        ax.set_aspect("auto")
    layout.execute(figure)
    if _wrap_titles(figure):
        layout.execute(figure)
    for ax, aspect in aspects.items():
        ax.set_aspect(aspect)
    for legend in figure.legends:  # the layout engine reserves space, but does not move them
        legend.set_bbox_to_anchor(content_box)
    if remark:
        figure.text(1 - 0.04 / width, 1 - 0.03 / height, remark, ha="right", va="top", color=RED)


def _wrap_titles(figure: Figure) -> bool:
    """Wrap the titles that would overlap the next panel or the edge. Return whether any did."""
    boxes = [ax.get_position() for ax in figure.axes]
    titles = [ax.get_title("left") for ax in figure.axes]
    for ax, box, title in zip(figure.axes, boxes, titles, strict=True):
        neighbour_edges = [
            other.x0
            for other in boxes
            if other.x0 > box.x1 and other.y0 < box.y1 and box.y0 < other.y1
        ]
        max_length = int((min(neighbour_edges, default=1) - box.x0) * count_line_characters(figure))
        if max(map(len, title.split("\n"))) > max_length > 0:
            ax.set_title(wrap_text(title, max_length))
    return titles != [ax.get_title("left") for ax in figure.axes]


@contextmanager
def _drop_font_layout_tables() -> Iterator[None]:
    """Drop OpenType layout tables, which PDFs do not need. Subsetting them doubles the time."""
    options_class = subset.Options
    drop_tables = [*options_class().drop_tables, "GSUB", "GPOS", "MATH"]
    subset.Options = partial(options_class, drop_tables=drop_tables)
    try:
        yield
    finally:
        subset.Options = options_class


def _get_scale() -> float:
    return rcParams["font.size"] / _FONT_SIZE
