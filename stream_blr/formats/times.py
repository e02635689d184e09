"""Times as events spell them, to seconds since the epoch."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_blr.settings.fields import EPOCH_FORMATS, SourceSettings, parse_timezone

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
EARLIEST, LATEST = -62135510400, 253402214400  # a day inside the years 1 to 9999
_NUMBER = re.compile(r"[+-]?\d+(\.\d*)?([eE][+-]?\d+)?", re.ASCII)
# fromisoformat reads 18.30 as 0.3 seconds after 18:00.
_FRACTION_WITHOUT_SECONDS = re.compile(r"[Tt ]\d\d(:?\d\d)?\.")
# A seconds count this large lies after the year 5000, so it must be in a finer unit.
_LARGEST_COUNT = 1e11
_LONGEST_TEXT = 64
_END_OF_DAY = re.compile(r"(?<=[Tt ])24(?=:00(:00([.,]0+)?)?(?![:.,]?\d))")
ISO_START = re.compile(r"\d{4}-\d\d-\d\d($|[T ]\d\d:\d\d(?![.,]))", re.ASCII)
_ISO_PARTS = re.compile(
    r"(?P<local>\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?)(?P<zone>Z|[+-]\d\d:\d\d)?", re.ASCII
)
_COUNT = re.compile(r"\d{1,19}(\.\d{0,9})?", re.ASCII)
_ISO_PLACES = {"%Y": (0, 4), "%m": (5, 2), "%d": (8, 2), "%H": (11, 2), "%M": (14, 2), "%S": (17, 2)}
_NAIVE_EPOCH, _ZERO, _MICROSECOND, _DAY = datetime(1970, 1, 1), timedelta(), timedelta(microseconds=1), 86400 * 10**6
_AROUND_A_DAY = timedelta(hours=-3), timedelta(hours=27)

Seconds = NDArray[np.float64]


class TimeError(ValueError):
    """Its text completes a sentence that starts with the field's name."""


