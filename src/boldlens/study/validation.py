"""Validate a study before anything is fitted, and report all of its errors together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from boldlens.atlases.atlas import Atlas, load_atlas
from boldlens.atlases.catalog import get_atlas_definition
from boldlens.cohort import covariates
from boldlens.cohort.discovery import find_sources
from boldlens.cohort.records import Cohort
from boldlens.cohort.source import Source
from boldlens.errors import ErrorCollector, UserError
from boldlens.io.tables import add_label_columns
from boldlens.models import get_model_spec
from boldlens.series.atlas_resolution import resolve_atlas
from boldlens.series.screen import choose_window
from boldlens.series.store import Timing
from boldlens.settings import InclusionSettings, Settings
from boldlens.settings.trained import read_stored_confounds, read_stored_timing
from boldlens.study import exclusions
from boldlens.study.inputs import Study, list_windowed_models, resolve_auto_atlases
from boldlens.study.model_checks import check_models
from boldlens.study.preparation import PAIR_COLUMNS, create_scan, prepare_runs
from boldlens.study.subjects import GroupedSubjects, assign_study_folds, group_subjects
from boldlens.training.fitted_model import resolve_model_settings

_MAX_SAMPLED_RUNS = 20  # per atlas, that are screened after another error


@dataclass(frozen=True)
class ValidatedStudy:
    """The folds, runs and covariates of a study that passed validation."""

    cohort: Cohort
    folds: pd.DataFrame | None  # a cohort to predict has none
    runs: pd.DataFrame  # of all atlases, with the reason for each that is excluded
    short_runs: pd.DataFrame  # the used runs that the windowed models exclude
    atlases: dict[Atlas, Timing]
    covariates: dict[str, pd.DataFrame]  # by atlas


def validate_study(study: Study) -> ValidatedStudy:
    """Run all checks that need no parcellation. Of a dense run, only the header is read."""
    settings, problems = study.settings, ErrorCollector()
    screened = {}
    for name in settings.atlases:
        with problems.collect():
            atlas = build_study_atlas(name, study.cohort.sources, settings)
            sources = select_atlas_sources(name, study.cohort.sources)
            screened[atlas] = _screen_sources(atlas, sources, settings)
    no_pairs = pd.DataFrame(columns=PAIR_COLUMNS)
    for outcome in study.outcomes.values() or [study]:
        grouped = group_subjects(outcome.cohort, no_pairs, settings)
        validated = validate_runs(outcome.cohort, grouped, screened, outcome.settings, problems)
    return validated


def validate_runs(
    cohort: Cohort,
    grouped: GroupedSubjects,
    screened: Mapping[Atlas, tuple[pd.DataFrame, Timing]],
    settings: Settings,
    problems: ErrorCollector,
) -> ValidatedStudy:
    """Assign the folds, and check each atlas's runs and the models.

    The workflow runs these steps as separate rules, so that a change reruns only those it affects.

    Parameters
    ----------
    screened : mapping of atlas to its table of runs and their timing
    problems : ErrorCollector
        Earlier errors, which are raised together with the new ones.
    """
    run_tables, short_run_tables = [], []
    timings, atlas_covariates = {}, {}
    folds = None
    for atlas, (screened_runs, timing) in screened.items():
        with problems.collect():
            runs = exclusions.select_cohort_runs(screened_runs, cohort)
            runs = exclusions.mark_dropped_runs(runs, grouped.dropped)
            runs = add_label_columns(runs, atlas=atlas.name)
            if folds is None and not settings.trained:
                folds = assign_study_folds(grouped, cohort, settings)
            usable_runs = exclusions.select_used_runs(screened_runs)
            timings[atlas] = choose_window(timing, usable_runs, settings.windows)
            run_tables.append(runs)
            short_run_tables.append(exclusions.find_runs_shorter_than_window(runs, timings[atlas]))
            trained_confounds = read_stored_confounds(atlas.name, settings)
            atlas_covariates[atlas.name] = check_inclusion(
                runs, cohort, folds, settings, trained_confounds
            )
    with problems.collect():
        check_models(timings, cohort.outcome, settings)
    problems.raise_any()
    runs = pd.concat(run_tables, ignore_index=True)
    short_runs = exclusions.label_short_runs(
        pd.concat(short_run_tables), list_windowed_models(settings)
    )
    require_windows(cohort, runs, short_runs, settings)
    return ValidatedStudy(cohort, folds, runs, short_runs, timings, atlas_covariates)


def add_related_errors(error: UserError, settings: Settings) -> UserError:
    """Combine `error` with the errors of the first runs of each atlas, and of `model_settings`."""
    problems = ErrorCollector()
    with problems.collect():
        raise error
    with problems.collect():
        sources = find_sources(settings)
        for name in resolve_auto_atlases(settings, sources).atlases:
            if all(file.path.exists() for file in get_atlas_definition(name, settings).files):
                atlas = build_study_atlas(name, sources, settings)
                _screen_sources(
                    atlas, select_atlas_sources(name, sources)[:_MAX_SAMPLED_RUNS], settings
                )
    for name in settings.model_settings:
        with problems.collect():
            resolve_model_settings(get_model_spec(name, settings.custom_models), settings)
    return problems.as_error()


def _screen_sources(
    atlas: Atlas, sources: list[Source], settings: Settings
) -> tuple[pd.DataFrame, Timing]:
    stored = read_stored_timing(atlas.name, settings)
    scans = [create_scan(source, atlas, settings, source.path) for source in sources]
    with prepare_runs(
        scans, len(atlas), settings, Timing(**stored) if stored else None
    ) as prepared:
        return prepared.runs, prepared.timing


def build_study_atlas(name: str, sources: list[Source], settings: Settings) -> Atlas:
    """Build the atlas `name`. For a cohort to predict, load the trained study's copy."""
    if settings.trained:
        return load_atlas(settings.trained / "models" / "atlases" / f"{name}.npz")
    return resolve_atlas(
        get_atlas_definition(name, settings), sources, settings, settings.custom_atlases
    )


