"""Feature preprocessing of closed-form models: harmonisation, centring and confound regression."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from boldlens.cohort.covariates import center_covariates, decode_sites
from boldlens.models.connectivity_features import subtract_expected
from boldlens.models.harmonisation import Harmonisation


@dataclass(frozen=True)
class Adjustment:
    """The feature preprocessing of one fit, estimated on its training subjects only.

    Attributes
    ----------
    centre : ndarray of shape (features,)
        The mean of each feature among the examples in which its regions are not dead.
    means : mapping of str to float
        The mean of each covariate that is regressed out.
    slopes : ndarray of shape (covariates, features) or None
        The regression coefficients of the features on the centred covariates.
    harmonisation : Harmonisation or None
        The site correction, which is applied first.
    """

    centre: np.ndarray
    means: Mapping[str, float] = field(default_factory=dict)
    slopes: np.ndarray | None = None
    harmonisation: Harmonisation | None = None

    def transform_features(self, x: np.ndarray, covariates: pd.DataFrame) -> np.ndarray:
        """Harmonise and residualise `x` (examples x features). `covariates` has the same rows."""
        if self.harmonisation:
            x = self.harmonisation.apply(x, decode_sites(covariates))
        return self.residualise_features(x, covariates)

    def residualise_features(self, x: np.ndarray, covariates: pd.DataFrame) -> np.ndarray:
        """Centre the harmonised features `x`, and regress out the covariates.

        A feature of a dead region is zero and stays zero, which imputes it by the mean.
        """
        if self.slopes is None:
            return subtract_expected(x, self.centre)
        effects = center_covariates(covariates, self.means).astype(np.float32) @ self.slopes
        return subtract_expected(x, self.centre, effects)

    def to_stored(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """Return the arrays and the JSON-serialisable metadata."""
        arrays = {"centre": self.centre}
        metadata: dict[str, Any] = {"means": self.means, "sites": None}
        if self.slopes is not None:
            arrays["slopes"] = self.slopes
        if self.harmonisation:
            arrays["gains"] = self.harmonisation.gains
            arrays["shifts"] = self.harmonisation.shifts
            metadata["sites"] = self.harmonisation.sites
        return arrays, metadata

    @classmethod
    def from_stored(
        cls, arrays: Mapping[str, np.ndarray], metadata: Mapping[str, Any]
    ) -> Adjustment:
        """Invert `to_stored`."""
        harmonisation = None
        if metadata["sites"] is not None:
            harmonisation = Harmonisation(metadata["sites"], arrays["gains"], arrays["shifts"])
        return cls(arrays["centre"], metadata["means"], arrays.get("slopes"), harmonisation)
