"""The distribution behind every estimate: its interval, and the probability that the reference lies above a threshold.

It is a Student-t with the estimate's mean, its standard deviation and ν degrees of freedom. Tails are blended by their
*weight* 1/ν, which is 0 for a normal. Blending the intervals instead would give another distribution at each coverage.

This is for whole columns. Compiled code has `quantiles.py`, whose curve both use.
"""

import numpy as np

from stream_blr.model.contract import Floats
from stream_blr.model.quantiles import FEWEST_DEGREES, quantile_curve

HEAVIEST = 1 / FEWEST_DEGREES

# With far fewer points, a weight that is found from a half-width would not give that half-width back.
_GRID_POINTS = 1025


def half_widths(coverage: float, weight: Floats) -> Floats:
    """Return half of the central interval for each tail weight, in standard deviations."""
    in_scales = np.exp(np.polyval(quantile_curve(coverage), 2 * weight / HEAVIEST - 1))
    widths: Floats = in_scales * np.sqrt(1 - 2 * weight)
    return widths


def lightest_weight(coverage: float, half_width: float) -> float:
    """Return the lightest tails whose interval is this wide or, if none is, those of the widest."""
    weights = np.linspace(0.0, HEAVIEST, _GRID_POINTS)
    widths = half_widths(coverage, weights)
    rising = slice(widths.argmax() + 1)
    return float(np.interp(half_width, widths[rising], weights[rising]))


def probability_above(thresholds: Floats, mean: Floats, std: Floats, weights: Floats) -> Floats:
    """Return a row for each estimate, with a column for each threshold.

    `weights` has a row for each kind of tail that the estimates may have. Each quantile is the one furthest out.
    """
    from scipy.special import stdtr

    mean, std, weights = (values[..., np.newaxis] for values in (mean, std, weights))
    with np.errstate(all="ignore"):
        distance = np.abs(thresholds - mean) / std
        # Without any spread, 0/0 stands for a threshold that the estimate meets and does not exceed.
        distance[np.isnan(distance)] = np.inf
        # scale = std·√(1 − 2/ν)
        tail = stdtr(1 / weights, -distance / np.sqrt(1 - 2 * weights)).max(axis=0)
    above: Floats = np.where(thresholds < mean, 1 - tail, tail)
    return above
