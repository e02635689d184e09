"""Student-t quantiles for compiled code, which cannot call scipy.

scipy gives a few, once for each coverage, and a polynomial in 1/ν joins them. ν is the degrees of freedom.
"""

import math
from functools import cache

import numpy as np

from stream_blr.model.contract import Floats
from stream_blr.model.jit import helper

# No interval uses fewer degrees of freedom. At 2 or below, a Student-t has no variance to publish.
FEWEST_DEGREES = 3.0

# With a much lower degree, the polynomial would stray from the true quantiles at extreme coverages.
_POLYNOMIAL_DEGREE = 20


@cache
def quantile_curve(coverage: float) -> Floats:
    """Return a polynomial for the log half-width of the central interval, in scales, over 3 ≤ ν ≤ ∞."""
    from scipy.special import stdtrit

    chebyshev = np.polynomial.chebyshev
    positions = chebyshev.chebpts1(_POLYNOMIAL_DEGREE + 1)
    quantiles = -stdtrit(2 * FEWEST_DEGREES / (positions + 1), (1 - coverage) / 2)
    series = chebyshev.chebfit(positions, np.log(quantiles), _POLYNOMIAL_DEGREE)
    return np.ascontiguousarray(chebyshev.cheb2poly(series)[::-1], dtype=np.float64)


@helper
def half_width(curve: Floats, degrees: float) -> float:
    """Return the interval's half-width in true standard deviations. Infinite degrees give the normal's."""
    position = 2 * FEWEST_DEGREES / degrees - 1
    total = 0.0
    for coefficient in curve:
        total = total * position + coefficient
    # std = scale·√(ν/(ν − 2))
    return math.exp(total) * math.sqrt(1 - 2 / degrees)
