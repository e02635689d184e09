"""The exact model: a calibration that is assumed not to drift."""

import math

import numpy as np

from stream_blr.model.batch import run_kernel
from stream_blr.model.contract import Coefficients, Estimates, Floats, Integers, Vitals
from stream_blr.model.exact_kernel import (
    DEGREES,
    FIELDS,
    PAIRS_NEEDED,
    SQUARED_INNOVATIONS,
    learned_noise,
    split_row,
    step_exact,
)
from stream_blr.model.factors import diagonal_indices, packed_size, square_root
from stream_blr.model.ledger import PAIRS, WARM_START_DEGREES, is_valid_ledger, ledger_size, read_vitals, warm_up_pairs
from stream_blr.model.quantiles import quantile_curve

MAX_FEATURES = 256


class ExactModel:
    """Bayesian linear regression. A prior or noise variance of None is automatic."""

    def __init__(
        self,
        columns: int,
        *,
        intercept: bool,
        coverage: float,
        prior_variance: float | None,
        noise_variance: float | None,
        forgetting: float,
    ) -> None:
        if not 1 <= columns <= MAX_FEATURES + intercept:
            raise ValueError(f"the exact model takes up to {MAX_FEATURES} features, not {columns - intercept}")
        if prior_variance is not None and noise_variance is None:
            raise ValueError("a number for prior_variance needs a number for noise_variance")
        self._columns = columns
        self._prior_variance = prior_variance
        self._noise_variance = noise_variance
        self._diagonal = np.array(diagonal_indices(columns))
        self._settings = (float(noise_variance or 0), float(forgetting), quantile_curve(coverage))
        self._width = ledger_size(columns) + FIELDS + 2 * columns + packed_size(columns)

    @property
    def width(self) -> int:
        return self._width

    def initial_state(self, warm_start: Coefficients | None = None) -> Floats:
        state = np.zeros(self._width)
        fields, mean, ceilings, factors = split_row(state, self._columns)
        ceilings[:] = self._prior_variance or 0.0
        if warm_start is not None:
            unit = 1.0
            if self._noise_variance is None:
                if not warm_start.noise_std > 0:
                    raise ValueError("a warm start needs noise_std unless the noise variance is known")
                unit = warm_start.noise_std**2
                # E[σ²] = S/(ν − 2)
                fields[DEGREES] = WARM_START_DEGREES
                fields[SQUARED_INNOVATIONS] = (WARM_START_DEGREES - 2) * unit
            given = ~np.isnan(warm_start.values)
            mean[given] = warm_start.values[given]
            ceilings[given] = warm_start.stds[given] ** 2 / unit
        elif self._noise_variance is None:
            fields[PAIRS_NEEDED] = min(self._columns + 3, warm_up_pairs(self._columns))
        elif self._prior_variance is None:
            fields[PAIRS_NEEDED] = self._columns
        factors[self._diagonal] = ceilings
        return state

    def step(
        self, states: Floats, rows: Integers, design: Floats, y: Floats, y_variance: Floats, time: Floats
    ) -> Estimates:
        settings = (*self._settings, np.empty(self._columns))
        shape = (self._width, self._columns)
        return run_kernel(step_exact, settings, shape, states, rows, design, y, y_variance, time)

    def is_warming_up(self, state: Floats) -> bool:
        return bool(state[PAIRS] < warm_up_pairs(self._columns))

    def is_valid(self, state: Floats) -> bool:
        if state.shape != (self._width,) or not np.isfinite(state).all() or not is_valid_ledger(state):
            return False
        fields, _, ceilings, factors = split_row(state, self._columns)
        return bool(min(fields.min(), ceilings.min(), factors[self._diagonal].min()) >= 0)

    def vitals(self, states: Floats) -> Vitals:
        return read_vitals(states)

    def coefficients(self, state: Floats) -> Coefficients | None:
        """A column that has only ever been 0 has no scale yet, so its uncertainty is NaN."""
        fields, mean, ceilings, factors = split_row(state, self._columns)
        if state[PAIRS] < fields[PAIRS_NEEDED]:
            return None
        noise_std = math.sqrt(self._noise_variance or learned_noise(fields)[0])
        stds = np.hypot.reduce(square_root(factors, self._columns), axis=1)
        if self._noise_variance is None:
            stds *= noise_std
        return Coefficients(mean.copy(), np.where(ceilings > 0, stds, np.nan), noise_std)
