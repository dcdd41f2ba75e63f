"""Encode confounds as a table of covariates with one row per subject, and build design matrices.

A numeric confound is one column. A categorical confound has one indicator column per level, named
like `site=nyu`. Missing values are NaN.
"""

import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from boldlens.cohort.values import normalize_value, parse_quantity
from boldlens.errors import UserError, format_truncated_list, suggest_closest_name
from boldlens.settings import Confounds

_MAX_LEVELS = 12  # of a confound other than site; or one per ten subjects, if that is larger
_MAX_CODES = 40  # distinct integers that are encoded as categories by default
CODE_NAME = re.compile(
    r"(?i)scanner|(?<![a-z])(site|cent(er|re)(?![a-z])|code)|batch|device|coil|cohort|(\b|_)id$"
)
_CONTINUOUS_CONFOUNDS = ("age", "motion", "head_size")
_SUBJECTS_PER_DEGREE = 60  # of the rank polynomial; with fewer, tests adjust only linearly


def build_covariates(
    confounds: Mapping[str, Mapping[str, str]],
    runs: pd.DataFrame,
    categorical: Collection[str] | None = None,
    stored_kinds: Collection[str] = (),
) -> pd.DataFrame:
    """Encode the confounds of the subjects in `runs` as covariates.

    Parameters
    ----------
    confounds : mapping of str to mapping of str to str
        The cells of the participants table, by confound and subject.
    runs : DataFrame
        The usable runs. They add the acquisition properties that a model could exploit instead of
        brain activity: mean motion, TR and number of dead regions, the total usable duration in
        seconds, and the number of runs.
    categorical : collection of str, optional
        The numeric confounds to encode as categories. By default, those that resemble codes.
    stored_kinds : collection of str
        The result of `list_confound_kinds` for the confounds that trained models remove. These
        confounds are encoded as they were in training.

    Returns
    -------
    DataFrame of shape (subjects, covariates)
        Missing values are NaN. A covariate that is missing for all subjects is dropped.
    """
    is_categorical = {get_confound_name(kind).casefold(): "=" in kind for kind in stored_kinds}
    requested = {name.casefold() for name in categorical or ()}
    if missing := requested - {name.casefold() for name in confounds}:
        raise UserError(
            f"`confounds.categorical` names '{min(missing)}', which is not a confound. Add it to "
            f"`confounds.columns`. {suggest_closest_name(min(missing), confounds)}"
        )
    run_groups = runs.assign(duration=runs["frames"] * runs["tr"]).groupby("subject", sort=False)
    acquisition = run_groups[["motion", "tr", "dead_regions"]].mean().round(9)
    durations = run_groups["duration"].sum(min_count=1).round(6)
    acquisition = acquisition.assign(duration=durations, runs=run_groups.size())
    encoded = {name: acquisition[[name]].astype(float) for name in acquisition}
    for name, cell_by_subject in confounds.items():
        if name.casefold() == "duration":
            raise UserError(
                f"The confound '{name}' conflicts with the built-in covariate for scan duration. "
                "Rename its column, or omit it if it is the scan duration."
            )
        cells = pd.Series(cell_by_subject, dtype=str).reindex(acquisition.index, fill_value="")
        cells = cells.map(normalize_value)
        default = None if categorical is None else name.casefold() in requested
        as_categories = is_categorical.get(_sanitize_name(name).casefold(), default)
        columns = _encode_confound(_sanitize_name(name), cells[cells != ""], as_categories)
        encoded[name.casefold()] = columns.reindex(acquisition.index)
    return pd.concat(encoded.values(), axis=1).dropna(axis=1, how="all").rename_axis("subject")


def _is_code(name: str, values: pd.Series) -> bool:
    """Return whether the numeric `values` may be category codes.

    Indicators can express any effect of a continuous variable, but not the reverse. Integers are
    therefore categories whenever the cohort is large enough for one column per level.
    """
    level_count = values.nunique()
    if name in _CONTINUOUS_CONFOUNDS or level_count < 3 or not (values % 1 == 0).all():
        return False
    return bool(CODE_NAME.search(name)) or level_count <= min(_MAX_CODES, len(values) / 3)


def _encode_confound(name: str, cells: pd.Series, as_categories: bool | None) -> pd.DataFrame:
    values = cells.map(parse_quantity).astype(float)
    if name not in ("site", "sex") and values.notna().all():
        if not (_is_code(name, values) if as_categories is None else as_categories):
            return values.to_frame(name)
        return pd.get_dummies(cells, prefix=name, prefix_sep="=", dtype=float)
    if name != "site" and cells.nunique() > max(_MAX_LEVELS, len(cells) / 10):
        raise UserError(
            f"The confound {name} has {cells.nunique()} distinct values, including non-numeric "
            f"ones: {format_truncated_list(cells[values.isna()].unique(), 3)}. Make them numeric "
            "or blank in the "
            "participants table, or omit the confound through `columns` or `confounds.columns`."
        )
    return pd.get_dummies(cells, prefix=name, prefix_sep="=", dtype=float)


