"""Which sensors a partition has calibrated, where their states are, and what has changed."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from stream_blr.engine.blueprint import Blueprint, blueprints_for
from stream_blr.engine.cohort import Cohort
from stream_blr.engine.journal import Journal
from stream_blr.engine.past import Past, room_for
from stream_blr.engine.stored import Imported, Kind, SensorRecord, Watch, key_for
from stream_blr.errors import Unusable
from stream_blr.events.readings import Layout, Mask, Objects, Readings
from stream_blr.model.contract import Floats, Model
from stream_blr.model.migration import migrate_row
from stream_blr.records import Changes, DamagedRecord, pack
from stream_blr.settings.schema import Settings

_SENSOR_OVERHEAD_BYTES = 400
_WATCH_BYTES = 150
_KINDS: tuple[Kind, ...] = ("sensor", "watch")
_SPARE_COHORTS = 16


@dataclass(slots=True)
class Sensor:
    cohort: Cohort
    row: int
    serial: str | None
    # Predicts stragglers, so that those of the last period learned do not see their own reference.
    state_before_period: Floats | None = None
    family: str | None = None
    site: str | None = None  # where its latest pair was learned
    past: Past | None = None

    @property
    def model(self) -> Model:
        return self.cohort.blueprint.model

    @property
    def pairs(self) -> int:
        return int(self.model.pairs(self.cohort.states)[self.row])


def read_state(key: bytes, raw: bytes, blueprint: Blueprint) -> Floats:
    """A row of format 1 is known by its length."""
    with suppress(ValueError):
        state = np.frombuffer(raw, "<f8").astype(np.float64)
        if len(state) != blueprint.model.width:
            state = migrate_row(blueprint.kind, len(blueprint.features.columns), state)
        if blueprint.model.is_valid(state):
            return state
    raise DamagedRecord(key, "its numbers are not a state of this model")


def read_watch(key: bytes, watch: Watch, blueprint: Blueprint) -> Floats:
    with suppress(ValueError):
        if blueprint.model.is_valid_watch(numbers := np.frombuffer(watch.numbers, "<f8")):
            return numbers
    raise DamagedRecord(key, "its numbers are not a watch of this model")


def as_bytes(numbers: Floats) -> bytes:
    return numbers.astype("<f8", copy=False).tobytes()


class Fleet:
    def __init__(self, settings: Settings, journal: Journal) -> None:
        self.sensors: dict[str, Sensor] = {}
        self.cohorts: dict[Layout, Cohort] = {}
        self.blueprints = blueprints_for(settings.model, settings.output.coverage)
        # Imported calibrations, which the partition that first sees the sensor adopts.
        self.imports: Mapping[str, Imported] = {}
        # The last predictions of some sensors that hold no state, for metrics.
        self.uncalibrated: dict[str, Floats] = {}
        self.state_bytes = 0
        self.edits = 0  # how often a calibration has changed other than by a new pair
        self.on_removal: list[Callable[[str, Sensor], None]] = []
        self.on_adoption: list[Callable[[str, Imported], None]] = []
        self._settings = settings
        self._journal = journal
        self._removed: set[str] = set()

    def cohort(self, layout: Layout) -> Cohort:
        if (cohort := self.cohorts.get(layout)) is None:
            cohort = self.cohorts[layout] = Cohort(layout, self.blueprints(layout.names))
        return cohort

    def starts_from_the_prior(self, name: str) -> bool:
        warm_start = self._settings.model.warm_start
        has_own_start = warm_start and (name in warm_start.sensors or self.starts_ageing(name))
        return not (name in self.sensors or name in self.imports or has_own_start)

    def starts_ageing(self, name: str) -> bool:
        """A warm start ages from the sensor's first reading, whose time must then be kept."""
        model = self._settings.model
        return bool(model.drift and (start := model.warm_start) and (start.coefficients or name in start.sensors))

    def learned_until(self, name: str) -> float:
        """The time up to which an imported calibration holds the sensor's pairs."""
        if sensor := self.sensors.get(name):
            return float(sensor.cohort.learned_until[sensor.row])
        until = self.imports[name].record.learned_until if name in self.imports else None
        return -math.inf if until is None else until

    def label(self, steps: Readings, is_learned: Mask) -> None:
        """Notes each sensor's latest family, and the site of its latest pair, or else the first that it names."""
        if self._settings.input.family:
            self._label("family", steps.sensor, steps.family, replace=True)
        if self._settings.input.site:
            self._label("site", steps.sensor[::-1], steps.site[::-1], replace=False)
            self._label("site", steps.sensor[is_learned], steps.site[is_learned], replace=True)

    def _label(self, attribute: str, names: Objects, labels: Objects, replace: bool) -> None:
        is_given = labels.astype(np.bool_)
        for name, label in dict(zip(names[is_given].tolist(), labels[is_given].tolist(), strict=True)).items():
            sensor = self.sensors.get(name)
            if sensor and (old := getattr(sensor, attribute)) != label and (replace or old is None):
                setattr(sensor, attribute, label)
                sensor.cohort.changed_rows.add(sensor.row)

    def drop_empty_cohorts(self) -> None:
        """Events with ever new features must not pile up memory."""
        if len(self.cohorts) > _SPARE_COHORTS:
            self.cohorts = {layout: cohort for layout, cohort in self.cohorts.items() if cohort.population}

    def start(self, name: str, cohort: Cohort, serial: str | None) -> Sensor:
        """Begin a calibration from the prior, in place of any that the sensor has."""
        prior = cohort.prior_row(name)
        freed = self._cost(self.sensors[name].cohort) if name in self.sensors else 0
        if self.state_bytes - freed + self._cost(cohort) > self._settings.checkpoint.max_state_bytes:
            raise Unusable("state_full", "a new sensor would take the partition past checkpoint.max_state_bytes")
        return self._replace(name, Sensor(cohort, cohort.allocate(name, cohort.states[prior]), serial))

    def load(self, name: str, record: SensorRecord) -> None:
        sensor = self.sensors[name] = self._from_record(name, record)
        self.state_bytes += self._cost(sensor.cohort)

    def load_watch(self, name: str, watch: Watch) -> None:
        cohort, row = self.sensors[name].cohort, self.sensors[name].row
        cohort.watches[row] = read_watch(key_for("watch", name), watch, cohort.blueprint)

    def adopt(self, name: str, imported: Imported) -> Sensor:
        sensor = self._replace(name, self._from_record(name, imported.record))
        if imported.watch:
            self.load_watch(name, imported.watch)
        sensor.cohort.changed_rows.add(sensor.row)
        sensor.cohort.changed_watches.add(sensor.row)
        for follow in self.on_adoption:
            follow(name, imported)
        self.edits += 1
        return sensor

    def _from_record(self, name: str, record: SensorRecord) -> Sensor:
        key = key_for("sensor", name)
        try:
            cohort = self.cohort(record.layout)
        except Unusable as problem:
            raise DamagedRecord(key, str(problem)) from None
        state = read_state(key, record.state, cohort.blueprint)
        before = record.state_before_period
        earlier = None if before is None else read_state(key, before, cohort.blueprint)
        until = -math.inf if record.learned_until is None else record.learned_until
        return Sensor(cohort, cohort.allocate(name, state, until), record.serial, earlier, record.family, record.site)

    def _replace(self, name: str, sensor: Sensor) -> Sensor:
        self.remove(name)
        self.uncalibrated.pop(name, None)
        self._journal.note(sensor.cohort.release, sensor.row)
        self._journal.put(self.sensors, name, sensor)
        self._resize(self._cost(sensor.cohort))
        return sensor

    def remove(self, name: str) -> None:
        if (sensor := self.sensors.get(name)) is not None:
            for follow in self.on_removal:
                follow(name, sensor)
            self.edits += 1
            # Steps that are planned may still need its row.
            self._journal.on_commit(sensor.cohort.release, sensor.row)
            self._journal.on_commit(self._removed.add, name)
            self._journal.put(self.sensors, name, None)
            self._resize(-self._cost(sensor.cohort))

    def _resize(self, change: int) -> None:
        self._journal.note(setattr, self, "state_bytes", self.state_bytes)
        self.state_bytes += change

    def _cost(self, cohort: Cohort) -> int:
        columns, width = len(cohort.blueprint.features.columns), cohort.blueprint.model.width
        return self._record_bytes(cohort) + room_for(self._settings.history.pairs, columns, width)

    def _record_bytes(self, cohort: Cohort) -> int:
        copies = 2 if self._settings.reference else 1
        return copies * 8 * cohort.blueprint.model.width + sum(map(len, cohort.layout.names)) + _SENSOR_OVERHEAD_BYTES

    @property
    def changed_bytes(self) -> int:
        changed = sum(len(cohort.changed_rows) * self._record_bytes(cohort) for cohort in self.cohorts.values())
        changed += _WATCH_BYTES * sum(len(cohort.changed_watches) for cohort in self.cohorts.values())
        return changed + _SENSOR_OVERHEAD_BYTES * len(self._removed)

    def take_changes(self) -> Changes:
        changes: Changes = {key_for(kind, name): None for name in self._removed for kind in _KINDS}
        self._removed.clear()
        for cohort in self.cohorts.values():
            for row in cohort.changed_rows:
                name = cohort.owners[row]
                assert name is not None
                sensor, key, until = self.sensors[name], key_for("sensor", name), float(cohort.learned_until[row])
                before = sensor.state_before_period
                record = SensorRecord(
                    cohort.layout,
                    as_bytes(cohort.states[row]),
                    sensor.serial,
                    None if until == -math.inf else until,
                    None if before is None else as_bytes(before),
                    sensor.family,
                    sensor.site,
                )
                changes[key] = pack(key, record)
            for row in cohort.changed_watches:
                key = key_for("watch", str(cohort.owners[row]))
                changes[key] = pack(key, Watch(as_bytes(cohort.watches[row])))
            cohort.changed_rows, cohort.changed_watches = set(), set()
        return changes
