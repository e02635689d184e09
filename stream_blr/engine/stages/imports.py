"""Gives a sensor its imported calibration, when this partition first sees an event of it.

An import cannot know which partition its sensor is on. So every partition is offered all imports, and takes those
whose sensor turns up without a calibration. A reading that is only predicted takes none, and a second stage lets it
use a copy.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from stream_blr.engine.batch import Batch
from stream_blr.engine.happenings import Happening
from stream_blr.engine.stage import Stage
from stream_blr.engine.stages.retractions import Retractions
from stream_blr.engine.state.calibrations import Calibrations, Unit
from stream_blr.engine.state.cohort import Cohort
from stream_blr.engine.state.histories import Histories
from stream_blr.engine.state.keys import key_for
from stream_blr.engine.state.record_types import Imported
from stream_blr.engine.state.stored_numbers import read_state
from stream_blr.events.flags import ONLY_PREDICTED
from stream_blr.events.rows import Rows

_AHEAD_OF_THE_JOIN = 0.75  # of the way to the event before


def _first_positions(batch: Batch, sensors: set[str]) -> dict[str, float]:
    """Find each of these sensors' first event that is not only predicted."""
    firsts: dict[str, float] = {}
    for events in (batch.readings[~batch.readings.flagged(ONLY_PREDICTED)], batch.references):
        for sensor, position in zip(events.sensors.values, events.position[events.sensors.firsts], strict=True):
            if sensor in sensors:
                firsts[sensor] = min(position, firsts.get(sensor, position))
    return firsts


class Imports(Stage):
    def __init__(
        self,
        offered: Mapping[str, Imported],
        calibrations: Calibrations,
        histories: Histories,
        retractions: Retractions,
    ) -> None:
        self._offered = offered
        self._calibrations, self._histories, self._retractions = calibrations, histories, retractions

    def process(self, batch: Batch) -> Iterator[Batch]:
        if not self._takers(batch):
            yield batch
            return
        # An import takes room that an earlier event may need, so a part is no longer than is sure to fit the budget.
        done = 0
        while done < len(batch):
            count = max(1, self._calibrations.free_bytes // self._calibrations.largest_cost)
            for part in self._with_queries_apart(batch.part(done, count)):
                for sensor in (takers := self._takers(part)):
                    self.adopt(sensor, self._offered[sensor])
                if takers and batch.notes.is_audited:
                    self._tell_the_audit(part, takers)
                yield part
            done += count

    def _tell_the_audit(self, batch: Batch, takers: list[str]) -> None:
        for sensor, position in _first_positions(batch, set(takers)).items():
            # The join puts what an event settles just before it, and the import comes before that too.
            happening = Happening(position - _AHEAD_OF_THE_JOIN, sensor, "import")
            batch.notes.tell_the_audit(happening._replace(after=self._calibrations[sensor].frozen()))

    def _with_queries_apart(self, batch: Batch) -> Iterator[Batch]:
        """Cut a batch so that no import is taken ahead of its sensor's earlier readings that are only predicted."""
        takers, is_query = set(self._takers(batch)), batch.readings.flagged(ONLY_PREDICTED)
        if not is_query.any():
            return iter([batch])
        firsts = _first_positions(batch, takers)
        taking = Rows.of(len(firsts), sensor=list(firsts), position=list(firsts.values()))
        return batch.cut_where(taking, follow=[batch.readings[is_query]])

    def _takers(self, batch: Batch) -> list[str]:
        """List the batch's sensors that have an import on offer and no calibration."""
        if not self._offered:
            return []
        readings = batch.readings[~batch.readings.flagged(ONLY_PREDICTED)]
        sensors = dict.fromkeys([*readings.sensors.values, *batch.references.sensors.values])
        return [sensor for sensor in sensors if sensor in self._offered and sensor not in self._calibrations]

    def adopt(self, sensor: str, imported: Imported) -> None:
        """Take over a calibration with all that belongs to it, in place of any that the sensor has."""
        self._calibrations.adopt(sensor, imported)
        if imported.history:
            self._histories.adopt(sensor, imported.history)
        self._retractions.adopt(sensor, imported.retracted)


class ImportPreviews(Stage):
    """Predicts maintenance and queries from the import that their sensor has yet to take."""

    def __init__(self, offered: Mapping[str, Imported], calibrations: Calibrations) -> None:
        self._offered, self._calibrations = offered, calibrations

    def process(self, batch: Batch) -> Iterator[Batch]:
        if not self._offered:
            yield batch
            return
        readings, borrowed = batch.readings, dict[str, tuple[Cohort, int]]()
        state_rows = readings.state_row.copy()
        for row in np.flatnonzero(readings.flagged(ONLY_PREDICTED)).tolist():
            sensor = readings.sensor[row]
            if sensor not in self._offered or sensor in self._calibrations:
                continue
            record = self._offered[sensor].record
            unit = Unit(readings.layouts[readings.layout[row]], readings.serial[row])
            if unit.differs_from(Unit(record.layout, record.serial)):
                continue
            if sensor not in borrowed:
                cohort = self._calibrations.cohort(record.layout)
                state = read_state(key_for("sensor", sensor), record.state, cohort.regression)
                borrowed[sensor] = cohort, cohort.add(None, state)
            state_rows[row] = borrowed[sensor][1]
        yield replace(batch, readings=readings.with_columns(state_row=state_rows))
        for cohort, state_row in borrowed.values():
            cohort.release(state_row)