def get_confound_name(column: str) -> str:
    """Return the name of the confound that the covariate `column` encodes."""
    return column.partition("=")[0]


def list_varying_confounds(covariates: pd.DataFrame) -> list[str]:
    """List the confounds that vary between subjects."""
    return list(dict.fromkeys(map(get_confound_name, covariates.columns[covariates.nunique() > 1])))


def select_confound_columns(covariates: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Select the covariates that encode the confounds in `names`, ignoring case."""
    requested = {_sanitize_name(name).casefold() for name in names}
    columns = [column for column in covariates if get_confound_name(column).casefold() in requested]
    return covariates[columns]


def select_removed_covariates(covariates: pd.DataFrame, settings: Confounds) -> pd.DataFrame:
    """Select the covariates that fits regress out.

    Harmonised sites are included: ComBat shrinks the site means, and the remaining site effect
    would reappear with reversed sign.
    """
    names = [*settings.remove, "site"] if settings.harmonise else settings.remove
    return covariates if settings.removes_all else select_confound_columns(covariates, names)


def decode_sites(covariates: pd.DataFrame) -> np.ndarray:
    """Return the name of each subject's site, or "" where it is missing."""
    indicators = select_confound_columns(covariates, ["site"]).fillna(0)
    names = np.array(["", *(column.partition("=")[2] for column in indicators)])
    return names[(indicators.to_numpy() @ np.arange(1, len(names))).astype(int)]


def check_removable_confounds(
    covariates: pd.DataFrame, settings: Confounds, pending: Collection[str] = ()
) -> None:
    """Raise a UserError if `settings` remove or harmonise a missing or constant confound.

    The confounds in `pending` are computed at a later stage, and count as available.
    """
    available = [*list_varying_confounds(covariates), *pending]
    for name in [] if settings.removes_all and available else settings.remove:
        if name.casefold() not in pending and not list_varying_confounds(
            select_confound_columns(covariates, [name])
        ):
            raise UserError(
                f"`confounds.remove` cannot contain '{name}', which is missing or constant. "
                f"Available confounds: {format_truncated_list(available) or 'none'}. Name its "
                "column in `columns` "
                "or `confounds.columns`."
            )
    if settings.harmonise and "site" not in available:
        raise UserError("`confounds.harmonise` needs two or more sites. Set `columns.site`.")


def list_confound_kinds(covariates: pd.DataFrame) -> list[str]:
    """List the names of the confounds, with the suffix "=" on each categorical one."""
    return list(dict.fromkeys("".join(column.partition("=")[:2]) for column in covariates))


def require_confound_kinds(covariates: pd.DataFrame, kinds: Collection[str]) -> None:
    """Raise a UserError if a cohort to predict lacks a confound that its models remove.

    `kinds` is the result of `list_confound_kinds` at training time. The confounds need not vary.
    """
    if missing := sorted(set(kinds) - set(list_confound_kinds(covariates))):
        raise UserError(
            f"The trained models remove {get_confound_name(missing[0])}, but this cohort has no "
            f"{'categorical' if '=' in missing[0] else 'numeric'} confound of that name. Add it "
            "to the participants table, or name its column in `columns`."
        )


def center_covariates(covariates: pd.DataFrame, means: Mapping[str, float]) -> np.ndarray:
    """Subtract the training means from the covariates.

    Parameters
    ----------
    covariates : DataFrame of shape (subjects, covariates)
        A missing value is imputed by the mean. The indicator of an absent level is 0.
    means : mapping of str to float
        The result of `compute_covariate_means` for the training subjects.

    Returns
    -------
    ndarray of shape (subjects, len(means))
        The columns are in the order of `means`.
    """
    absent_levels = {column: 0.0 for column in means if "=" in column and column not in covariates}
    values = covariates.assign(**absent_levels).reindex(columns=list(means)).to_numpy(float)
    return np.nan_to_num(values - list(means.values()))


def compute_covariate_means(covariates: pd.DataFrame) -> dict[str, float]:
    """Compute the mean of each covariate whose confound varies between these subjects.

    The mean of a continuous covariate is rounded to a step of at most a quarter of its SD. It is
    stored with a fold's model, and the exact sum of a published column would identify the subjects
    of that fold.
    """
    varying = select_confound_columns(covariates, list_varying_confounds(covariates)).dropna(
        axis=1, how="all"
    )
    means = {}
    for column, values in varying.items():
        means[column] = float(values.mean())
        if "=" not in column:
            step = 2.0 ** np.floor(np.log2(values.std() / 4))
            means[column] = float(np.round(means[column] / step) * step)
    return means


def center_category_weights(weights: np.ndarray, means: Mapping[str, float]) -> np.ndarray:
    """Shift the weights of each categorical confound so that an unseen level has the mean effect.

    The centered indicators of a confound sum to zero, so the shift has no effect on the levels
    that were seen in training.

    Parameters
    ----------
    weights : ndarray of shape (len(means), ...)
        Regression weights of the centered covariates.
    means : mapping of str to float
        The result of `compute_covariate_means`. The mean of an indicator is the frequency of its
        level.

    Returns
    -------
    ndarray of the shape of `weights`
    """
    weights = weights.copy()
    frequencies = np.array(list(means.values()))
    for name in {get_confound_name(column) for column in means if "=" in column}:
        is_level = np.array([get_confound_name(column) == name for column in means])
        weights[is_level] -= frequencies[is_level] @ weights[is_level]
    return weights


def _standardize_covariates(covariates: pd.DataFrame) -> np.ndarray:
    """Center and scale the covariates. The mean imputes missing values."""
    scales = covariates.std().where(["=" not in column for column in covariates], 1.0)
    standardized = (covariates - covariates.mean()) / scales.where(scales > 1e-9)
    return standardized.fillna(0).to_numpy(float)


def build_missingness_indicators(covariates: pd.DataFrame) -> np.ndarray:
    """Build one indicator per incomplete confound, since missingness can predict the outcome."""
    is_missing = covariates.isna().T.groupby(get_confound_name).all().T
    return is_missing.loc[:, is_missing.any()].to_numpy(float)


def build_quadratic_design(covariates: pd.DataFrame) -> np.ndarray:
    """Build a design matrix with quadratic terms, since age and motion seldom act linearly.

    Returns
    -------
    ndarray of shape (subjects, terms)
        A zero column (so that the matrix is never empty), the standardized covariates clipped to
        [-5, 5], the squares of the continuous ones, and missingness indicators.
    """
    linear = _standardize_covariates(covariates).clip(-5, 5)
    is_continuous = covariates.nunique() > 2
    squares = linear[:, is_continuous.to_numpy()] ** 2 / 4
    missingness = build_missingness_indicators(covariates)
    return np.column_stack([np.zeros(len(linear)), linear, squares, missingness])


def build_rank_design(covariates: pd.DataFrame) -> np.ndarray:
    """Build a design matrix with polynomials of ranks, for adjusting a statistical test.

    Linear adjustment can leave residual confounding. A cubic in the rank approximates both a
    logarithm and a threshold.

    Parameters
    ----------
    covariates : DataFrame of shape (subjects, covariates)

    Returns
    -------
    ndarray of shape (subjects, terms)
        The standardized covariates and missingness indicators. From 60 subjects, also the powers of
        each continuous covariate's rank (one degree per 60 subjects, up to 3) and its rank within
        each site.
    """
    columns = [_standardize_covariates(covariates), build_missingness_indicators(covariates)]
    continuous = covariates.loc[:, covariates.nunique() > 2]
    degree = min(3, len(covariates) // _SUBJECTS_PER_DEGREE)
    if degree and continuous.shape[1]:
        ranks = (continuous.rank(pct=True) - 0.5).fillna(0).to_numpy()
        columns += [ranks**power for power in range(1, degree + 1)]
        by_site = continuous.groupby(decode_sites(covariates))
        site_ranks = (by_site.rank() - 0.5) / by_site.transform("count") - 0.5
        columns.append(site_ranks.fillna(0).to_numpy())
    return np.hstack(columns)


def compute_orthonormal_basis(design: np.ndarray) -> np.ndarray:
    """Compute an orthonormal basis of an intercept and the columns of `design`.

    Parameters
    ----------
    design : ndarray of shape (subjects, terms)
        It may be rank deficient.

    Returns
    -------
    ndarray of shape (subjects, rank)
    """
    with_intercept = np.column_stack([np.ones(len(design)), design - design.mean(0)])
    vectors, singular_values, _ = np.linalg.svd(with_intercept, full_matrices=False)
    return vectors[:, singular_values > 1e-8 * singular_values[0]]


def regress_out_basis(values: np.ndarray, orthonormal_basis: np.ndarray) -> np.ndarray:
    """Compute the least-squares residuals of `values` on an orthonormal basis.

    Parameters
    ----------
    values : ndarray of shape (subjects,) or (subjects, variables)
    orthonormal_basis : ndarray of shape (subjects, rank)
        The result of `compute_orthonormal_basis`.

    Returns
    -------
    ndarray of the shape and dtype of `values`
    """
    orthonormal_basis = orthonormal_basis.astype(values.dtype, copy=False)
    return values - orthonormal_basis @ (orthonormal_basis.T @ values)


def _sanitize_name(name: str) -> str:
    """Replace "=", which separates a confound from its level in a column name."""
    return name.replace("=", " ")
