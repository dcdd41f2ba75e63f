"""The results of `cross_validate`: of one outcome, and of several."""

import html
import re
import tempfile
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path

import pandas as pd
lazy from matplotlib.figure import Figure

from boldlens.api import arrays
from boldlens.api.array_study import ArrayStudy
from boldlens.cohort.outcome_lists import name_outcome_directory
from boldlens.errors import UserError
from boldlens.figures import FORMATS
from boldlens.io.files import write_json, write_text
from boldlens.io.tables import write_table
from boldlens.study import exclusions, holdout, outcomes
from boldlens.study.analysis import Analysis
from boldlens.study.analysis_tables import AnalysisTables
from boldlens.study.verdict import format_verdict, read_verdict
lazy from boldlens.api.result_files import ResultFiles
lazy from boldlens.figures.sources import plot_outcomes
lazy from boldlens.figures.style import apply_figure_style, lay_out_figure, save_figure
lazy from boldlens.report.overview import render_overview
lazy from boldlens.results.directories import replace_directory

_REPORT_START = re.compile(rb"(?si)\s*<!doctype html>.{0,500}: boldlens report</title>")
_SAVED_KIND = "study saved from Python"


class CrossValidationResult:
    """The result of `cross_validate`.

    Each table has the columns of the workflow's table of the same name (see docs/outputs.md).
    `regions`, `edges`, `networks`, `components`, `profiles`, `learning_curve` and `holdout` are
    properties, which are computed on first access.

    Attributes
    ----------
    outcome : Outcome
        The predicted variable, with its `classes` if it is categorical.
    predictions : DataFrame
        The out-of-fold predictions, with one row per model, subject and repeat.
    performance : DataFrame
        One row per model and metric, with its confidence interval.
    chance : DataFrame
        Whether each model is above chance, and its p-value.
    differences : DataFrame
        The paired difference between each pair of models.
    confounds, confound_checks : DataFrame
        The confound verdict for all confounds jointly, and for each one.
    added_value : DataFrame
        The gain of the brain over the confounds, and over each block of features.
    sources, source_differences : DataFrame
        With the model "stack": each source's score and weight, and their paired differences.
    sample_size : DataFrame
        The number of subjects that an external validation needs.
    sites, subgroups, class_pairs : DataFrame
        The performance within each site, each sex or age group, and each pair of classes.
    calibration : DataFrame
        The observed outcome in each bin of predictions.
    excluded : DataFrame
        The excluded subjects, with the reasons.
    duplicates : DataFrame
        The pairs of subjects that appear to be the same person.

    Examples
    --------
    >>> result = boldlens.cross_validate(series, y, tr=2.0)  # doctest: +SKIP
    >>> result.regions.query("significant")  # doctest: +SKIP
    """

    predictions: pd.DataFrame
    performance: pd.DataFrame
    chance: pd.DataFrame
    confounds: pd.DataFrame
    confound_checks: pd.DataFrame
    differences: pd.DataFrame
    sites: pd.DataFrame
    subgroups: pd.DataFrame
    class_pairs: pd.DataFrame
    calibration: pd.DataFrame
    added_value: pd.DataFrame
    sample_size: pd.DataFrame
    sources: pd.DataFrame
    source_differences: pd.DataFrame

    def __init__(self, analysis: Analysis, study: ArrayStudy) -> None:
        self.outcome = analysis.outcome
        self._analysis, self._study = analysis, study
        validated, restore_names = analysis.validated, study.subjects.restore_names
        self.excluded = restore_names(
            exclusions.build_exclusion_table(analysis.cohort, validated.runs, validated.short_runs)
        )
        self.duplicates = restore_names(analysis.grouped.duplicates)
        self._tables = AnalysisTables(analysis)
        vars(self).update(self._tables.scores.tables)
        predictions = self._tables.scores.predictions.drop(columns="trained_on", errors="ignore")
        self.predictions = restore_names(self.outcome.decode_class_names(predictions))

    def __repr__(self) -> str:
        analysis, settings = self._analysis, self._analysis.settings
        verdict = read_verdict(vars(self), settings.brain_models[0], self.outcome)
        region_counts = " and ".join(f"{len(atlas):,}" for atlas in analysis.atlases.values())
        size = f"{analysis.used_runs['subject'].nunique():,} subjects, {region_counts} regions"
        timing = next(iter(analysis.validated.atlases.values()))
        if not timing.matrices:
            size += f", {timing.frames:,} frames in the median run"
        return f"{size}.\n{format_verdict(verdict, self.outcome, settings.statistics.alpha)}"

    def __getstate__(self) -> dict:
        return {name: value for name, value in vars(self).items() if name != "_files"}

    def _repr_html_(self) -> str:
        columns = ["atlas", "model", self.outcome.metric, "ci_low", "ci_high", "p", "above_chance"]
        hint = "See .performance, .regions, .edges, .plot(name), .report(path) and .save(path)."
        return _format_html(repr(self), self.chance[columns], hint)

    def plot(self, name: str = "performance") -> Figure:
        """Draw one of the workflow's figures, such as "roc", "top_regions" or "connectogram".

        Returns
        -------
        matplotlib.figure.Figure
            A notebook displays it, and its `savefig` writes it.

        Raises
        ------
        ValueError
            With the reason, if this study cannot make the figure.
        """
        with arrays.convert_user_errors():
            return self._files.viewer.draw_figure(name)

    def report(self, path: str | Path = "report.html") -> Path:
        """Write the report as one self-contained HTML file, and return its path."""
        path = Path(path).expanduser()
        with arrays.convert_user_errors(), tempfile.TemporaryDirectory() as directory:
            _require_own_report(path)
            write_text(path, self._files.render_report(Path(directory))["report.html"])
        return path

    def save(self, path: str | Path) -> Path:
        """Write a results directory with the tables, figures, report and models.

        `boldlens.load` and the setting `trained` open it. An earlier `save` to `path` is replaced,
        unless its files were edited. Any other directory must be empty.
        """
        with arrays.convert_user_errors(), replace_directory(Path(path), _SAVED_KIND) as directory:
            self._files.write_results(directory, directory / "work")
        return Path(path)

    @property
    def regions(self) -> pd.DataFrame:
        """One row per atlas, model, level and region, with the test of its contribution."""
        return self._tables.regions["regions"].reset_index(drop=True)

    @property
    def edges(self) -> pd.DataFrame:
        """One row per pair of regions, with its test against the outcome."""
        return self._tables.connections["edges"]

    @property
    def networks(self) -> pd.DataFrame:
        """One row per pair of networks, if the atlas defines networks."""
        return self._tables.connections["networks"]

    @property
    def components(self) -> pd.DataFrame:
        """One row per component of the network-based statistic."""
        return self._tables.connections["components"]

    @property
    def profiles(self) -> pd.DataFrame:
        """One row per region, with the joint test of all its edges."""
        return self._tables.connections["profiles"]

    @property
    def learning_curve(self) -> pd.DataFrame:
        """One row per fraction of the training subjects, for each model that refits in seconds."""
        return self._tables.learning_curve

    @cached_property
    def holdout(self) -> pd.DataFrame:
        """One row per model and metric, in the subjects of the argument `holdout`."""
        if not self._study.has_holdout:
            raise ValueError("`cross_validate` was called without `holdout`.")
        analysis = self._analysis
        with arrays.convert_user_errors():
            held_out, training = self._study.load_holdout(analysis)
            return holdout.evaluate_holdout(
                analysis.list_stored_models(), held_out, training, analysis.settings
            )

    @cached_property
    def _files(self) -> ResultFiles:
        score_holdout = (lambda: self.holdout) if self._study.has_holdout else None
        return ResultFiles(self._analysis, self._tables, self._study.signatures, score_holdout)


