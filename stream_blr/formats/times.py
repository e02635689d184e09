"""Times as events spell them, to and from seconds since 1970, exact to the microsecond.

An event's time is ISO 8601, a count since 1970, or text in the pattern under `time_format`. A count's unit follows from
its size unless the settings give one. A time without a zone is in the settings' `timezone`. Nothing is guessed: a time
that the clocks skipped is an error, and so is one that they repeated, unless `repeated_hour` says which is meant.

A date may be followed by a clock that is a bare number, and any local time by its zone, as when columns are joined.

`TimeParser.parse` is the rule. `parse_usual` gives the same results for a whole column, or NaN where it is not sure.
"""

import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_blr.formats.time_columns import Microseconds, read_alike_iso, read_fixed_width
from stream_blr.formats.time_parts import LONGEST_TIME, read_day_number, read_pattern, spell_part, with_spelled_clock
from stream_blr.formats.zones import is_zone_column, zones_meant_by
from stream_blr.settings.fields import DAY_NUMBERS, EPOCH_FORMATS, SourceSettings, parse_timezone

Seconds = NDArray[np.float64]

EARLIEST, LATEST = -62135510400, 253402214400  # a day inside the years 1 to 9999
ISO_START = re.compile(r"\d{4}-\d\d-\d\d($|[T ]\d\d:\d\d(?![.,]))", re.ASCII)

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAIVE_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
_MICROSECONDS_PER_DAY = 86400 * 10**6
# A seconds count this large lies after the year 5000, so it must be in a finer unit.
_LARGEST_COUNT = 1e11
_COUNT = re.compile(r"[+-]?\d+(\.\d*)?([eE][+-]?\d+)?", re.ASCII)
_USUAL_COUNT = re.compile(r"\d{1,19}(\.\d{0,9})?", re.ASCII)
# fromisoformat reads 18.30 as 0.3 seconds after 18:00.
_FRACTION_WITHOUT_SECONDS = re.compile(r"[Tt ]\d\d(:?\d\d)?\.")
_END_OF_DAY = re.compile(r"(?<=[Tt ])24(?=:00(:00([.,]0+)?)?(?![:.,]?\d))")


class TimeError(ValueError):
    """A value is no usable time. The text completes a sentence that starts with the field's name."""


