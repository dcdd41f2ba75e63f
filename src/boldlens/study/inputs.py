"""A study's settings and cohort, with each `auto` resolved from the data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from boldlens.cohort.assembly import assemble_cohort, open_participants, split_holdout
from boldlens.cohort.discovery import find_sources, select_default_atlases
from boldlens.cohort.outcome import Outcome, parse_outcome
from boldlens.cohort.outcome_lists import list_outcome_settings, merge_cohorts, remove_confound
from boldlens.cohort.participants import Participants
from boldlens.cohort.records import Cohort, Subject
from boldlens.cohort.source import Source
from boldlens.errors import ErrorCollector, UserError, format_truncated_list
from boldlens.explain.explainers import get_explainer_spec
from boldlens.models import add_default_models, get_model_spec
from boldlens.settings import Settings
from boldlens.settings.trained import read_manifest
from boldlens.study.experiments import architectures, selection
lazy from boldlens.study.subjects import SESSION

_OUTCOME_KEYS = {"label", "outcome", "positive", "classes", "confounds", "models"}


@dataclass(frozen=True)
class Study:
    """A cohort, and its settings with `auto` resolved.

    If `label` is a list, `outcomes` has a study per label, and `cohort` and `holdout` are the
    unions of theirs.
    """

    settings: Settings
    cohort: Cohort
    holdout: Cohort | None = None
    outcomes: dict[str, Study] = field(default_factory=dict)

    def as_json(self) -> dict[str, Any]:
        """Serialize the cohorts without their sources, and each outcome's settings that differ."""
        return {
            "cohort": self.cohort.as_json(),
            "holdout": self.holdout and self.holdout.as_json(),
            "outcomes": {
                label: study.as_json()
                | {"settings": study.settings.model_dump(mode="json", include=_OUTCOME_KEYS)}
                for label, study in self.outcomes.items()
            },
        }

    @classmethod
    def from_json(
        cls, stored: Mapping[str, Any], settings: Settings, sources: Sequence[Source] = ()
    ) -> Study:
        """Invert `as_json`. Each cohort gets those of `sources` that are its own."""

        def load_cohort(fields: Mapping[str, Any]) -> Cohort:
            cohort = Cohort.from_json(fields)
            names = {subject.subject for subject in cohort.subjects}
            selected = [
                source
                for source in sources
                if source.subject in names
                and [source.subject, source.run] not in cohort.foreign_runs
            ]
            return replace(cohort, sources=selected)

        shared = settings.model_dump(mode="json", exclude={"listed_outcomes"})
        outcomes = {
            label: cls.from_json(fields, Settings(**shared | fields["settings"]), sources)
            for label, fields in stored["outcomes"].items()
        }
        holdout = stored["holdout"] and load_cohort(stored["holdout"])
        return cls(settings, load_cohort(stored["cohort"]), holdout, outcomes)


def open_study(settings: Settings) -> Study:
    """Find the runs, and join them with the participants. No series is opened."""
    problems = ErrorCollector()
    sources = None
    with problems.collect():
        sources = find_sources(settings)
    settings = resolve_auto_atlases(settings, sources or [])
    with problems.collect():
        participants = open_participants(settings, (source.subject for source in sources or ()))
        held_out: list[Source] = []
        if settings.trained:
            settings = _add_checked_confounds(settings, participants)
        if sources and not settings.trained:
            sources, held_out = split_holdout(sources, participants, settings)
        open_studies = _open_outcome_list if settings.listed_outcomes else _open_outcome
        study = open_studies(settings, sources, held_out, participants)
    with problems.collect():
        _require_registered_models(settings)
    problems.raise_any()
    return study


def _add_checked_confounds(settings: Settings, participants: Participants) -> Settings:
    """Add those of the trained study's `confounds.columns` that the new participants table has."""
    assert settings.trained
    reserved = {None, *map(participants.find_column, (settings.label, settings.groups))}
    reserved |= set(map(participants.find_column, settings.confounds.columns))
    stored = read_manifest(settings.trained).get("confound_columns", [])
    names = [name for name in stored if participants.find_column(name) not in reserved]
    columns = {"columns": [*settings.confounds.columns, *names]}
    return settings.model_copy(update={"confounds": settings.confounds.model_copy(update=columns)})


def _open_outcome(
    settings: Settings,
    sources: list[Source] | None,
    held_out: list[Source],
    participants: Participants,
    is_listed: bool = False,
) -> Study:
    manifest = settings.trained and read_manifest(settings.trained)
    trained_outcome = parse_outcome(manifest["outcome"]) if manifest else None
    cohort = assemble_cohort(settings, sources, participants, trained_outcome, held_out, is_listed)
    holdout = None
    if held_out:
        holdout = assemble_cohort(settings, held_out, participants, cohort.outcome)
        subjects = [subject for subject in holdout.subjects if subject.label is not None]
        names = {subject.subject for subject in subjects}
        labelled = [source for source in holdout.sources if source.subject in names]
        if not (labelled or is_listed):
            raise UserError(f"No subject of `holdout` has a value for '{settings.label}'.")
        keys = {*_list_kinship_keys(subject) for subject in cohort.subjects}
        if subjects and all(keys & _list_kinship_keys(s) for s in subjects):
            raise UserError(
                "Every subject of `holdout` is also in the training cohort, or has a relative "
                "there. Hold out whole persons and families."
            )
        holdout = replace(holdout, subjects=subjects, sources=labelled, left_out=[])
    settings = resolve_auto_models(settings, cohort.outcome, cohort.task_count)
    return Study(settings, cohort, holdout if holdout and holdout.sources else None)


