"""The paired comparison of two studies of one outcome, such as two ways of cleaning."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from boldlens.api import arrays
from boldlens.api.results import CrossValidationResult
from boldlens.api.stored import StoredStudy
from boldlens.cohort.outcome import Outcome, parse_outcome
from boldlens.cohort.values import normalize_id
from boldlens.errors import UserError
from boldlens.io.tables import read_published_table, read_table
from boldlens.models import ALL_ATLASES
from boldlens.settings.trained import locate_private_file, read_manifest
from boldlens.stats.jackknife import Jackknife
from boldlens.stats.performance import select_default_protocol


@dataclass(frozen=True)
class _Predictions:
    outcome: Outcome
    primary_model: str
    tables: dict[tuple[str, str], pd.DataFrame]  # by atlas and model
    groups: pd.Series  # by subject

    @property
    def primary_key(self) -> tuple[str, str]:
        keys = (key for key in self.tables if key[1] == self.primary_model)
        return min(keys, key=lambda key: key[0] != ALL_ATLASES)


def compare(first: Any, second: Any, alpha: float = 0.05) -> pd.DataFrame:
    """Compare two studies of one outcome, on the subjects that they share.

    Folds follow from the subjects' IDs and the seed, so the studies share nearly all of them.

    Parameters
    ----------
    first, second : CrossValidationResult, StoredStudy, str or Path
        Results of `cross_validate`, or results directories.
    alpha : float, default=0.05
        One minus the confidence level.

    Returns
    -------
    DataFrame
        The first row compares the primary models, and the others each atlas and model that both
        studies have. `difference` is `first` minus `second`, with its paired jackknife interval.
        `shared_folds` is the fraction of predictions that come from the same fold in both.

    Raises
    ------
    ValueError
        If the studies share no subject, or their outcomes differ.

    Examples
    --------
    >>> boldlens.compare("results/with_gsr", "results/without_gsr")  # doctest: +SKIP
    """
    with arrays.convert_user_errors():
        a, b = _load_predictions(first), _load_predictions(second)
        shared = a.groups.index.intersection(b.groups.index)
        if shared.empty:
            raise UserError("The studies share no subject ID, so they cannot be compared in pairs.")
        jackknife = Jackknife(_merge_groups(a.groups[shared], b.groups[shared]), a.outcome, alpha)
        pairs = [(a.primary_key, b.primary_key), *((k, k) for k in a.tables if k in b.tables)]
        rows = []
        for key_a, key_b in dict.fromkeys(pairs):
            row = dict(
                zip(["atlas_a", "model_a", "atlas_b", "model_b"], key_a + key_b, strict=True)
            )
            rows.append(
                row | _compare_tables(a.tables[key_a], b.tables[key_b], b.outcome, jackknife)
            )
    return pd.DataFrame(rows)


def _compare_tables(
    first: pd.DataFrame, second: pd.DataFrame, second_outcome: Outcome, jackknife: Jackknife
) -> dict[str, Any]:
    if seeds := set(first["seed"]) & set(second["seed"]):
        first, second = (table[table["seed"].isin(seeds)] for table in (first, second))
    first = first[first["subject"].isin(second["subject"])]
    second = second[second["subject"].isin(first["subject"])]
    labels = [table.groupby("subject")["label"].first() for table in (first, second)]
    if second_outcome.columns != jackknife.outcome.columns or not np.allclose(*labels):
        raise UserError("The studies' outcomes differ in their shared subjects. Use one `label`.")
    both = first.merge(second, on=["seed", "subject"])
    values = [jackknife.estimate_metrics(table).values[0] for table in (first, second)]
    row = {"metric": jackknife.outcome.metric, "value_a": values[0], "value_b": values[1]}
    row |= jackknife.compare(first, second)._asdict()
    return row | {"shared_folds": (both["fold_x"] == both["fold_y"]).mean()}


def _merge_groups(first: pd.Series, second: pd.Series) -> pd.DataFrame:
    """Join the subjects who share a group in either study."""
    codes = pd.factorize(first)[0], len(first) + pd.factorize(second)[0]
    links = sparse.coo_array((np.ones(len(first)), codes), (2 * len(first),) * 2)
    components = sparse.csgraph.connected_components(links, directed=False)[1]
    return pd.DataFrame({"subject": first.index, "group": components[codes[0]]})


def _load_predictions(study: Any) -> _Predictions:
    if isinstance(study, CrossValidationResult):
        outcome, table, models = study.outcome, study.predictions, study._analysis.settings.models
        folds = study._study.subjects.restore_names(study._analysis.folds)
    elif isinstance(study, StoredStudy | str | Path):
        directory = study.directory if isinstance(study, StoredStudy) else Path(study).expanduser()
        manifest = read_manifest(directory)
        outcome, models = parse_outcome(manifest["outcome"]), manifest["settings"]["models"]
        table, folds = _read_complete_tables(directory, outcome)
    else:
        raise UserError("Pass results of one outcome each, or their results directories.")
    table = select_default_protocol(table)
    table = table.assign(subject=table["subject"].astype(str).map(normalize_id))
    if outcome.width > 1:
        codes = {name: code for code, name in enumerate(outcome.classes)}
        table = table.assign(**{name: table[name].map(codes) for name in ("label", "predicted")})
    groups = folds.groupby(folds["subject"].astype(str).map(normalize_id))["group"].first()
    primary_model = next(name for name in models if name not in ("ensemble", "confounds"))
    tables = dict(iter(table.groupby(["atlas", "model"], sort=False)))
    return _Predictions(outcome, primary_model, tables, groups)


def _read_complete_tables(directory: Path, outcome: Outcome) -> tuple[pd.DataFrame, pd.DataFrame]:
    path = locate_private_file(directory, "work/predictions.tsv")
    if not path.is_file() and not (path := directory / "tables" / "predictions.tsv").is_file():
        raise UserError("tables/predictions.tsv is missing. Run the study first.", directory)
    table = read_published_table(path, outcome.width > 1)
    if table["fold"].isna().any():
        raise UserError(
            "its folds would reveal relatives, so only work/predictions.tsv has them, and that is "
            "missing. Restore the study's work/ directory.",
            directory,
        )
    folds_path = locate_private_file(directory, "work/folds.tsv")
    folds = read_table(folds_path) if folds_path.is_file() else table
    return table, folds.assign(group=folds.get("group", folds["subject"]))
