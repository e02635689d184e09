"""The rival that a user could make in a spreadsheet: an ordinary least-squares fit to each unit's pairs so far.

- It has the model's terms. A unit with too few pairs for them gets a line through the raw value alone, as in a
  two-point calibration, and a unit with fewer than that gets no fit.
- Only sums of products are kept, so memory does not grow with the pairs.
"""

from typing import NamedTuple

import numpy as np

from stream_blr.events.rows import Mask, find_runs
from stream_blr.model.contract import Floats, Integers

_SPARE_PAIRS = 2  # beyond one for each term. With fewer, a fit to several features mostly follows the noise.
_ROUNDING = 1e-12  # A relative variation below this is none.


class Guesses(NamedTuple):
    """What the fits make of some rows."""

    static: Floats  # NaN if the unit has no fit
    average: Floats  # the mean of the references that the unit has had, or NaN
    is_only_a_line: Mask  # whether the fit leaves some terms out


class StaticFits:
    """The fits of the units that share a set of terms."""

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
        self._solved_pairs = np.zeros(units, np.int64)  # how many the coefficients rest on

    def follow(self, units: Integers, design: Floats, y: Floats, is_shown: Mask) -> Guesses:
        """Add the rows that are shown, and guess each of the others from those that came before it."""
        found = Guesses(np.full(len(y), np.nan), np.full(len(y), np.nan), np.zeros(len(y), np.bool_))
        order, starts = find_runs(_turns(units, is_shown))
        for rows in np.split(order, starts[1:]):
            shown, asked = rows[is_shown[rows]], rows[~is_shown[rows]]
            self.add(units[shown], design[shown], y[shown])
            for column, values in zip(found, self.guess(units[asked], design[asked]), strict=True):
                column[asked] = values
        return found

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

    def guess(self, units: Integers, design: Floats) -> Guesses:
        """Give each row's value under its unit's fit to all that has been added."""
        self._solve(np.unique(units[self._solved_pairs[units] < self.pairs[units]]))
        origins = self._origins[units]
        static = origins[:, -1] + np.einsum("ij,ij->i", design - origins[:, :-1], self._coefficients[units])
        with np.errstate(invalid="ignore"):
            return Guesses(static, self._y_sums[units] / self.pairs[units], self._is_only_a_line(units))

    def _has_fit(self, units: Integers) -> Mask:
        is_enough: Mask = self.pairs[units] >= self._is_in_line.sum()
        return is_enough

    def _is_only_a_line(self, units: Integers) -> Mask:
        is_short: Mask = self._has_fit(units) & (self.pairs[units] < len(self._is_in_line) + _SPARE_PAIRS)
        return is_short & (not self._is_in_line.all())

    def _solve(self, units: Integers) -> None:
        """Solve the normal equations XᵀX β = Xᵀy, with each column of X scaled to a length of 1."""
        self._solved_pairs[units] = self.pairs[units]
        units = units[self._has_fit(units)]
        gram, with_y = self._products[units, :-1, :-1], self._products[units, :-1, -1]
        lengths = np.sqrt(np.diagonal(gram, axis1=1, axis2=2))
        varies = lengths > _ROUNDING * np.sqrt(self.pairs[units, None]) * np.abs(self._origins[units, :-1])
        is_used = varies & (self._is_in_line | ~self._is_only_a_line(units)[:, None])
        scales = np.divide(1, lengths, out=np.zeros_like(lengths), where=is_used)
        # The pseudo-inverse copes with features that copy one another.
        inverse = np.linalg.pinv(gram * scales[:, :, None] * scales[:, None, :], _ROUNDING, hermitian=True)
        self._coefficients[units] = scales * np.einsum("uij,uj->ui", inverse, scales * with_y)


def _turns(units: Integers, is_shown: Mask) -> Integers:
    """Say for each row how often its unit has gone back from hidden rows to shown ones."""
    order, starts = find_runs(units)
    shown = is_shown[order]
    returns = np.cumsum(shown & ~np.roll(shown, 1))
    turns = np.empty(len(units), np.int64)
    turns[order] = returns - np.repeat(returns[starts], np.diff(starts, append=len(units)))
    return turns
