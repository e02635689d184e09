"""Publishes each sensor's mean estimate over an hour or a day. There is one such stage for each of `output.periods`.

A mean is published whenever its period closes with other numbers than before, each time with a higher revision.
`engine/timelines` says when that is, and `model/timing/weights.py` how the readings are weighted.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stream_blr.engine.batch import Batch
from stream_blr.engine.results import IN_NO_MEAN
from stream_blr.engine.stages.clock.stage import lateness_seconds
from stream_blr.engine.stages.exceedance import Thresholds
from stream_blr.engine.stages.period_means.table import MeanTimelines
from stream_blr.engine.state.record_types import Period
from stream_blr.engine.timelines.stage import PeriodStage
from stream_blr.engine.timelines.table import TIMELINE_BYTES, PeriodSpan, Timeline
from stream_blr.engine.timelines.weighing import Weighing, as_bytes_per_row
from stream_blr.events.calendar import EARLIEST, LATEST, Calendar
from stream_blr.events.flags import UNAVERAGED, UNPLACED, EngineFlag, Mark, flag_names
from stream_blr.events.predictions import Predictions
from stream_blr.events.readings import Readings
from stream_blr.formats.times import to_datetimes
from stream_blr.model import period_means
from stream_blr.model.contract import Flag, Floats
from stream_blr.model.timing import period_rows, weights
from stream_blr.outputs.table import PERIOD_MEANS, PeriodMean
from stream_blr.settings.schema import MOST_HELD_PERIODS, Settings

# A mean has each flag of its readings, apart from those that say nothing of an estimate.
_UNINHERITED = Flag.OUTLIER | Flag.SUSPECT_TIME | Flag.REFUSED | EngineFlag.LATE
_INHERITED_FLAGS = sum(flag for flag in (*Flag, *EngineFlag) if not flag & _UNINHERITED)
_CHECK = int(Mark.CHECK)
_ROW_WIDTH = period_rows.VALUES + len(period_means.Values._fields)
_MOST_VOIDED_PERIODS = 512


class _Mean(NamedTuple):
    """A mean that is to be published, before its interval is worked out."""

    sensor: str
    start: float
    end: float
    flags: int
    revision: int
    summary: Floats


class PeriodMeans(PeriodStage):
    def __init__(self, period: str, settings: Settings) -> None:
        self._calendar, self._settings = Calendar(period, settings.output.timezone), settings
        timelines = MeanTimelines(self._calendar, settings.input, settings.output.coverage)
        self._weighing = Weighing(timelines, settings.input, has_coverage=False)
        super().__init__(timelines, self._weighing, settings, lateness_seconds(settings), MOST_HELD_PERIODS)
        self._thresholds = Thresholds(settings.output) if settings.output.thresholds else None
        # What the present batch has come to.
        self._means: list[_Mean] = []
        self._in_no_mean = 0

    def process(self, batch: Batch) -> Iterator[Batch]:
        predictions = _with_lapses(batch.predictions, batch.notes.lapses)
        self._take(self._arrivals(self._with_all_flags(predictions), self._rows(predictions), _labels(predictions)))
        self._end_batch()
        batch.notes.outcomes[IN_NO_MEAN] += self._in_no_mean
        self._in_no_mean = 0
        batch.notes.emit(PERIOD_MEANS, self._take_means())
        yield batch

    def publish_open(self) -> list[PeriodMean]:
        """Publish the open periods as they stand, as at the end of a file. Those that are not over stay open."""
        for timeline in self._timelines.entries.values():
            latest = timeline.head.latest or 0
            while over := [number for number in timeline.open if number < latest]:
                self._close(timeline, timeline.periods[min(over)])
            for period in map(timeline.periods.__getitem__, sorted(timeline.open)):
                self._publish(timeline, period, self._weighing.summary(period), EngineFlag.INCOMPLETE)
                period.digest = 0  # It is published once more when it closes, even with the same numbers.
                self._timelines.changed(timeline, period)
        self._means.sort(key=lambda mean: (mean.start, mean.sensor))
        return self._take_means()

    @staticmethod
    def _with_all_flags(predictions: Predictions[Readings]) -> Readings:
        return predictions.steps.with_columns(flags=predictions.estimates.flags)

    def _rows(self, predictions: Predictions[Readings]) -> list[bytes | None]:
        """Return each prediction's row, or None if it has no estimate or belongs to no period."""
        readings, values = predictions.steps, period_means.values_of(predictions.estimates, self._calendar.length)
        kind = self._weighing.kinds(readings)
        # Some, such as a stuck sensor's, give their flags and no value.
        has_no_value = predictions.flagged(UNAVERAGED) | ~np.isfinite(values).all(axis=1)
        kind[has_no_value], values[has_no_value] = period_rows.NO_VALUE, 0.0
        rows: list[bytes | None] = [*as_bytes_per_row(period_rows.new_rows(readings.time, kind, values))]

        is_left_out = np.isnan(predictions.estimates.mean) & ~predictions.flagged(Mark.LAPSE)
        is_left_out |= predictions.flagged(UNPLACED)
        is_left_out |= (readings.time <= EARLIEST) | (readings.time >= LATEST)
        for place in np.flatnonzero(is_left_out).tolist():
            rows[place] = None
        return rows

    def _timeline_for(self, sensor: str, place: int) -> Timeline | None:
        timeline = self._timelines.get(sensor)
        if timeline is None and self._timelines.state_bytes + TIMELINE_BYTES <= self._budget:
            return self._timelines.add(sensor)
        return timeline

    def _accepts(self, timeline: Timeline, period: Period, place: int) -> bool:
        flags = self._readings.flags.item(place)
        if not flags & _CHECK:  # What is notable about a check says nothing of the mean.
            period.flags |= flags & _INHERITED_FLAGS
        return True

    def _turn_away(self, timeline: Timeline | None, span: PeriodSpan, place: int) -> None:
        self._in_no_mean += 1

    def _take_in(self, timeline: Timeline, period: Period) -> None:
        period.is_finished = True
        for changed, summary in self._weighing.changes(timeline, period):
            self._publish(timeline, changed, summary)

    def _void(self, timeline: Timeline, period: Period) -> None:
        """A published mean cannot be taken back, but the period's true mean can come with a higher revision."""
        revisions = timeline.head.revisions
        if period.revision:
            revisions[period.number] = period.revision
        if len(revisions) > _MOST_VOIDED_PERIODS:
            del revisions[next(iter(revisions))]

    def _publish(self, timeline: Timeline, period: Period, summary: Floats, more_flags: int = 0) -> None:
        # A period that has lost its held value has nothing to tell, unless it has been published with it.
        if period.rows or period.held or period.revision:
            summary = summary if period.width == _ROW_WIDTH else np.zeros(weights.COVERAGE_WIDTH + _ROW_WIDTH)
            flags = (period.flags if period.rows else period.held_flags) | more_flags
            if period.held and not summary[weights.COVERAGE_WIDTH + period_rows.READINGS]:
                flags |= period.held_flags  # The held value is all that the mean is made of.
            self._means.append(_Mean(timeline.sensor, period.start, period.end, flags, period.revision, summary))
            period.revision += 1

    def _take_means(self) -> list[PeriodMean]:
        """Work out the intervals of the means that are to be published, all at once."""
        if not self._means:
            return []
        sensors, starts, ends, flags, revisions, summaries = zip(*self._means, strict=True)
        self._means = []
        start, end, output = np.array(starts), np.array(ends), self._settings.output
        found, tail_weights = period_means.summarise(np.array(summaries), end - start, output.coverage)
        clipped = {name: getattr(found, name).clip(*output.limits) for name in ("mean", "lower", "upper")}
        numbers = (column.tolist() for column in found._replace(readings=found.readings.astype(int), **clipped))
        fields = zip(to_datetimes(start), to_datetimes(end), *numbers, map(flag_names, flags), strict=True)
        model, name = self._settings.kafka.group_id, self._calendar.name
        means = [PeriodMean(model, sensor, name, *values) for sensor, values in zip(sensors, fields, strict=True)]
        for mean, revision in zip(means, revisions, strict=True):
            mean.revision = revision
        if self._thresholds:
            lists = self._thresholds.exceedance(found.mean, found.std, *tail_weights)
            for mean, exceedance in zip(means, lists, strict=True):
                mean.exceedance = exceedance
        return means


def _with_lapses(predictions: Predictions[Readings], lapses: list[Readings]) -> Predictions[Readings]:
    """Put the lapses in their places among the predictions."""
    if not lapses:
        return predictions
    blank = Predictions.blank(Readings.joined(lapses))
    blank.estimates.flags[:] = blank.steps.flags
    joined = Predictions.joined([Predictions(predictions.steps, predictions.estimates), blank])
    return joined[np.argsort(joined.steps.position, kind="stable")]


def _labels(predictions: Predictions[Readings]) -> list[int]:
    flags: list[int] = (predictions.estimates.flags & ~int(_UNINHERITED)).tolist()
    return flags
