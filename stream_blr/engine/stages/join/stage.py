"""Lets readings and references wait for each other, and says what becomes of each reference.

It takes the references out of a batch, and adds each pair just before the event that completes it.

- Either side may come first, and in any order, within `reference.wait` of the sensor's own time.
- A pair that comes after one for a later time is marked, and the history puts it in its place.
- When late readings change a pair, or show that it should not have been made, a revision says so.
- The first reference for a time stands, or with `history.pairs` the last. One that is never used is rejected.

A subclass says which readings go with a reference.
"""

from abc import abstractmethod
from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from itertools import islice

import numpy as np

from stream_blr.engine.batch import Batch, Notes
from stream_blr.engine.stages.join.output import JoinOutput, Terms
from stream_blr.engine.stages.join.table import JoinTable
from stream_blr.engine.stages.retractions import Retractions
from stream_blr.engine.state.calibrations import Calibrations, Unit
from stream_blr.engine.state.record_types import Period, Reference, TimelineHead
from stream_blr.engine.timelines.stage import PeriodStage, RowKeeping
from stream_blr.engine.timelines.table import PeriodSpan, Timeline
from stream_blr.engine.timelines.weighing import as_bytes_per_row
from stream_blr.events.flags import UNPAIRED, EngineFlag, Mark
from stream_blr.events.periods import Sites
from stream_blr.events.readings import Change, Readings, References, Source
from stream_blr.model.contract import Floats
from stream_blr.model.timing.limits import is_absurd_beside
from stream_blr.settings.schema import Settings

# Eviction goes on until the table takes no more than this share of its budget, so that it is seldom needed.
_SHARE_AFTER_EVICTION = 0.9
_NO_REFERENCE = Reference(0.0, 0.0, 0.0, Source("", 0, 0))


