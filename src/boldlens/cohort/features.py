"""Blocks of predictors other than fMRI, from the participants table or from a table of their own.

A block is a numeric table of subjects x columns, with NaN for a missing value. A categorical column
becomes one indicator per level, named like `handedness=left`.
"""

from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import pandas as pd

from boldlens.cohort.covariates import CODE_NAME, get_confound_name
from boldlens.cohort.participants import Observations, Participants
from boldlens.cohort.values import normalize_value, parse_quantity
from boldlens.errors import ErrorCollector, UserError, format_truncated_list
from boldlens.io import limits
from boldlens.io.sheets import normalise_column_name
from boldlens.settings import Settings

_MAX_LEVELS = 50
_RESERVED_NAMES = ("all", "average", "confounds", "stack")  # of other rows in the tables

type Blocks = dict[str, pd.DataFrame]


def read_feature_blocks(
    participants: Participants,
    observations: Observations,
    settings: Settings,
    group_column: str | None,
) -> Blocks:
    """Read the blocks of `settings.features`. A wildcard never matches an ID or `group_column`."""
    problems = ErrorCollector()
    blocks = {}
    for name, patterns in settings.features.items():
        is_absent = not (name in settings.feature_files or participants.find_column(*patterns))
        if settings.trained and is_absent and not any("*" in pattern for pattern in patterns):
            continue  # a stored stack copes without a block
        with problems.collect():
            table = participants
            if path := settings.feature_files.get(name):
                data_ids = {key for key, _ in observations.values()}
                table = participants.open_related_table(path, data_ids)
                patterns = ["*"]
            columns = _match_columns(table, patterns, name, group_column)
            cells = {
                column: table.read_column(
                    column, f"features.{name}", observations, table.is_constant(column), True
                )
                for column in columns
            }
            if cells:
                blocks[name] = encode_block(cells, table.get_path(columns[0]))
    problems.raise_any()
    return blocks


def encode_block(cells: Mapping[str, Mapping[str, str]], path: Path | str) -> pd.DataFrame:
    """Encode a block's `cells`, by column and subject. `path` is for error messages."""
    limits.check_limit(len(cells), limits.MAX_FEATURES, "columns of features", path)
    encoded = []
    for column, by_subject in cells.items():
        name = column.replace("=", " ")
        texts = pd.Series(by_subject, dtype=object).map(normalize_value)
        present = texts[texts != ""]
        values = present.map(parse_quantity).astype(float)
        is_code = CODE_NAME.search(name) and (values % 1 == 0).all()
        if values.notna().all() and not (is_code and present.nunique() <= _MAX_LEVELS):
            encoded.append(values.reindex(texts.index).to_frame(name))
        elif present.nunique() > _MAX_LEVELS or 0.8 < values.notna().mean() < 1:
            examples = format_truncated_list(present[values.isna()].unique(), 3)
            raise UserError(
                f"the feature '{column}' is neither numbers nor up to {_MAX_LEVELS} categories "
                f"({examples}). List codes for a missing value in "
                "`missing_values`, or remove it from `features`.",
                path,
            )
        else:
            indicators = pd.get_dummies(present, prefix=name, prefix_sep="=", dtype=float)
            encoded.append(indicators.reindex(texts.index))
    return pd.concat(encoded, axis=1)


def check_blocks(blocks: Blocks, tasks: Collection[str]) -> None:
    """Raise a UserError if a block of a cohort to train on is empty, or has a reserved name."""
    for name, table in blocks.items():
        if name.casefold() in (*_RESERVED_NAMES, *tasks):
            raise UserError(f"`features.{name}` has the name of another source. Rename it.")
        if not (table.nunique() > 1).any():
            raise UserError(
                f"No column of `features.{name}` varies among the subjects with data. Check the "
                "IDs in its table, or remove it."
            )


def select_predictors(blocks: Blocks, label: str, subjects: Collection[str]) -> Blocks:
    """Select the rows of `subjects`, and drop the column `label`, which must not predict itself."""
    selected = {}
    for name, table in blocks.items():
        names = (normalise_column_name(get_confound_name(column)) for column in table)
        is_predictor = [column != normalise_column_name(label) for column in names]
        if any(is_predictor):
            selected[name] = table.loc[table.index.isin(subjects), is_predictor]
    return selected


def align_block(table: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    """Arrange a new cohort's block as the `columns` of training. An absent level has zeros."""
    by_name = {column.casefold(): column for column in table}
    aligned = {}
    for column in columns:
        if column.casefold() in by_name:
            aligned[column] = table[by_name[column.casefold()]]
            continue
        prefix = get_confound_name(column).casefold()
        siblings = [by_name[name] for name in by_name if get_confound_name(name) == prefix]
        if not siblings or (
            table[siblings].count().any() and ("=" in column) != ("=" in siblings[0])
        ):
            raise UserError(
                f"The trained stack needs the {'categorical' if '=' in column else 'numeric'} "
                f"feature '{get_confound_name(column)}'. Add it to its block in `features`."
            )
        aligned[column] = np.where(table[siblings].notna().any(axis=1), 0, np.nan)
    return pd.DataFrame(aligned, table.index)


def _match_columns(
    table: Participants, patterns: Sequence[str], block: str, group_column: str | None
) -> list[str]:
    group_column = group_column and table.find_column(group_column)
    candidates = [name for name in table.list_value_columns() if name != group_column]
    columns = []
    for pattern in patterns:
        if "*" not in pattern:
            table.require_column(pattern, f"features.{block}")
            columns.append(table.find_column(pattern) or pattern)
            continue
        glob = pattern.casefold().replace("[", "[[]").replace("?", "[?]")
        matches = [name for name in candidates if fnmatchcase(name.casefold(), glob)]
        if not matches:
            raise UserError(
                f"no column matches '{pattern}' of `features.{block}`. The columns are "
                f"{format_truncated_list(candidates)}.",
                format_truncated_list(sheet.path for sheet in table.sheets),
            )
        columns += matches
    if group_column in columns:
        raise UserError(f"'{group_column}' defines `groups`. Remove it from `features.{block}`.")
    return list(dict.fromkeys(columns))
