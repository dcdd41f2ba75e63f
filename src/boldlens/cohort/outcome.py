"""The predicted variable: two classes, several classes, or a continuous value.

An outcome is to a study what the family is to a generalised linear model. Three terms are used:

- A *label* is the index of a class, or the continuous value itself.
- *Scores* are a model's outputs on the link scale, as examples x `width`: the logit of the positive
  class, one logit per class, or the continuous value.
- *Values* are the scores on the response scale of the tables, so probabilities for classes.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
lazy import pandas as pd

_MIN_PROBABILITY = 1e-15  # probabilities are clipped to this distance from 0 and 1
_MAX_STRATA = 10
_MIN_STRATUM_SIZE = 10


@dataclass(frozen=True)
class Outcome:
    """The base class of outcomes. Create one with `create_outcome`.

    Parameters
    ----------
    name : str
        The name of the label column.
    classes : tuple of str
        The class names in the order of their labels. Empty for a continuous outcome.
    """

    name: str
    classes: tuple[str, ...] = ()

    kind: ClassVar[str]
    metrics: ClassVar[tuple[str, ...]]  # the first is the primary metric, tested against chance
    chance: ClassVar[float]  # the chance level of the primary metric

    @property
    def metric(self) -> str:
        """The metric by which models are compared."""
        return self.metrics[0]

    @property
    def output_count(self) -> int:
        """The number of a neural network's outputs."""
        return len(self.classes) or 1

    @property
    def width(self) -> int:
        """The number of scores per example."""
        return len(self.columns)

    @property
    def columns(self) -> list[str]:
        """The names of the value columns in a table of predictions."""
        raise NotImplementedError

    @property
    def thresholds(self) -> list[str]:
        """The names of the columns with the decision threshold of each probability."""
        return [column.replace("probability", "threshold", 1) for column in self.columns]

    def encode_targets(self, labels: np.ndarray) -> np.ndarray:
        """Encode `labels` as the targets of a linear model or a test, as examples x `width`."""
        return np.asarray(labels, float)[:, None]

    def assign_strata(self, labels: np.ndarray) -> np.ndarray:
        """Return the index of each label's stratum, for stratified splits."""
        return np.asarray(labels, int)

    def compute_example_weights(self, labels: np.ndarray) -> np.ndarray:
        """Compute example weights with mean 1 and an equal sum for every class."""
        strata = self.assign_strata(labels)
        counts = np.bincount(strata)
        return len(strata) / (np.count_nonzero(counts) * counts[strata])

    def apply_inverse_link(self, scores: np.ndarray) -> np.ndarray:
        """Convert `scores` to values with the inverse link. Both are examples x `width`."""
        raise NotImplementedError

    def apply_link(self, values: np.ndarray) -> np.ndarray:
        """Convert `values` to scores with the link function. Both are examples x `width`."""
        raise NotImplementedError

    def build_prediction_columns(
        self, values: np.ndarray, threshold: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Build the columns of a table of predictions.

        Parameters
        ----------
        values : ndarray of shape (examples, width)
        threshold : ndarray of shape (width,) or (examples, width)
            The decision thresholds, as probabilities. A continuous outcome ignores them.

        Returns
        -------
        dict of str to ndarray of shape (examples,)
            The entries named by `columns` and `thresholds`, and "predicted".
        """
        raise NotImplementedError

    def decode_class_names(self, table: pd.DataFrame) -> pd.DataFrame:
        """Replace `label` and `predicted` by class names, if there are more than two classes."""
        return table

    def as_json(self) -> dict[str, Any]:
        return {"name": self.name, "classes": list(self.classes)}


class TwoClasses(Outcome):
    """A binary outcome with a logit link. `classes` is (negative, positive)."""

    kind = "two classes"
    metrics = ("auroc", "balanced_accuracy", "accuracy", "f1", "precision", "recall", "specificity")
    chance = 0.5

    @property
    def columns(self) -> list[str]:
        return ["probability"]

    def apply_inverse_link(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -scores))

    def apply_link(self, values: np.ndarray) -> np.ndarray:
        values = np.clip(values, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
        return np.log(values) - np.log1p(-values)

    def build_prediction_columns(
        self, values: np.ndarray, threshold: np.ndarray
    ) -> dict[str, np.ndarray]:
        probability = values[:, 0]
        threshold = np.broadcast_to(threshold, values.shape)[:, 0]
        predicted = (probability >= threshold).astype(int)
        return {"probability": probability, "threshold": threshold, "predicted": predicted}


class SeveralClasses(Outcome):
    """A softmax outcome. The predicted class has the highest ratio of probability to threshold."""

    kind = "several classes"
    metrics = ("auroc", "balanced_accuracy", "accuracy", "f1", "precision", "recall")
    chance = 0.5

    @property
    def columns(self) -> list[str]:
        return [f"probability_{name}" for name in self.classes]

    def encode_targets(self, labels: np.ndarray) -> np.ndarray:
        return np.eye(self.width)[np.asarray(labels, int)]

    def apply_inverse_link(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(scores - np.logaddexp.reduce(scores, axis=1, keepdims=True))

    def apply_link(self, values: np.ndarray) -> np.ndarray:
        logarithms = np.log(np.clip(values, _MIN_PROBABILITY, None))
        return logarithms - logarithms.mean(1, keepdims=True)

    def build_prediction_columns(
        self, values: np.ndarray, threshold: np.ndarray
    ) -> dict[str, np.ndarray]:
        stacked = np.hstack([values, np.broadcast_to(threshold, values.shape)])
        columns = dict(zip([*self.columns, *self.thresholds], stacked.T, strict=True))
        return columns | {"predicted": (values / threshold).argmax(1)}

    def decode_class_names(self, table: pd.DataFrame) -> pd.DataFrame:
        names = dict(enumerate(self.classes))
        columns = [column for column in ("label", "predicted") if column in table]
        return table.assign(**{column: table[column].map(names) for column in columns})


class Continuous(Outcome):
    """A continuous outcome with an identity link."""

    kind = "continuous"
    metrics = ("r", "r2", "mae")
    chance = 0.0

    @property
    def columns(self) -> list[str]:
        return ["predicted"]

    @property
    def thresholds(self) -> list[str]:
        return []

    def assign_strata(self, labels: np.ndarray) -> np.ndarray:
        """Bin the labels by quantile."""
        stratum_count = np.clip(len(labels) // _MIN_STRATUM_SIZE, 1, _MAX_STRATA)
        return np.searchsorted(np.sort(labels), labels) * stratum_count // len(labels)

    def compute_example_weights(self, labels: np.ndarray) -> np.ndarray:
        return np.ones(len(labels))

    def apply_inverse_link(self, scores: np.ndarray) -> np.ndarray:
        return scores

    def apply_link(self, values: np.ndarray) -> np.ndarray:
        return values

    def build_prediction_columns(
        self, values: np.ndarray, threshold: np.ndarray
    ) -> dict[str, np.ndarray]:
        return {"predicted": values[:, 0]}


OUTCOME_KINDS = (TwoClasses.kind, SeveralClasses.kind, Continuous.kind)
CLASSIFICATION_KINDS = OUTCOME_KINDS[:2]


def create_outcome(name: str, classes: tuple[str, ...] = ()) -> Outcome:
    """Create the outcome whose type matches the number of `classes`; continuous if it is 0."""
    outcome_type = {0: Continuous, 2: TwoClasses}.get(len(classes), SeveralClasses)
    return outcome_type(name, classes)


def parse_outcome(stored: Mapping[str, Any]) -> Outcome:
    """Deserialize the result of `Outcome.as_json`."""
    return create_outcome(stored["name"], tuple(stored["classes"]))
