"""Which sensors a partition has calibrated, where their states are, and what has changed."""

import math
from dataclasses import dataclass

import numpy as np

from stream_blr.engine.blueprint import Blueprint
from stream_blr.engine.cohort import Cohort, Hider
from stream_blr.engine.stored import SensorRecord, key_for
from stream_blr.errors import Unusable
from stream_blr.events.types import Layout
from stream_blr.model.contract import Floats, Model
from stream_blr.records import Changes, DamagedRecord, pack
from stream_blr.settings.schema import Settings

_SENSOR_OVERHEAD_BYTES = 400
_SPARE_COHORTS = 16


@dataclass(slots=True)
class Sensor:
    cohort: Cohort
    row: int
    serial: str | None
    # Predicts stragglers of the last period learned, which must not see their own reference.
    state_before_period: Floats | None = None


def read_state(key: bytes, raw: bytes, model: Model) -> Floats:
    if len(raw) == 8 * model.width and model.is_valid(state := np.frombuffer(raw, "<f8").astype(np.float64)):
        return state
    raise DamagedRecord(key, "its numbers are not a state of this model")


def _state_bytes(state: Floats) -> bytes:
    return state.astype("<f8", copy=False).tobytes()


class Fleet:
    def __init__(self, settings: Settings, hider: Hider | None) -> None:
        self.sensors: dict[str, Sensor] = {}
        self.cohorts: dict[Layout, Cohort] = {}
        self.state_bytes = 0
        self._settings = settings
        self._hider = hider
        self._removed: set[str] = set()

    def cohort(self, layout: Layout) -> Cohort:
        if (cohort := self.cohorts.get(layout)) is None:
            blueprint = Blueprint(layout.names, self._settings.model, self._settings.output.coverage)
            cohort = self.cohorts[layout] = Cohort(layout, blueprint, self._settings.kafka.group_id, self._hider)
        return cohort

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
        return self._place(name, cohort, cohort.states[prior], serial, -math.inf)

    def load(self, name: str, record: SensorRecord) -> Sensor:
        key = key_for("sensor", name)
        try:
            cohort = self.cohort(record.layout)
        except Unusable as problem:
            raise DamagedRecord(key, str(problem)) from None
        state = read_state(key, record.state, cohort.blueprint.model)
        before = record.state_before_period
        earlier = None if before is None else read_state(key, before, cohort.blueprint.model)
        until = -math.inf if record.learned_until is None else record.learned_until
        sensor = self._place(name, cohort, state, record.serial, until)
        sensor.state_before_period = earlier
        return sensor

    def _place(self, name: str, cohort: Cohort, state: Floats, serial: str | None, learned_until: float) -> Sensor:
        self.remove(name)
        sensor = self.sensors[name] = Sensor(cohort, cohort.allocate(name, state, learned_until), serial)
        self.state_bytes += self._cost(cohort)
        return sensor

    def remove(self, name: str) -> None:
        if (sensor := self.sensors.pop(name, None)) is not None:
            sensor.cohort.release(sensor.row)
            self.state_bytes -= self._cost(sensor.cohort)
            self._removed.add(name)

    def _cost(self, cohort: Cohort) -> int:
        copies = 2 if self._settings.reference else 1
        return copies * 8 * cohort.blueprint.model.width + sum(map(len, cohort.layout.names)) + _SENSOR_OVERHEAD_BYTES

    @property
    def changed_bytes(self) -> int:
        changed = sum(len(cohort.changed_rows) * self._cost(cohort) for cohort in self.cohorts.values())
        return changed + _SENSOR_OVERHEAD_BYTES * len(self._removed)

    def take_changes(self) -> Changes:
        changes: Changes = {key_for("sensor", name): None for name in self._removed}
        self._removed.clear()
        for cohort in self.cohorts.values():
            for row in cohort.changed_rows:
                name = cohort.owners[row]
                assert name is not None
                sensor, key, until = (
                    self.sensors[name],
                    key_for("sensor", name),
                    float(cohort.learned_until[row]),
                )
                before = sensor.state_before_period
                record = SensorRecord(
                    cohort.layout,
                    _state_bytes(cohort.states[row]),
                    sensor.serial,
                    None if until == -math.inf else until,
                    None if before is None else _state_bytes(before),
                )
                changes[key] = pack(key, record)
            cohort.changed_rows.clear()
        return changes
