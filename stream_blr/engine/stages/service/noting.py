"""Takes in the events that tell of a service, and takes those without a reading out of the batch.

A service counts for the readings that come after it and are not stamped before it, including the one that it brings.
What has been predicted or learned before it came is not done again. A part ends before each service, which are rare.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stream_blr.engine.batch import Batch
from stream_blr.engine.happenings import Happening
from stream_blr.engine.results import SERVICE
from stream_blr.engine.stage import Stage
from stream_blr.engine.stages.service.table import Services
from stream_blr.engine.state.calibrations import Calibrations
from stream_blr.engine.state.record_types import Imported
from stream_blr.errors import Unusable
from stream_blr.events.flags import ONLY_PREDICTED, Mark
from stream_blr.model.compiled_model import expect_a_leap

_STATE_FULL = Unusable("state_full", "a new sensor's service would take the partition past checkpoint.max_state_bytes")


class Servicing(Stage):
    def __init__(self, services: Services, calibrations: Calibrations) -> None:
        self.tables = [services]
        self._services, self._calibrations = services, calibrations

    def process(self, batch: Batch) -> Iterator[Batch]:
        readings, start = batch.readings, -math.inf
        is_reading = ~readings.flagged(Mark.NO_READING | Mark.LAPSE)
        rest = replace(batch, readings=readings[~readings.flagged(Mark.NO_READING)])
        for row in np.flatnonzero(readings.flagged(Mark.SERVICED)).tolist():
            position = readings.position.item(row)
            if earlier := rest.between(start, position):
                yield from self._with_imports(earlier)
            start = position
            if self._note(readings.sensor[row], readings.time.item(row), bool(readings.teaches[row])):
                batch.notes.outcomes[SERVICE] += not is_reading[row]
                if batch.notes.is_audited:
                    time = readings.time.item(row)
                    batch.notes.tell_the_audit(Happening(position, readings.sensor[row], "service", time=time))
            else:
                batch.notes.reject(readings[row : row + 1], [_STATE_FULL])
                start = math.nextafter(position, math.inf)
        if last := rest.between(start, math.inf):
            yield from self._with_imports(last)

    def _note(self, sensor: str, time: float, learns: bool) -> bool:
        """Note one service. Return False if there is no room for it."""
        if self._services.hear(sensor, learns) is None:
            return False
        if self._services.add(sensor, time) and (calibration := self._calibrations.get(sensor)):
            # The service accounts for any jump, even one that the model has not learned to expect.
            expect_a_leap(calibration.cohort.activities[calibration.row])
            self._calibrations.mark("watch", sensor)
        return True

    def _with_imports(self, batch: Batch) -> Iterator[Batch]:
        """Give the sensors that are about to take an import its services."""
        readings = batch.readings[~batch.readings.flagged(ONLY_PREDICTED)]
        for sensor in (*readings.sensors.values, *batch.references.sensors.values):
            if imported := self._services.on_offer(sensor):
                self._services.adopt(sensor, imported)
        yield batch

    def adopt(self, sensor: str, imported: Imported) -> None:
        """Take over the services of a calibration that has just been imported."""
        if imported.services:
            self._services.adopt(sensor, imported.services)
