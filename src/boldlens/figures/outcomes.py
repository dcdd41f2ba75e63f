"""Figures that compare the predictions with the true outcome."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_rgb
from matplotlib.figure import Figure

from boldlens.figures.charts import (
    REFERENCE_LINE_STYLE,
    draw_note,
    draw_scatter,
    format_score_interval,
    limit_ticks,
)
from boldlens.figures.inputs import FigureInputs, filter_rows, format_model_title
from boldlens.figures.style import (
    COLUMN,
    COLUMN_AND_A_HALF,
    create_figure,
    get_colour,
    get_series_style,
    truncate_label,
)

_FALSE_POSITIVE_RATES = np.linspace(0, 1, 501)  # at which ROC curves are averaged
_MAX_CLASSES_WITH_COUNTS = 8  # with more classes, a cell fits only its percentage


def plot_roc(inputs: FigureInputs) -> Figure:
    """Plot a ROC curve per model or, with several classes, the primary model's per class."""
    outcome = inputs.outcome
    predictions = _select_held_out(inputs)
    curves = []
    if outcome.width == 1:
        title = f"{_format_class(inputs, 1)} against {_format_class(inputs, 0)}"
        for (atlas, model), rows in predictions.groupby(["atlas", "model"], sort=False):
            label = (
                f"{inputs.format_model_on_atlas(atlas, model)}: "
                f"{_format_score(inputs, rows, 'auroc')}"
            )
            curves.append(
                (inputs.get_model_index(model), label, _compute_mean_roc(rows, "probability", 1))
            )
    else:
        rows = filter_rows(predictions, model=inputs.models[0])
        title = f"{_format_title(inputs, rows)}: mean {_format_score(inputs, rows, 'auroc')}"
        for index, column in enumerate(outcome.columns):
            curve = _compute_mean_roc(rows, column, index)
            area = np.trapezoid(curve, _FALSE_POSITIVE_RATES)
            curves.append((index, f"{_format_class(inputs, index)}: {area:.2f}", curve))
    figure = create_figure(3.35 + 0.14 * len(curves), COLUMN)
    ax = figure.add_subplot()
    for index, label, curve in curves:
        style: dict = {
            "color": get_colour(index),
            "label": label,
            "zorder": 3 - index / 100,
            "clip_on": False,
        }
        ax.plot(np.append(0, _FALSE_POSITIVE_RATES), np.append(0, curve), **style)
    _configure_square_axes(ax, (0, 1))
    ax.set(title=title, xlabel="1 \N{MINUS SIGN} specificity", ylabel="Sensitivity")
    if curves:
        figure.legend(loc="outside lower center", title="AUROC")
    return figure


def plot_confusion_matrix(inputs: FigureInputs) -> Figure:
    """Plot the primary model's confusion matrix, with sensitivity and specificity."""
    predictions = filter_rows(_select_held_out(inputs), model=inputs.models[0])
    class_count = inputs.outcome.output_count
    counts = np.zeros((class_count, class_count))
    np.add.at(
        counts, (predictions["label"].to_numpy(int), predictions["predicted"].to_numpy(int)), 1
    )
    counts *= predictions["subject"].nunique() / max(len(predictions), 1)
    totals = counts.sum(1)
    fractions = counts / np.where(totals > 0, totals, np.nan)[:, None]
    width_fraction = COLUMN if class_count == 2 else COLUMN_AND_A_HALF if class_count <= 10 else 1
    figure = create_figure(max(3, 1.8 + 0.3 * class_count), width_fraction)
    ax = figure.add_subplot()
    colormap = LinearSegmentedColormap.from_list("", ["white", get_colour(0)])
    cell_edges = np.arange(class_count + 1) - 0.5
    ax.pcolormesh(cell_edges, cell_edges, fractions, cmap=colormap, vmin=0, vmax=1)
    rounded_counts = round_to_row_totals(counts)
    for (row, column), fraction in np.ndenumerate(fractions):
        is_dark = np.dot(to_rgb(colormap(fraction)), (0.3, 0.6, 0.1)) < 0.45
        style: dict = {"ha": "center", "va": "center", "color": "w" if is_dark else "k"}
        if class_count <= _MAX_CLASSES_WITH_COUNTS and totals[row]:
            ax.text(column, row, f"{fraction:.0%}\n{rounded_counts[row, column]:,.0f}", **style)
        elif fraction >= 0.005:
            ax.text(column, row, f"{fraction:.0%}", fontsize="x-small", **style)
    names = [_format_class(inputs, index, 20) for index in range(class_count)]
    rotation: dict = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
    is_crowded = class_count * max(map(len, names)) > 36
    ax.set_xticks(range(class_count), names, **(rotation if is_crowded else {}))
    y_labels = [f"{name}\n(n = {total:,.0f})" for name, total in zip(names, totals, strict=True)]
    ax.set_yticks(range(class_count), y_labels)
    ax.set(xlabel="Predicted class", ylabel="True class", ylim=(class_count - 0.5, -0.5))
    ax.tick_params(length=0)
    ax.spines[:].set_visible(True)
    lines = [_format_title(inputs, predictions)]
    if class_count == 2:
        rates = {"Sensitivity": "recall", "Specificity": "specificity"}
        lines += [
            f"{name} {_format_score(inputs, predictions, metric)}" for name, metric in rates.items()
        ]
    else:
        _annotate_class_rates(ax, counts)
    ax.set_title("\n".join(lines))
    return figure