class Join(PeriodStage):
    _left_out: int = UNPAIRED  # the flags of the readings that get no row

    def __init__(
        self,
        timelines: JoinTable,
        keeping: RowKeeping,
        settings: Settings,
        calibrations: Calibrations,
        retractions: Retractions,
    ) -> None:
        section = settings.reference
        assert section
        super().__init__(timelines, keeping, settings, section.wait, section.max_pending_periods)
        self.timelines, self.grid, self._calibrations = timelines, timelines.grid, calibrations
        self._retractions = retractions
        self._served = Sites(section).placed
        self._may_revise = settings.history.pairs > 0
        # The intercept's term is 1 in every reading, so it is not kept.
        self._constant_terms = [1.0] if settings.model.intercept else []
        self._output = JoinOutput(Notes())

    @abstractmethod
    def _rows_for(self, readings: Readings, terms: Floats) -> Floats:
        """Return the rows that a period keeps of these readings, which have these terms."""

    @abstractmethod
    def _offer(self, timeline: Timeline, number: int) -> None:
        """Pair the waiting reference that has this number, if its readings are there."""

    def process(self, batch: Batch) -> Iterator[Batch]:
        readings, references = batch.readings, batch.references
        output = self._output = JoinOutput(batch.notes)
        layouts = map(readings.layouts.__getitem__, readings.layout.tolist())
        labels = zip(layouts, readings.serial.tolist(), readings.family.tolist(), readings.flags.tolist(), strict=True)
        arrivals, taken = self._arrivals(readings, self._rows(readings), labels), 0
        for position, sensor, reference in self._listed(references):
            before = int(readings.position.searchsorted(position))
            self._take(islice(arrivals, before - taken))
            taken, self._position = before, position
            self._take_reference(self._make_timeline(sensor), reference)
        self._take(arrivals)
        self._end_batch()
        yield replace(
            batch,
            readings=readings.with_flag(EngineFlag.LATE, output.late) if output.late else readings,
            references=references[:0],
            pairs=output.pairs(),
            revisions=output.revisions(),
        )

    def _rows(self, readings: Readings) -> list[bytes | None]:
        """Return each reading's row, or None if it is flagged so, or its sensor is one that no site serves."""
        is_taken = ~readings.flagged(self._left_out)
        if self._served and len(readings):
            sensors, places = readings.sensors
            is_taken &= np.array([sensor in self._served for sensor in sensors], np.bool_)[places]
        rows = np.empty(len(readings), object)
        for layout, own in readings.by_layout():
            own = own[is_taken[own]]
            taken = readings if len(own) == len(readings) else readings[own]
            terms = self._calibrations.regressions(layout.names).design(taken)
            kept = self._rows_for(taken, terms[:, len(self._constant_terms) :])
            rows[own] = np.fromiter(as_bytes_per_row(kept), object, len(own))
        listed: list[bytes | None] = rows.tolist()
        return listed

    def _listed(self, references: References) -> Iterator[tuple[float, str, Reference]]:
        times = self.timelines.pair_times(references.time).tolist()
        values = map(Reference, times, references.y.tolist(), references.y_variance.tolist(), references.sources())
        return zip(references.position.tolist(), references.sensor.tolist(), values, strict=True)

    # What becomes of a reading.

    def _timeline_for(self, sensor: str, place: int) -> Timeline:
        timeline = self._make_timeline(sensor)
        head, serial, family = timeline.head, self._readings.serial[place], self._readings.family[place]
        if serial is not None and head.serial not in (None, serial):
            self._forget_readings(timeline)
        if (serial or head.serial, family) != (head.serial, head.family):
            self._timelines.edit(sensor)
            head.serial, head.family = serial or head.serial, family
        return timeline

    def _accepts(self, timeline: Timeline, period: Period, place: int) -> bool:
        """Readings with other features than the period's are left out."""
        layout = self._readings.layouts[self._readings.layout.item(place)]
        if period.is_finished:
            self._flag_late(place)
        if layout != period.layout:
            # A lone reading does not fix a period's features, so that a wrong first one cannot spoil the period.
            if len(period.rows) > 8 * period.width or period.is_finished:
                return False
            self._timelines.keep_rows(period, 0)
            period.layout, period.held = layout, b""
        if not period.rows:
            period.site = self._readings.site[place]
        return True

    def _turn_away(self, timeline: Timeline | None, span: PeriodSpan, place: int) -> None:
        self._output.notes.outcomes["straggler"] += 1
        if timeline and timeline.is_past(span.start, span.end):
            self._flag_late(place)

    def _flag_late(self, place: int) -> None:
        """Have a reading predicted as if its period were not learned yet, unless it has a y to be learned."""
        if np.isnan(self._readings.y[place]):
            self._output.late.append(place)

    def has_learned(self, sensor: str, reading_time: float) -> bool:
        """Say whether the period of a reading at this time is learned already."""
        timeline, span = self._timelines.get(sensor), self._span(reading_time + self._shift)
        if timeline is None:
            return False
        period = timeline.periods.get(span.number)
        return bool(period and period.paired) or timeline.is_past(span.start, span.end)

    def units_at_stake(self, batch: Batch) -> Iterator[tuple[float, str, Unit]]:
        """List the units, other than those calibrated, whose earlier periods this batch may pair: where, and whose."""
        timelines, calibrations = self._timelines.entries, self._calibrations.entries
        for events in (batch.readings, batch.references):
            first_positions = events.position[events.sensors.firsts].tolist()
            for sensor, position in zip(events.sensors.values, first_positions, strict=True):
                if (timeline := timelines.get(sensor)) is None:
                    continue
                calibration, serial = calibrations.get(sensor), timeline.head.serial
                for layout in timeline.layouts:
                    if not (calibration and calibration.cohort.layout == layout and calibration.serial == serial):
                        yield position, sensor, Unit(layout, serial)

    # What becomes of a reference.

    def _take_reference(self, timeline: Timeline, reference: Reference) -> None:
        number, span = self.timelines.number_of(reference), self._span(reference.time)
        period = timeline.periods.get(span.number)
        paired = period.paired if period else []
        if known := timeline.references.get(number):
            if self._replaces(timeline, known, reference):
                self._timelines.add_reference(timeline, number, reference)
                self._output.notes.outcomes["revised"] += 1
        elif period and (known := next((each for each in paired if each.time == reference.time), None)):
            if self._replaces(timeline, known, reference):
                known.y, known.variance, known.source = reference.y, reference.variance, reference.source
                self._timelines.changed(timeline, period)
                self._output.revise(self._position, timeline.sensor, Change.NEW_Y, reference)
        elif self._is_for_the_history(timeline, span, reference):
            self._output.revise(self._position, timeline.sensor, Change.NEW_Y, reference)
        elif period is None and self._is_over(timeline, span):
            self._output.notes.outcomes["late"] += 1
            self._output.reject(self._position, timeline.sensor, "expired_period", reference)
        else:
            self._wait(timeline, number, reference)

    def _replaces(self, timeline: Timeline, known: Reference, reference: Reference) -> bool:
        """Say whether a second reference for one time takes the place of the first. If not, account for it."""
        if (known.y, known.variance) == (reference.y, reference.variance):
            self._output.notes.outcomes["repeated"] += 1
            return False
        if not self._may_revise:
            reason = "retracted" if self._retractions.covers_time(timeline.sensor, reference.time) else "revised"
            self._output.notes.outcomes[reason] += 1
            self._output.reject(self._position, timeline.sensor, reason, reference)
        return self._may_revise

    def _is_for_the_history(self, timeline: Timeline, span: PeriodSpan, reference: Reference) -> bool:
        """Say whether a reference's period is learned and let go, or is held by an imported calibration."""
        calibration = self._calibrations.get(timeline.sensor) if self._may_revise else None
        is_imported = calibration is not None and reference.time <= calibration.learned_until
        return is_imported or (span.number not in timeline.periods and timeline.is_past(span.start, span.end))

    def _wait(self, timeline: Timeline, number: int, reference: Reference) -> None:
        head = timeline.head
        self._timelines.add_reference(timeline, number, reference)
        if len(timeline.references) == 1 and not timeline.periods:
            self.timelines.start_from_references(timeline)
        self._offer(timeline, number)
        if len(timeline.references) > self._most_unfinished:
            first, last = (timeline.references[timeline.reference_numbers[end]] for end in (0, -1))
            is_last_further = head.current is not None and last.time - head.time > head.time - first.time
            self._give_up(timeline, timeline.reference_numbers[-1 if is_last_further else 0])

    def _pair(self, timeline: Timeline, period: Period, number: int, terms: Terms) -> Reference:
        """Make a pair of the waiting reference that has this number, which its period keeps from now on."""
        reference, head = self._timelines.take_reference(timeline, number), self._timelines.edit(timeline.sensor).head
        period.paired.append(reference)
        # A pair that is further back than this follows a wrong clock, or is older data that is sent afterwards.
        is_out_of_turn = head.last_paired is not None and 0 < head.last_paired - reference.time <= self._waiting_time
        if not is_out_of_turn:
            head.last_paired = reference.time
        flags = int(Mark.OUT_OF_TURN) if is_out_of_turn else 0
        self._output.pair(self._position, timeline, terms, copy(reference), flags)
        return reference

    @property
    def _waiting_time(self) -> float:
        return self._horizon + self._reach

    def _terms(self, period: Period, values: list[float]) -> Terms:
        assert period.layout
        return Terms(period.layout, self._constant_terms + values, period.site)

    def _withdraw(self, timeline: Timeline, period: Period, references: list[Reference]) -> None:
        """Take back some of a period's pairs. Their references wait again."""
        for reference in list(references):
            period.paired.remove(reference)
            reference.reading = None
            self._output.revise(self._position, timeline.sensor, Change.WITHDRAW, reference)
            self._timelines.add_reference(timeline, self.timelines.number_of(reference), reference)
        period.is_finished = False

    def _void(self, timeline: Timeline, period: Period) -> None:
        self._withdraw(timeline, period, period.paired)

    # What is given up.

    def _expire(self, timeline: Timeline, time: float) -> None:
        while timeline.references:
            number = timeline.reference_numbers[0]
            end = self._span(timeline.references[number].time).end
            if end + self._horizon >= time or is_absurd_beside(time, end):
                break
            self._give_up(timeline, number)
        super()._expire(timeline, time)

    def _let_go(self, timeline: Timeline, period: Period) -> None:
        super()._let_go(timeline, period)
        if not period.paired and period.is_complete:
            self._output.notes.outcomes["expired_period"] += 1

    def _give_up(self, timeline: Timeline, number: int) -> None:
        """Reject a reference that waits."""
        reference = self._timelines.take_reference(timeline, number)
        period = timeline.periods.get(self._span(reference.time).number)
        is_thin = period is not None and bool(period.digest) and not period.is_complete
        self._output.notes.outcomes["expired_reference"] += 1
        self._output.reject(
            self._position, timeline.sensor, "incomplete" if is_thin else "expired_reference", reference
        )

    def give_up_references(self, notes: Notes) -> None:
        """Reject the references that wait, since no more readings will come. One whose period is not over is left."""
        self._output, self._position = JoinOutput(notes), 0.0
        for timeline in self._timelines.entries.values():
            for number in list(timeline.reference_numbers):
                if self._span(timeline.references[number].time).number not in timeline.open:
                    self._give_up(timeline, number)

    def _free(self, timeline: Timeline) -> None:
        """A sensor that has learned keeps the times of its pairs, so that they are never learned again."""
        head = timeline.head
        if not head.past:
            self._timelines.remove(timeline.sensor)
            return
        head.current = head.latest = head.heard = None
        head.next_context = b""
        self._output.revise(self._position, timeline.sensor, Change.DEPARTURE, _NO_REFERENCE)

    def forget(self, sensor: str) -> None:
        """A sensor's references outlive a reset, since they are its site's."""
        if (timeline := self._timelines.get(sensor)) is None:
            return
        for period in list(timeline.periods.values()):
            self._timelines.drop(timeline, period)
        if timeline.references:
            timeline.head = TimelineHead()
            self.timelines.start_from_references(timeline)
        else:
            self._timelines.remove(sensor)

    def _forget_readings(self, timeline: Timeline) -> None:
        """Drop the periods of a unit that has been replaced."""
        for period in list(timeline.periods.values()):
            period.is_open = False
            self._let_go(timeline, period)
        timeline.head.current = timeline.head.latest = None
        timeline.head.next_context = b""

    def _make_timeline(self, sensor: str) -> Timeline:
        """Return the sensor's timeline, which is made if there is none. Past the budget, others are evicted first."""
        if self._timelines.state_bytes > self._budget:
            self._evict()
        return self._timelines.get(sensor) or self._timelines.add(sensor)

    def _evict(self) -> None:
        """Drop the timelines that have shown the least, so that a flood of names cannot push real sensors out."""

        def standing(timeline: Timeline) -> tuple[bool, int, str]:
            shown = len(timeline.periods) + len(timeline.references)
            return timeline.head.last_paired is not None, shown, timeline.sensor

        for timeline in sorted(self._timelines.entries.values(), key=standing):
            if self._timelines.state_bytes <= _SHARE_AFTER_EVICTION * self._budget:
                break
            for number in list(timeline.reference_numbers):
                self._give_up(timeline, number)
            self._forget_readings(timeline)
            self._timelines.remove(timeline.sensor)