def select_atlas_sources(atlas_name: str, sources: list[Source]) -> list[Source]:
    """Select the sources that provide runs for an atlas. Raise if a run has two."""
    by_run: dict[tuple[str, str], Source] = {}
    for source in sources:
        if not source.is_usable_for_atlas(atlas_name):
            continue
        if by_run.setdefault((source.subject, source.run), source) != source:
            raise UserError(
                f"run {source.run} of {source.subject} is listed both as a table of regions and "
                "as a dense series. Keep one.",
                source.path,
            )
    return list(by_run.values())


def check_inclusion(
    runs: pd.DataFrame,
    cohort: Cohort,
    folds: pd.DataFrame | None,
    settings: InclusionSettings,
    trained_confounds: Sequence[str] = (),
) -> pd.DataFrame:
    """Check that one atlas has enough subjects and the confounds to remove; build its covariates.

    Parameters
    ----------
    folds : DataFrame or None
        None for a cohort to predict.
    trained_confounds : sequence of str
        The confounds that the trained models remove, which a cohort to predict must have.

    Returns
    -------
    DataFrame of shape (subjects with a used run, covariates)
    """
    if folds is None:
        exclusions.require_loss_within_limit(cohort, runs, settings.quality.max_loss)
    else:
        exclusions.require_enough_subjects(cohort, runs, folds, settings)
    used = exclusions.select_used_runs(runs)
    table = covariates.build_covariates(
        cohort.confounds, used, settings.confounds.categorical, trained_confounds
    )
    pending = {"dead_regions"} - set(table)  # available once dense runs are parcellated
    if folds is None:
        covariates.require_confound_kinds(table, set(trained_confounds) - pending)
    else:
        covariates.check_removable_confounds(table, settings.confounds, pending)
        _require_confounds_in_several_classes(table, cohort)
    return table


def _require_confounds_in_several_classes(table: pd.DataFrame, cohort: Cohort) -> None:
    labels = pd.Series({subject.subject: subject.label for subject in cohort.subjects})[table.index]
    for name in covariates.list_varying_confounds(table) if cohort.outcome.classes else ():
        observed_labels = labels[
            covariates.select_confound_columns(table, [name]).notna().all(axis=1)
        ]
        if name in cohort.confounds and observed_labels.nunique() == 1 < labels.nunique():
            class_name = cohort.outcome.classes[int(observed_labels.iloc[0])]
            raise UserError(
                f"The confound {name} has values only in the class '{class_name}', so its effect "
                "cannot be separated from the outcome's. Add values for the other subjects, or "
                "remove it from `columns` or `confounds.columns`."
            )


def require_windows(
    cohort: Cohort, runs: pd.DataFrame, short_runs: pd.DataFrame, settings: Settings
) -> None:
    """Require that the windowed models, which exclude `short_runs`, satisfy `quality.max_loss`."""
    for atlas, atlas_short_runs in short_runs.groupby("atlas"):
        atlas_runs = exclusions.mark_dropped_runs(runs[runs["atlas"] == atlas], atlas_short_runs)
        exclusions.require_loss_within_limit(cohort, atlas_runs, settings.quality.max_loss)