def round_to_row_totals(counts: np.ndarray) -> np.ndarray:
    """Round mean counts by their largest remainders, so that each row adds up to its total."""
    floors = np.floor(counts + 1e-9)
    ranks = np.argsort(np.argsort(floors - counts, 1, kind="stable"), 1)
    return floors + (ranks < np.rint((counts - floors).sum(1, keepdims=True)))


def plot_predicted_against_observed(inputs: FigureInputs) -> Figure:
    """Plot the primary model's predicted values against the observed values."""
    predictions = filter_rows(_select_held_out(inputs), model=inputs.models[0])
    means = predictions.groupby("subject")[["label", "predicted"]].mean()
    figure = create_figure(3.7, COLUMN)
    ax = figure.add_subplot()
    draw_scatter(ax, means["label"], means["predicted"])
    _configure_square_axes(ax, _compute_limits(means))
    name = truncate_label(inputs.outcome.name, 40)
    r, r2, mae = (_format_score(inputs, predictions, metric) for metric in ("r", "r2", "mae"))
    lines = [
        f"{_format_title(inputs, predictions)} (n = {len(means):,})",
        f"r = {r}, R² = {r2}",
        f"Mean absolute error {mae}",
    ]
    ax.set(title="\n".join(lines), xlabel=f"Observed {name}", ylabel=f"Predicted {name}")
    return figure


def plot_calibration(inputs: FigureInputs) -> Figure:
    """Plot observed against predicted values per bin: by model or, if multiclass, by class."""
    table, outcome = inputs.select_primary_atlas_rows(inputs.tables["calibration"]), inputs.outcome
    x_column, y_column = (
        ("probability", "share_positive") if outcome.classes else ("predicted", "observed")
    )
    table = filter_rows(table, model=inputs.models[0]) if outcome.width > 1 else table
    curves = table.groupby("class" if outcome.width > 1 and len(table) else "model", sort=False)
    figure = create_figure(3.3 + 0.14 * curves.ngroups, COLUMN)
    ax = figure.add_subplot()
    for name, bins in curves:
        if outcome.width > 1:
            index = outcome.classes.index(name)
            label = _format_class(inputs, index)
            ax.set_title(_format_title(inputs, bins))
        else:
            index, label = inputs.get_model_index(name), _format_title(inputs, bins)
        label += f" (Brier {bins['brier'].iloc[0]:.3f})" if outcome.classes else ""
        ax.plot(
            bins[x_column], bins[y_column], label=label, markersize=3, **get_series_style(index)
        )
    if outcome.classes:
        name = _format_class(inputs, 1) if outcome.width == 1 else "the class"
        ax.set(xlabel=f"Predicted probability of {name}", ylabel=f"Observed share of {name}")
    else:
        name = truncate_label(outcome.name, 36)
        ax.set(xlabel=f"Mean predicted {name}", ylabel=f"Mean observed {name}")
    _configure_square_axes(
        ax, (0, 1) if outcome.classes else _compute_limits(table[[x_column, y_column]])
    )
    if len(table):
        figure.legend(loc="outside lower center")
    else:
        draw_note(ax, "No subject has a known outcome")
    return figure


