"""The adaptive model as the engine sees it. `contract.Model` describes the methods, and `kernel.py` takes the steps."""

import math
from typing import Any

import numpy as np

from stream_blr.model.adaptive import state as at
from stream_blr.model.adaptive import workspace as ws
from stream_blr.model.adaptive.coefficients import read_coefficients
from stream_blr.model.adaptive.equation import write_equation
from stream_blr.model.adaptive.kernel import step_adaptive, write_evidence
from stream_blr.model.adaptive.rescaling import MARKED_COLUMNS
from stream_blr.model.compiled_model import CompiledModel, is_count
from stream_blr.model.contract import Coefficients, Drift, Floats
from stream_blr.model.factors import OVERFLOW, diagonal_indices
from stream_blr.model.fleet_prior.moments import moments_of_fits
from stream_blr.model.header import DISPUTED, warm_up_pairs
from stream_blr.model.quantiles import quantile_curve


class AdaptiveModel(CompiledModel):
    """A bank of a static regression and three drifting ones. It has nothing to tune."""

    kind = "adaptive"
    _for_priors = (write_evidence, *CompiledModel._for_priors)
    _for_equations = (write_equation,)

    def __init__(
        self,
        columns: int,
        *,
        intercept: bool,
        coverage: float,
        trust_reference: bool = False,
        drift: Drift | None = None,
        fixed_units: tuple[int, ...] = (),
    ) -> None:
        """The columns in `fixed_units` may fall to near zero or grow large, and are never taken to have a new unit."""
        super().__init__(columns, intercept, at.row_width(columns), drift)
        bits = sum(1 << column for column in fixed_units if column < MARKED_COLUMNS)
        self._options = at.Options(self._intercept, bool(trust_reference), bits)
        self.coverage, self._curve = coverage, quantile_curve(coverage)

        # The least that each number may be, during warm-up and after it. A restore checks every row against them.
        self._least[at.fields_start(columns) :][: at.FIELDS - 2] = 0.0
        comparison = at.comparison_of(self._least, columns)
        comparison.changes = comparison.separation = comparison.error = comparison.lead = comparison.pairs = 0.0
        comparison.fitted = comparison.squares = 0.0
        at.static_fit_of(self._least, columns).covariance[diagonal_indices(columns)] = 0.0
        self._least_in_bank = least = self._least.copy()
        fields = at.fields_of(least, columns)
        fields.learned = fields.noise_pairs = fields.level_information = 1.0
        at.inputs_of(least, columns)[2][:] = 0.0
        pool = at.pool_of(least, columns)
        pool.length = pool.steps = pool.pairs = 0.0
        for member in range(at.MEMBERS):
            head, (_, mean, covariance) = at.head_of(least, columns, member), at.member_of(least, columns, member)
            head.scale, head.volatility, head.audit_error = math.ulp(0.0), 0.0, 0.0
            covariance[diagonal_indices(len(mean))] = 0.0
        # In a row that holds its own indices, each view gives the places of its numbers.
        indices = np.arange(float(self.width))
        places, trial = at.fields_of(indices, columns), at.trial_of(indices, columns)
        checked = [
            places.learned,
            places.buffered,
            places.level_share,
            trial.pairs,
            trial.noise,
            trial.hazard,
            DISPUTED,
        ]
        self._checked = np.array(checked, dtype=int)

    def initial_state(self, warm_start: Coefficients | None = None) -> Floats:
        """Return a row at the start of its warm-up, with the warm start as its prior."""
        state = np.zeros(self.width)
        if warm_start is not None:
            if not warm_start.noise_std > 0:
                raise ValueError("a warm start needs noise_std")
            at.fields_of(state, self._columns).prior_noise = warm_start.noise_std**2
            means, variances = at.prior_of(state, self._columns)
            given = np.flatnonzero(~np.isnan(warm_start.values))
            means[given], variances[given] = warm_start.values[given], warm_start.stds[given] ** 2
        return state

    def _run_kernel(self, *arrays: Any) -> None:
        step_adaptive(self._options, self._rates, self._curve, ws.new_workspace(self._columns), *arrays)

    def is_valid(self, states: Floats) -> bool:
        """Say whether rows are safe to step, each by the bounds of the phase that it is in."""
        if not super().is_valid(states):
            return False
        learned, buffered, level_share, on_trial, trial_noise, hazard, disputed = states[..., self._checked].T
        # The counts of pairs kept are used as indices, and compiled code checks no bounds.
        is_sound = is_count(on_trial, at.TRIAL_PAIRS + 1) & (level_share < 1)
        is_sound &= np.where(on_trial > 0, np.minimum(trial_noise, hazard) > 0, disputed <= 0)
        is_sound &= (states >= self._least_in_bank).all(axis=-1)
        return bool((is_count(buffered, warm_up_pairs(self._columns)) & (is_sound | (learned == 0))).all())

    def moments(self, states: Floats) -> tuple[Floats, Floats]:
        """Return each row's count and moments, from its static fit. Both are 0 until the first warm-up ends."""
        places = np.arange(float(self.width))
        comparison, (_, mean, factors) = (
            at.comparison_of(places, self._columns),
            at.static_fit_of(places, self._columns),
        )
        counts = states[:, int(comparison.fitted)].copy()
        fits = states[:, mean.astype(int)], states[:, factors.astype(int)]
        losses = states[:, int(comparison.squares)] / np.maximum(counts, 1.0)
        return counts, moments_of_fits(*fits, losses, counts, self._intercept)

    def departures(self, states: Floats, estimates: Floats) -> Floats:
        y_means = states[:, int(at.fields_of(np.arange(float(self.width)), self._columns).y_mean), np.newaxis]
        squares: Floats = np.fmin((estimates - y_means) ** 2, OVERFLOW).mean(axis=1)
        return squares

    def coefficients(self, state: Floats) -> Coefficients | None:
        return read_coefficients(state, self._columns, self._options)
