"""One partition's learner.

Readings queue up in their cohorts and are stepped together. Whatever reads or replaces a sensor's state runs the
queue first, so the results are those of taking the events one at a time.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from stream_blr.engine.blueprint import Meaning
from stream_blr.engine.cohort import Cohort, EngineFlag, Hider, flag_names
from stream_blr.engine.fleet import Fleet, Sensor
from stream_blr.engine.join import Join, Pair
from stream_blr.engine.stored import MEANING_KEY, SensorRecord
from stream_blr.errors import Unusable
from stream_blr.events.types import Event, Layout, Prediction, Reading, Rejection, Source, brief
from stream_blr.model.clock import LONGEST_GAP_SECONDS
from stream_blr.model.contract import Flag, Floats
from stream_blr.records import Changes, pack
from stream_blr.settings.schema import Settings

_WATCHED_UNCALIBRATED = 1000
(_REFUSED,) = flag_names(Flag.REFUSED)
_NO_SOURCE = Source("", 0, 0)


@dataclass
class Results:
    predictions: list[Prediction] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)
    # What was predicted for each period's mean before its reference was learned. These are not published.
    period_predictions: list[Prediction] = field(default_factory=list)
    new_sensors: list[str] = field(default_factory=list)
    learned: int = 0
    references: int = 0
    join_outcomes: Counter[str] = field(default_factory=Counter)


class Engine:
    def __init__(self, settings: Settings, hider: Hider | None = None) -> None:
        self.fleet = Fleet(settings, hider)
        budget = settings.checkpoint.max_state_bytes
        self.join = Join(settings.reference, budget, self.fleet.sensors) if settings.reference else None
        self.meaning = Meaning.of(settings)
        self.stored_meaning: Meaning | None = None
        self.discarded: list[bytes] = []  # keys to delete at the next checkpoint
        # Imported calibrations, which the partition that first sees the sensor adopts.
        self.imports: Mapping[str, SensorRecord] = {}
        # The last predictions of some sensors that hold no state, for metrics.
        self.uncalibrated: dict[str, Prediction] = {}
        self._results = Results()
        self._order: list[Cohort] = []
        self._uncalibrated_places: list[int] = []

    def process(self, events: Iterable[Event]) -> Results:
        sensors, order, join = self.fleet.sensors, self._order, self.join
        for event in events:
            if not isinstance(event, Reading):
                self._results.references += 1
                if join and (pair := join.add_reference(event)):
                    self._learn_period(event.sensor, pair)
                continue
            sensor = sensors.get(event.sensor)
            if sensor and not join and sensor.cohort.layout == event.layout and sensor.serial == event.serial:
                cohort = sensor.cohort
                cohort.queued.append(event)
                cohort.queued_rows.append(sensor.row)
                order.append(cohort)
                continue
            try:
                self._take_unusual(event)
            except Unusable as problem:
                self._results.rejections.append(Rejection.of(problem, event.source, event.sensor, event.original))
        self._run_queue()
        self.fleet.drop_empty_cohorts()
        results, self._results = self._results, Results()
        if join:
            results.join_outcomes.update(join.outcomes)
            join.outcomes.clear()
        return results

    def _take_unusual(self, reading: Reading) -> None:
        name, cohort = reading.sensor, self.fleet.cohort(reading.layout)
        if name in self.imports and name not in self.fleet.sensors:
            self.adopt(name, self.imports[name])
        if self._is_from_replaced_unit(reading):
            self._predict_aside(reading, cohort, cohort.blueprint.initial_state(name))
            return
        if self.join and self.join.serves(name):
            number = self.join.grid.containing(reading.time)
            if self._predict_straggler(self.join, reading, number):
                return
            # Raises for unusable features before the join has changed.
            if self._sensor(name, reading.layout, reading.serial, learns=False) is None:
                cohort.prior_row(name)
            columns = cohort.blueprint.features.expand(np.array([reading.values]))[0].tolist()
            if pair := self.join.add_reading(name, number, reading.layout, columns, reading.serial):
                self._learn_period(name, pair)
        sensor = self._sensor(name, reading.layout, reading.serial, learns=reading.y is not None)
        self._enqueue(reading, cohort, sensor.row if sensor else cohort.prior_row(name))
        if name not in self.fleet.sensors:
            self._uncalibrated_places.append(len(self._order) - 1)

    def _enqueue(self, reading: Reading, cohort: Cohort, row: int) -> None:
        cohort.queued.append(reading)
        cohort.queued_rows.append(row)
        self._order.append(cohort)

    def _sensor(self, name: str, layout: Layout, serial: str | None, learns: bool) -> Sensor | None:
        """The calibration that fits, started or restarted where there is something to learn."""
        sensor = self.fleet.sensors.get(name)
        if sensor is None and name in self.imports:
            sensor = self.adopt(name, self.imports[name])
        if sensor and serial is not None and serial != sensor.serial:
            if sensor.serial is None:
                sensor.serial = serial
                sensor.cohort.changed_rows.add(sensor.row)
            else:
                # The new serial number is stored at once, or an import for the old one would be adopted again.
                self._run_queue()
                sensor = self.fleet.start(name, self.fleet.cohort(layout), serial)
                sensor.cohort.changed_rows.add(sensor.row)
        if sensor and sensor.cohort.layout == layout:
            return sensor
        if sensor:
            self._run_queue()
            if not sensor.cohort.blueprint.model.is_warming_up(sensor.cohort.states[sensor.row]):
                raise Unusable(
                    "features_changed",
                    f"x has {brief(layout.names)}, but the sensor is calibrated on "
                    f"{brief(sensor.cohort.layout.names)}: reset the sensor to change its features",
                )
        if not learns:
            return None
        started = self.fleet.start(name, self.fleet.cohort(layout), serial)
        if sensor is None:
            self._results.new_sensors.append(name)
            self.uncalibrated.pop(name, None)
        return started

    def _predict_straggler(self, join: Join, reading: Reading, number: int) -> bool:
        """A reading whose period is already learned is predicted from the state before that, or not at all."""
        track, sensor = join.tracks.get(reading.sensor), self.fleet.sensors.get(reading.sensor)
        if not track or not sensor or track.head.first_learned is None or track.head.last_learned is None:
            return False
        if not track.head.first_learned <= number <= track.head.last_learned:
            return False
        before, cohort = sensor.state_before_period, sensor.cohort
        if number < track.head.last_learned or before is None or cohort.layout != reading.layout:
            raise Unusable("late_reading", "the time lies in a period whose reference is already learned")
        self._predict_aside(reading, cohort, before)
        return True

    def _is_from_replaced_unit(self, reading: Reading) -> bool:
        """Another serial number from before the last pair learned is a straggler, and no reason to start afresh."""
        sensor = self.fleet.sensors.get(reading.sensor)
        if sensor is None or None in (sensor.serial, reading.serial) or sensor.serial == reading.serial:
            return False
        self._run_queue()
        vitals = sensor.cohort.blueprint.model.vitals(sensor.cohort.states[[sensor.row]])
        return bool(0 < vitals.last_pair_time[0] - reading.time <= LONGEST_GAP_SECONDS)

    def _predict_aside(self, reading: Reading, cohort: Cohort, state: Floats) -> None:
        """From a state that is not the sensor's, and without learning."""
        self._run_queue()
        row, y, reading.y = cohort.allocate(None, state), reading.y, None
        self._enqueue(reading, cohort, row)
        for prediction in self._run_queue():
            prediction.y = y
            prediction.flags += flag_names(EngineFlag.LATE)
        cohort.release(row)

    def _learn_period(self, name: str, pair: Pair) -> None:
        assert self.join
        period, reference = pair
        try:
            sensor = self._sensor(name, period.layout, self.join.tracks[name].head.serial, learns=True)
        except Unusable:
            sensor = None
        if sensor is None or len(period.sums) != len(sensor.cohort.blueprint.features.columns):
            self._results.join_outcomes["unusable"] += 1
            return
        self._run_queue()
        cohort, design = sensor.cohort, np.array([period.sums]) / period.readings
        middle = self.join.grid.start(period.number) + self.join.grid.length / 2
        sensor.state_before_period = cohort.states[sensor.row].copy()
        cohort.changed_rows.add(sensor.row)
        y, variance, time = np.array([[reference.y], [reference.variance], [middle]])
        estimates, learned = cohort.step(np.array([sensor.row]), design, y, variance, time)
        if not estimates.flags[0] & EngineFlag.HIDDEN:
            is_known = estimates.flags[0] & EngineFlag.ALREADY_LEARNED
            self._results.join_outcomes["learned" if learned else "late" if is_known else "unusable"] += 1
        x = dict(zip(cohort.blueprint.features.columns, design[0].tolist(), strict=True))
        self._results.period_predictions += cohort.predictions(
            [name], time, [x], [reference.y], estimates, [_NO_SOURCE]
        )

    def _run_queue(self) -> list[Prediction]:
        if not self._order:
            return []
        by_cohort, refused = {}, []
        for cohort in dict.fromkeys(self._order):
            predictions, learned, overflowing = cohort.run_queue()
            by_cohort[cohort] = iter(predictions)
            self._results.learned += learned
            refused += overflowing
        if len(by_cohort) > 1:
            predictions = [next(by_cohort[cohort]) for cohort in self._order]
        for place in self._uncalibrated_places:
            name = predictions[place].sensor
            is_watched = name in self.uncalibrated or len(self.uncalibrated) < _WATCHED_UNCALIBRATED
            if is_watched and name not in self.fleet.sensors:
                self.uncalibrated[name] = predictions[place]
        self._order.clear()
        self._uncalibrated_places.clear()
        if refused:
            problem = Unusable("bad_value", "x or y is too far beyond this sensor's scale to compute with")
            self._results.rejections += (Rejection.of(problem, r.source, r.sensor, r.original) for r in refused)
            predictions = [prediction for prediction in predictions if _REFUSED not in prediction.flags]
        self._results.predictions += predictions
        return predictions

    def adopt(self, name: str, record: SensorRecord) -> Sensor:
        sensor = self.fleet.load(name, record)
        sensor.cohort.changed_rows.add(sensor.row)
        self.uncalibrated.pop(name, None)
        return sensor

    def reset(self, name: str) -> None:
        self.fleet.remove(name)
        if self.join:
            self.join.reset(name)

    @property
    def state_bytes(self) -> int:
        return self.fleet.state_bytes + (self.join.state_bytes if self.join else 0)

    @property
    def changed_bytes(self) -> int:
        """About how much `take_changes` would return."""
        return self.fleet.changed_bytes + (self.join.changed_bytes if self.join else 0) + len(self.discarded)

    def take_changes(self) -> Changes:
        """The records that differ from the last time this was called."""
        changes: Changes = dict.fromkeys(self.discarded)
        self.discarded = []
        changes |= self.fleet.take_changes()
        if self.join:
            changes |= self.join.take_changes()
        if changes and self.stored_meaning != self.meaning:
            changes[MEANING_KEY], self.stored_meaning = pack(MEANING_KEY, self.meaning), self.meaning
        return changes
