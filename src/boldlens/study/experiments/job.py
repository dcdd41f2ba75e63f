"""A job of fits, and the summary of its data from which the fits are planned."""

from dataclasses import dataclass
from typing import Any

from boldlens.atlases.atlas import Atlas


@dataclass(frozen=True)
class FitJob:
    """The fits of one model that run together.

    A network has a job per fold. A connectivity model has one for all folds, which share a kernel.
    """

    experiment: str
    atlas: str
    model: str
    folds: tuple[int, ...]

    def __str__(self) -> str:
        name = f"{self.experiment}/{self.atlas}/{self.model}"
        return f"{name}/fold-{self.folds[0]}" if len(self.folds) == 1 else name


@dataclass(frozen=True)
class DataSummary:
    """The dimensions of an atlas's usable runs. None depends on a label or on the signal."""

    atlas: Atlas | None  # None for a model of all atlases
    region_count: int
    subject_count: int
    run_names: list[str]
    tr: float  # seconds
    min_frame_count: int
    median_frame_count: int

    @classmethod
    def from_runs(cls, atlas: Atlas | None, region_count: int, runs: Any, tr: float) -> DataSummary:
        """Summarise `runs`, a table with the columns subject, run and frames (at `tr`)."""
        return cls(
            atlas=atlas,
            region_count=region_count,
            subject_count=runs["subject"].nunique(),
            run_names=sorted(set(runs["run"])),
            tr=tr,
            min_frame_count=int(runs["frames"].min()),
            median_frame_count=int(runs["frames"].median()),
        )
