"""The specification of one model fit. An experiment is a list of them."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from boldlens.io.seeds import derive_seed
from boldlens.training.views import View

POOLED = "all"  # the run name of a fit that pools each subject's runs
ALL_SUBJECTS = 0  # the fold number of a fit without test subjects


@dataclass(frozen=True)
class Refit:
    """The epoch count and calibration from a search's inner folds, which replace validation."""

    epochs: int
    calibration: Mapping[str, Any]


@dataclass(frozen=True)
class Fit:
    """Which model to train, and on which data.

    Attributes
    ----------
    fold, seed : int
        The test fold, and the seed of its cross-validation repeat.
    protocol : str
        If "published", the test subjects also serve for early stopping, as in the papers.
    settings : mapping
        Overrides of the study's model settings.
    view : View
        The transformation of the input.
    scored_unshuffled : bool
        If true, `view.shuffle` applies to the training subjects only.
    refit : Refit or None
        If set, all training subjects are used, and none is held out for validation.
    part : tuple of float
        The quantile range of the training subjects to use, in a seeded, stratified order.
    labels : mapping
        Additional columns for the fit's rows in tables.
    """

    atlas: str
    model: str
    fold: int
    seed: int
    run: str = POOLED
    protocol: str = "default"
    settings: Mapping[str, Any] = field(default_factory=dict)
    view: View = field(default_factory=View)
    scored_unshuffled: bool = False
    refit: Refit | None = None
    part: tuple[float, float] = (0, 1)
    labels: Mapping[str, Any] = field(default_factory=dict)

    @property
    def scoring_view(self) -> View:
        """The view of the validation and test subjects."""
        return replace(self.view, shuffle="") if self.scored_unshuffled else self.view

    def derive_seed(self, purpose: str) -> int:
        """Derive a seed. Fits that differ only in settings or view share it, so they are paired."""
        return derive_seed(purpose, self.atlas, self.model, self.fold, self.seed, self.run)

    def get_key_columns(self) -> dict[str, Any]:
        """Return the columns that identify this fit's rows in a table."""
        names = ("atlas", "model", "run", "protocol", "seed", "fold")
        return {name: getattr(self, name) for name in names} | dict(self.labels)

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Fit:
        regions = stored["view"]["regions"]
        view = View(**{**stored["view"], "regions": regions and tuple(regions)})
        refit = stored["refit"] and Refit(**stored["refit"])
        part = tuple(stored.get("part", (0, 1)))
        return cls(**{**stored, "view": view, "refit": refit, "part": part})
