"""What a figure or table requires of a study.

figures/products.yaml names a method of `Requirements` as `has_age`, or with its argument as
`{has_model: fxpnet}`. Each returns why the study does not meet it, or None.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from boldlens.cohort.records import Cohort
from boldlens.cohort.source import parse_task_name
from boldlens.models import MAX_INVERTED_EXAMPLES
from boldlens.settings import Settings
from boldlens.study.experiments import is_permuted
lazy from boldlens.atlases.region_sets import WHOLE_BRAIN

type Reason = str | None


class Requirements:
    """`is_motion_measured` and `has_region_names` refer to any run and to any atlas."""

    def __init__(
        self,
        settings: Settings,
        cohort: Cohort,
        mapped_atlases: list[str],
        *,
        is_motion_measured: bool,
        has_region_names: bool,
        has_held_out_subjects: bool,
        fits_learning_curve: bool,
    ) -> None:
        self._settings, self._cohort, self._mapped_atlases = settings, cohort, mapped_atlases
        self._is_motion_measured, self._has_region_names = is_motion_measured, has_region_names
        self._has_held_out_subjects = has_held_out_subjects
        self._fits_learning_curve = fits_learning_curve

    def find_unmet_reason(self, requirements: Iterable[str | Mapping[str, Any]]) -> Reason:
        """Return the reason of the first of `requirements` that is not met."""
        for requirement in requirements:
            name, *arguments = (
                [requirement] if isinstance(requirement, str) else next(iter(requirement.items()))
            )
            if reason := getattr(self, name)(*arguments):
                return reason
        return None

    def is_study(self) -> Reason:
        return _explain_unless(
            not self._settings.trained, "`trained` is set, so it applies models and fits none"
        )

    def is_prediction(self) -> Reason:
        return _explain_unless(
            self._settings.trained,
            "`trained` is not set to the results directory of a finished study",
        )

    def is_requested(self) -> Reason:
        return "it is made only when requested as a target"

    def has_labels(self) -> Reason:
        return _explain_unless(self._list_labels(), "no subject has a known outcome (`label`)")

    def has_subjects(self, count: int) -> Reason:
        return _explain_unless(
            len(self._list_labels()) >= count,
            f"it requires {count} or more subjects with a known outcome",
        )

    def has_contrast(self) -> Reason:
        outcome = self._cohort.outcome
        reason = "not every class is present" if outcome.classes else "the outcome is constant"
        return _explain_unless(
            len(set(self._list_labels())) >= max(outcome.output_count, 2), reason
        )

    def has_classes(self) -> Reason:
        return _explain_unless(self._cohort.outcome.classes, "the outcome is continuous")

    def is_continuous(self) -> Reason:
        return _explain_unless(not self._cohort.outcome.classes, "the outcome has classes")

    def has_age(self) -> Reason:
        is_available = any(subject.age for subject in self._cohort.subjects)
        reason = "no age column that may be shown was found (`columns.age`)"
        return _explain_unless(is_available and "age" not in self._cohort.restricted, reason)

    def has_motion(self) -> Reason:
        return _explain_unless(self._is_motion_measured, "no run has a measure of motion")

    def has_confounds(self) -> Reason:
        is_available = any(any(cells.values()) for cells in self._cohort.confounds.values())
        return _explain_unless(is_available or self.has_motion() is None, "no confound is known")

    def has_scorable_sites(self) -> Reason:
        if len({subject.site for subject in self._cohort.subjects} - {""}) < 2:
            return "no column with several sites was found (`columns.site`)"
        return _explain_unless(
            self._is_outcome_varying_within("site"), "the outcome varies within no site"
        )

    def has_subgroups(self) -> Reason:
        has_ages = any(subject.age for subject in self._cohort.subjects)
        reason = "no sex or age is known besides the outcome (`columns.sex`, `columns.age`)"
        return _explain_unless(has_ages or self._is_outcome_varying_within("sex"), reason)

    def has_runs(self, kind: str) -> Reason:
        """Require that a run of this `kind`, rest or task, is fitted separately."""
        tasks = {
            parse_task_name(source.run) for source in self._cohort.sources if self._settings.per_run
        }
        kinds = {"rest" if task == "rest" else "task" for task in tasks or {"rest"}}
        return _explain_unless(
            kind in kinds, f"no {kind} run is fitted separately (`tasks`, `per_run`)"
        )

    def has_atlases(self, count: int) -> Reason:
        return _explain_unless(
            len(self._settings.atlases) >= count, f"it requires {count} or more `atlases`"
        )

    def has_mapped_atlases(self, count: int) -> Reason:
        reason = f"it requires {count} or more `atlases` with known brain coordinates"
        return _explain_unless(len(self._mapped_atlases) >= count, reason)

    def has_networks(self) -> Reason:
        reason = "no atlas has networks, since none has known brain coordinates"
        return _explain_unless(self._mapped_atlases or self._has_region_names, reason)

    def has_model(self, name: str) -> Reason:
        return _explain_unless(name in self._settings.fitted, f"`models` does not include {name}")

    def has_stack(self) -> Reason:
        return _explain_unless("stack" in self._settings.models, "`models` does not include stack")

    def has_features(self) -> Reason:
        return _explain_unless(self._settings.features, "`features` is not set")

    def has_holdout(self) -> Reason:
        return _explain_unless(
            self._has_held_out_subjects, "`holdout` selects no subject with this outcome"
        )

    def has_permutations(self) -> Reason:
        settings, outcome = self._settings, self._cohort.outcome
        # `cpm` inverts no kernel, so it is refitted in a cohort of any size.
        if len(self._cohort.subjects) > MAX_INVERTED_EXAMPLES and "cpm" not in settings.fitted:
            return f"the cohort has over {MAX_INVERTED_EXAMPLES:,} subjects, too many to refit"
        reason = "`models` includes none that is fast to refit, as ridge is without a search"
        return _explain_unless(
            any(is_permuted(name, outcome, settings) for name in settings.fitted), reason
        )

    def has_learning_curve(self) -> Reason:
        reason = "no model is fast enough to be refitted on subsets of the cohort"
        return _explain_unless(self._fits_learning_curve, reason)

    def has_partial_region_sets(self) -> Reason:
        reason = f"`architectures.region_sets` has only {WHOLE_BRAIN}"
        region_sets = self._settings.architectures.region_sets
        return _explain_unless(set(region_sets) != {WHOLE_BRAIN}, reason)

    def has_experiment(self, name: str) -> Reason:
        reason = f"`architectures.experiments` does not include {name}"
        return _explain_unless(name in self._settings.architectures.experiments, reason)

    def has_explainer(self, name: str) -> Reason:
        return _explain_unless(
            name in self._settings.explainers, f"`explainers` does not include {name}"
        )

    def has_selection(self) -> Reason:
        settings = self._settings
        return _explain_unless(
            settings.explainers and settings.selection.top,
            "`explainers` or `selection.top` is empty",
        )

    def _list_labels(self) -> list[Any]:
        return [subject.label for subject in self._cohort.subjects if subject.label is not None]

    def _is_outcome_varying_within(self, attribute: str) -> bool:
        subjects = self._cohort.subjects
        pairs = {(getattr(s, attribute), s.label) for s in subjects if getattr(s, attribute)}
        return len(pairs) > len(dict(pairs))


def _explain_unless(condition: object, reason: str) -> Reason:
    return None if condition else reason
