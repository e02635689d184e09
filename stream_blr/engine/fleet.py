"""Which sensors a partition has calibrated, where their states are, and what has changed."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast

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


def _rows(raws: list[bytes]) -> Floats:
    """Raises ValueError unless all have one length."""
    (size,) = set(map(len, raws))
    return np.frombuffer(b"".join(raws), "<f8").reshape(len(raws), size // 8)


def _read_states(key: bytes, raws: list[bytes], blueprint: Blueprint) -> Floats:
    """A row of format 1 is known by its length."""
    with suppress(ValueError):
        states = _rows(raws)
        if states.shape[1] != blueprint.model.width:
            states = np.array(
                [migrate_row(blueprint.kind, len(blueprint.features.columns), row) for row in states.copy()]
            )
        if blueprint.model.is_valid(states):
            return states
    raise DamagedRecord(key, "its numbers are not a state of this model")


def read_state(key: bytes, raw: bytes, blueprint: Blueprint) -> Floats:
    state: Floats = _read_states(key, [raw], blueprint)[0].astype(np.float64)
    return state


def read_watches(key: bytes, watches: list[Watch], blueprint: Blueprint) -> Floats:
    with suppress(ValueError):
        if blueprint.model.is_valid_watch(numbers := _rows([watch.numbers for watch in watches])):
            return numbers
    raise DamagedRecord(key, "its numbers are not a watch of this model")


def as_bytes(numbers: Floats) -> bytes:
    return numbers.astype("<f8", copy=False).tobytes()


def _views(table: Floats, rows: list[int]) -> list[Any]:
    """What `as_bytes` would give for each row, without the copies."""
    data, size = table.astype("<f8", copy=False).reshape(-1).view(np.uint8).data, 8 * table.shape[1]
    return [data[row * size : (row + 1) * size] for row in rows]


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
        given = self._settings.input
        if given.serial and (given.family or given.site):  # A unit that was replaced says nothing of its successor.
            units = zip(map(self.sensors.get, steps.sensor.tolist()), steps.serial.tolist(), strict=True)
            is_own = np.array([not sensor or serial in (None, sensor.serial) for sensor, serial in units], np.bool_)
            steps, is_learned = steps[is_own], is_learned[is_own]
        if given.family:
            self._label("family", steps.sensor, steps.family, replace=True)
        if given.site:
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

    def load(self, records: dict[str, SensorRecord], of: int) -> None:
        """Some of so many. If any is damaged none is loaded, and the error names the first of its kind."""
        for names, sensors in self._from_records(records, of):
            self.sensors.update(zip(names, sensors, strict=True))
            self.state_bytes += len(names) * self._cost(sensors[0].cohort)

    def load_watches(self, watches: dict[str, Watch]) -> None:
        by_cohort = defaultdict[Cohort, list[str]](list)
        for name in watches:
            by_cohort[self.sensors[name].cohort].append(name)
        for cohort, names in by_cohort.items():
            numbers = read_watches(key_for("watch", names[0]), [watches[name] for name in names], cohort.blueprint)
            cohort.watches[[self.sensors[name].row for name in names]] = numbers

    def adopt(self, name: str, imported: Imported) -> Sensor:
        ((_, (sensor,)),) = self._from_records({name: imported.record}, 1)
        self._replace(name, sensor)
        if imported.watch:
            self.load_watches({name: imported.watch})
        sensor.cohort.changed_rows.add(sensor.row)
        sensor.cohort.changed_watches.add(sensor.row)
        for follow in self.on_adoption:
            follow(name, imported)
        self.edits += 1
        return sensor

    def _from_records(self, records: dict[str, SensorRecord], of: int) -> Iterator[tuple[list[str], list[Sensor]]]:
        alike, checked = defaultdict[tuple[Layout, int], list[str]](list), []
        for name, record in records.items():
            alike[record.layout, len(record.state)].append(name)
        for (layout, _), names in alike.items():
            key, own = key_for("sensor", names[0]), [records[name] for name in names]
            try:
                cohort = self.cohort(layout)
            except Unusable as problem:
                raise DamagedRecord(key, str(problem)) from None
            raws = [record.state_before_period for record in own]
            earlier = [None if raw is None else read_state(key, raw, cohort.blueprint) for raw in raws]
            checked.append(
                (cohort, names, own, _read_states(key, [each.state for each in own], cohort.blueprint), earlier)
            )
        for cohort, names, own, states, earlier in checked:
            cohort.reserve(of * len(names) // len(records))  # or it would be copied again and again as it grows
            rows = list(map(cohort.claim, names))
            untils = [-math.inf if record.learned_until is None else record.learned_until for record in own]
            cohort.fill(np.array(rows), states, np.array(untils))
            given = zip(rows, own, earlier, strict=True)
            yield (
                names,
                [Sensor(cohort, row, each.serial, before, each.family, each.site) for row, each, before in given],
            )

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
            rows, owners = sorted(cohort.changed_rows), cast(list[str], cohort.owners)
            for row, state, until in zip(
                rows, _views(cohort.states, rows), cohort.learned_until[rows].tolist(), strict=True
            ):
                sensor, key = self.sensors[owners[row]], key_for("sensor", owners[row])
                before = None if sensor.state_before_period is None else as_bytes(sensor.state_before_period)
                labels = sensor.serial, None if until == -math.inf else until, before, sensor.family, sensor.site
                changes[key] = pack(key, SensorRecord(cohort.layout, state, *labels))
            rows = sorted(cohort.changed_watches)
            for row, numbers in zip(rows, _views(cohort.watches, rows), strict=True):
                key = key_for("watch", owners[row])
                changes[key] = pack(key, Watch(numbers))
            cohort.changed_rows, cohort.changed_watches = set(), set()
        return changes
