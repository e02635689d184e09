"""The rival that a user could make in a spreadsheet: one ordinary least-squares fit for each unit, never changed.

- It has the model's terms. A unit with too few pairs for them gets a line through the raw value alone, as in a
  two-point calibration, and a unit with fewer than that gets no fit.
- Only sums of products are kept, so memory does not grow with the pairs.
"""

import numpy as np

from stream_blr.events.rows import Mask, find_runs
from stream_blr.model.contract import Floats, Integers

_SPARE_PAIRS = 2  # beyond one for each term. With fewer, a fit to several features mostly follows the noise.
_ROUNDING = 1e-12  # A relative variation below this is none.


class StaticFits:
    """The fits of the units that share a set of terms. `add` all their pairs, then `solve`, and then `estimate`."""

    def __init__(self, units: int, terms: int, has_intercept: bool, raw_term: int) -> None:
        self.pairs = np.zeros(units, np.int64)
        self._has_intercept = has_intercept
        self._is_in_line = np.arange(terms) == raw_term
        self._is_in_line[0] |= has_intercept
        # With w = (terms, y) less the unit's origin, this is the sum of wwᵀ. The origin is the unit's first pair,
        # since the squares of large values would lose the digits of their variation.
        self._products = np.zeros((units, terms + 1, terms + 1))
        self._origins = np.zeros((units, terms + 1))
        self._coefficients = np.full((units, terms), np.nan)
        self._y_sums = np.zeros(units)

    def add(self, units: Integers, design: Floats, y: Floats) -> None:
        if not len(units):
            return
        order, starts = find_runs(units)
        values, present = np.column_stack([design, y])[order], units[order][starts]
        if self._has_intercept:
            is_new = self.pairs[present] == 0
            self._origins[present[is_new], 1:] = values[starts[is_new], 1:]
        values -= self._origins[units[order]]
        for column in range(values.shape[1]):
            self._products[present, column] += np.add.reduceat(values * values[:, [column]], starts)
        np.add.at(self.pairs, units, 1)
        np.add.at(self._y_sums, units, y)

    @property
    def has_fit(self) -> Mask:
        is_enough: Mask = self.pairs >= self._is_in_line.sum()
        return is_enough

    @property
    def is_only_a_line(self) -> Mask:
        """Which units have a fit that leaves some terms out."""
        is_short: Mask = self.has_fit & (self.pairs < len(self._is_in_line) + _SPARE_PAIRS)
        return is_short & (not self._is_in_line.all())

    def solve(self) -> None:
        """Solve the normal equations XᵀX β = Xᵀy, with each column of X scaled to a length of 1."""
        gram, with_y = self._products[:, :-1, :-1], self._products[:, :-1, -1]
        lengths = np.sqrt(np.diagonal(gram, axis1=1, axis2=2))
        varies = lengths > _ROUNDING * np.sqrt(self.pairs)[:, None] * np.abs(self._origins[:, :-1])
        is_used = varies & (self._is_in_line | ~self.is_only_a_line[:, None])
        scales = np.divide(1, lengths, out=np.zeros_like(lengths), where=is_used)
        # The pseudo-inverse copes with features that copy one another.
        inverse = np.linalg.pinv(gram * scales[:, :, None] * scales[:, None, :], _ROUNDING, hermitian=True)
        self._coefficients = scales * np.einsum("uij,uj->ui", inverse, scales * with_y)
        self._coefficients[~self.has_fit] = np.nan

    def estimate(self, units: Integers, design: Floats) -> Floats:
        """Return each row's value under its unit's fit, or NaN if the unit has none."""
        origins = self._origins[units]
        values: Floats = origins[:, -1] + np.einsum("ij,ij->i", design - origins[:, :-1], self._coefficients[units])
        return values

    def mean_y(self, units: Integers) -> Floats:
        """Return the mean of the references that each row's unit was fitted to, or NaN if it had none."""
        with np.errstate(invalid="ignore"):
            return self._y_sums[units] / self.pairs[units]
