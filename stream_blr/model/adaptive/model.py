"""The adaptive model, as the contract presents it."""

import math
from typing import Any

import numpy as np

from stream_blr.model.adaptive import state as at
from stream_blr.model.adaptive import workspace as ws
from stream_blr.model.adaptive.bank import present_scale, weigh
from stream_blr.model.adaptive.first_fit import interim_fit
from stream_blr.model.adaptive.kernel import step_adaptive
from stream_blr.model.adaptive.members import WHITE_SHARE
from stream_blr.model.batch import CompiledModel
from stream_blr.model.contract import Coefficients, Floats
from stream_blr.model.factors import diagonal_indices, packed_size, square_root
from stream_blr.model.ledger import ledger_size, warm_up_pairs
from stream_blr.model.quantiles import quantile_curve


class AdaptiveModel(CompiledModel):
    """A bank of a static regression and three drifting ones. It has nothing to tune."""

    kind = "adaptive"

    def __init__(self, columns: int, *, intercept: bool, coverage: float) -> None:
        super().__init__(columns, intercept, at.row_width(columns))
        self._curve = quantile_curve(coverage)

        # The least that each number may be, during warm-up and after it. A restore checks every row against them.
        self._least[ledger_size(columns) :][: at.FIELDS - 1] = 0.0
        self._least_in_bank = least = self._least.copy()
        fields = at.fields_of(least, columns)
        fields.learned = fields.noise_pairs = fields.level_information = 1.0
        at.inputs_of(least, columns)[2][:] = 0.0
        for member in range(at.MEMBERS):
            head, (_, mean, covariance) = at.head_of(least, columns, member), at.member_of(least, columns, member)
            head.scale, head.volatility, head.audit_error = math.ulp(0.0), 0.0, 0.0
            covariance[diagonal_indices(len(mean))] = 0.0
        places = at.fields_of(np.arange(float(self.width)), columns)
        self._checked = np.array([places.learned, places.buffered, places.level_share], dtype=int)

    def initial_state(self, warm_start: Coefficients | None = None) -> Floats:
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
        step_adaptive(self._intercept, self._curve, ws.new_workspace(self._columns), *arrays)

    def is_valid(self, state: Floats) -> bool:
        if not super().is_valid(state):
            return False
        learned, buffered, level_share = state[self._checked].tolist()
        # The count of buffered pairs is used as an index, and compiled code checks no bounds.
        if buffered not in range(warm_up_pairs(self._columns)):
            return False
        return bool(learned == 0 or (level_share < 1 and (state >= self._least_in_bank).all()))

    def coefficients(self, state: Floats) -> Coefficients | None:
        """A column that has never varied and has no warm start has a NaN uncertainty."""
        fields = at.fields_of(state, self._columns)
        if fields.learned == 0 and fields.prior_noise == 0:
            return None
        # Raw units can overflow where the model's own do not.
        with np.errstate(all="ignore"):
            fit = self._from_bank(state) if fields.learned > 0 else self._from_buffer(state)
        if not np.isfinite([*fit.values, fit.noise_std]).all():
            return None
        return Coefficients(fit.values, np.where(np.isfinite(fit.stds), fit.stds, np.nan), fit.noise_std)

    def _to_raw(self, origin: Floats) -> Floats:
        """The matrix that turns coefficients of x − origin into coefficients of x."""
        matrix = np.eye(self._columns)
        matrix[0] -= origin[: self._columns]
        return matrix

    def _from_buffer(self, state: Floats) -> Coefficients:
        columns, work = self._columns, ws.new_workspace(self._columns)
        noise = interim_fit(state, at.buffered_pair(state, columns, 0)[:columns], self._intercept, work)[2]
        to_raw = self._to_raw(work[ws.FIT_ORIGIN])
        root = to_raw @ square_root(work[ws.FIT_FACTORS, : packed_size(columns)], columns)
        stds = np.hypot.reduce(root, axis=1) * math.sqrt(noise)
        values = to_raw @ work[ws.FIT_MEAN, :columns]
        return Coefficients(values, np.where(stds > 0, stds, np.nan), math.sqrt(noise))

    def _from_bank(self, state: Floats) -> Coefficients:
        """θ + φ, mixed with the short-range weights."""
        columns, work = self._columns, ws.new_workspace(self._columns)
        origin, centre, variance = at.inputs_of(state, columns)
        per_spread = np.where(variance > 0, variance**-0.5, 0.0)
        to_raw = np.hstack([self._to_raw(origin), self._to_raw(centre) * per_spread])
        means, variances = np.empty((2, at.MEMBERS, columns))
        scales = np.empty(at.MEMBERS)
        for member in range(at.MEMBERS):
            _, mean, packed = at.member_of(state, columns, member)
            size = len(mean)
            covariance = np.empty((size, size))
            covariance[np.tril_indices(size)] = covariance.T[np.tril_indices(size)] = packed
            matrix = to_raw[:, :size]
            scales[member] = present_scale(at.head_of(state, columns, member), member)
            means[member] = matrix @ mean
            variances[member] = scales[member] * np.einsum("ij,ij->i", matrix @ covariance, matrix)
        weigh(state, columns, work)
        weights = work[ws.SHORT_WEIGHTS, : at.MEMBERS]
        values = weights @ means
        stds = np.sqrt(weights @ (variances + (means - values) ** 2))
        noise_std = math.sqrt(weights @ (scales * WHITE_SHARE))
        return Coefficients(values, np.where(variances[0] > 0, stds, np.nan), noise_std)