class OutcomeListResult(Mapping[str, CrossValidationResult]):
    """The result of `cross_validate` for several outcomes.

    Index it by an outcome's name for that outcome's `CrossValidationResult`, which is computed on
    first access.

    Attributes
    ----------
    outcomes : DataFrame
        One row per outcome: the primary model's score, and its p-value adjusted over all outcomes.
    """

    def __init__(self, analyses: dict[str, Analysis], study: ArrayStudy) -> None:
        self._analyses, self._study = analyses, study
        self._results: dict[str, CrossValidationResult] = {}
        execution = next(iter(analyses.values())).data.execution
        tracked = execution.track_items(analyses.values(), len(analyses), "Scoring outcomes")
        scores = list(map(outcomes.score_outcome, tracked))
        alpha = next(iter(analyses.values())).settings.statistics.alpha
        self.outcomes = outcomes.tabulate_outcomes(scores, alpha)

    def __getitem__(self, label: str) -> CrossValidationResult:
        if label not in self._results:
            with arrays.convert_user_errors():
                self._results[label] = CrossValidationResult(self._analyses[label], self._study)
        return self._results[label]

    def __iter__(self) -> Iterator[str]:
        return iter(self._analyses)

    def __len__(self) -> int:
        return len(self._analyses)

    def __repr__(self) -> str:
        return outcomes.format_outcome_answer(self.outcomes)

    def _repr_html_(self) -> str:
        hint = "Index this result by an outcome's name for its tables, figures and report."
        return _format_html(repr(self).splitlines()[0], self.outcomes, hint)

    def plot(self) -> Figure:
        """Draw every outcome's score."""
        settings = self._study.settings
        with apply_figure_style(settings.figures):
            figure = plot_outcomes(self.outcomes, settings.display_names)
            lay_out_figure(figure, settings.remark)
        return figure

    def save(self, path: str | Path) -> Path:
        """Write the table, figure and report of the list, and the results of those above chance."""
        settings = self._study.settings
        with arrays.convert_user_errors(), replace_directory(Path(path), _SAVED_KIND) as root:
            for label in self.outcomes["label"][self.outcomes["above_chance"]]:
                name = f"outcomes/{name_outcome_directory(label)}"
                self[label]._files.write_results(root / name, root / "work" / name)
            write_table(root / "tables" / "outcomes.tsv", self.outcomes, settings.remark)
            paths = [root / "figures" / f"outcomes.{extension}" for extension in FORMATS]
            with apply_figure_style(settings.figures):
                save_figure(
                    plot_outcomes(self.outcomes, settings.display_names), paths, settings.remark
                )
            provenance = self[next(iter(self))]._files.provenance
            write_json(root / "provenance.json", provenance)
            png_path = root / "figures" / "outcomes.png"
            page = render_overview(self.outcomes, png_path, provenance, settings.remark)
            write_text(root / "report.html", page)
        return Path(path)


def _format_html(summary: str, table: pd.DataFrame, hint: str) -> str:
    lines = "<br>".join(map(html.escape, summary.splitlines()))
    cells = table.to_html(index=False, float_format="{:.3f}".format, border=0, max_rows=60)
    return f"<div><p>{lines}</p>{cells}<p><small>{hint}</small></p></div>"


def _require_own_report(path: Path) -> None:
    if path.is_dir() or (path.exists() and not _REPORT_START.match(path.read_bytes())):
        raise UserError("this is not a report of boldlens, so it is not replaced.", path)
