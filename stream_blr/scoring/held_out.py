"""Estimates for a run that showed every reference, made as if the reference had been taken away half-way.

Each unit (a sensor with one serial number and one set of features) gets a fresh calibration, which learns the first
half of the unit's pairs and estimates the rest. The run's own calibrations and output are not touched.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from stream_blr.engine.models import Regression, regressions_under
from stream_blr.events.predictions import Predictions
from stream_blr.events.readings import Layout, Received, Steps
from stream_blr.model.contract import ACTIVITY_WIDTH
from stream_blr.scoring.scores import warm_up
from stream_blr.settings.schema import Settings
from stream_blr.transport.local.batch_file import BatchFile

_Unit = tuple[str, str | None]  # a sensor and its serial number

SECONDS_FROM_A_REFERENCE = 86400  # An estimate that is closer to a learned reference may do well by following it.


def first_half(pairs: int) -> int:
    """Return how many of a unit's pairs are learned when the rest are held out."""
    return max(warm_up(pairs), pairs // 2)


def _units(pairs: Steps) -> list[_Unit]:
    """Return the unit of each pair."""
    return list(zip(pairs.sensor.tolist(), pairs.serial.tolist(), strict=True))


class _Calibrations:
    """The fresh calibrations of the units that share a set of features."""

    def __init__(self, regression: Regression, pair_counts: Counter[_Unit]) -> None:
        self._regression = regression
        self._rows = {unit: row for row, unit in enumerate(pair_counts)}
        self._states = np.array([regression.initial_state(sensor) for sensor, _ in pair_counts])
        self._activities = np.zeros((len(pair_counts), ACTIVITY_WIDTH))
        self._left_to_learn = [first_half(count) for count in pair_counts.values()]

    def step(self, pairs: Steps) -> Predictions[Steps]:
        """Learn the pairs of the first half, and return the estimates for the others."""
        rows = [self._rows[unit] for unit in _units(pairs)]
        is_learned = np.zeros(len(pairs), np.bool_)
        for place, row in enumerate(rows):
            is_learned[place] = self._left_to_learn[row] > 0
            self._left_to_learn[row] -= 1
        design = self._regression.design(pairs)
        y = np.where(is_learned, pairs.y, np.nan)
        estimates = self._regression.model.step(
            self._states,
            self._activities,
            np.array(rows),
            design,
            y,
            pairs.y_variance,
            pairs.time,
            np.full(len(pairs), pairs.is_mean),
        )
        return Predictions(pairs, estimates)[~is_learned]


class HeldOut:
    """Keeps a run's pairs in a temporary file, and replays them through fresh calibrations at the end."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._file = BatchFile[Steps]("--targets")
        self._pair_counts: dict[Layout, Counter[_Unit]] = {}

    def close(self) -> None:
        self._file.close()

    def add(self, pairs: Steps) -> None:
        """Keep pairs until the end, since only then is it known where each unit's first half ends."""
        if not len(pairs):
            return
        for layout, rows in pairs.by_layout():
            self._pair_counts.setdefault(layout, Counter()).update(_units(pairs[rows]))
        self._file.add(pairs.without_originals() if isinstance(pairs, Received) else pairs)

    def estimates(self) -> Iterator[Predictions[Steps]]:
        """Give the estimates for the second halves. Call it once, after the last pair."""
        regressions = regressions_under(self._settings)
        calibrations = {
            layout: _Calibrations(regressions(layout.names), counts) for layout, counts in self._pair_counts.items()
        }
        for pairs in self._file:
            for layout, rows in pairs.by_layout():
                yield calibrations[layout].step(pairs[rows]).clipped(*self._settings.output.limits)
