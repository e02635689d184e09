"""Notices references that would fit the readings clearly better at another time, as with a wrong stamp or time zone.

It keeps the first pairs of the first few sensors. At the end it moves their references by one period, and by each
quarter of an hour up to a day, and fits a plain least-squares line each time. A shift is reported only if it leaves
clearly less error for the median sensor. `delays.py` looks for a shift of single features.
"""

from typing import NamedTuple

import numpy as np

from stream_blr.events.flags import UNPLACED
from stream_blr.events.predictions import Predictions
from stream_blr.events.readings import Pairs
from stream_blr.model.contract import Floats

# These limit the time and memory that the search takes.
_MOST_SENSORS, _MOST_PERIODS, _MOST_COLUMNS = 8, 2000, 8
FEWEST_PAIRS = 36  # With fewer, some shift could fit better by chance.
CLEARLY_BETTER = 0.8  # as a share of the unshifted fit's RMSE
_DAY = 86400
_ZONE_STEP = 900  # Time zones differ by whole quarters of an hour.


class Shift(NamedTuple):
    seconds: float  # to add to the references' times
    share_of_error: float  # the RMSE with the shift over the RMSE without


class ShiftSearch:
    def __init__(self, period_seconds: float) -> None:
        self._period_seconds = period_seconds
        # By sensor. A row is a pair: its time counted in periods, its y, and `_MOST_COLUMNS` columns of x.
        self._rows: dict[str, list[list[float]]] = {}

    def add(self, predictions: Predictions[Pairs]) -> None:
        """Keep those of a batch's pairs for which there is room."""
        pairs = predictions.steps[~predictions.flagged(UNPLACED)]
        for row, sensor in enumerate(pairs.sensor.tolist()):
            if sensor not in self._rows and len(self._rows) >= _MOST_SENSORS:
                continue
            kept = self._rows.setdefault(sensor, [])
            if len(kept) < _MOST_PERIODS:
                width = len(pairs.layouts[pairs.layout[row]].names) + 1  # with room for the intercept
                x = pairs.x[row, : min(width, _MOST_COLUMNS)].tolist()
                padding = [0.0] * (_MOST_COLUMNS - len(x))
                kept.append([pairs.time[row] / self._period_seconds, pairs.y[row], *x, *padding])

    def best(self) -> Shift | None:
        """Return the shift that fits best, or None if none is clearly better than the times as they are."""
        tables = [np.array(rows) for rows in self._rows.values()]
        best = None
        for periods in self._shifts_to_try():
            shares = [_share_of_error(table, periods) for table in tables]
            known_shares = [share for share in shares if share is not None]
            if not known_shares:
                continue
            share = float(np.median(known_shares))
            if share < (best.share_of_error if best else CLEARLY_BETTER):
                best = Shift(periods * self._period_seconds, share)
        return best

    def _shifts_to_try(self) -> set[float]:
        """Return the shifts, in whole periods, that a wrong stamp or time zone could cause."""
        if self._period_seconds > _DAY:
            return set()
        by_zone = np.rint(np.arange(-_DAY, _DAY + 1, _ZONE_STEP) / self._period_seconds)
        return {*by_zone.tolist(), -1.0, 1.0} - {0.0}


def _share_of_error(table: Floats, periods: float) -> float | None:
    """Return the RMSE of a fit to one sensor's shifted references, over that of a fit to the unshifted ones.

    Both fits use the same readings. Return None if there are too few of them, or nothing to improve on.
    """
    period_numbers = np.rint(table[:, 0] - table[0, 0])
    _, reading_rows, shifted_rows = np.intersect1d(period_numbers, period_numbers + periods, return_indices=True)
    if len(reading_rows) < FEWEST_PAIRS:
        return None
    x = standardised(table[reading_rows, 2:])
    y = standardised(table[[shifted_rows, reading_rows], 1].T)  # a column for each of the two fits
    with np.errstate(all="ignore"):
        residuals = y - x @ np.linalg.lstsq(x, y)[0]
        shifted_error, unshifted_error = np.square(residuals).mean(axis=0)
    shifted_y_varies = y[:, 0].any()
    if unshifted_error > 1e-12 and shifted_y_varies:
        return float(np.sqrt(shifted_error / unshifted_error))
    return None


def standardised(columns: Floats) -> Floats:
    """Scale each column to a mean of 0 and a standard deviation of 1. A constant column becomes zeros."""
    centred = columns - columns.mean(axis=0)
    with np.errstate(all="ignore"):
        return np.asarray(np.nan_to_num(centred / centred.std(axis=0)))