class TimeParser:
    def __init__(self, settings: SourceSettings, section: str) -> None:
        self._section = section
        self._zone = parse_timezone(settings.timezone)
        self._repeated_hour = settings.repeated_hour
        self._ticks_per_second = EPOCH_FORMATS.get(settings.time_format)
        self._pattern = settings.time_format if "%" in settings.time_format else None

    def parse(self, value: object) -> float:
        """The time in seconds, to the microsecond."""
        if type(value) is str:
            return self._from_text(value.strip())
        if type(value) is int or type(value) is float:
            return self._from_text(str(value)) if self._pattern else self._from_count(value)
        raise TimeError("is not a time")

    def parse_usual(self, values: list[Any]) -> Seconds:
        """A whole column of one spelling at once, with NaN for whatever `parse` must look at."""
        seconds, kinds = np.full(len(values), np.nan), set(map(type, values))
        with suppress(ValueError, OverflowError):
            if kinds == {str} and self._pattern:
                seconds = self.localize(_fixed_width(values, self._pattern))
            elif kinds == {str} and (alike := _alike_iso(values)):
                local, offsets = alike
                seconds = self.localize(local) if offsets is None else _as_seconds(local, offsets)
            elif kinds == {str} and all(map(ISO_START.match, values)) and max(map(len, values)) <= _LONGEST_TEXT:
                moments = list(map(datetime.fromisoformat, values))
                if all(map(attrgetter("tzinfo"), moments)):
                    seconds = np.array(list(map(datetime.timestamp, moments)))
                else:  # subtracting fails if some have a zone
                    with suppress(TypeError):
                        seconds = self.localize(np.array([(each - _NAIVE_EPOCH) // _MICROSECOND for each in moments]))
            elif not self._pattern and (
                kinds <= {int, float} or (kinds == {str} and all(map(_COUNT.fullmatch, values)))
            ):
                counts = np.array(values, np.float64)
                unit = 1000.0 ** np.digitize(np.abs(counts), _LARGEST_COUNT * np.array([1, 1e3, 1e6]))
                exact = counts.clip(-1e30, 1e30) / (self._ticks_per_second or unit)
                seconds = np.where(exact.round(6) == exact, exact, np.nan)
        return np.where((seconds >= EARLIEST) & (seconds <= LATEST), seconds, np.nan)

    def localize(self, microseconds: NDArray[np.int64]) -> Seconds:
        """Times without a zone, counted as if they were UTC. NaN on a day when the clocks change."""
        days, places = np.unique(microseconds // _DAY, return_inverse=True)
        midnights = (_NAIVE_EPOCH + timedelta(day) for day in days.tolist())
        ends = [[self._zone.utcoffset(start + span) for span in _AROUND_A_DAY] for start in midnights]
        offsets = np.array([(before or _ZERO) / _MICROSECOND if before == after else np.nan for before, after in ends])
        return _as_seconds(microseconds, offsets[places])

    def resolve(self, moment: datetime) -> float:
        """Place a time that may carry no zone."""
        if moment.tzinfo is None:
            first = moment.replace(tzinfo=self._zone).timestamp()
            second = moment.replace(tzinfo=self._zone, fold=1).timestamp()
            if first > second:
                raise TimeError(f"does not exist in {self._section}.timezone, as the clocks went forward")
            if first < second and self._repeated_hour is None:
                raise TimeError(
                    f"occurs twice, as the clocks went back: set {self._section}.repeated_hour, "
                    f"or give {self._section}.timezone as an offset"
                )
            return _in_range(second if self._repeated_hour == "second" else first)
        return _in_range(moment.timestamp())

    def _from_text(self, text: str) -> float:
        if len(text) > _LONGEST_TEXT:
            raise TimeError("is too long to be a time")
        if not self._pattern and _NUMBER.fullmatch(text):
            return self._from_count(int(text) if text.isdigit() else float(text))
        moment = self._moment(text)
        if moment is None and (midnight := self._moment(_END_OF_DAY.sub("00", text))) and midnight.year < 9999:
            moment = midnight + timedelta(days=1)
        if moment is None:
            setting = f"{self._section}.time_format"
            raise TimeError(
                f"does not match {setting}"
                if self._pattern
                else f"is neither ISO 8601 nor an epoch count: set {setting}"
            )
        return self.resolve(moment)

    def _moment(self, text: str) -> datetime | None:
        if self._pattern:
            with suppress(ValueError):
                return datetime.strptime(text, self._pattern)
        # `send` writes resolved times, which must pass under the settings that read the file.
        moment = _from_iso(text)
        return moment if moment and (moment.tzinfo or not self._pattern) else None

    def _from_count(self, count: float) -> float:
        if not abs(count) < 1e30:
            raise TimeError("lies outside the years 1 to 9999")
        ticks = self._ticks_per_second or 1
        while self._ticks_per_second is None and abs(count) >= _LARGEST_COUNT * ticks and ticks < 10**9:
            ticks *= 1000
        return _in_range(round(count / ticks, 6))


def _as_seconds(microseconds: NDArray[np.int64], offsets: NDArray[Any]) -> Seconds:
    return np.where(np.abs(microseconds) < 2**52, (microseconds - offsets) / 1e6, np.nan)


def _alike_iso(texts: list[str]) -> tuple[NDArray[np.int64], NDArray[np.int64] | None] | None:
    """Local times and any zones' offsets, in microseconds, if the texts differ only in their digits."""
    if not (first := _ISO_PARTS.fullmatch(texts[0])) or len(set(map(len, texts))) > 1:
        return None
    letters = np.frombuffer("".join(texts).encode("ascii"), np.uint8).reshape(len(texts), -1)
    is_digit = letters[0] - ord("0") < 10
    if not (letters - np.where(is_digit, np.uint8(ord("0")), letters[0]) <= np.uint8(9) * is_digit).all():
        return None
    width, zone = min(first.end("local"), len("2000-01-01T00:00:00.000000")), first["zone"]
    local = letters[:, :width].copy().view(f"S{width}")[:, 0].astype("datetime64[us]").view(np.int64)
    if zone in (None, "Z"):
        return local, np.zeros_like(local) if zone else None
    minutes: Any = (letters[:, [-5, -4, -2, -1]] - ord("0")) @ np.array([600, 60, 10, 1])
    is_usual = minutes.max() < 24 * 60 and letters[:, -2].max() < ord("6")
    return (local, int(f"{zone[0]}60_000_000") * minutes) if is_usual else None


def _fixed_width(texts: list[str], pattern: str) -> NDArray[np.int64]:
    """Microseconds, if the pattern has only numbers of a fixed width and every text fits it."""
    letters = np.array(texts, "S").view(np.uint8).reshape(len(texts), -1)
    iso, at = np.tile(np.frombuffer(b"1900-01-01T00:00:00", np.uint8), (len(texts), 1)), 0
    for part in re.findall("%?.", pattern, re.DOTALL):
        start, width = _ISO_PLACES.get(part, (0, 0))
        found, at = letters[:, at : at + (width or 1)], at + (width or 1)
        if at > letters.shape[1] or not (found - ord("0") < 10 if width else found == ord(part[0])).all():
            raise ValueError
        iso[:, start : start + width] = found[:, :width]
    if at != max(map(len, texts)):
        raise ValueError
    return iso.view("S19")[:, 0].astype("datetime64[us]").view(np.int64)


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
    return _EPOCH + timedelta(0, seconds)


def to_microseconds(seconds: Seconds) -> NDArray[np.int64]:
    whole = np.floor(seconds)
    counts: NDArray[np.int64] = whole.astype(np.int64) * 10**6 + np.rint((seconds - whole) * 1e6).astype(np.int64)
    return counts


def to_datetimes(seconds: Seconds) -> Iterator[datetime]:
    return map(_EPOCH.__add__, to_microseconds(seconds).view("timedelta64[us]").tolist())


def to_iso(seconds: float) -> str:
    return to_datetime(seconds).isoformat().replace("+00:00", "Z")
