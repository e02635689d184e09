"""The table of calibrations: which sensors have one, and which row of which cohort holds it.

A sensor gets a calibration with its first y. Until then it is predicted from a prior, and costs no state.
"""

import math
import zlib
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from stream_blr.engine.happenings import FrozenCalibration
from stream_blr.engine.models import regressions_under, widest_model
from stream_blr.engine.state.cohort import Cohort
from stream_blr.engine.state.history import bytes_of_a_full_history, history_length
from stream_blr.engine.state.keys import key_for
from stream_blr.engine.state.recent_pairs import MOST_RECENT_PAIRS, learn_recent_pairs, pairs_after
from stream_blr.engine.state.record_types import ActivityRecord, Imported, RecentPairs, SensorRecord, as_bytes
from stream_blr.engine.state.stored_numbers import (
    read_activities,
    read_last_checks,
    read_recent,
    read_state,
    read_states,
)
from stream_blr.engine.state.table import Loaded, RecordKind, Table
from stream_blr.errors import Unusable
from stream_blr.events.flags import ONLY_PREDICTED
from stream_blr.events.readings import Layout, Steps
from stream_blr.events.rows import Mask
from stream_blr.events.values import MAX_NAME_BYTES
from stream_blr.model.contract import Floats, Integers
from stream_blr.records import Changes, DamagedRecord
from stream_blr.settings.schema import Settings

_OVERHEAD_BYTES = 400  # of a calibration, beside its numbers
_ACTIVITY_BYTES = 262
_MOST_EMPTY_COHORTS = 16


class Unit(NamedTuple):
    """The device that stands behind a sensor's name. Another unit needs another calibration."""

    layout: Layout
    serial: str | None

    def has_other_serial(self, other: "Unit") -> bool:
        return None not in (self.serial, other.serial) and self.serial != other.serial

    def differs_from(self, other: "Unit") -> bool:
        return self.layout != other.layout or self.has_other_serial(other)


class Calibration(Struct, gc=False):
    cohort: Cohort
    row: int
    serial: str | None
    # The state from before the last pair of period means. It predicts that period's late readings, which must not
    # see their own reference.
    state_before_period: Floats | None = None
    family: str | None = None
    site: str | None = None  # where its latest pair was learned

    @property
    def unit(self) -> Unit:
        return Unit(self.cohort.layout, self.serial)

    @property
    def state(self) -> Floats:
        """The model's row of numbers itself, and not a copy."""
        state: Floats = self.cohort.states[self.row]
        return state

    @property
    def pairs(self) -> int:
        return int(self.cohort.model.pairs(self.cohort.states)[self.row])

    @property
    def last_pair_time(self) -> float:
        """NaN if no pair is learned."""
        return float(self.cohort.model.vitals(self.state[np.newaxis]).last_pair_time[0])

    @property
    def learned_until(self) -> float:
        """The time up to which an imported calibration already holds the pairs, or minus infinity."""
        return float(self.cohort.learned_until[self.row])

    @property
    def is_warming_up(self) -> bool:
        """Whether so little is learned that other features may still restart the sensor."""
        return self.cohort.model.is_warming_up(self.state)

    def frozen(self) -> FrozenCalibration:
        """Return a copy of it as it is now, for the audit."""
        return FrozenCalibration(self.cohort.regression, self.state.copy())