def _select_held_out(inputs: FigureInputs) -> pd.DataFrame:
    """Select each model's labelled predictions on its main atlas, with classes as indices."""
    table = inputs.tables["predictions"].dropna(subset="label")
    table = table.assign(seed=0) if inputs.is_prediction else filter_rows(table, protocol="default")
    table = inputs.select_primary_atlas_rows(table)
    if inputs.outcome.width > 1:
        class_indices = {name: index for index, name in enumerate(inputs.outcome.classes)}
        table = table.assign(
            **{name: table[name].map(class_indices) for name in ("label", "predicted")}
        )
    return table


def _compute_mean_roc(predictions: pd.DataFrame, column: str, label: int) -> np.ndarray:
    """Return the sensitivity at each of `_FALSE_POSITIVE_RATES`, averaged over folds like AUROC.

    If no fold has both positives and negatives, the folds are pooled.
    """
    is_positive = (predictions["label"] == label).to_numpy()
    scores = predictions[column].to_numpy()
    for keys in (["seed", "run", "fold"], ["seed", "run"]):
        groups = predictions.groupby([key for key in keys if key in predictions])
        curves, pair_counts = [], []
        for rows in groups.indices.values():
            positives, negatives = is_positive[rows], ~is_positive[rows]
            if pair_count := positives.sum() * negatives.sum():
                thresholds = np.unique(-scores[rows], return_inverse=True)[1]
                fpr = np.bincount(thresholds, negatives).cumsum() / negatives.sum()
                tpr = np.bincount(thresholds, positives).cumsum() / positives.sum()
                curves.append(
                    np.interp(_FALSE_POSITIVE_RATES, np.append(0, fpr), np.append(0, tpr))
                )
                pair_counts.append(pair_count)
        if curves:
            return np.average(curves, axis=0, weights=pair_counts)
    return np.full(len(_FALSE_POSITIVE_RATES), np.nan)


def _annotate_class_rates(ax: Axes, counts: np.ndarray) -> None:
    true_positives = counts.diagonal()
    positives = counts.sum(1)
    negatives = counts.sum() - positives
    true_negatives = negatives - counts.sum(0) + true_positives
    rates = {"Sensitivity": (true_positives, positives), "Specificity": (true_negatives, negatives)}
    for index, (name, (correct, total)) in enumerate(rates.items()):
        style: dict = {"xycoords": ax.get_yaxis_transform(), "textcoords": "offset fontsize"}
        style |= {"xytext": (3.5 + 6.2 * index, 0), "ha": "center"}
        ax.annotate(name, (1, -0.5), va="bottom", **style)
        for row in np.flatnonzero(total > 0):
            ax.annotate(f"{correct[row] / total[row]:.2f}", (1, row), va="center", **style)


def _format_class(inputs: FigureInputs, index: int, max_length: int = 24) -> str:
    return truncate_label(inputs.format_class_title(inputs.outcome.classes[index]), max_length)


def _format_title(inputs: FigureInputs, predictions: pd.DataFrame) -> str:
    if predictions.empty:
        return format_model_title(inputs.models[0])
    return inputs.format_model_on_atlas(predictions["atlas"].iloc[0], predictions["model"].iloc[0])


def _format_score(inputs: FigureInputs, predictions: pd.DataFrame, metric: str) -> str:
    """Format the tabulated score of the model that made `predictions`."""
    scores = inputs.select_rows("performance", metric=metric, protocol="default")
    return format_score_interval(scores.merge(predictions[["atlas", "model"]].head(1)), metric)


def _compute_limits(values: pd.DataFrame) -> tuple[float, float]:
    low, high = (values.min().min(), values.max().max()) if len(values) else (0, 1)
    margin = 0.04 * (high - low) or 1
    return low - margin, high + margin


def _configure_square_axes(ax: Axes, limits: tuple[float, float]) -> None:
    """Set both axes to `limits`, and draw the diagonal."""
    ax.plot(limits, limits, **REFERENCE_LINE_STYLE)
    ax.set(xlim=limits, ylim=limits)
    limit_ticks(ax)