class TimeParser:
    """Reads times by one source's settings. `section` is the name of those settings, for error messages."""

    def __init__(self, settings: SourceSettings, section: str) -> None:
        self._section = section
        self._zone = parse_timezone(settings.timezone)
        self._repeated_hour = settings.repeated_hour
        self._ticks_per_second = EPOCH_FORMATS.get(settings.time_format)
        self._pattern = settings.time_format if "%" in settings.time_format else None
        self._counts_days = settings.time_format == DAY_NUMBERS
        self.has_pattern = self._counts_days or self._pattern is not None  # If so, a number is no count since 1970.
        self._ends_with_zone_column = len(settings.time_fields) > 1 and is_zone_column(settings.time_fields[-1])

    def parse(self, value: object) -> float:
        """Return one time in seconds, or raise TimeError."""
        if type(value) is str:
            return self._from_text(value.strip())
        if type(value) is int or type(value) is float:
            return self._from_text(spell_part(value)) if self.has_pattern else self._from_count(value)
        raise TimeError("is not a time")

    def parse_usual(self, values: list[Any]) -> Seconds:
        """Read a column of times in one spelling at once. Give NaN for each that `parse` must look at."""
        try:
            seconds = self._read_column(values)
        except (ValueError, OverflowError):
            seconds = None
        if seconds is None:
            return np.full(len(values), np.nan)
        return np.where((seconds >= EARLIEST) & (seconds <= LATEST), seconds, np.nan)

    def localize(self, microseconds: Microseconds) -> Seconds:
        """Place local times, counted as if they were UTC, in the zone. Give NaN on a day when the clocks change."""
        days, places = np.unique(microseconds // _MICROSECONDS_PER_DAY, return_inverse=True)
        offsets = np.array([self._steady_offset(day) for day in days.tolist()])
        return _as_seconds(microseconds, offsets[places])

    def resolve(self, moment: datetime) -> float:
        """Return a datetime in seconds, taking it to be in the settings' zone if it has none. Raise TimeError."""
        if moment.tzinfo is not None:
            return _in_range(moment.timestamp())
        return self._in_zone(moment, self._zone, f"{self._section}.timezone")

    def moment(
        self, text: str, read: Callable[[str], datetime | None] | None = None, clock_digits: int = 2
    ) -> datetime | None:
        """Return the time that a text spells, or None. It has no zone if it is in the settings' one. Raise TimeError.

        `read` reads a date and clock, for a caller that knows more spellings. A bare clock has at least `clock_digits`.
        """
        read = read or self._plain_moment
        if self._pattern and "%Z" not in self._pattern and (whole := read(text)):
            return whole
        local_text, zone_text = self.split_zone(text)
        local = read(local_text if self.has_pattern else with_spelled_clock(local_text, clock_digits))
        if not zone_text:
            return local
        if local is None:
            return read(text)
        return local if local.tzinfo else self._with_zone(local, zone_text)

    def split_zone(self, text: str) -> tuple[str, str]:
        """Return a text without the zone that is its last word, and that zone or ""."""
        rest, _, last_word = text.rpartition(" ")
        may_be_zone = rest and (self._ends_with_zone_column or not last_word[:1].isdigit())
        if may_be_zone and len(text) <= LONGEST_TIME and zones_meant_by(last_word, self._ends_with_zone_column):
            return rest.rstrip(), last_word
        return text, ""

    def _with_zone(self, local: datetime, zone_text: str) -> datetime:
        """Place a local time in the zone beside it. The settings' zone has the first say on an abbreviation."""
        if zone_text.isalpha():
            for fold in (0, 1):
                ours = local.replace(tzinfo=self._zone, fold=fold)
                if ours.tzname() == zone_text:
                    return local.replace(tzinfo=timezone(ours.utcoffset() or timedelta()))
        zone, *rivals = zones_meant_by(zone_text, self._ends_with_zone_column)
        if rivals:
            raise TimeError(f"has the zone {zone_text}, which several places use: set {self._section}.timezone")
        if isinstance(zone, timezone):
            return local.replace(tzinfo=zone)
        return local if zone is self._zone else to_datetime(self._in_zone(local, zone, zone_text))

    def _in_zone(self, moment: datetime, zone: tzinfo, zone_name: str) -> float:
        first = moment.replace(tzinfo=zone).timestamp()
        second = moment.replace(tzinfo=zone, fold=1).timestamp()
        if first > second:
            raise TimeError(f"does not exist in {zone_name}, as the clocks went forward")
        if first < second and self._repeated_hour is None:
            raise TimeError(
                f"occurs twice, as the clocks went back: set {self._section}.repeated_hour, "
                f"or give {self._section}.timezone as an offset"
            )
        return _in_range(second if self._repeated_hour == "second" else first)

    # A column at once.

    def _read_column(self, values: list[Any]) -> Seconds | None:
        """Read a column by the quickest way that fits all of it, or return None if none does."""
        if self._counts_days:
            return None
        if not self._pattern and (alike := read_alike_iso(values)):
            local, offsets = alike
            return self.localize(local) if offsets is None else _as_seconds(local, offsets)
        kinds = set(map(type, values))
        if kinds != {str}:
            are_counts = kinds <= {int, float} and not self._pattern
            return self._read_counts(values) if are_counts else None
        if self._pattern:
            return self.localize(read_fixed_width(values, self._pattern))
        if all(map(ISO_START.match, values)) and max(map(len, values)) <= LONGEST_TIME:
            return self._read_mixed_iso(values)
        if all(map(_USUAL_COUNT.fullmatch, values)):
            return self._read_counts(values)
        return None

    def _read_mixed_iso(self, texts: list[str]) -> Seconds | None:
        """Read ISO 8601 texts of several shapes. Return None if only some of them have a zone."""
        moments = list(map(datetime.fromisoformat, texts))
        if all(map(attrgetter("tzinfo"), moments)):
            return np.array(list(map(datetime.timestamp, moments)))
        try:
            return self.localize(np.array([(moment - _NAIVE_EPOCH) // _MICROSECOND for moment in moments]))
        except TypeError:
            return None

    def _read_counts(self, values: list[Any]) -> Seconds:
        """Read counts since 1970. Give NaN for one that needs rounding, which numpy does not do as Python does."""
        counts = np.array(values, np.float64)
        ticks_by_size = 1000.0 ** np.digitize(np.abs(counts), _LARGEST_COUNT * np.array([1, 1e3, 1e6]))
        seconds = counts.clip(-1e30, 1e30) / (self._ticks_per_second or ticks_by_size)
        return np.where(seconds.round(6) == seconds, seconds, np.nan)

    def _steady_offset(self, day: int) -> float:
        """Return the zone's offset on a day since 1970, in microseconds, or NaN if it changes on or near that day."""
        midnight = _NAIVE_EPOCH + timedelta(day)
        before = self._zone.utcoffset(midnight - timedelta(hours=3))
        after = self._zone.utcoffset(midnight + timedelta(hours=27))
        return (before or timedelta()) / _MICROSECOND if before == after else np.nan

    # One value at a time.

    def _from_text(self, text: str) -> float:
        if len(text) > LONGEST_TIME:
            raise TimeError("is too long to be a time")
        if not self.has_pattern and _COUNT.fullmatch(text):
            return self._from_count(int(text) if text.isdigit() else float(text))
        moment = self.moment(text)
        if moment is not None:
            return self.resolve(moment)
        setting = f"{self._section}.time_format"
        if self.has_pattern:
            raise TimeError(f"does not match {setting}")
        raise TimeError(f"is neither ISO 8601 nor an epoch count: set {setting}")

    def _plain_moment(self, text: str) -> datetime | None:
        return self._moment(text) or self._end_of_day(text)

    def _moment(self, text: str) -> datetime | None:
        """Read text in the settings' pattern or in ISO 8601, or return None."""
        if not self.has_pattern:
            return _from_iso(text)
        # `strptime` knows hardly any zone's name, and drops those that it knows, so `moment` reads that part.
        moment = read_pattern(text, self._pattern.removesuffix(" %Z")) if self._pattern else read_day_number(text)
        if moment:
            return moment
        # `send` writes ISO 8601 with a zone, which must pass under the settings that read the file.
        moment = _from_iso(text)
        return moment if moment and moment.tzinfo else None

    def _end_of_day(self, text: str) -> datetime | None:
        """Read a time of 24:00 as the next day's midnight, or return None."""
        midnight = self._moment(_END_OF_DAY.sub("00", text))
        return midnight + timedelta(days=1) if midnight and midnight.year < 9999 else None

    def _from_count(self, count: float) -> float:
        if not abs(count) < 1e30:
            raise TimeError("lies outside the years 1 to 9999")
        ticks = self._ticks_per_second
        if ticks is None:
            ticks = 1
            while abs(count) >= _LARGEST_COUNT * ticks and ticks < 10**9:
                ticks *= 1000
        return _in_range(round(count / ticks, 6))


def _as_seconds(local: Microseconds, offsets: NDArray[Any]) -> Seconds:
    """Subtract the zones' offsets from local times. Give NaN where a float cannot hold the count exactly."""
    return np.where(np.abs(local) < 2**52, (local - offsets) / 1e6, np.nan)


def _from_iso(text: str) -> datetime | None:
    if "." in text and _FRACTION_WITHOUT_SECONDS.search(text):
        return None
    try:
        return datetime.fromisoformat(text.upper())
    except ValueError:
        return None


def _in_range(seconds: float) -> float:
    if not EARLIEST <= seconds <= LATEST:
        raise TimeError("lies outside the years 1 to 9999")
    return seconds


def to_datetime(seconds: float) -> datetime:
    """Return a time in UTC. Unlike `datetime.fromtimestamp`, this works for every year on every system."""
    return _EPOCH + timedelta(0, seconds)


def to_microseconds(seconds: Seconds) -> Microseconds:
    """Round times to whole microseconds. The fraction is scaled apart, so that no digit is lost."""
    whole = np.floor(seconds)
    counts: Microseconds = whole.astype(np.int64) * 10**6 + np.rint((seconds - whole) * 1e6).astype(np.int64)
    return counts


def to_datetimes(seconds: Seconds) -> Iterator[datetime]:
    """Do what `to_datetime` does, for a whole column. Neighbours with the same time share one datetime."""
    starts = np.flatnonzero(np.diff(seconds, prepend=np.nan) != 0)
    moments = map(_EPOCH.__add__, to_microseconds(seconds[starts]).view("timedelta64[us]").tolist())
    if len(starts) == len(seconds):
        return moments
    repeated: list[datetime] = np.fromiter(moments, object).repeat(np.diff(starts, append=len(seconds))).tolist()
    return iter(repeated)


def to_iso(seconds: float) -> str:
    """Write a time as ISO 8601 in UTC, ending in Z."""
    return to_datetime(seconds).isoformat().replace("+00:00", "Z")
