"""Pairs a reference for a period with the mean over time of each of the model's terms in that period.

A period is paired once it has closed, if its readings cover `reference.min_share` of what they usually cover. With
`input.hold` the user has said what a reading covers, and the share is of the whole period.
"""

from stream_blr.engine.stages.join.format_2 import JoinTimelines
from stream_blr.engine.stages.join.stage import Join
from stream_blr.engine.stages.retractions import Retractions
from stream_blr.engine.state.calibrations import Calibrations
from stream_blr.engine.state.record_types import Period
from stream_blr.engine.timelines.table import Timeline
from stream_blr.engine.timelines.weighing import Weighing, mean_values
from stream_blr.events.readings import Change, Readings
from stream_blr.model.contract import Floats
from stream_blr.model.timing import period_rows, weights
from stream_blr.settings.schema import Settings

# Three readings of four are three quarters of a period, even if their stamps are a little uneven.
_SLACK = 0.98


class PeriodJoin(Join):
    def __init__(self, settings: Settings, calibrations: Calibrations, retractions: Retractions) -> None:
        assert settings.reference
        timelines = JoinTimelines(settings)
        self._weighing = Weighing(timelines, settings.input, has_coverage=not settings.input.reading_hold)
        super().__init__(timelines, self._weighing, settings, calibrations, retractions)
        self._min_share, self._is_held = settings.reference.min_share, bool(settings.input.reading_hold)

    def _rows_for(self, readings: Readings, terms: Floats) -> Floats:
        return period_rows.new_rows(readings.time, self._weighing.kinds(readings), terms)

    def _take_in(self, timeline: Timeline, period: Period) -> None:
        for changed, summary in self._weighing.changes(timeline, period):
            completeness, usual = summary.item(weights.COMPLETENESS), summary.item(weights.USUAL_COMPLETENESS)
            full = 1.0 if self._is_held else _SLACK * usual
            changed.is_complete = completeness > 0 and completeness >= self._min_share * full
            if not changed.is_complete:
                self._output.notes.outcomes["incomplete"] += not changed.digest
                self._withdraw(timeline, changed, changed.paired)
            elif changed.paired:
                terms = self._terms(changed, mean_values(summary).tolist())
                self._output.revise(self._position, timeline.sensor, Change.NEW_X, changed.paired[0], terms)
            elif changed.number in timeline.references:
                self._pair_period(timeline, changed, summary)
        if period.number in timeline.references:  # It came while late readings, which changed nothing, held it open.
            self._offer(timeline, period.number)

    def _offer(self, timeline: Timeline, number: int) -> None:
        period = timeline.periods.get(number)
        if period and period.is_complete and not period.is_open:
            self._pair_period(timeline, period, self._weighing.summary(period))
            self._timelines.changed(timeline, period)

    def _pair_period(self, timeline: Timeline, period: Period, summary: Floats) -> None:
        self._pair(timeline, period, period.number, self._terms(period, mean_values(summary).tolist()))
        period.is_finished = True
