"""The adaptive model: a calibration that follows drift and holds faults back. See docs/model.md."""

import math

import numpy as np

from stream_blr.model import adaptive_state as at
from stream_blr.model.adaptive_kernel import step_adaptive
from stream_blr.model.bank import present_scale, weigh
from stream_blr.model.batch import run_kernel
from stream_blr.model.contract import Coefficients, Estimates, Floats, Integers, Vitals
from stream_blr.model.factors import diagonal_indices, packed_size, square_root
from stream_blr.model.first_fit import interim_fit
from stream_blr.model.ledger import PAIRS, is_valid_ledger, read_vitals, warm_up_pairs
from stream_blr.model.members import WHITE_SHARE
from stream_blr.model.quantiles import quantile_curve

MAX_FEATURES = 64


class AdaptiveModel:
    """A bank of a static regression and three drifting ones. It has nothing to tune."""

    def __init__(self, columns: int, *, intercept: bool, coverage: float) -> None:
        if not 1 <= columns <= MAX_FEATURES + intercept:
            raise ValueError(f"the adaptive model takes up to {MAX_FEATURES} features, not {columns - intercept}")
        self._columns = columns
        self._intercept = bool(intercept)
        self._curve = quantile_curve(coverage)
        self._width = at.row_width(columns)

        # A row of its own indices, read through the layout, tells where each constraint applies.
        places = np.arange(float(self._width))
        heads = [at.head_of(places, columns, member) for member in range(at.MEMBERS)]
        self._scales = np.array([head[at.SCALE] for head in heads], dtype=int)
        variances = [at.inputs_of(places, columns)[2][:columns], *(head[: at.EVIDENCE] for head in heads)]
        for member in range(at.MEMBERS):
            _, mean, covariance = at.member_of(places, columns, member)
            variances.append(covariance[diagonal_indices(len(mean))])
        self._variances = np.concatenate(variances).astype(int)

    @property
    def width(self) -> int:
        return self._width

    def initial_state(self, warm_start: Coefficients | None = None) -> Floats:
        state = np.zeros(self._width)
        if warm_start is not None:
            if not warm_start.noise_std > 0:
                raise ValueError("a warm start needs noise_std")
            at.fields_of(state, self._columns)[at.PRIOR_NOISE] = warm_start.noise_std**2
            means, variances = at.prior_of(state, self._columns)
            given = np.flatnonzero(~np.isnan(warm_start.values))
            means[given], variances[given] = warm_start.values[given], warm_start.stds[given] ** 2
        return state

    def step(
        self, states: Floats, rows: Integers, design: Floats, y: Floats, y_variance: Floats, time: Floats
    ) -> Estimates:
        settings = (self._intercept, self._curve, at.new_workspace(self._columns))
        shape = (self._width, self._columns)
        return run_kernel(step_adaptive, settings, shape, states, rows, design, y, y_variance, time)

    def is_warming_up(self, state: Floats) -> bool:
        return bool(state[PAIRS] < warm_up_pairs(self._columns))

    def is_valid(self, state: Floats) -> bool:
        if state.shape != (self._width,) or not np.isfinite(state).all() or not is_valid_ledger(state):
            return False
        # A restore checks every row, and on so few numbers lists are quicker than arrays.
        fields = at.fields_of(state, self._columns)[: at.Y_MEAN].tolist()
        # The count of buffered pairs is used as an index, and compiled code checks no bounds.
        if min(fields) < 0 or fields[at.BUFFERED] not in range(warm_up_pairs(self._columns)):
            return False
        if fields[at.LEARNED] == 0:
            return True
        return bool(
            min(fields[at.LEARNED], fields[at.NOISE_PAIRS], fields[at.LEVEL_INFORMATION]) >= 1
            and fields[at.LEVEL_SHARE] < 1
            and min(state[self._scales].tolist()) > 0
            and min(state[self._variances].tolist()) >= 0
        )

    def vitals(self, states: Floats) -> Vitals:
        return read_vitals(states)

    def coefficients(self, state: Floats) -> Coefficients | None:
        """A column that has never varied and has no warm start has a NaN uncertainty."""
        fields = at.fields_of(state, self._columns)
        if fields[at.LEARNED] == 0 and fields[at.PRIOR_NOISE] == 0:
            return None
        # Raw units can overflow where the model's own do not.
        with np.errstate(all="ignore"):
            fit = self._from_bank(state) if fields[at.LEARNED] > 0 else self._from_buffer(state)
        if not np.isfinite([*fit.values, fit.noise_std]).all():
            return None
        return Coefficients(fit.values, np.where(np.isfinite(fit.stds), fit.stds, np.nan), fit.noise_std)

    def _to_raw(self, origin: Floats) -> Floats:
        """The matrix that turns coefficients of x − origin into coefficients of x."""
        matrix = np.eye(self._columns)
        matrix[0] -= origin[: self._columns]
        return matrix

    def _from_buffer(self, state: Floats) -> Coefficients:
        columns, work = self._columns, at.new_workspace(self._columns)
        noise = interim_fit(state, at.buffered_pair(state, columns, 0)[:columns], self._intercept, work)[2]
        to_raw = self._to_raw(work[at.FIT_ORIGIN])
        root = to_raw @ square_root(work[at.FIT_FACTORS, : packed_size(columns)], columns)
        stds = np.hypot.reduce(root, axis=1) * math.sqrt(noise)
        values = to_raw @ work[at.FIT_MEAN, :columns]
        return Coefficients(values, np.where(stds > 0, stds, np.nan), math.sqrt(noise))

    def _from_bank(self, state: Floats) -> Coefficients:
        """θ + φ, mixed with the short-range weights."""
        columns, work = self._columns, at.new_workspace(self._columns)
        origin, centre, variance = (values[:columns] for values in at.inputs_of(state, columns))
        per_spread = np.where(variance > 0, variance**-0.5, 0.0)
        to_raw = np.hstack([self._to_raw(origin), self._to_raw(centre) * per_spread])
        means, variances = np.empty((2, at.MEMBERS, columns))
        scales = np.empty(at.MEMBERS)
        for member in range(at.MEMBERS):
            _, mean, packed = at.member_of(state, columns, member)
            size = len(mean)
            covariance = np.empty((size, size))
            covariance[np.tril_indices(size)] = covariance.T[np.tril_indices(size)] = packed[: packed_size(size)]
            matrix = to_raw[:, :size]
            scales[member] = present_scale(at.head_of(state, columns, member), member)
            means[member] = matrix @ mean
            variances[member] = scales[member] * np.einsum("ij,ij->i", matrix @ covariance, matrix)
        weigh(state, columns, work)
        weights = work[at.SHORT_WEIGHTS, : at.MEMBERS]
        values = weights @ means
        stds = np.sqrt(weights @ (variances + (means - values) ** 2))
        noise_std = math.sqrt(weights @ (scales * WHITE_SHARE))
        return Coefficients(values, np.where(variances[0] > 0, stds, np.nan), noise_std)