class Calibrations(Table[Calibration]):
    def __init__(self, settings: Settings, stores_recent_pairs: bool = False) -> None:
        super().__init__(
            RecordKind("sensor", SensorRecord, _OVERHEAD_BYTES), RecordKind("watch", ActivityRecord, _ACTIVITY_BYTES)
        )
        self.cohorts: dict[Layout, Cohort] = {}
        self.regressions = regressions_under(settings)
        self.edits = 0  # how often a calibration has changed other than by learning a pair
        self._settings, self._most_recent_pairs = settings, MOST_RECENT_PAIRS * stores_recent_pairs
        self._own_starts = settings.model.warm_start.sensors if settings.model.warm_start else {}
        self._costs: dict[Layout, int] = {}

    def cohort(self, layout: Layout) -> Cohort:
        """Return the cohort for a set of features. Raise Unusable if the model's settings cannot apply to it."""
        if (cohort := self.cohorts.get(layout)) is None:
            keeps_samples = self._settings.output.tolerance is not None
            cohort = Cohort(layout, self.regressions(layout.names), keeps_samples, self._most_recent_pairs)
            self.cohorts[layout] = cohort
            self._note_sizes(cohort)
        return cohort

    def _sizes(self, names_bytes: int, terms: int, width: int) -> tuple[int, int]:
        """Return the bytes of one calibration's record, and its cost in the budget, which includes its history."""
        states = 2 if self._settings.reference else 1  # The second is `state_before_period`.
        record_bytes = states * 8 * width + names_bytes + _OVERHEAD_BYTES
        return record_bytes, record_bytes + bytes_of_a_full_history(history_length(self._settings), terms, width)

    @cached_property
    def largest_cost(self) -> int:
        """The most that any one calibration can take of the budget."""
        terms, width = widest_model(self._settings.model)
        return self._sizes(terms * MAX_NAME_BYTES, terms, width)[1]

    def _note_sizes(self, cohort: Cohort) -> None:
        names_bytes = sum(map(len, cohort.layout.names))
        record_bytes, cost = self._sizes(names_bytes, len(cohort.regression.terms), cohort.model.width)
        self._costs[cohort.layout] = cost
        # A checkpoint is sized by the widest calibration, so that it is never larger than expected.
        kind = self.kinds["sensor"]
        self.kinds["sensor"] = kind._replace(size=max(kind.size, record_bytes))
        kind = self.kinds["watch"]
        numbers = cohort.recent.shape[1] + len(cohort.recent_pairs) * cohort.recent_pairs.shape[2]
        self.kinds["watch"] = kind._replace(size=max(kind.size, _ACTIVITY_BYTES + 8 * numbers))

    def drop_empty_cohorts(self) -> None:
        """Keep events with ever new features from piling up memory."""
        if len(self.cohorts) <= _MOST_EMPTY_COHORTS:
            return
        self.cohorts = {layout: cohort for layout, cohort in self.cohorts.items() if cohort.population}
        self._costs, self.kinds["sensor"] = {}, self.kinds["sensor"]._replace(size=_OVERHEAD_BYTES)
        for cohort in self.cohorts.values():
            self._note_sizes(cohort)

    def own_rows(self, steps: Steps) -> Integers:
        """Return each step's row if its sensor is calibrated for just that unit, and otherwise -1."""
        if not len(steps):
            return steps.state_row
        names, places = steps.sensors
        found = list(map(self.entries.get, names))
        layout_places = {self.cohorts.get(layout): place for place, layout in enumerate(steps.layouts)}
        rows = np.array([each.row if each else -1 for each in found], np.int64)
        layouts = np.array([layout_places.get(each.cohort, -1) if each else -1 for each in found], np.int64)
        fits = layouts[places] == steps.layout
        if any(steps.serial):
            serials = np.array([each and each.serial for each in found], object)
            # A calibration takes the serial of its next reading if it has none, but not that of a query.
            takes_any = steps.flagged(ONLY_PREDICTED) & ~serials.astype(np.bool_)[places]
            fits &= (serials[places] == steps.serial) | ~steps.serial.astype(np.bool_) | takes_any
        return np.where(fits, rows[places], -1)

    def prior_row(self, sensor: str, layout: Layout) -> int:
        """Return the row from which a sensor is predicted before it has learned, or raise Unusable."""
        return self.cohort(layout).prior_row(sensor if sensor in self._own_starts else None)

    def prior_rows(self, steps: Steps) -> Integers:
        """Return what `prior_row` gives for each step, or -1 where it raises."""
        rows = np.full(len(steps), -1)
        for layout, own in steps.by_layout():
            with suppress(Unusable):
                rows[own] = self.cohort(layout).prior_row(None)
        for step, sensor in enumerate(steps.sensor.tolist() if self._own_starts else ()):
            if sensor in self._own_starts:
                rows[step] = -1
                with suppress(Unusable):
                    rows[step] = self.prior_row(sensor, steps.layouts[steps.layout[step]])
        return rows

    def has_ageing_start(self, sensor: str) -> bool:
        """Say whether the sensor has a warm start that ages from its first reading, whose time must then be kept."""
        model = self._settings.model
        return bool(model.drift and model.warm_start and (model.warm_start.coefficients or sensor in self._own_starts))

    def may_change_without_y(self, sensors: list[str]) -> Mask:
        """Say which sensors have a calibration, or get one with their first reading because their warm start ages."""
        may_change = np.fromiter(map(self.entries.__contains__, sensors), np.bool_, len(sensors))
        if self._settings.model.drift:
            may_change |= np.fromiter(map(self.has_ageing_start, sensors), np.bool_, len(sensors))
        return may_change

    def cost(self, layout: Layout) -> int:
        """Say how much of the budget a calibration with these features takes, its history included."""
        return self._costs[self.cohort(layout).layout]

    @property
    def free_bytes(self) -> int:
        return self._settings.checkpoint.max_state_bytes - self.state_bytes

    def has_room_for(self, sensor: str, layout: Layout) -> bool:
        """Say whether the budget allows a new calibration, in place of any that the sensor has."""
        freed = self.size_of(self[sensor]) if sensor in self else 0
        return self.cost(layout) <= self.free_bytes + freed

    def start(self, sensor: str, unit: Unit) -> Calibration:
        """Begin a calibration from the prior, in place of any that the sensor has."""
        prior_row, cohort = self.prior_row(sensor, unit.layout), self.cohort(unit.layout)
        return self.put(sensor, Calibration(cohort, cohort.add(sensor, cohort.states[prior_row]), unit.serial))

    def adopt(self, sensor: str, imported: Imported) -> Calibration:
        """Take over an imported calibration, in place of any that the sensor has."""
        self.remove(sensor)
        self.load("sensor", [Loaded(key_for("sensor", sensor), sensor, 0, imported.record)])
        if imported.activity:
            self.load("watch", [Loaded(key_for("watch", sensor), sensor, 0, imported.activity)])
        self.mark_edited(sensor)
        return self[sensor]

    def mark_stepped(self, cohort: Cohort, rows: Integers) -> None:
        """Note that the model has taken a step for these rows, which must all belong to a sensor."""
        self.mark_sensors("watch", cohort.owners_of(rows))
        self.mark_sensors("sensor", cohort.owners_of(rows[cohort.is_outdated[rows]]))

    def mark_edited(self, sensor: str) -> None:
        """Note that a calibration has changed other than by learning a pair."""
        self.mark("sensor", sensor)
        self.mark("watch", sensor)
        self.edits += 1

    def remove(self, sensor: str) -> None:
        if calibration := self.entries.get(sensor):
            super().remove(sensor)
            calibration.cohort.release(calibration.row)
            self.edits += 1

    def size_of(self, entry: Calibration) -> int:
        return self._costs[entry.cohort.layout]

    def records_of(self, entry: Calibration) -> Iterable[tuple[str, int | None]]:
        return [("sensor", None), ("watch", None)]

    def take_changes(self) -> Changes:
        """Keep each sensor's two records in step, whichever of them has been marked."""
        for sensor in self.changed_sensors("watch"):
            if (calibration := self.entries.get(sensor)) and calibration.cohort.is_outdated.item(calibration.row):
                self.mark("sensor", sensor)
        for sensor in self.changed_sensors("sensor"):
            if calibration := self.entries.get(sensor):
                if self._most_recent_pairs or calibration.cohort.is_outdated.item(calibration.row):
                    self.mark("watch", sensor)  # Its recent pairs go when its state is written.
                calibration.cohort.note_stored(calibration.row, calibration.state.tobytes())
        return super().take_changes()

    def to_record(self, entry: Calibration, kind: str, number: int | None) -> Struct:
        cohort, row = entry.cohort, entry.row
        if kind == "watch":
            has_check = not math.isnan(cohort.scored.item(row, 0))
            last_check = as_bytes(cohort.scored[row]) if has_check else b""
            pairs = None
            if count := cohort.recent_pair_counts.item(row):
                numbers = cohort.recent_pairs[:count, row].tobytes()
                pairs = RecentPairs(numbers, cohort.regression.rules, cohort.stored_checksums.item(row))
            return ActivityRecord(cohort.activities[row].tobytes(), cohort.recent[row].tobytes(), last_check, pairs)
        learned_until, earlier = cohort.learned_until.item(row), entry.state_before_period
        return SensorRecord(
            cohort.layout,
            cohort.states[row].tobytes(),
            entry.serial,
            None if learned_until == -math.inf else learned_until,
            None if earlier is None else as_bytes(earlier),
            entry.family,
            entry.site,
        )

    def load(self, kind: str, records: list[Loaded]) -> list[bytes]:
        if kind == "sensor":
            self._load_sensors(records)
            return []
        self._load_activities([record for record in records if record.sensor in self])
        return [record.key for record in records if record.sensor not in self]

    def _load_sensors(self, records: list[Loaded]) -> None:
        """Check and restore alike records together, which is many times quicker than one by one."""
        alike = defaultdict[tuple[Layout, int], list[Loaded]](list)
        for record in records:
            alike[record.content.layout, len(record.content.state)].append(record)
        checked = []
        for (layout, _), group in alike.items():
            key = group[0].key
            try:
                cohort = self.cohort(layout)
            except Unusable as problem:
                raise DamagedRecord(key, str(problem)) from None
            states = read_states(key, [record.content.state for record in group], cohort.regression)
            stored_earlier = (record.content.state_before_period for record in group)
            earlier = [None if raw is None else read_state(key, raw, cohort.regression) for raw in stored_earlier]
            checked.append((cohort, group, states, earlier))
        for cohort, group, states, earlier in checked:
            rows = cohort.add_many([record.sensor for record in group], states)
            cohort.stored_checksums[rows] = [zlib.crc32(record.content.state) for record in group]
            for (_, sensor, _, stored), row, state_before_period in zip(group, rows, earlier, strict=True):
                self.hold(
                    sensor, Calibration(cohort, row, stored.serial, state_before_period, stored.family, stored.site)
                )
                if stored.learned_until is not None:
                    cohort.learned_until[row] = stored.learned_until

    def _load_activities(self, records: list[Loaded]) -> None:
        by_cohort = defaultdict[Cohort, list[Loaded]](list)
        for record in records:
            by_cohort[self[record.sensor].cohort].append(record)
        checked = []
        for cohort, group in by_cohort.items():
            rows = [self[record.sensor].row for record in group]
            key, stored = group[0].key, [record.content for record in group]
            activities = read_activities(key, stored, cohort.regression)
            recent = read_recent(key, stored, cohort.recent.shape[1])
            last_checks = read_last_checks(key, stored)
            pairs = list(map(pairs_after, cohort.stored_checksums[rows].tolist(), stored))
            states = learn_recent_pairs(key, cohort.states[rows], pairs, cohort.regression)
            checked.append((cohort, rows, activities, recent, last_checks, states, list(compress(rows, pairs))))
        # Nothing is changed until all is known to be sound, or a second attempt would learn some pairs twice.
        for cohort, rows, activities, recent, last_checks, states, with_pairs in checked:
            cohort.activities[rows], cohort.recent[rows], cohort.scored[rows] = activities, recent, last_checks
            cohort.states[rows] = states
            cohort.is_outdated[with_pairs] = True
