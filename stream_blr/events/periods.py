"""A reference's periods, and the sensors that its sites serve in each."""

import math
from dataclasses import replace
from datetime import date, datetime, timedelta, tzinfo
from itertools import chain

import numpy as np

from stream_blr.events.readings import Mask, Readings
from stream_blr.model.contract import Floats, Integers
from stream_blr.settings.fields import ReferenceSettings, parse_timezone


class PeriodGrid:
    """Numbers the periods. They line up with midnight in the reference's zone, in standard time."""

    def __init__(self, settings: ReferenceSettings) -> None:
        self.length = settings.period_seconds
        noon = datetime(2025, 1, 15, 12, tzinfo=parse_timezone(settings.timezone))
        standard = (noon.utcoffset() or timedelta()) - (noon.dst() or timedelta())
        offset = -standard.total_seconds() if settings.offset_seconds is None else settings.offset_seconds
        self.offset = offset % self.length

    def containing(self, time: Floats) -> Integers:
        # Half a microsecond, so that rounding never puts a boundary in the period before.
        return np.floor((time - self.offset + 5e-7) / self.length).astype(np.int64)

    def nearest(self, start: Floats) -> Integers:
        numbers: Integers = np.rint((start - self.offset) / self.length).astype(np.int64)
        return numbers

    def start(self, periods: Integers) -> Floats:
        return periods * self.length + self.offset


class Sites:
    """Without any in the settings, a reference serves the sensor of the same name."""

    def __init__(self, settings: ReferenceSettings) -> None:
        zone, self._length = parse_timezone(settings.timezone), settings.period_seconds
        self._sensors, self._spans = {}, {}
        for site, stays in (settings.sites or {}).items():
            self._sensors[site] = np.array([stay.sensor for stay in stays], object)
            spans = [(_moment(p.since, zone, -math.inf), _moment(p.until, zone, math.inf)) for p in stays]
            self._spans[site] = np.array(spans).reshape(-1, 2).T
        self.placed = set(chain(*self._sensors.values()))
        self.most_sensors = max([1, *map(len, self._sensors.values())])

    def _served(self, site: str, start: float) -> Mask:
        since, until = self._spans.get(site, _NO_STAYS)
        is_there: Mask = (since <= start) & (start + self._length <= until)
        return is_there

    def serve_any(self, sites: list[str], starts: Floats) -> list[bool]:
        return [not self._spans or True in self._served(*each) for each in zip(sites, starts.tolist(), strict=True)]

    def fan_out(self, references: Readings) -> Readings:
        """From one row for each site and period to one for each sensor and period."""
        if not self._spans or not len(references):
            return references
        pairs = zip(references.sensor.tolist(), references.time.tolist(), strict=True)
        sensors = [self._sensors[site][self._served(site, start)] for site, start in pairs]
        repeated = references[np.repeat(np.arange(len(references)), list(map(len, sensors)))]
        return replace(repeated, sensor=np.concatenate(sensors))


_NO_STAYS = np.zeros((2, 0))


def _moment(when: datetime | date | None, zone: tzinfo, default: float) -> float:
    if when is None:
        return default
    moment = when if isinstance(when, datetime) else datetime(when.year, when.month, when.day)
    return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()
