"""Documents to references, one for each sensor that the site serves."""

import math
from datetime import date, datetime, timedelta, tzinfo

from stream_blr.errors import Unusable
from stream_blr.events.decoder import Decoder
from stream_blr.events.types import Event, Reference, Source
from stream_blr.events.values import read_number
from stream_blr.formats.json import Document, getter
from stream_blr.settings.fields import ReferenceSettings, parse_timezone

# Admits a stamp of 00:59 for an hour, and local midnight on either side of a clock change for a day.
_STAMP_TOLERANCE = 0.05
_LARGEST_UNCERTAINTY = 1e50


class PeriodGrid:
    """Numbers the periods. They line up with midnight in the reference's zone, in standard time."""

    def __init__(self, settings: ReferenceSettings) -> None:
        self.length = settings.period_seconds
        noon = datetime(2025, 1, 15, 12, tzinfo=parse_timezone(settings.timezone))
        standard = (noon.utcoffset() or timedelta()) - (noon.dst() or timedelta())
        offset = -standard.total_seconds() if settings.offset_seconds is None else settings.offset_seconds
        self.offset = offset % self.length

    def containing(self, time: float) -> int:
        # Half a microsecond, so that rounding never puts a boundary in the period before.
        return math.floor((time - self.offset + 5e-7) / self.length)

    def nearest(self, start: float) -> int:
        return round((start - self.offset) / self.length)

    def start(self, period: int) -> float:
        return period * self.length + self.offset


def _moment(when: datetime | date | None, zone: tzinfo, default: float) -> float:
    if when is None:
        return default
    moment = when if isinstance(when, datetime) else datetime(when.year, when.month, when.day)
    return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()


class ReferenceDecoder(Decoder):
    def __init__(self, settings: ReferenceSettings) -> None:
        super().__init__(settings, "reference", settings.site, "site")
        self._grid = PeriodGrid(settings)
        self._stamp_delay = settings.period_seconds if settings.stamp == "end" else 0.0
        self._uncertainty_field = settings.uncertainty or ""
        self._get_uncertainty = getter(self._uncertainty_field)
        zone = parse_timezone(settings.timezone)
        self._stays = {
            site: [(p.sensor, _moment(p.since, zone, -math.inf), _moment(p.until, zone, math.inf)) for p in stays]
            for site, stays in (settings.sites or {}).items()
        }

    def _add(
        self, events: list[Event], document: Document, name: str, time: float, source: Source, original: bytes
    ) -> bool:
        y = self._y(document)
        if y is None:
            return False
        start = self._grid.start(self._grid.nearest(time - self._stamp_delay))
        if abs(time - self._stamp_delay - start) > _STAMP_TOLERANCE * self._grid.length:
            message = "the time is not on a period's boundary: check reference.period_seconds and offset_seconds"
            raise Unusable("misaligned_reference", message)
        variance = self._uncertainty(document) ** 2
        sensors = [name]
        if self._stays:
            end = start + self._grid.length
            stays = self._stays.get(name, ())
            sensors = [sensor for sensor, since, until in stays if since <= start and end <= until]
        events.extend(Reference(sensor, start, y, variance) for sensor in sensors)
        return bool(sensors)

    def _uncertainty(self, document: Document) -> float:
        if not (field := self._uncertainty_field):
            return 0.0
        uncertainty = read_number(self._get_uncertainty(document), field, self._missing, _LARGEST_UNCERTAINTY)
        if uncertainty is None:
            raise Unusable("missing_field", f"the field {field!r} is missing")
        if uncertainty < 0:
            raise Unusable("bad_value", f"the field {field!r} is negative")
        return uncertainty
