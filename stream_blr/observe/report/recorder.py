"""What a report needs of a run. It grows by a few sums per calibrated sensor, and never with the file."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from stream_blr.engine.engine import Engine, Results
from stream_blr.events.types import Prediction
from stream_blr.observe.report.trace import Trace

TRACED_SENSORS = 64

# Upper limits of the last reference's age, by which coverage is broken down.
AGES = {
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
_AGE_LIMITS = list(AGES.values())


@dataclass(slots=True)
class Sums:
    count: int = 0
    error: float = 0.0
    squared_error: float = 0.0
    width: float = 0.0
    below: int = 0
    above: int = 0

    def add(self, prediction: Prediction, y: float) -> None:
        error = prediction.mean - y
        self.count += 1
        self.error += error
        self.squared_error += error * error
        self.width += prediction.upper - prediction.lower
        self.below += y < prediction.lower
        self.above += y > prediction.upper

    @property
    def rmse(self) -> float:
        return float((self.squared_error / self.count) ** 0.5)

    @property
    def coverage(self) -> float:
        return 1 - (self.below + self.above) / self.count


class Recorder:
    def __init__(self, pinned: Iterable[str]) -> None:
        self.pinned = frozenset(pinned)
        self.traces: dict[str, Trace] = {}
        self.by_sensor: defaultdict[str, Sums] = defaultdict(Sums)
        self.by_age: defaultdict[int, Sums] = defaultdict(Sums)  # by place in AGES

    def add(self, results: Results, scored: list[Prediction], engine: Engine) -> None:
        for prediction in scored:
            assert prediction.y is not None
            self.by_sensor[prediction.sensor].add(prediction, prediction.y)
            self.by_age[bisect_left(_AGE_LIMITS, prediction.reference_age_seconds)].add(prediction, prediction.y)
        touched = {}
        for predictions, are_periods in ((results.predictions, False), (results.period_predictions, True)):
            for prediction in predictions:
                if trace := self.traces.get(prediction.sensor) or self._start_trace(prediction.sensor, engine):
                    (trace.periods if are_periods else trace.readings).add(prediction)
                    touched[prediction.sensor] = trace
        for name, trace in touched.items():
            if sensor := engine.fleet.sensors.get(name):
                trace.look_at(sensor)

    def _start_trace(self, name: str, engine: Engine) -> Trace | None:
        # Only sensors with a calibration compete for the places, as the others have little to show.
        if name in self.pinned or (len(self.traces) < TRACED_SENSORS and name in engine.fleet.sensors):
            self.traces[name] = Trace()
        return self.traces.get(name)
