"""Access to a completed study's tables and models, from its results directory."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
lazy from matplotlib.figure import Figure

from boldlens.api import arrays
from boldlens.api.new_cohort import NewCohort
from boldlens.api.viewer import Viewer
from boldlens.atlases.atlas import load_atlas
from boldlens.cohort.outcome import parse_outcome
from boldlens.errors import UserError, format_truncated_list, suggest_closest_name
from boldlens.io.files import read_json
from boldlens.io.tables import read_published_table
from boldlens.results.directories import replace_directory
from boldlens.results.layout import EXPORT_TABLES
from boldlens.settings import load_settings
from boldlens.settings.trained import exclude_defective_models, read_manifest
lazy from boldlens.results.export import export_model


def load(results: str | Path, custom_models: Mapping[str, Any] | None = None) -> StoredStudy:
    """Load a completed study of this or any earlier release.

    Parameters
    ----------
    results : str or Path
        The study's results directory. For `predict`, a directory that contains only a copy of
        `models/` is sufficient.
    custom_models : mapping, optional
        As the setting of that name. Loading a model runs no user code unless its class is named
        here.

    Returns
    -------
    StoredStudy

    Raises
    ------
    ValueError
        If `results` does not contain a completed study.

    Examples
    --------
    >>> import boldlens
    >>> study = boldlens.load("results/demo")  # doctest: +SKIP
    >>> study.performance  # doctest: +SKIP
    """
    with arrays.convert_user_errors():
        return StoredStudy(Path(results).expanduser(), dict(custom_models or {}))


class StoredStudy:
    """A completed study, as `load` returns it.

    Each table in `tables/` and `cohort/` is a DataFrame attribute, such as `performance` or
    `regions`, which is read on access.

    Attributes
    ----------
    directory : Path
        The results directory.
    outcome : Outcome
        The predicted variable, with its `classes` if it is categorical.
    atlases : list of str
    models : list of str
        The stored models. The first is the primary model.

    Examples
    --------
    >>> study = boldlens.load("results/demo")  # doctest: +SKIP
    >>> study.regions.query("significant")  # doctest: +SKIP
    """

    def __init__(self, directory: Path, custom_models: dict[str, Any]) -> None:
        self.directory = directory
        self._custom_models = custom_models
        self._manifest = read_manifest(directory)
        self.outcome = parse_outcome(self._manifest["outcome"])
        self.atlases: list[str] = self._manifest["settings"]["atlases"]
        stored_names = {*names for names in self._manifest["models"].values()}
        requested_names = self._manifest["settings"]["models"]
        self.models = [name for name in requested_names if name in stored_names]

    def __getattr__(self, name: str) -> pd.DataFrame:
        if name.startswith("_") or name == "directory":  # copy and pickle skip `__init__`
            raise AttributeError(name)
        paths = {path.stem: path for path in self.directory.glob("cohort/*.tsv")}
        paths |= {path.stem: path for path in self.directory.glob("tables/*.tsv")}
        if not paths:
            raise AttributeError(f"{self.directory} has models, but no tables.")
        if name not in paths:
            raise AttributeError(
                f"{self.directory} has no table '{name}'. {suggest_closest_name(name, paths)}"
            )
        return read_published_table(paths[name], self.outcome.width > 1)

    def __repr__(self) -> str:
        return (
            f"<boldlens study in {self.directory}: {format_truncated_list(self.models)} on "
            f"{format_truncated_list(self.atlases)}>"
        )

    def predict(
        self,
        series: Any,
        tr: float | Sequence[float] | None = None,
        confounds: Any = None,
        model: str | None = None,
        atlas: str | None = None,
        filtered: bool = False,
        features: Any = None,
        adaptation: str = "none",
        coverage: float = 0.9,
    ) -> pd.DataFrame:
        """Apply a stored model to new subjects.

        A series that matches one of the study's subjects is predicted by the model that held that
        subject out.

        Parameters
        ----------
        series : sequence of length n_subjects
            As in `cross_validate`. The columns are the atlas's regions in key order, unless they
            are labelled with region names or keys.
        tr : float or array-like of shape (n_subjects,), optional
            The repetition time in seconds. Required for time series.
        confounds : DataFrame or mapping, optional
            One row per subject. Required only if the model regresses out confounds.
        model : str, optional
            One of `models`. The default is the primary model.
        atlas : str, optional
            One of `atlases`. The default is the one with as many regions as `series`.
        filtered : bool, default=False
            Whether `series` is already band-pass filtered, so that the study's filter is skipped.
        features : DataFrame, or mapping of str to DataFrame, optional
            The blocks of the model "stack", as in `cross_validate`. Any may be absent.
        adaptation : {"none", "center"}, default="none"
            "center" shifts the cohort's mean score to that of the training cohort. That assumes
            the same share of each class, or the same mean outcome.
        coverage : {0.8, 0.9, 0.95}, default=0.9
            Of each subject's conformal set of classes, or interval.

        Returns
        -------
        DataFrame
            One row per subject, with the columns of the prediction table of the target `predict`.
            If the cohort's scores have shifted, its decisions are missing, and a warning says why.

        Raises
        ------
        ValueError
            If `series` does not match the model, or a subject has no usable run.

        Examples
        --------
        >>> study = boldlens.load("results/demo")  # doctest: +SKIP
        >>> study.predict(series, tr=2.0, model="ridge")  # doctest: +SKIP
        """
        with arrays.convert_user_errors():
            faulty_models = self._manifest.get("faulty", ())
            valid_models = [name for name in self.models if name not in faulty_models]
            model = model or (valid_models or self.models)[0]
            overrides = {"trained": self.directory, "custom_models": self._custom_models}
            overrides |= {"adaptation": adaptation, "coverage": coverage}
            settings, _ = exclude_defective_models(arrays.build_array_settings(model, overrides))
            data = {"confounds": confounds, "features": features, "tr": tr}
            cohort = NewCohort(self._manifest, settings, series, atlas, data)
            table = self.outcome.decode_class_names(cohort.predict(model, filtered))
        return cohort.subjects.restore_names(
            cohort.subjects.restore_order(table.drop(columns="label"))
        )

    def plot(self, name: str = "performance") -> Figure:
        """Draw one of the study's figures from its tables, as `CrossValidationResult.plot` does."""
        with arrays.convert_user_errors():
            if not (self.directory / "provenance.json").is_file():
                raise UserError("this directory has models, but no tables.", self.directory)
            provenance = read_json(self.directory / "provenance.json")
            atlases = {
                atlas: load_atlas(self.directory / "models" / "atlases" / f"{atlas}.npz")
                for atlas in self.atlases
            }
            stored = provenance["settings"]  # an earlier release lacks some settings
            keys = ("models", "figures", "statistics", "display_names", "shuffle_labels", "layout")
            values = {"study": "stored", "label": "y"} | {k: stored[k] for k in keys if k in stored}
            settings = load_settings(values)
            viewer = Viewer(self.directory, atlases, self.outcome, settings, provenance["absent"])
            return viewer.draw_figure(name)

    def export(self, path: str | Path) -> str:
        """Write the primary model to a new directory, as the target `export` does.

        Returns
        -------
        str
            The checksum to register before a validation.

        Raises
        ------
        ValueError
            If the model would hold data of one person or of a few, or `path` has other files.
        """
        with arrays.convert_user_errors(), replace_directory(Path(path), "export") as directory:
            if self._manifest.get("is_export"):
                raise UserError("this is an export already. Copy the directory.", self.directory)
            tables = {name: getattr(self, name) for name in EXPORT_TABLES}
            provenance = read_json(self.directory / "provenance.json")
            overrides = {"trained": self.directory, "custom_models": self._custom_models}
            settings = arrays.build_array_settings(self.models[0], overrides)
            return export_model(
                self.directory, tables, provenance, settings.custom_models, directory
            )
