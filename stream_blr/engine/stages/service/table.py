"""Each sensor's latest services. They may come in any order, and any number of times.

Every sensor has an entry from its first reading, since its terms are needed before it has a calibration. Names cost
nothing to send, so those without a calibration must fit the budget, and are dropped once they have long been silent.
"""

from bisect import bisect_right, insort
from collections.abc import Container, Mapping

import numpy as np

from stream_blr.engine.state.record_types import Imported
from stream_blr.engine.state.services import MOST_SERVICES, ServiceRecord
from stream_blr.engine.state.table import RecordKind, Table
from stream_blr.model.clock import LONGEST_GAP_SECONDS
from stream_blr.model.timing.limits import LATENESS_SECONDS
from stream_blr.settings.schema import Settings

SERVICE_BYTES = 400


def last_service(record: ServiceRecord, time: float) -> float | None:
    """Return the last service up to a time, if there is one. One that lies a decade back had a wrong clock."""
    count = bisect_right(record.times, time)
    if count and time - record.times[count - 1] <= LONGEST_GAP_SECONDS:
        return record.times[count - 1]
    return None


class Services(Table[ServiceRecord]):
    def __init__(self, settings: Settings, calibrated: Container[str], offered: Mapping[str, Imported]) -> None:
        super().__init__(RecordKind("service", ServiceRecord, SERVICE_BYTES))
        self.span = 0  # the number of the present span of fleet time
        self._budget = settings.checkpoint.max_state_bytes
        self._calibrated, self._offered = calibrated, offered

    def finish_loading(self) -> list[bytes]:
        self.span = max((record.heard for record in self.entries.values()), default=0)
        return []

    def on_offer(self, sensor: str) -> ServiceRecord | None:
        """Return the services of an import that the sensor has yet to take."""
        is_waiting = sensor in self._offered and sensor not in self._calibrated
        return self._offered[sensor].services if is_waiting else None

    def hear(self, sensor: str, learns: bool) -> ServiceRecord | None:
        """Note that a sensor is still there, and return its entry. Return None if there is no room for a new one."""
        record = self.get(sensor)
        if record is None:
            # Sensors that learn have a budget of their own, and still pass.
            has_room = self.state_bytes + SERVICE_BYTES <= self._budget
            if not (has_room or learns or sensor in self._calibrated or sensor in self._offered):
                return None
            record = self.put(sensor, ServiceRecord(heard=self.span))
        if record.heard != self.span:
            self.edit(sensor).heard = self.span
        return record

    def adopt(self, sensor: str, imported: ServiceRecord) -> None:
        """Add an import's services to any that the sensor has. Its first cycle is the one that was learned."""
        self.put(sensor, self.with_import(sensor, imported))

    def with_import(self, sensor: str, imported: ServiceRecord) -> ServiceRecord:
        """Return the entry that `adopt` would make."""
        own = self.get(sensor) or ServiceRecord()
        first_reading = own.first_reading if imported.first_reading is None else imported.first_reading
        return ServiceRecord(sorted({*own.times, *imported.times})[-MOST_SERVICES:], first_reading, self.span)

    def add(self, sensor: str, time: float) -> bool:
        """Note a service of a sensor that has an entry, and say whether it is news."""
        if time in self[sensor].times:
            return False
        times = self.edit(sensor).times
        insort(times, time)
        if len(times) > MOST_SERVICES:
            # The oldest goes if no late reading can need it. Otherwise the shortest cycle does, so that a mode which
            # stays on for many readings cannot push out the service before it.
            is_oldest_needed = time - times[1] <= LATENESS_SECONDS
            del times[int(np.diff(times).argmin()) if is_oldest_needed else 0]
        return True

    def begin_span(self, span: int) -> None:
        """Go on to another span of fleet time, and drop the uncalibrated sensors that were silent for a whole one."""
        self.span = span
        for sensor in [sensor for sensor, record in self.entries.items() if record.heard < span - 1]:
            if sensor not in self._calibrated:
                self.remove(sensor)
