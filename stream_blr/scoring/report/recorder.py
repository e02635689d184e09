"""Keeps what the report needs of one channel, while the file runs.

What it keeps does not grow with the file: a score for each age of the last reference, a thinned set of points for the
scatter charts, and a trace for each of the first few calibrated sensors and for the pinned ones.
"""

import numpy as np

from stream_blr.engine.results import Results
from stream_blr.events.flags import UNPLACED, EngineFlag
from stream_blr.model.contract import Flag
from stream_blr.scoring.backtest import Backtest
from stream_blr.scoring.report.trace import Point, Thinned, Trace
from stream_blr.scoring.scores import Score, Scored, add_by_key

TRACED_SENSORS = 64
_SCATTER_POINTS = 3000
# Coverage is broken down by the age of the sensor's last reference. These are the ranges' upper limits, in seconds.
AGE_LIMITS = {
    "1 s": 1,
    "10 s": 10,
    "1 min": 60,
    "10 min": 600,
    "1 h": 3600,
    "6 h": 6 * 3600,
    "1 day": 86400,
    "3 days": 3 * 86400,
    "1 week": 7 * 86400,
    "2 weeks": 14 * 86400,
    "30 days": 30 * 86400,
    "90 days": 90 * 86400,
}

ScatterPoint = tuple[float, float, float]  # the reference, the estimate and the raw value


class Recorder:
    def __init__(self, backtest: Backtest) -> None:
        self.backtest = backtest
        self.pinned = frozenset(backtest.snapshot.settings.metrics.pinned_sensors)
        self.traces: dict[str, Trace] = {}
        self.by_age: dict[int, Score] = {}  # by place in AGE_LIMITS. One place further holds all that is older.
        self.scatter: Thinned[ScatterPoint] = Thinned(_SCATTER_POINTS)

    def add(self, results: Results, scored: list[Scored]) -> None:
        """Take in one batch of this channel's results, with what `Backtest.add` returned for it."""
        for each in scored:
            self._add_scored(each)
        self._add_to_traces(results.without_only_predicted())

    def finish(self) -> None:
        """Finish the backtest, and take in what it scores at the end."""
        self.backtest.finish(self._add_scored)

    def _add_scored(self, scored: Scored) -> None:
        steps, estimates = scored.predictions.steps, scored.predictions.estimates
        # An estimate from the fleet prior alone has an age of NaN, which sorts last.
        age_places = np.searchsorted(list(AGE_LIMITS.values()), estimates.reference_age)
        add_by_key(self.by_age, age_places.tolist(), scored.terms)
        for point in zip(steps.y.tolist(), estimates.mean.tolist(), scored.raw.tolist(), strict=True):
            self.scatter.offer(point)

    def _add_to_traces(self, results: Results) -> None:
        """Add the predictions of traced sensors to their traces, and then note those sensors' coefficients."""
        touched: dict[str, Trace] = {}
        for predictions, are_periods in ((results.predictions, False), (results.pair_predictions, True)):
            steps, estimates = predictions.steps, predictions.estimates
            is_hidden = predictions.flagged(EngineFlag.HIDDEN)
            columns = steps.time, estimates.mean, estimates.lower, estimates.upper, steps.y, is_hidden
            points = map(Point, *(column.tolist() for column in columns))
            # One wrong timestamp would squeeze the rest of a chart into a corner, and a repeat is drawn already.
            are_drawn = ~np.isnan(estimates.std) & ~predictions.flagged(int(Flag.SUSPECT_TIME) | int(UNPLACED))
            for sensor, point, is_drawn in zip(steps.sensor, points, are_drawn.tolist(), strict=True):
                trace = self.traces.get(sensor) or self._start_trace(sensor)
                if trace is None:
                    continue
                touched[sensor] = trace
                if is_drawn:
                    kept = trace.periods if are_periods else trace.readings
                    kept.add(point)
        for sensor, trace in touched.items():
            trace.note_coefficients(self.backtest.snapshot, sensor)

    def _start_trace(self, sensor: str) -> Trace | None:
        """Start a trace for a sensor if it is pinned or there is room for it. Otherwise return None."""
        has_room = len(self.traces) < TRACED_SENSORS
        # Only sensors with a calibration compete for the room, as the others have little to show.
        if sensor in self.pinned or (has_room and self.backtest.snapshot.has_calibration(sensor)):
            self.traces[sensor] = Trace()
        return self.traces.get(sensor)
