"""Keeps the stretches of time whose references a user has taken back, so that none of them is learned again.

A reading in such a stretch is still predicted, and is flagged `retracted`. That comes before admission, since such a
reading needs no room for a calibration. Pairs and revisions in it are dropped by a second stage, after the join,
which rejects their references.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stream_blr.engine.batch import Batch
from stream_blr.engine.stage import Stage
from stream_blr.engine.state.calibrations import Calibrations
from stream_blr.engine.state.histories import Histories
from stream_blr.engine.state.record_types import Retracted
from stream_blr.engine.state.table import RecordKind, Table
from stream_blr.engine.unused_references import reject_pairs
from stream_blr.errors import Failure
from stream_blr.events.flags import EngineFlag
from stream_blr.events.periods import Span, merged
from stream_blr.events.readings import Change
from stream_blr.events.rows import Mask, Rows
from stream_blr.formats.times import to_iso


class Retractions(Stage):
    def __init__(self, calibrations: Calibrations, histories: Histories) -> None:
        self._retracted = Table[Retracted](RecordKind("retracted", Retracted, size=200))
        self.tables = [self._retracted]
        self._calibrations, self._histories = calibrations, histories

    def process(self, batch: Batch) -> Iterator[Batch]:
        if (is_retracted := self.covers(batch.readings)).any():
            batch = replace(batch, readings=batch.readings.with_flag(EngineFlag.RETRACTED, is_retracted))
        yield batch

    def covers(self, rows: Rows) -> Mask:
        """Say which rows have a y in a stretch that is taken back."""
        is_retracted = np.zeros(len(rows), np.bool_)
        if not self._retracted.entries:
            return is_retracted
        sensors, places = rows.sensors
        has_spans = np.array([sensor in self._retracted for sensor in sensors], np.bool_)[places]
        for row in np.flatnonzero(has_spans & ~np.isnan(rows.y)).tolist():
            is_retracted[row] = self.covers_time(rows.sensor[row], rows.time[row])
        return is_retracted

    def covers_time(self, sensor: str, time: float) -> bool:
        return any(start <= time < end for start, end in self._spans(sensor))

    def _spans(self, sensor: str) -> list[Span]:
        return self._retracted[sensor].spans if sensor in self._retracted else []

    def _add(self, sensor: str, spans: list[Span]) -> None:
        self._retracted.put(sensor, Retracted(merged([*self._spans(sensor), *spans])))

    def retract(self, sensor: str, span: Span) -> int:
        """Take back a stretch of time, and return how many pairs were unlearned.

        Raise Failure, and change nothing, if it holds pairs that the history no longer reaches.
        """
        since, until = span
        if any(start <= since and until <= end for start, end in self._spans(sensor)):
            return 0
        if since <= self._histories.last_fixed_time(sensor, before=until):
            reach = to_iso(self._histories.last_fixed_time(sensor))
            raise Failure(
                f"the history of {sensor!r} holds only its pairs after {reach}, and the range starts at or "
                f"before that (history.pairs is {self._histories.revisable_pairs}). "
                "Start it later, or reset the sensor."
            )
        self._add(sensor, [span])
        count = self._histories.unlearn(sensor, span)
        if count and not self._calibrations[sensor].pairs and not self._calibrations.has_ageing_start(sensor):
            self._calibrations.remove(sensor)
        return count

    def adopt(self, sensor: str, imported_spans: list[Span]) -> None:
        """Apply this deployment's retractions to a calibration that has just been imported, and keep its own too."""
        for span in self._spans(sensor):
            self._histories.unlearn(sensor, span)
        if imported_spans:
            self._add(sensor, imported_spans)


class RetractedPairs(Stage):
    def __init__(self, retractions: Retractions) -> None:
        self._retractions = retractions

    def process(self, batch: Batch) -> Iterator[Batch]:
        pairs, revisions = batch.pairs, batch.revisions
        if (is_retracted := self._retractions.covers(pairs)).any():
            reject_pairs(batch.notes, pairs[is_retracted], "retracted")
            batch = replace(batch, pairs=pairs[~is_retracted])
        # The other changes bring no reference, and find no pair to change in such a stretch.
        brings_reference = (revisions.change == Change.NEW_Y) | (revisions.change == Change.INSERT)
        if (is_retracted := self._retractions.covers(revisions) & brings_reference).any():
            reject_pairs(batch.notes, revisions[is_retracted], "retracted")
            batch = replace(batch, revisions=revisions[~is_retracted])
        yield batch
