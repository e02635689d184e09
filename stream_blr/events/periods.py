"""A reference's periods, and the sensors that its sites serve in each.

A reference measures means over periods of one fixed length, which are known here by their numbers. A period includes
its start and not its end. A site serves a sensor in a period only if the sensor stands there for all of it.
A spot sample keeps its own time, and serves the sensors that stand there at that instant.
"""

import math
import unicodedata
from datetime import date, datetime, timedelta, tzinfo

import numpy as np

from stream_blr.events.readings import References
from stream_blr.events.rows import Mask, Objects
from stream_blr.model.contract import Floats, Integers
from stream_blr.settings.fields import ReferenceSettings, parse_timezone

# A reading that is stamped at the end of its time belongs to what came just before.
STAMP_LEADS = {"instant": 0.0, "end": 1e-5}
# Half a microsecond, so that rounding never puts a boundary in the period before.
NUDGE = 5e-7
_NO_STAYS = np.zeros((2, 0))

Span = tuple[float, float]  # from one time up to another


def merged(spans: list[Span]) -> list[Span]:
    """Put spans in order, and make one of those that touch."""
    result: list[Span] = []
    for start, end in sorted(spans):
        if result and start <= result[-1][1]:
            result[-1] = result[-1][0], max(end, result[-1][1])
        else:
            result.append((start, end))
    return result


class PeriodGrid:
    """Numbers the periods. They line up with midnight in the reference's zone, in standard time."""

    def __init__(self, settings: ReferenceSettings, reading_stamp: str = "instant") -> None:
        self.length = settings.period_seconds
        self.has_spot_samples = settings.stamp == "instant"
        self._lead = STAMP_LEADS[reading_stamp]
        offset = settings.offset_seconds
        if offset is None:
            offset = -_standard_offset(parse_timezone(settings.timezone))
        self.offset = offset % self.length  # the start of period 0

    def containing(self, time: Floats) -> Integers:
        """Return the period that each time lies in."""
        return np.floor((time - self.offset + NUDGE) / self.length).astype(np.int64)

    def of_readings(self, time: Floats) -> Integers:
        """Return the period that a reading with each of these stamps belongs to."""
        return self.containing(time - self._lead)

    def of_references(self, time: Floats) -> Integers:
        """Return the period of each decoded reference, whose time is a period's start or a spot sample's instant."""
        return self.containing(time) if self.has_spot_samples else self.nearest(time)

    def middle(self, periods: Integers) -> Floats:
        """Return the time halfway through each period."""
        return self.start(periods) + self.length / 2

    def nearest(self, start: Floats) -> Integers:
        """Return the period whose start is nearest to each time."""
        numbers: Integers = np.rint((start - self.offset) / self.length).astype(np.int64)
        return numbers

    def start(self, periods: Integers) -> Floats:
        """Return the time at which each period starts."""
        return periods * self.length + self.offset


def _standard_offset(zone: tzinfo) -> float:
    """Return how many seconds the zone is ahead of UTC without summer time. A fixed day keeps this from changing."""
    noon = datetime(2025, 1, 15, 12, tzinfo=zone)
    summer_time = noon.dst() or timedelta()
    return ((noon.utcoffset() or timedelta()) - summer_time).total_seconds()


class Sites:
    """Which sensors stand at which site, and when. If none are listed, a site serves the sensor of its name."""

    def __init__(self, settings: ReferenceSettings) -> None:
        zone = parse_timezone(settings.timezone)
        self._length = 0.0 if settings.stamp == "instant" else settings.period_seconds  # that a reference covers
        # By site, with a column for each stay: its sensor, and two rows for when it starts and ends.
        self._sensors: dict[str, Objects] = {}
        self._spans: dict[str, Floats] = {}
        self.placed: dict[str, list[tuple[str, float, float]]] = {}  # each sensor's sites, from when and until when
        for site, stays in (settings.sites or {}).items():
            spans = [(_seconds(stay.since, zone, -math.inf), _seconds(stay.until, zone, math.inf)) for stay in stays]
            self._sensors[site] = np.array([stay.sensor for stay in stays], object)
            self._spans[site] = np.array(spans).reshape(-1, 2).T
            for stay, (since, until) in zip(stays, spans, strict=True):
                self.placed.setdefault(stay.sensor, []).append((site, since, until))
        self._by_composed_name = {unicodedata.normalize("NFC", site): site for site in self._spans}
        self.most_sensors = max([1, *map(len, self._sensors.values())])  # that one reference can serve

    def site_of(self, sensor: str, time: float) -> str | None:
        """Return the site at which the sensor stands at this time, if any."""
        return next((site for site, since, until in self.placed.get(sensor, ()) if since <= time < until), None)

    def serve_any(self, sites: list[str], starts: Floats) -> list[bool]:
        """Say for each site, and the time of a reference, whether it serves any sensor with that reference."""
        if not self._spans:
            return [True] * len(sites)
        return [True in self._served(site, start) for site, start in zip(sites, starts.tolist(), strict=True)]

    def fan_out(self, references: References) -> References:
        """Turn each site's reference, whose `sensor` holds the site, into one for each sensor that it serves."""
        if not self._spans or not len(references):
            return references
        sites_and_starts = zip(references.sensor.tolist(), references.time.tolist(), strict=True)
        sensors = [self._sensors[self._as_listed(site)][self._served(site, start)] for site, start in sites_and_starts]
        repeated = references[np.repeat(np.arange(len(references)), list(map(len, sensors)))]
        return repeated.with_columns(sensor=np.concatenate(sensors))

    def _as_listed(self, site: str) -> str:
        """Return a site as the settings spell it. Unicode has two ways to write an è, and macOS uses the rarer."""
        if not site or site in self._spans:
            return site
        return self._by_composed_name.get(unicodedata.normalize("NFC", site), site)

    def _served(self, site: str, start: float) -> Mask:
        """Say for each of the site's stays whether it covers the whole period that starts then, or that instant."""
        since, until = self._spans.get(self._as_listed(site), _NO_STAYS)
        is_there: Mask = (since <= start) & (start < until) & (start + self._length <= until)
        return is_there


def _seconds(when: datetime | date | None, zone: tzinfo, default: float) -> float:
    """Return a time from the settings in seconds. A date means its midnight, and no zone means the given one."""
    if when is None:
        return default
    moment = when if isinstance(when, datetime) else datetime(when.year, when.month, when.day)
    return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()
