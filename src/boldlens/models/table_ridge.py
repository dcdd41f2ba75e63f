"""Ridge regression on a table of predictors, such as clinical scores or the confounds."""

from typing import ClassVar

import numpy as np

from boldlens.models.connectivity_features import ConnectivityFeatures
from boldlens.models.ridge import Ridge, RidgeSettings
from boldlens.settings import Section

_MAX_Z = 5  # limits the influence of an outlier
_MAX_SQUARED_COLUMNS = 60  # a wider table is used linearly


class TableSettings(RidgeSettings):
    columns: tuple[str, ...] = ()


class TableRidge(Ridge):
    """Standardises each column by the training subjects, whose mean imputes missing values.

    In a narrow table, each column with over two values also enters as its square, since the
    effects of age and motion are seldom linear.
    """

    Settings: ClassVar[type[Section]] = TableSettings
    penalty_steps: ClassVar[range] = range(-3, 6)  # few columns need more shrinkage

    def fit_embedding(self, features: ConnectivityFeatures, rows: np.ndarray) -> None:
        x = features.x[rows].astype(float)
        is_known = np.isfinite(x)
        counts = is_known.sum(0).clip(1)
        means = x.sum(0, where=is_known) / counts
        x = np.where(is_known, x, means)
        low, high = x.min(0), x.max(0)
        is_continuous = ((x > low) & (x < high) & is_known).any(0)
        # The indicator of a rare level keeps a small variance, so that it is shrunk more.
        sds = np.sqrt(np.square(x - means).sum(0) / counts)
        scales = np.where(is_continuous, sds, (high - low) / 2) * (high - low > 1e-12 * abs(high))
        self.arrays["means"] = means
        self.arrays["gains"] = np.divide(1, scales, out=np.zeros_like(scales), where=scales > 0)
        self.arrays["is_squared"] = is_continuous & (x.shape[1] <= _MAX_SQUARED_COLUMNS)

    def embed_features(self, features: ConnectivityFeatures) -> ConnectivityFeatures:
        z = np.nan_to_num((features.x - self.arrays["means"]) * self.arrays["gains"])
        z = z.clip(-_MAX_Z, _MAX_Z)
        is_squared = self.arrays["is_squared"]
        squares = np.nan_to_num(0 * features.x[:, is_squared] + (z[:, is_squared] ** 2 - 1) / 4)
        return create_table_features(np.hstack([z, squares]).astype(np.float32))


def create_table_features(values: np.ndarray) -> ConnectivityFeatures:
    """Wrap subjects x columns. Each column counts as the local measure of one region."""
    columns = np.arange(values.shape[1])
    return ConnectivityFeatures(values, (columns, columns), len(columns))
