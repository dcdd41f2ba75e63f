"""Shared chart elements: points with confidence intervals, score axes, histograms and scatters."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.ticker import MaxNLocator

from boldlens.figures.formatting import count_decimals, format_fixed
from boldlens.figures.inputs import METRIC_TITLES
from boldlens.figures.style import GREY, LIGHT_GREY, get_colour, get_series_style

REFERENCE_LINE_STYLE: dict = {"color": GREY, "linewidth": 0.7, "linestyle": ":", "zorder": 1}
MIN_COLOUR_LIMIT = 0.2  # of effects, so that weak effects are drawn faintly
_MAX_SITES = 40
_MIN_SCORE_SPAN = 0.2  # of an axis of scores, so that noise around chance is not magnified
_METRIC_RANGES = {"r": (-1, 1), "r2": (-np.inf, 1), "mae": (0, np.inf)}  # the others are (0, 1)


def compute_dodge(index: int, count: int, width: float = 0.6) -> float:
    """Return the offset of series `index` of `count` from the centre of a category."""
    return (index - (count - 1) / 2) * width / count


def draw_intervals(
    ax: Axes, scores: pd.DataFrame, positions: np.ndarray, series_index: int, label: str
) -> None:
    """Draw each `value` as a point, with a horizontal line from `ci_low` to `ci_high`."""
    ax.hlines(positions, scores["ci_low"], scores["ci_high"], color=get_colour(series_index))
    ax.plot(scores["value"], positions, linestyle="", label=label, **get_series_style(series_index))


def label_rows(ax: Axes, names: Sequence[str], other_axes: Iterable[Axes] = ()) -> None:
    """Label the rows of `ax` from the top down, and shade alternate rows in all the axes."""
    for panel in (ax, *other_axes):
        panel.set_yticks(range(len(names)) if panel is ax else [], names if panel is ax else [])
        panel.set_ylim(max(len(names), 1) - 0.5, -0.5)
        panel.tick_params(axis="y", length=0)
        band_starts = [row - 0.5 for row in range(1, len(names), 2)]
        shapes = [[(0, y), (1, y), (1, y + 1), (0, y + 1)] for y in band_starts]
        style: dict = {"color": LIGHT_GREY, "linewidth": 0, "zorder": 0, "in_layout": False}
        panel.add_collection(
            PolyCollection(shapes, transform=panel.get_yaxis_transform(), **style), autolim=False
        )


def configure_score_axis(
    ax: Axes, metric: str, values: object, chance: float | None, axis: str = "x"
) -> None:
    """Label an axis, fit it to `values` and `chance` within the metric's range, and mark chance."""
    points = np.append(np.asarray(values, float), [] if chance is None else chance)
    points = points[np.isfinite(points)]
    low, high = (points.min(), points.max()) if len(points) else (0, 1)
    min_span = 0 if metric == "mae" else _MIN_SCORE_SPAN
    margin = max(0.08 * (high - low), (min_span - high + low) / 2) or 0.05
    limits = np.clip([low - margin, high + margin], *_METRIC_RANGES.get(metric, (0, 1)))
    ax.set(**{f"{axis}lim": tuple(limits), f"{axis}label": METRIC_TITLES[metric]})
    limit_ticks(ax, axis)
    if chance is not None:
        (ax.axvline if axis == "x" else ax.axhline)(chance, **REFERENCE_LINE_STYLE)


def limit_ticks(ax: Axes, axis: str = "xy", integer: bool = False) -> None:
    """Limit an axis to a few round ticks, since ticks dominate a chart's drawing time."""
    for name in axis:
        locator = MaxNLocator(
            5, steps=[1, 2, 5, 10], integer=integer, min_n_ticks=2 if integer else 3
        )
        getattr(ax, f"{name}axis").set_major_locator(locator)


def draw_note(ax: Axes, text: str) -> None:
    """Draw `text` in the centre of a panel, to explain why it is empty."""
    ax.text(0.5, 0.5, text, transform=ax.transAxes, ha="center", va="center", color=GREY)


def count_score_decimals(metric: str, value: float) -> int:
    """Return 2 decimals, or those of three significant digits for the mean absolute error."""
    return count_decimals(value) if metric == "mae" else 2


def format_score_interval(scores: pd.DataFrame, metric: str) -> str:
    """Format a score as 0.77 [0.75, 0.80]. Several rows, one per run, are averaged."""
    means = scores[["value", "ci_low", "ci_high"]].astype(float).mean()
    value, low, high = (
        format_fixed(mean, count_score_decimals(metric, means["value"])) for mean in means
    )
    return f"{value} [{low}, {high}]" if low else value or "not defined"


def draw_histograms(
    ax: Axes, groups: Mapping[str, pd.Series], value_range: tuple | None = None
) -> None:
    """Draw the outline of each group's histogram, on the same bins."""
    values = np.concatenate([[], *groups.values()])
    bins = np.histogram_bin_edges(values, int(np.clip(len(values) ** 0.5, 8, 40)), value_range)
    for index, (name, group_values) in enumerate(groups.items()):
        style: dict = {
            "facecolor": (get_colour(index), 0.3),
            "edgecolor": get_colour(index),
            "linewidth": 1,
        }
        ax.stairs(np.histogram(group_values, bins)[0], bins, fill=True, label=name, **style)
    ax.set_ylabel("Subjects")
    limit_ticks(ax, "x")
    limit_ticks(ax, "y", integer=True)


def draw_scatter(ax: Axes, x: pd.Series, y: pd.Series) -> None:
    """Draw a point per subject, fainter the more there are, and the least-squares line."""
    size = np.interp(len(x), (30, 1000), (4, 2.4))
    opacity = np.interp(len(x), (30, 3000), (0.7, 0.2))
    style: dict = {
        "markersize": size,
        "alpha": opacity,
        "markeredgewidth": 0,
        "color": get_colour(0),
    }
    ax.plot(x, y, "o", rasterized=len(x) > 3000, clip_on=False, **style)
    is_complete = x.notna() & y.notna()
    if x[is_complete].nunique() > 1:
        x_limits = x[is_complete].min(), x[is_complete].max()
        coefficients = np.polyfit(x[is_complete], y[is_complete], 1)
        ax.plot(x_limits, np.polyval(coefficients, x_limits), color="black")
    limit_ticks(ax)


def select_largest_sites(sites: pd.DataFrame) -> pd.DataFrame:
    """Select the `_MAX_SITES` rows with the most `subjects`, in their original order."""
    return sites[sites["subjects"].rank(method="first", ascending=False) <= _MAX_SITES]
