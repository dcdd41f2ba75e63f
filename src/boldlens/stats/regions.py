"""The region test on held-out attributions, and the direction of each region's effect."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special
lazy from scipy.stats import false_discovery_control

from boldlens.cohort.covariates import regress_out_basis
from boldlens.stats.design import Design
from boldlens.stats.jackknife import CROSS_VALIDATION_VARIANCE_INFLATION


class _EffectFloor(NamedTuple):
    """A multiple of the median region's contribution, clipped to fractions of the largest one.

    An effect in some regions changes every region's features slightly, and models also use
    unaffected regions to cancel noise. So a region is tested against this floor instead of zero.
    """

    median_multiple: float
    min_fraction: float
    max_fraction: float


SIGNED_FLOOR = _EffectFloor(1, 0.0, 0.15)
APPORTIONED_FLOOR = _EffectFloor(2, 0.03, 0.3)
NETWORK_FLOOR = _EffectFloor(2, 0.1, 0.3)
MIN_AGREEMENT = 0.75  # fraction of the squared t of a region's significant edges in one direction
_PARTNER_COUNT = 3
_COLUMNS = ["effect", "effect_low", "effect_high", "contribution", "t", "p_fdr"]


def run_region_test(
    signed: np.ndarray, apportioned: np.ndarray | None, design: Design, alpha: float
) -> pd.DataFrame:
    """Test whether each region's contribution exceeds the effect floor.

    A region's contribution is the slope of its held-out attribution on the outcome, given the
    confounds. The test is one-sided, with standard errors clustered by group.

    Parameters
    ----------
    signed : ndarray of shape (subjects, scores, regions)
        Attributions, in the order of `design.subjects`.
    apportioned : ndarray of shape (subjects, scores, regions), or None
        Attributions with each edge apportioned between its regions. A region must pass both tests.

    Returns
    -------
    DataFrame
        A row per region. `effect` is the partial correlation that has the same t, with its
        1 - `alpha` interval. All values are NaN if the design is not testable.
    """
    degrees_of_freedom = design.group_degrees_of_freedom
    if not design.is_testable or round(degrees_of_freedom, 6) < 1:
        return pd.DataFrame(np.nan, range(signed.shape[2]), _COLUMNS).assign(significant=False)
    floor = NETWORK_FLOOR if apportioned is None else SIGNED_FLOOR
    contribution, t = _test_contributions(signed, design, floor)
    if apportioned is not None:
        t = np.minimum(t, _test_contributions(apportioned, design, APPORTIONED_FLOOR)[1])
    quantile = special.stdtrit(degrees_of_freedom, 1 - alpha / 2)
    t_with_limits = t + quantile * np.array([[0], [-1], [1]])
    effect, low, high = t_with_limits / np.sqrt(t_with_limits**2 + degrees_of_freedom)
    p_fdr = false_discovery_control(special.stdtr(degrees_of_freedom, -t))
    columns = effect, low, high, contribution, t, p_fdr
    return pd.DataFrame(dict(zip(_COLUMNS, columns, strict=True))).assign(significant=p_fdr < alpha)


def _test_contributions(
    attributions: np.ndarray, design: Design, floor: _EffectFloor
) -> tuple[np.ndarray, np.ndarray]:
    """Return each region's contribution, and its cluster-robust t against `floor`."""
    residuals = regress_out_basis(
        attributions.reshape(len(attributions), -1).astype(float), design.span
    )
    products = np.einsum("sk,skr->sr", design.targets, residuals.reshape(attributions.shape))
    squares = np.square(design.targets).sum(1)
    contribution = products.sum(0) / squares.sum()
    scores = pd.DataFrame(products - squares[:, None] * contribution)
    sums = scores.groupby(design.subjects["group"].to_numpy()).sum().to_numpy()
    error = np.sqrt(np.square(sums).sum(0) * len(sums) / design.group_degrees_of_freedom)
    error *= np.sqrt(CROSS_VALIDATION_VARIANCE_INFLATION) / squares.sum()
    largest = max(contribution.max(), 0)
    threshold = np.clip(
        floor.median_multiple * np.median(contribution),
        floor.min_fraction * largest,
        floor.max_fraction * largest,
    )
    return contribution, np.where(error > 0, (contribution - threshold) / error.clip(1e-300), 0)


def describe_directions(
    t: np.ndarray, p: np.ndarray, means: np.ndarray | None, names: np.ndarray, alpha: float
) -> pd.DataFrame:
    """Describe how each region changes as the outcome increases, and list its main partners.

    Only entries that are significant at the false discovery rate `alpha` within their row
    determine a direction.

    Parameters
    ----------
    t, p : ndarray of shape (regions, regions)
        The edges' tests, with those of each region's speed on the diagonal.
    means : ndarray of shape (2, regions, regions), or None
        The edges' means at a low and at a high outcome. None if the outcome has no direction, as
        with more than two classes.
    names : ndarray of shape (regions,)

    Returns
    -------
    DataFrame with the columns direction and partners, and a row per region
    """
    is_significant = false_discovery_control(p, axis=1) < alpha
    significant_t = t * is_significant * (means is not None)
    speed = significant_t.diagonal()
    edges = significant_t - np.diag(speed)
    higher_fraction = (edges**2 * (edges > 0)).sum(1) / (edges**2).sum(1).clip(1e-12)
    is_speed_dominant = np.abs(speed) > np.abs(edges).max(1)
    conditions = {  # the first that holds applies
        "lower autocorrelation": is_speed_dominant & (speed > 0),
        "higher autocorrelation": is_speed_dominant,
        "": ~edges.any(1),
        "higher connectivity": higher_fraction >= MIN_AGREEMENT,
        "lower connectivity": higher_fraction <= 1 - MIN_AGREEMENT,
    }
    direction = np.select(
        list(conditions.values()), list(conditions), "higher and lower connectivity"
    )

    def format_partner(region: int, partner: int) -> str:
        if means is None or not edges[region, partner]:
            return names[partner]
        low, high = means[:, region, partner]
        change = "higher" if edges[region, partner] > 0 else "lower"
        return f"{names[partner]} ({change}: {high:z.2f} against {low:z.2f})"

    order = np.argsort(np.diag(np.full(len(t), np.inf)) - np.abs(t), 1, kind="stable")
    partners = [
        "; ".join(format_partner(region, partner) for partner in top_partners)
        for region, top_partners in enumerate(order[:, : min(_PARTNER_COUNT, len(t) - 1)])
    ]
    return pd.DataFrame({"direction": direction, "partners": partners})
