"""Tells whether an outlying x or y is borne out by the other side of its rows.

A real peak, or a standard on a bench, moves both the reading and the reference. A marker moves only its own column.
"""

from collections import deque

import numpy as np

from stream_blr.model.contract import Floats

_FEWEST_ROWS = 3
_STRONG_CORRELATION = 0.7
_NEARLY_ALL = 0.9


class RecentRows:
    """Keeps the newest run of rows, and at least `size` rows before it."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._runs: deque[tuple[int, dict[str, Floats]]] = deque()
        self._count = 0

    def add(self, columns: dict[str, Floats]) -> None:
        length = max(map(len, columns.values()), default=0)
        if not length:
            return
        while self._runs and self._count - self._runs[0][0] >= self._size:
            self._count -= self._runs.popleft()[0]
        self._runs.append((length, columns))
        self._count += length

    def pairs(self, one: str, other: str) -> tuple[Floats, Floats]:
        """Return two fields of the newest run, in all the rows that have a value of both."""
        runs = [run for _, run in self._runs if one in run and other in run]
        ones, others = (np.concatenate([run[field] for run in runs]) for field in (one, other))
        has_both = ~np.isnan(ones) & ~np.isnan(others)
        return ones[has_both], others[has_both]


def is_in_step(value: float, beside_it: Floats, ours: Floats, theirs: Floats) -> bool:
    """Say whether the other side lies as far out beside a value. `ours` and `theirs` are the usual rows' two sides."""
    if not len(beside_it) or len(ours) < _FEWEST_ROWS:
        return False
    low, high = np.quantile(theirs, [0.01, 0.99])
    gaps = np.maximum(low - beside_it, beside_it - high)
    (our_variance, covariance), (_, their_variance) = np.cov(ours, theirs)
    if abs(covariance) > _STRONG_CORRELATION * np.sqrt(our_variance) * np.sqrt(their_variance) > 0:
        # The usual rows give a line, so the other side must have gone about as far as that line says.
        shares = (beside_it - theirs.mean()) / (covariance / our_variance * (value - ours.mean()))
        agrees = (gaps > 0) & (shares > 0.5) & (shares < 2)
    else:
        agrees = gaps > 3 * (high - low)
    return bool(agrees.mean() >= _NEARLY_ALL)
