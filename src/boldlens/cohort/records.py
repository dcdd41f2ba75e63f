"""The records of a cohort: its outcome, subjects, runs and exclusions."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from boldlens.cohort.outcome import Outcome, parse_outcome
from boldlens.cohort.source import Source


@dataclass(frozen=True)
class Subject:
    """One person, or one of a person's sessions where the outcome differs between them."""

    subject: str
    label: float | None  # None in a cohort to predict
    group: int  # a serial number, since family IDs are restricted data
    person: str
    session: str = ""
    site: str = ""
    sex: str = ""
    age: str = ""  # years, or a band such as 22-25
    fold: str = ""  # from the user's fold file
    family: str = ""  # a hash of its value in the column of groups; for work/ only


@dataclass(frozen=True)
class SubjectExclusion:
    """A subject or session that is excluded before any series is read."""

    subject: str
    reason: str
    lost: bool  # the subject has data and was selected, so counts toward `quality.max_loss`


@dataclass(frozen=True)
class Cohort:
    outcome: Outcome
    subjects: list[Subject]
    sources: list[Source] = field(default_factory=list)
    left_out: list[SubjectExclusion] = field(default_factory=list)
    grouped_by: str | None = None
    confounds: dict[str, dict[str, str]] = field(default_factory=dict)  # by name and subject
    restricted: list[str] = field(default_factory=list)  # attributes from a restricted table
    tasks: dict[str, str] = field(default_factory=dict)  # by run name
    # The subject and name of each run of these subjects that only other outcomes of a list use.
    foreign_runs: list[list[str]] = field(default_factory=list)

    @property
    def task_count(self) -> int:
        return len(set(self.tasks.values()))

    def as_json(self) -> dict[str, Any]:
        """Serialize the cohort without its sources."""
        return vars(self) | {
            "outcome": self.outcome.as_json(),
            "subjects": list(map(vars, self.subjects)),
            "sources": [],
            "left_out": list(map(vars, self.left_out)),
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Cohort:
        records = {
            "outcome": parse_outcome(stored["outcome"]),
            "subjects": [Subject(**subject) for subject in stored["subjects"]],
            "left_out": [SubjectExclusion(**exclusion) for exclusion in stored["left_out"]],
        }
        return cls(**{**stored, **records})
