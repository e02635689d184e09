"""The exact model as the engine sees it. `contract.Model` describes the methods, and `kernel.py` takes the steps."""

import math
from typing import Any

import numpy as np

from stream_blr.model.compiled_model import CompiledModel
from stream_blr.model.contract import Coefficients, Drift, Floats
from stream_blr.model.exact.kernel import FIELDS, fields_of, learned_noise, posterior_of, step_exact
from stream_blr.model.factors import diagonal_indices, packed_size, square_root
from stream_blr.model.fleet_prior.moments import moments_of_fits
from stream_blr.model.header import PAIRS, WARM_START_DEGREES, first_estimate_pairs, header_size
from stream_blr.model.quantiles import quantile_curve


class ExactModel(CompiledModel):
    """Bayesian linear regression. A prior or noise variance of None is automatic."""

    kind = "exact"

    def __init__(
        self,
        columns: int,
        *,
        intercept: bool,
        coverage: float,
        prior_variance: float | None,
        noise_variance: float | None,
        forgetting: float,
        drift: Drift | None = None,
    ) -> None:
        super().__init__(columns, intercept, header_size(columns) + FIELDS + 2 * columns + packed_size(columns), drift)
        if prior_variance is not None and noise_variance is None:
            raise ValueError("a number for prior_variance needs a number for noise_variance")
        self._prior_variance, self._forgetting = prior_variance, forgetting
        self._noise_variance, self.coverage = noise_variance, coverage
        self._diagonal = np.array(diagonal_indices(columns))
        self._settings = (float(noise_variance or 0), float(forgetting), quantile_curve(coverage))
        # All fields but the last two are never negative, and nor is any variance.
        self._least[header_size(columns) :][: FIELDS - 2] = 0.0
        _, ceilings, factors = posterior_of(self._least, columns)
        ceilings[:] = factors[self._diagonal] = 0.0

    def initial_state(self, warm_start: Coefficients | None = None) -> Floats:
        """Return a row that holds the prior, or the warm start, and knows how many pairs its first estimate needs."""
        state = np.zeros(self.width)
        fields, (mean, ceilings, factors) = fields_of(state, self._columns), posterior_of(state, self._columns)
        ceilings[:] = self._prior_variance or 0.0
        if warm_start is not None:
            unit = 1.0
            if self._noise_variance is None:
                if not warm_start.noise_std > 0:
                    raise ValueError("a warm start needs noise_std unless the noise variance is known")
                unit = warm_start.noise_std**2
                # E[σ²] = S/(ν − 2)
                fields.degrees = WARM_START_DEGREES
                fields.squared_innovations = (WARM_START_DEGREES - 2) * unit
            given = ~np.isnan(warm_start.values)
            mean[given] = warm_start.values[given]
            ceilings[given] = warm_start.stds[given] ** 2 / unit
        elif self._noise_variance is None:
            fields.pairs_needed = first_estimate_pairs(self._columns)
        elif self._prior_variance is None:
            fields.pairs_needed = self._columns
        factors[self._diagonal] = ceilings
        return state

    def _run_kernel(self, *arrays: Any) -> None:
        projection, x = np.empty((2, self._columns))
        step_exact(self._intercept, self._rates, *self._settings, projection, x, *arrays)

    def moments(self, states: Floats) -> tuple[Floats, Floats]:
        """Return each row's count and moments. A prior or a warm start is in the posterior, and counts as pairs."""
        # In a row that holds its own indices, each view gives the places of its numbers.
        places = np.arange(float(self.width))
        fields, (mean, _, factors) = fields_of(places, self._columns), posterior_of(places, self._columns)
        counts = states[:, PAIRS].copy()
        unit = self._noise_variance or 1.0
        # Under forgetting, n pairs weigh 1 + λ + … + λⁿ⁻¹.
        weights = counts if self._forgetting == 1 else (1 - self._forgetting**counts) / (1 - self._forgetting)
        scaled = states[:, factors.astype(int)]
        with np.errstate(all="ignore"):
            scaled[:, self._diagonal] /= unit
            noises = unit * states[:, int(fields.squared_innovations)] / np.maximum(states[:, int(fields.degrees)], 1)
            losses = noises * np.maximum(1 - self._columns / counts, 0.0)
        return counts, moments_of_fits(states[:, mean.astype(int)], scaled, losses, weights, self._intercept)

    def spread_of_terms(self, states: Floats) -> tuple[Floats, Floats]:
        """Return NaN under a drift of the gain. It loosens the slopes, as if the pairs had been nearer to zero."""
        means, stds = super().spread_of_terms(states)
        return (means * np.nan, stds * np.nan) if self._rates[1] > 0 else (means, stds)

    def coefficients(self, state: Floats) -> Coefficients | None:
        """Return the calibration. A column that has never moved on its own has the value 0 and a NaN std."""
        fields, (mean, ceilings, factors) = fields_of(state, self._columns), posterior_of(state, self._columns)
        if state[PAIRS] < fields.pairs_needed:
            return None
        noise_std = math.sqrt(self._noise_variance or learned_noise(fields)[0])
        stds = np.hypot.reduce(square_root(factors, self._columns), axis=1)
        if self._noise_variance is None:
            stds *= noise_std
        return Coefficients(mean.copy(), np.where(ceilings > 0, stds, np.nan), noise_std, np.zeros(self._columns))
