"""Times as events spell them, to seconds since the epoch."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from operator import itemgetter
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
LARGEST_COUNT = 1e11
_LONGEST_TEXT = 64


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
            if (
                value[-1:] == "Z" and value[16:17] == ":" and "0002" < value < "9999" and not self._pattern
            ):  # by far the commonest spelling
                try:
                    return datetime.fromisoformat(value).timestamp()
                except ValueError:
                    pass
            return self._from_text(value.strip())
        if type(value) is int or type(value) is float:
            return self._from_text(str(value)) if self._pattern else self._from_count(value)
        raise TimeError("is not a time")

    def parse_many(self, values: list[Any]) -> list[float]:
        with suppress(TypeError, LookupError, ValueError):
            if not self._pattern and set(map(itemgetter(16, -1), values)) == {(":", "Z")}:
                seconds = list(map(datetime.timestamp, map(datetime.fromisoformat, values)))
                if min(seconds) >= EARLIEST and max(seconds) <= LATEST:
                    return seconds
        return list(map(self.parse, values))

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
        if self._pattern:
            try:
                moment = datetime.strptime(text, self._pattern)
            except ValueError:
                # `send` writes resolved times, which must pass under the settings that read the file.
                resolved = _from_iso(text)
                if resolved is None or resolved.tzinfo is None:
                    raise TimeError(f"does not match {self._section}.time_format") from None
                moment = resolved
            return self.resolve(moment)
        if _NUMBER.fullmatch(text):
            return self._from_count(int(text) if text.isdigit() else float(text))
        if (iso := _from_iso(text)) is None:
            raise TimeError(f"is neither ISO 8601 nor an epoch count: set {self._section}.time_format")
        return self.resolve(iso)

    def _from_count(self, count: float) -> float:
        if not abs(count) < 1e30:
            raise TimeError("lies outside the years 1 to 9999")
        ticks = self._ticks_per_second or 1
        while self._ticks_per_second is None and abs(count) >= LARGEST_COUNT * ticks and ticks < 10**9:
            ticks *= 1000
        return _in_range(round(count / ticks, 6))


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


def to_datetimes(seconds: NDArray[np.float64]) -> Iterator[datetime]:
    whole = np.floor(seconds)
    microseconds = whole.astype(np.int64) * 10**6 + np.rint((seconds - whole) * 1e6).astype(np.int64)
    return map(_EPOCH.__add__, microseconds.view("timedelta64[us]").tolist())


def to_iso(seconds: float) -> str:
    return to_datetime(seconds).isoformat().replace("+00:00", "Z")
