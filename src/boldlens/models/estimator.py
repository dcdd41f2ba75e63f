"""The wrapper of a user's scikit-learn estimator, which is fitted on connectivity features."""

from collections.abc import Mapping
from typing import Any, ClassVar, cast

import numpy as np
import pydantic
lazy from sklearn.base import clone, is_classifier
lazy from skops.io import dumps, get_untrusted_types, loads

from boldlens.errors import UserError, format_truncated_list
from boldlens.models.connectivity_features import ConnectivityFeatures
from boldlens.models.connectivity_model import ConnectivityModel
from boldlens.models.cpm import count_edge_features
from boldlens.models.custom import create_wrapper_subclass, import_user_class
from boldlens.models.tangent import ReferenceSettings, TangentSpace
from boldlens.models.training_sample import TrainingSample
from boldlens.settings import CustomModel, Section


class EstimatorSettings(Section):
    """The keyword arguments of the estimator's constructor."""

    model_config = pydantic.ConfigDict(extra="allow")


class TangentEstimatorSettings(ReferenceSettings, EstimatorSettings):
    pass


class CustomEstimator(ConnectivityModel):
    """Fits a user's estimator, and a linear surrogate of its training scores for attribution."""

    Settings: ClassVar[type[Section]] = EstimatorSettings
    user_class: ClassVar[Any]

    @classmethod
    def wrap_user_class(cls, model: CustomModel) -> type[CustomEstimator]:
        """Import and validate the class that `model` names, and return its wrapper class."""
        user_class = import_user_class(model)
        if not all(hasattr(user_class, name) for name in ("fit", "predict", "get_params")):
            raise UserError(
                f"{model.source} is not a scikit-learn estimator: expected the methods fit, "
                "predict and get_params. For a PyTorch module, set its `input` to windows, runs "
                "or matrix."
            )
        return create_wrapper_subclass(cast(Any, cls), user_class)

    def create_estimator(self, seed: int) -> Any:
        """Construct the estimator. Each `random_state` that is None is set to `seed`."""
        try:
            options = self.settings.model_extra
            nested = {name: value for name, value in options.items() if "__" in name}
            direct = {name: value for name, value in options.items() if "__" not in name}
            if isinstance(self.user_class, type):
                estimator = clone(self.user_class(**direct)).set_params(**nested)
            else:  # an instance, such as a pipeline
                estimator = clone(self.user_class).set_params(**options)
        except (TypeError, ValueError) as error:
            raise UserError(f"{error}. Check its `model_settings`.") from None
        if is_classifier(estimator) != bool(self.outcome.classes):
            expected = "classifier" if self.outcome.classes else "regressor"
            raise UserError(
                f"{type(estimator).__name__} is not a {expected}, which this outcome requires."
            )
        unseeded = [
            name
            for name, value in estimator.get_params().items()
            if name.endswith("random_state") and value is None
        ]
        return estimator.set_params(**dict.fromkeys(unseeded, seed))

    def fit(self, sample: TrainingSample) -> np.ndarray:
        x = sample.residualise_features()
        labels = sample.labels.astype(int if self.outcome.classes else float)
        held_out_scores = np.zeros((len(x), self.outcome.width))
        for held_out in sample.split_inner_folds(self.outcome, 3):
            self.estimator = self.create_estimator(sample.seed).fit(x[~held_out], labels[~held_out])
            held_out_scores[held_out] = self.compute_scores(x[held_out])
        self.estimator = self.create_estimator(sample.seed).fit(x, labels)
        surrogate_dual, _ = sample.ridge.fit(
            self.compute_scores(x), sample.ridge.list_penalties(1e-3)
        )
        self.arrays["weights"] = sample.combine_examples(surrogate_dual).T
        return held_out_scores

    def compute_scores(self, x: np.ndarray) -> np.ndarray:
        if not self.outcome.classes:
            return self.estimator.predict(x).reshape(len(x), 1)
        if hasattr(self.estimator, "decision_function"):
            decisions = self.estimator.decision_function(x).reshape(len(x), -1)
        elif hasattr(self.estimator, "predict_proba"):
            decisions = np.log(self.estimator.predict_proba(x).clip(1e-3))
        else:
            decisions = 1.0 * (self.estimator.predict(x)[:, None] == self.estimator.classes_)
        if decisions.shape[1] == self.outcome.width:
            return decisions
        # A class that was absent from the training examples gets the lowest value.
        logits = np.full((len(x), self.outcome.output_count), decisions.min())
        if decisions.shape[1] == 1:
            decisions = decisions * [-0.5, 0.5]
        logits[:, self.estimator.classes_] = decisions
        return np.diff(logits) if self.outcome.width == 1 else logits

    def export_state(self) -> dict[str, np.ndarray]:
        """Serialise the estimator with skops, whose format holds no code."""
        return self.arrays | {"estimator": np.frombuffer(dumps(self.estimator), np.uint8)}

    def restore_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Load the estimator, trusting only types of scikit-learn and of the user's package."""
        self.arrays = dict(state)
        serialised = self.arrays.pop("estimator").tobytes()
        types = get_untrusted_types(data=serialised)
        trusted_packages = ("sklearn", self.user_class.__module__.partition(".")[0])
        untrusted = [name for name in types if name.partition(".")[0] not in trusted_packages]
        if untrusted:
            raise UserError(
                f"The stored estimator contains untrusted types, which loading "
                f"would import: {format_truncated_list(untrusted)}. Keep an estimator's fitted "
                "state in arrays and scikit-learn types."
            )
        self.estimator = loads(serialised, trusted=types)


class CustomTangentEstimator(TangentSpace, CustomEstimator):
    Settings = TangentEstimatorSettings


class CustomEdgeEstimator(CustomEstimator):
    """Its features are the Fisher z of each edge, without the local measures."""

    def embed_features(self, features: ConnectivityFeatures) -> ConnectivityFeatures:
        edge_count = count_edge_features(features)
        first, second = (regions[:edge_count] for regions in features.region_pairs)
        return ConnectivityFeatures(
            features.x[:, :edge_count], (first, second), features.region_count
        )


class CustomMatrixEstimator(CustomEstimator):
    """Its features are the entries below a matrix's diagonal, in nilearn's order."""

    def embed_features(self, features: ConnectivityFeatures) -> ConnectivityFeatures:
        rows, columns = np.tril_indices(features.region_count, -1)
        x = features.x[:, rows * features.region_count + columns]
        return ConnectivityFeatures(x, (rows, columns), features.region_count)
