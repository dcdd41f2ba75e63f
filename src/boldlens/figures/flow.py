"""The flow chart of exclusions."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from boldlens.figures.inputs import FigureInputs
from boldlens.figures.style import (
    COLUMN_AND_A_HALF,
    GREY,
    LIGHT_GREY,
    count_line_characters,
    create_figure,
    truncate_label,
    wrap_text,
)
from boldlens.study.exclusion_causes import get_exclusion_cause, is_eligible

_MAX_CLASS_BOXES = 4
_LINE_HEIGHT, _GAP = 0.125, 0.16  # inches
_MAIN_BOX, _SIDE_BOX = (0.01, 0.39), (0.44, 0.99)  # left and right edges, as fractions of the width
_MAIN_CENTRE = sum(_MAIN_BOX) / 2


def plot_exclusions(inputs: FigureInputs) -> Figure:
    """Plot the flow chart of listed, eligible and analysed subjects, with the exclusions."""
    subjects, excluded = inputs.tables["subjects"], inputs.tables["excluded"]
    removed = excluded[~excluded["subject"].isin(subjects["subject"])].drop_duplicates("subject")
    was_eligible = is_eligible(removed)
    figure = create_figure(1, COLUMN_AND_A_HALF)
    scale = figure.get_figheight()
    line_length = count_line_characters(figure)
    ax = figure.add_subplot()
    ax.axis("off")

    title = "Listed, or with imaging data"
    count = len(subjects) + len(removed)
    top = 0.0
    steps = [("Not eligible", removed[~was_eligible], "Eligible")] if not was_eligible.all() else []
    steps.append(("Excluded", removed[was_eligible], "Analysed"))
    for side_title, rows, next_title in steps:
        bottom = _draw_box(ax, _MAIN_BOX, top, f"{title}\nn = {count:,}")
        lines = wrap_text(
            "\n".join(_format_cause_counts(rows["reason"])), int(0.53 * line_length), "   "
        )
        text = f"{side_title} (n = {len(rows):,})\n{lines}".strip()
        top = _draw_box(ax, _SIDE_BOX, bottom + _GAP / 2, text, is_side_box=True) + _GAP / 2
        _draw_arrow(ax, (_MAIN_CENTRE, bottom), (_MAIN_CENTRE, top))
        _draw_arrow(ax, (_MAIN_CENTRE, (bottom + top) / 2), (_SIDE_BOX[0], (bottom + top) / 2))
        title = next_title
        count -= len(rows)
    bottom = _draw_box(ax, _MAIN_BOX, top, f"{title}\nn = {count:,}")
    bottom = _draw_class_boxes(ax, inputs, bottom, line_length)
    ax.set(xlim=(0, 1), ylim=(bottom + 0.02, -0.02))
    figure.set_figheight((bottom + 0.12) * scale)
    return figure


def _format_cause_counts(reasons: pd.Series) -> list[str]:
    counts = reasons.map(get_exclusion_cause).value_counts()
    return [f"• {cause}:\xa0{count:,}" for cause, count in counts.items()]


def _draw_class_boxes(ax: Axes, inputs: FigureInputs, start_y: float, line_length: int) -> float:
    """Draw the class sizes after and before exclusions, and return the bottom y coordinate.

    Each class has a box, unless there are more than `_MAX_CLASS_BOXES`.
    """
    sizes = inputs.tables["subjects"]["class"].value_counts()
    initial_sizes = inputs.select_rows("losses", by="class").groupby("name")["subjects"].max()
    texts = [
        (
            truncate_label(inputs.format_class_title(name)),
            f"n = {sizes[name]:,} of {initial_sizes[name]:,}",
        )
        for name in inputs.outcome.classes
        if name in sizes
    ]
    boxes = ["\n".join(lines) for lines in texts]
    if len(boxes) > _MAX_CLASS_BOXES:
        boxes = ["\n".join(": ".join(lines) for lines in texts)]
    bottom = start_y
    width = min(0.98 / max(len(boxes), 1), 0.3 if len(boxes) > 1 else 0.6)
    for index, text in enumerate(boxes):
        left, right = 0.01 + index * width, (index + 1) * width - 0.01
        centre_x = (left + right) / 2
        fork_y, top = start_y + _GAP, start_y + 2 * _GAP
        ax.plot(
            [_MAIN_CENTRE, _MAIN_CENTRE, centre_x],
            [start_y, fork_y, fork_y],
            color=GREY,
            linewidth=0.7,
        )
        _draw_arrow(ax, (centre_x, fork_y), (centre_x, top))
        text = wrap_text(text, int((right - left) * line_length) - 1)
        bottom = max(bottom, _draw_box(ax, (left, right), top, text))
    return bottom


def _draw_box(
    ax: Axes, x_limits: tuple[float, float], top: float, text: str, is_side_box: bool = False
) -> float:
    """Draw a text box, and return its bottom y coordinate."""
    height = _LINE_HEIGHT * (text.count("\n") + 2)
    style: dict = {
        "facecolor": "white" if is_side_box else LIGHT_GREY,
        "edgecolor": GREY,
        "linewidth": 0.7,
    }
    ax.add_patch(Rectangle((x_limits[0], top), x_limits[1] - x_limits[0], height, **style))
    x, align = (x_limits[0] + 0.015, "left") if is_side_box else (sum(x_limits) / 2, "center")
    ax.text(x, top + height / 2, text, ha=align, va="center", linespacing=1.3)
    return top + height


def _draw_arrow(ax: Axes, start: tuple[float, float], end: tuple[float, float]) -> None:
    style: dict = {"arrowstyle": "-|>", "color": GREY, "linewidth": 0.7, "shrinkA": 0, "shrinkB": 0}
    ax.annotate("", end, start, arrowprops=style, in_layout=False)