def _list_kinship_keys(subject: Subject) -> set[str]:
    return {SESSION.sub("", subject.person), subject.family} - {""}


def _open_outcome_list(
    settings: Settings,
    sources: list[Source] | None,
    held_out: list[Source],
    participants: Participants,
) -> Study:
    problems = ErrorCollector()
    outcomes = {}
    for outcome_settings in list_outcome_settings(settings, participants):
        with problems.collect():
            study = _open_outcome(outcome_settings, sources, held_out, participants, is_listed=True)
            outcomes[outcome_settings.label] = _exclude_outcome_from_confounds(study)
            require_fast_primary_model(study.settings)
    problems.raise_any()
    union, cohorts = merge_cohorts([study.cohort for study in outcomes.values()])
    for label, cohort in zip(outcomes, cohorts, strict=True):
        outcomes[label] = replace(outcomes[label], cohort=cohort)
    holdout = None
    if holdouts := {label: study.holdout for label, study in outcomes.items() if study.holdout}:
        holdout, cohorts = merge_cohorts(list(holdouts.values()))
        for label, cohort in zip(holdouts, cohorts, strict=True):
            outcomes[label] = replace(outcomes[label], holdout=cohort)
    models = next(iter(outcomes.values())).settings.models
    return Study(settings.model_copy(update={"models": models}), union, holdout, outcomes)


def _exclude_outcome_from_confounds(study: Study) -> Study:
    """Drop the standard confound that the outcome is, such as age, from `confounds.remove`."""
    settings, confounds = study.settings, study.cohort.confounds
    for name in ("site", "sex", "age", "head_size", "motion"):
        if (name in confounds) == (name == "motion"):  # see `SubjectAttributes.confounds`
            settings = remove_confound(settings, name)
    return replace(study, settings=settings)


def require_fast_primary_model(settings: Settings) -> None:
    """Raise a UserError if the model that scores every outcome of a list is a neural network."""
    primary = settings.brain_models[0]
    if get_model_spec(primary, settings.custom_models).is_network:
        raise UserError(
            f"With several outcomes, the first of `models` scores them all, and cannot be a neural "
            f"network. Set `models: [ridge, {primary}]`: the outcomes that are reported get both."
        )


def resolve_auto_atlases(settings: Settings, sources: list) -> Settings:
    """Resolve `atlases: auto` to the default atlases for `sources`."""
    if "auto" not in settings.atlases:
        return settings
    return settings.model_copy(update={"atlases": select_default_atlases(sources, settings)})


def resolve_auto_models(settings: Settings, outcome: Outcome, task_count: int = 1) -> Settings:
    """Resolve `models: auto`. Raise if a model or explainer does not support `outcome`."""
    source_count = task_count * len(settings.atlases) + len(settings.features)
    models = add_default_models(settings.models, outcome, source_count)
    settings = settings.model_copy(update={"models": models})
    _require_registered_models(settings)
    problems = ErrorCollector()
    kinds = {
        name: get_model_spec(name, settings.custom_models).outcomes for name in settings.fitted
    }
    kinds |= {name: get_explainer_spec(name).outcomes for name in settings.explainers}
    for name, supported_kinds in kinds.items():
        if outcome.kind not in supported_kinds:
            key = "models" if name in settings.fitted else "explainers"
            problems.add(
                f"{name} does not support the outcome '{outcome.name}' ({outcome.kind}), only: "
                f"{format_truncated_list(supported_kinds)}. Remove it from `{key}`."
            )
    for check in (architectures.check_experiments, selection.check_selection_models):
        with problems.collect():
            check(settings)
    if settings.training.threshold != "auto" and len(outcome.classes) != 2:
        problems.add("`training.threshold` requires an outcome with two classes. Set it to auto.")
    problems.raise_any()
    return settings


def _require_registered_models(settings: Settings) -> None:
    problems = ErrorCollector()
    for name in (*settings.fitted, *settings.model_settings, *settings.search.models):
        with problems.collect():
            get_model_spec(name, settings.custom_models)
    problems.raise_any()


def list_windowed_models(settings: Settings) -> list[str]:
    """List the study's models whose input is windows."""
    models = (get_model_spec(name, settings.custom_models) for name in settings.fitted)
    return [model.name for model in models if model.input_kind == "windows"]


def count_folds(study: Study) -> int:
    """Count the folds, which the sites or `fold_file` may define."""
    settings, subjects = study.settings, study.cohort.subjects
    if settings.fold_file:
        return len({subject.fold for subject in subjects})
    if settings.folds == "site":
        return len({subject.site for subject in subjects})
    return settings.folds


def list_input_paths(settings: Settings) -> list[Path]:
    """List the input directories and files that `settings` refer to."""
    paths = [settings.data_dir, settings.trained, settings.fold_file, settings.atlas_dir]
    paths += [model.file for model in settings.custom_models.values()]
    for atlas in settings.custom_atlases.values():
        paths += [atlas.path, atlas.names, atlas.right, atlas.coordinates]
    return [*settings.participants, *settings.feature_files.values(), *filter(None, paths)]
