"""The table of histories, which works a calibration out again when its pairs change.

That costs as much as learning the whole history. So a change is made only to the pairs, and the calibration catches up
when it is next needed. Changing a whole history then costs one pass, however many batches the changes come in.

Inserting or withdrawing a pair *rearranges* a history. Its pairs are then out of step with their numbers and their
records, and it may be too long. Catching up puts that right too, so no checkpoint leaves such a history behind.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from msgspec import Struct

from stream_blr.engine.state.calibrations import Calibrations
from stream_blr.engine.state.history import (
    DESIGN,
    IS_MEAN,
    NUMBER,
    TIME,
    UNNUMBERED,
    History,
    history_length,
    read_pairs,
    slack,
    teach,
)
from stream_blr.engine.state.keys import key_for
from stream_blr.engine.state.record_types import HistoryRecord, PairRecord, as_bytes
from stream_blr.engine.state.stored_numbers import read_state
from stream_blr.engine.state.table import Loaded, RecordKind, Table
from stream_blr.events.periods import Span
from stream_blr.events.rows import Mask
from stream_blr.model.activity import activity_for_relearning, take_relearned
from stream_blr.model.contract import Floats
from stream_blr.settings.schema import Settings

_BASE_BYTES, _PAIR_BYTES = 2000, 150
# A checkpoint with this many revisions is taken to be one of many, and may leave calibrations behind their pairs.
_FLOOD_OF_REVISIONS = 1000
# Even then, one catches up once this share of its pairs is revised, which keeps the cost per revision constant.
_CATCH_UP_SHARE = 1 / 8


@dataclass
class _Behind:
    """A sensor that has been sent changes since its calibration was last needed."""

    first_number: int  # that of its history's first pair, before the changes
    revisions: int = 0
    places: dict[float, int] | None = None  # of the pairs that can be changed, by time, unless they have moved
    first_moved: int | None = None  # the place from which on the history is rearranged, if it is


class Histories(Table[History]):
    def __init__(self, settings: Settings, calibrations: Calibrations) -> None:
        """Keep `length` pairs for each sensor. With 0 none are kept, and stored ones are dropped."""
        kinds = RecordKind("history", HistoryRecord, _BASE_BYTES), RecordKind("pair", PairRecord, _PAIR_BYTES)
        super().__init__(*kinds, belongs_to=calibrations)
        self.length = history_length(settings)
        self.revisable_pairs = settings.history.pairs  # With 0, a period's first reference stands.
        self.revisions = 0  # how many changes have been made to pairs
        self._calibrations = calibrations
        self._behind: dict[str, _Behind] = {}
        self._revisions_at_checkpoint = 0
        self._bases: dict[str, Floats] = {}
        self._loaded_pairs: dict[str, list[Floats]] = {}

    def expect_pairs(self, sensors: Iterable[str]) -> None:
        """Hold on to the state of each sensor that is about to learn and has no history yet, as that history's base."""
        for sensor in set(sensors).difference(self.entries):
            self._bases[sensor] = self._calibrations[sensor].state.copy()

    def add_pairs(self, sensor: str, pairs: Floats) -> None:
        """Keep pairs that the sensor has just learned, and that `expect_pairs` was told of."""
        if (history := self.get(sensor)) is None:
            history = self.put(sensor, History(self._bases.pop(sensor), pairs[:0]))
        self.mark_added("pair", sensor, history.append(pairs))
        self._trim(sensor)

    def _trim(self, sensor: str) -> None:
        """Move the oldest pairs of a history that is too long into its base."""
        history = self[sensor]
        # Whole multiples of the slack go, so that what is kept does not depend on where batches end.
        surplus = (len(history) - self.length) // slack(self.length) * slack(self.length)
        if surplus > 0:
            pairs = history.pairs()
            model = self._calibrations[sensor].cohort.model
            self.edit(sensor).base = teach(model, history.base, self._blank_activity(sensor), pairs[:surplus])
            self._drop_pairs(sensor, pairs, np.arange(len(pairs)) < surplus)

    def _drop_pairs(self, sensor: str, pairs: Floats, is_dropped: Mask) -> None:
        self[sensor].keep_only(pairs[~is_dropped])
        self.mark_removed("pair", sensor, pairs[is_dropped, NUMBER].astype(int).tolist())

    def revise(self, sensor: str, time: float, y: float, variance: float) -> Literal["late", "repeated", "revised"]:
        """Take another y for a learned period, and return the outcome. It counts only with `revisable_pairs`."""
        if (place := self._find(sensor, time)) is None:
            return "late"
        if self[sensor].reference_at(place) == (y, variance):
            return "repeated"
        if self.revisable_pairs:
            self[sensor].set_reference(place, y, variance)
            self._note_revised(sensor, place)
        return "revised"

    def why_unused(self, sensor: str, time: float, y: float, variance: float) -> str | None:
        """Return the reason to reject a reference that `revise` found late, or None if it may repeat a learned one."""
        history = self.get(sensor)
        if history is None or not len(history) or time < history.time_at(0):
            return None
        if (place := history.place_of_period(time, latest=len(history))) is None:
            return "expired_period"
        return None if history.reference_at(place) == (y, variance) else "revised"

    def replace_terms(self, sensor: str, time: float, terms: Floats) -> bool:
        """Give a learned period other terms, as many as its model has. Say whether that changed the history."""
        if (place := self._find(sensor, time)) is None or not self[sensor].set_terms(place, terms):
            return False
        self._note_revised(sensor, place)
        return True

    def insert(self, sensor: str, time: float, y: float, variance: float, terms: Floats) -> None:
        """Put a period's pair in its place by time, or in place of one at the same time."""
        calibration = self._calibrations[sensor]
        if (history := self.get(sensor)) is None:
            history = self.put(sensor, History(calibration.state.copy(), np.zeros((0, DESIGN + len(terms)))))
        behind = self._fall_behind(sensor)
        if (place := history.place_of_period(time, latest=len(history))) is None:
            self._note_moved(behind, history.insert(time, y, variance, terms))
        else:
            history.set_reference(place, y, variance)
            history.set_terms(place, terms)
            self._note_revised(sensor, place)
        # Earlier stages ask whether a sensor is still warming up, so the answer cannot wait. So few pairs cost little.
        if calibration.is_warming_up:
            self.catch_up([sensor])

    def withdraw(self, sensor: str, time: float) -> bool:
        """Take a period's pair out, and say whether the history reached it."""
        if (place := self._find(sensor, time)) is None:
            return False
        if (number := self[sensor].number_at(place)) != UNNUMBERED:
            self.mark_removed("pair", sensor, [number])
        self[sensor].delete(place)
        self._note_moved(self._behind[sensor], place)
        return True

    def note_departure(self, sensor: str) -> None:
        """Drop the history of a sensor that has gone, if it was kept only for what might still come."""
        if not self.revisable_pairs:
            self.catch_up([sensor])
            self.remove(sensor)

    def _fall_behind(self, sensor: str) -> _Behind:
        """Return the note of a sensor's changes. Call it before the first is made."""
        if (behind := self._behind.get(sensor)) is None:
            history = self[sensor]
            behind = self._behind[sensor] = _Behind(history.number_at(0) if len(history) else 0)
        return behind

    def _find(self, sensor: str, time: float) -> int | None:
        """Return the place of a period's pair, or None if it is not among those that can be changed."""
        if (history := self.get(sensor)) is None:
            return None
        behind = self._fall_behind(sensor)
        # An index pays only for many changes to pairs that stay in their places.
        if behind.first_moved is not None or not behind.revisions:
            return history.place_of_period(time, self.length)
        if behind.places is None:
            behind.places = history.places_of_periods(self.length)
        return behind.places.get(time)

    def _note_revised(self, sensor: str, place: int) -> None:
        if (number := self[sensor].number_at(place)) != UNNUMBERED:
            self.mark("pair", sensor, number)
        self._behind[sensor].revisions += 1
        self.revisions += 1

    def _note_moved(self, behind: _Behind, place: int) -> None:
        behind.first_moved = place if behind.first_moved is None else min(place, behind.first_moved)
        behind.revisions += 1
        self.revisions += 1

    def catch_up(self, sensors: Iterable[str] | None = None) -> None:
        """Let the calibrations of these sensors, or of all, take in the changes that they have been sent."""
        if not self._behind:
            return
        for sensor in list(self._behind) if sensors is None else sensors:
            behind = self._behind.pop(sensor, None)
            if behind and behind.first_moved is not None:
                self._renumber(sensor, behind.first_number)
                self._trim(sensor)
            if behind and behind.revisions:
                self._relearn(sensor)

    def _renumber(self, sensor: str, first: int) -> None:
        """Number a rearranged history's pairs in their new order, and mark the records that this changes."""
        history = self[sensor]
        pairs, old_numbers = history.pairs(), set(history.pair_numbers())
        numbers = np.arange(first, first + len(pairs))
        self.mark_removed("pair", sensor, sorted(old_numbers.difference(numbers.tolist())))
        moved = numbers[pairs[:, NUMBER] != numbers].tolist()
        self.mark_added("pair", sensor, [number for number in moved if number not in old_numbers])
        for number in moved:
            self.mark("pair", sensor, number)
        pairs[:, NUMBER] = numbers
        history.keep_only(pairs)

    def catch_up_for_checkpoint(self, may_lag: bool) -> None:
        """Bring calibrations up to date. With `may_lag`, leave those that a flood of revisions may change again."""
        is_flood = may_lag and self.revisions - self._revisions_at_checkpoint >= _FLOOD_OF_REVISIONS
        self._revisions_at_checkpoint = self.revisions
        for sensor, behind in list(self._behind.items()):
            has_few_revisions = 0 < behind.revisions < _CATCH_UP_SHARE * min(len(self[sensor]), self.length)
            if not (is_flood and has_few_revisions and behind.first_moved is None):
                self.catch_up([sensor])
            elif not self[sensor].is_behind:
                self.edit(sensor).is_behind = True

    @property
    def changed_bytes(self) -> int:
        """It includes the records that renumbering is yet to change, and a rearranged history is always news."""
        moved = (
            1 + len(self[sensor]) - behind.first_moved
            for sensor, behind in self._behind.items()
            if behind.first_moved is not None
        )
        return super().changed_bytes + _PAIR_BYTES * sum(moved)

    def last_fixed_time(self, sensor: str, before: float = np.inf) -> float:
        """Return the time of the latest pair that can no longer be changed, or NaN if there is none.

        Of the pairs in the slack, only those before `before` count. Of those in the base, only the last is known.
        """
        if (calibration := self._calibrations.get(sensor)) is None:
            return np.nan
        self.catch_up([sensor])
        if (history := self.get(sensor)) is None:
            return calibration.last_pair_time
        (last_in_base,) = calibration.cohort.model.vitals(history.base[np.newaxis]).last_pair_time
        in_slack = history.pairs()[: -self.length, TIME]
        return float(np.fmax.reduce([last_in_base, *in_slack[in_slack < before]]))

    def unlearn(self, sensor: str, span: Span) -> int:
        """Take back the sensor's pairs of a stretch of time, and return how many there were."""
        if (history := self.get(sensor)) is None:
            return 0
        self.catch_up([sensor])
        pairs = history.pairs()
        is_in_span = (span[0] <= pairs[:, TIME]) & (pairs[:, TIME] < span[1])
        if is_in_span.any():
            self._drop_pairs(sensor, pairs, is_in_span)
            self._relearn(sensor)
        return int(np.count_nonzero(is_in_span))

    def _relearn(self, sensor: str) -> None:
        """Work out the sensor's calibration from its history."""
        calibration, history = self._calibrations[sensor], self[sensor]
        model, pairs, activity = calibration.cohort.model, history.pairs(), self._blank_activity(sensor)
        last_period = int(np.flatnonzero(pairs[:, IS_MEAN]).max(initial=0))
        state_before_period = teach(model, history.base, activity, pairs[:last_period])
        calibration.state[:] = teach(model, state_before_period, activity, pairs[last_period:])
        calibration.state_before_period = state_before_period if pairs[:, IS_MEAN].any() else None
        take_relearned(calibration.cohort.activities[calibration.row], activity, len(pairs))
        self._calibrations.mark_edited(sensor)
        if history.is_behind:
            self.edit(sensor).is_behind = False

    def _blank_activity(self, sensor: str) -> Floats:
        calibration = self._calibrations[sensor]
        activity = calibration.cohort.activities[calibration.row]
        return activity_for_relearning(activity, self._calibrations.has_ageing_start(sensor))

    def adopt(self, sensor: str, record: HistoryRecord) -> None:
        """Take over the history of a calibration that has just been imported."""
        if self.length:
            self.put(sensor, self._read(key_for("history", sensor), sensor, record))

    def _read(self, key: bytes, sensor: str, record: HistoryRecord) -> History:
        regression = self._calibrations[sensor].cohort.regression
        history = History(
            read_state(key, record.base, regression), read_pairs(key, record.pairs, len(regression.terms))
        )
        history.is_behind = record.is_behind
        return history

    def remove(self, sensor: str) -> None:
        super().remove(sensor)
        self._behind.pop(sensor, None)

    def size_of(self, entry: History) -> int:
        return 0  # Room for a full history is part of its calibration's cost.

    def records_of(self, entry: History) -> Iterable[tuple[str, int | None]]:
        return [("history", None), *(("pair", number) for number in entry.pair_numbers())]

    def to_record(self, entry: History, kind: str, number: int | None) -> Struct | None:
        if number is None:
            return HistoryRecord(as_bytes(entry.base), is_behind=entry.is_behind)
        pair = entry.stored_pair(number)
        return None if pair is None else PairRecord(pair)

    def load(self, kind: str, records: list[Loaded]) -> list[bytes]:
        known = [record for record in records if record.sensor in self._calibrations]
        if kind == "history":
            histories = [self._read(record.key, record.sensor, record.content) for record in known]
            for record, history in zip(known, histories, strict=True):
                self.hold(record.sensor, history)
        else:
            for record, pair in zip(known, list(map(self._read_pair, known)), strict=True):
                self._loaded_pairs.setdefault(record.sensor, []).append(pair)
        return [record.key for record in records if record.sensor not in self._calibrations]

    def _read_pair(self, record: Loaded) -> Floats:
        terms = self._calibrations[record.sensor].cohort.regression.terms
        pair = read_pairs(record.key, record.content.numbers, len(terms))
        pair[:, NUMBER] = record.number
        return pair

    def finish_loading(self) -> list[bytes]:
        """Bring stored calibrations up to their pairs, and drop histories that are turned off or have lost a record."""
        useless: list[bytes] = []
        for sensor, history in list(self.entries.items()):
            if loaded := self._loaded_pairs.pop(sensor, None):
                pairs = np.concatenate(loaded)
                history.keep_only(pairs[np.argsort(pairs[:, NUMBER])])
            calibration = self._calibrations[sensor]
            is_whole = history.leads_to(calibration.state, calibration.cohort.model)
            if is_whole and history.is_behind:
                self._relearn(sensor)
            if not (is_whole and self.length):
                useless += (key_for(kind, sensor, number) for kind, number in self.records_of(history))
                del self.entries[sensor]
        for sensor, loaded in self._loaded_pairs.items():
            useless += (key_for("pair", sensor, int(number)) for number in np.concatenate(loaded)[:, NUMBER])
        self._loaded_pairs = {}
        return useless
