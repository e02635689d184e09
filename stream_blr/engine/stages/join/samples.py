"""Pairs a spot sample with the reading nearest to its time, if there is one within the length of a period.

A sample may come weeks later, so the readings are kept: their time and the model's terms, in rows, period by period.
A period keeps at most one for each sixtieth of it, the one nearest to that mark. For an hour those are the whole
minutes, in which labs give their times. The reading nearest to a sample that is already known is kept as well.

A lapse has a row too. A sample that follows one gets no pair, unless a reading is nearer to it than the lapse is.
"""

import numpy as np

from stream_blr.engine.stages.join.format_2 import JoinTimelines
from stream_blr.engine.stages.join.output import Terms
from stream_blr.engine.stages.join.stage import Join
from stream_blr.engine.stages.join.table import JoinTable
from stream_blr.engine.stages.lapses import LAPSED
from stream_blr.engine.stages.retractions import Retractions
from stream_blr.engine.state.calibrations import Calibrations
from stream_blr.engine.state.record_types import Period, Reference
from stream_blr.engine.timelines.table import Timeline, rows_of
from stream_blr.events.flags import UNPAIRED, Mark
from stream_blr.events.readings import Change, Readings
from stream_blr.model.contract import Floats
from stream_blr.settings.schema import Settings

MARKS_PER_PERIOD = 60
_TIME, _TERMS = 0, 1  # the columns of a row


class _Thinning:
    """The `RowKeeping` for spot samples. It cannot tell where a reading is missing, and no period is ever loose."""

    tidy_every = MARKS_PER_PERIOD

    def __init__(self, timelines: JoinTable) -> None:
        self._timelines = timelines

    def tidy(self, timeline: Timeline, period: Period) -> None:
        if len(period.rows) == period.tidy_bytes:
            return
        rows = _in_order(period)
        if len(rows) > MARKS_PER_PERIOD:
            waiting = map(timeline.references.__getitem__, self._timelines.samples_near(timeline, period))
            rows = rows[_needed(rows[:, _TIME], period, [each.time for each in (*waiting, *period.paired)])]
        self._keep(period, rows)

    def drop_readings_from(self, period: Period, time: float) -> None:
        rows = _in_order(period)
        self._keep(period, rows[rows[:, _TIME] < time])

    def _keep(self, period: Period, rows: Floats) -> None:
        period.rows[:] = rows.tobytes()
        self._timelines.keep_rows(period, len(rows))

    def lapse_row(self, time: float, width: int) -> bytes:
        return np.array([time, *[LAPSED] * (width - _TERMS)], "<f8").tobytes()

    def squeeze(self, period: Period) -> None:
        pass

    def is_filled(self, period: Period) -> bool:
        return False


class SampleJoin(Join):
    _left_out = UNPAIRED | Mark.CHECK  # A sample is of the process, and a check measures something else.

    def __init__(self, settings: Settings, calibrations: Calibrations, retractions: Retractions) -> None:
        timelines = JoinTimelines(settings)
        super().__init__(timelines, _Thinning(timelines), settings, calibrations, retractions)

    def _rows_for(self, readings: Readings, terms: Floats) -> Floats:
        return np.column_stack([readings.time, terms])

    def _neighbours(self, timeline: Timeline, number: int) -> list[Period]:
        return list(filter(None, map(timeline.periods.get, (number - 1, number, number + 1))))

    def _take_in(self, timeline: Timeline, period: Period) -> None:
        self._keeping.tidy(timeline, period)
        period.is_complete = True
        for neighbour in self._neighbours(timeline, period.number):
            for sample in list(neighbour.paired):
                self._pair_again(timeline, neighbour, sample)
        for number in self.timelines.samples_near(timeline, period):
            self._offer(timeline, number)

    def _offer(self, timeline: Timeline, number: int) -> None:
        sample, latest = timeline.references[number], timeline.head.latest
        span = self._span(sample.time)
        period = timeline.periods.get(span.number)
        # As with any reference, no reading is predicted from a sample of its own period.
        deciding = timeline.periods.get(min(span.number, latest)) if latest is not None else None
        if latest is None or (deciding and deciding.is_open):
            return
        if (nearest := self._nearest(timeline, sample)) and not _is_lapse(nearest[1]):
            sample.reading, terms = nearest
            period = period or self._timelines.begin(timeline, span)
            self._pair(timeline, period, number, terms)
            self._timelines.changed(timeline, period)

    def _pair_again(self, timeline: Timeline, period: Period, sample: Reference) -> None:
        """Revise a sample's pair if a nearer reading has come, and take it back if a nearer lapse has."""
        if (nearest := self._nearest(timeline, sample)) and sample.reading is not None:
            time, terms = nearest
            if (abs(time - sample.time), time) < (abs(sample.reading - sample.time), sample.reading):
                if _is_lapse(terms):
                    self._withdraw(timeline, period, [sample])
                else:
                    sample.reading = time
                    self._output.revise(self._position, timeline.sensor, Change.NEW_X, sample, terms)
                self._timelines.changed(timeline, period)

    def _nearest(self, timeline: Timeline, sample: Reference) -> tuple[float, Terms] | None:
        """Return the time and the terms of the row nearest to a sample, or of the earlier one of two.

        A lapse says nothing of the time before it, so one that follows the sample is passed over.
        """
        candidates = []
        for period in self._neighbours(timeline, self._span(sample.time).number):
            if not period.rows:
                continue
            rows = rows_of(period)
            if len(rows := rows[(rows[:, -1] != LAPSED) | (rows[:, _TIME] <= sample.time)]):
                distances = np.abs(rows[:, _TIME] - sample.time)
                row = min(rows[distances == distances.min()].tolist())
                candidates.append((float(distances.min()), row, period.number))
        if not candidates:
            return None
        distance, row, number = min(candidates)
        if distance > self.grid.length:
            return None
        return row[_TIME], self._terms(timeline.periods[number], row[_TERMS:])


def _is_lapse(terms: Terms) -> bool:
    return terms.values[-1] == LAPSED


def _in_order(period: Period) -> Floats:
    """Return a sorted copy of a period's rows. Of equal stamps, the same one comes first in any order of arrival."""
    rows = rows_of(period)
    return rows[np.lexsort(rows.T[::-1])]


def _needed(times: Floats, period: Period, sample_times: list[float]) -> list[int]:
    """Return the places, among sorted times, of those that are nearest to a mark of the period or to a sample."""
    wanted = np.append(np.linspace(period.start, period.end, MARKS_PER_PERIOD + 1), sample_times)
    later = np.minimum(times.searchsorted(wanted), len(times) - 1)
    earlier = times.searchsorted(times[np.maximum(later - 1, 0)])
    is_later_nearer = np.abs(times[later] - wanted) < np.abs(times[earlier] - wanted)
    places: list[int] = np.unique(np.where(is_later_nearer, later, earlier)).tolist()
    return places
