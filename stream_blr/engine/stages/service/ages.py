"""Gives each reading its days since service, by its own time. So a late reading gets those of its own cycle.

A reading from before any known service is marked as of the first cycle, and its days count from the sensor's first
reading. `engine/models.py` makes the two into terms of the model. The reading's x stays as it was sent.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stream_blr.engine.batch import Batch
from stream_blr.engine.stage import Stage
from stream_blr.engine.stages.service.table import Services, last_service
from stream_blr.engine.state.services import ServiceRecord
from stream_blr.events.flags import ONLY_PREDICTED, UNPLACED, Mark
from stream_blr.events.readings import Readings
from stream_blr.events.rows import Mask
from stream_blr.model.clock import LONGEST_GAP_SECONDS
from stream_blr.model.contract import Floats
from stream_blr.model.timing.limits import DAY

_NOTHING_KNOWN = ServiceRecord()


class ServiceAges(Stage):
    def __init__(self, services: Services, span_seconds: float) -> None:
        """A sensor without a calibration is forgotten once it has been silent for a whole span of fleet time."""
        self._services, self._span_seconds = services, span_seconds

    def process(self, batch: Batch) -> Iterator[Batch]:
        readings, start = batch.readings, -math.inf
        spans = np.maximum(readings.fleet_seconds, 0.0) // self._span_seconds
        reached = np.maximum.accumulate(np.append(self._services.span, spans))
        for row in np.flatnonzero(np.diff(reached)).tolist():
            position = readings.position.item(row)
            if earlier := batch.between(start, position):
                yield replace(earlier, readings=self._aged(earlier.readings))
            self._services.begin_span(int(spans[row]))
            start = position
        last = batch.between(start, math.inf)
        yield replace(last, readings=self._aged(last.readings))

    def _aged(self, readings: Readings) -> Readings:
        if not len(readings):
            return readings
        sensors, places = readings.sensors
        is_heard = np.bincount(places, ~readings.flagged(ONLY_PREDICTED)) > 0
        learns = np.bincount(places, readings.teaches) > 0
        records = list(map(self._record, sensors, is_heard.tolist(), learns.tolist()))

        # Nearly every reading follows its sensor's latest service. The others are looked up one by one.
        starts = np.array([record.times[-1] if record.times else math.nan for record in records])[places]
        for row in np.flatnonzero(~np.isnan(starts) & ~_is_in_reach(readings.time - starts, 0.0)).tolist():
            service = last_service(records[places[row]], readings.time.item(row))
            starts[row] = math.nan if service is None else service
        if (is_first_cycle := np.isnan(starts)).any():
            starts[is_first_cycle] = self._first_readings(readings, records, is_first_cycle)
            readings = readings.with_flag(Mark.FIRST_CYCLE, is_first_cycle)
        return readings.with_columns(days_since_service=(readings.time - starts) / DAY)

    def _record(self, sensor: str, is_heard: bool, learns: bool) -> ServiceRecord:
        """Return what is known of a sensor's services. Unless it `is_heard`, nothing changes."""
        services = self._services
        if is_heard:
            return services.hear(sensor, learns) or _NOTHING_KNOWN
        if imported := services.on_offer(sensor):
            return services.with_import(sensor, imported)
        return services.get(sensor) or _NOTHING_KNOWN

    def _first_readings(self, readings: Readings, records: list[ServiceRecord], is_first_cycle: Mask) -> Floats:
        """Return the time from which each of these readings counts its days.

        That is the time of its sensor's first reading, unless the two are a decade apart. Then one of the clocks was
        wrong, and a reading that the clock stage believes becomes the first.
        """
        places, times = readings.sensors.places[is_first_cycle], readings.time[is_first_cycle]
        firsts = np.array([record.first_reading for record in records], np.float64)[places]
        is_odd = ~_is_in_reach(times - firsts, -LONGEST_GAP_SECONDS)
        is_believed = ~readings.flagged(UNPLACED)[is_first_cycle]
        for row in np.flatnonzero(np.isin(places, places[is_odd])).tolist():
            record, time = records[places[row]], times.item(row)
            if record.first_reading is not None and abs(time - record.first_reading) <= LONGEST_GAP_SECONDS:
                firsts[row] = record.first_reading
                continue
            firsts[row] = time
            if is_believed[row] and record is not _NOTHING_KNOWN:
                self._services.edit(readings.sensors.values[places[row]]).first_reading = time
        return firsts


def _is_in_reach(seconds: Floats, least: float) -> Mask:
    """Say which spans of time are known, are at least so long, and are not absurd."""
    return (seconds >= least) & (seconds <= LONGEST_GAP_SECONDS)
