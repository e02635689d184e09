"""Finds dates and clocks that are written as numbers, and that would be read as something else.

Only the first rows are looked at, and only while `time_format` is `auto`: any other value says what the numbers are.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median
from typing import Any

from stream_blr.events.ambiguities.ambiguity import Ambiguity
from stream_blr.events.rejections import brief
from stream_blr.formats.time_parts import bare_clock, decimals_of_clock, spell_part
from stream_blr.formats.times import TimeParser
from stream_blr.formats.wanted import FileSettings, section_of
from stream_blr.settings.fields import DAY_NUMBERS

_NUMBER = re.compile(r"\d{1,20}([.,]\d{0,20})?", re.ASCII)
# Such as 20240131 or 202401311530. As counts since 1970, these lie before 1977, in 2033 and 2034, or after 2600.
_PACKED_DATE = re.compile(r"(199|20[0-4])\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])([012]\d([0-5]\d){0,2}|\d{9})?")
_SPREADSHEET_DAYS = 36526, 54789  # the years 2000 to 2049
_NAME_OF_SECONDS = re.compile(
    r"(?i:elapsed|uptime|run.?time|since.?(start|midnight|boot)|seconds|(?<![a-z])(s|secs?|sod)(?![a-z]))|Secs?(?![a-z])"
)
# Loggers sample every so many seconds, and nobody does every so many days.
_STEPS_OF_SECONDS = 0.1, 0.2, 2, 5, 10, 15, 20, 30, 60
_STEPS_OF_DAYS = 1, 3, 6, 7, 14, 28  # A filter is taken every third or sixth day, and the shortest month has 28.
_JITTER = 0.01  # as a share of the step
_MINUTES = re.compile(r"[0-5]\d|0")  # what may follow the point in a clock
_MOST = 0.9  # the share of the numbers that must look alike, so that a stray one hides nothing


class NumberDates:
    def __init__(self, settings: FileSettings, *, is_stream: bool, may_count_on: bool) -> None:
        """`may_count_on` says that earlier input may have counted seconds from 0 up to the size of a day number."""
        self._section = section_of(settings)
        self._setting = f"{self._section}.time_format"
        self._parser = TimeParser(settings, self._section)
        self._is_stream = is_stream
        self._column = brief((" + ".join(settings.time_fields),))
        self._counts_seconds = may_count_on or bool(_NAME_OF_SECONDS.search(settings.time_fields[0]))
        self._texts: list[str] = []  # without their zones
        self._numbers: list[str] = []

    def note(self, times: Sequence[Any]) -> Iterator[Ambiguity]:
        """Take more times as they are spelt."""
        texts = [spell_part(time).strip() for time in times if type(time) in (str, int, float)]
        self._numbers += filter(_NUMBER.fullmatch, texts)
        self._texts += (self._parser.split_zone(text)[0] for text in texts if text)
        for problem in filter(None, [self._packed_date(), self._day_number(), self._short_clock(), self._fraction()]):
            yield Ambiguity("number_as_date", "", f"{self._column} holds {problem}")

    def _packed_date(self) -> str | None:
        dates = list(filter(_PACKED_DATE.fullmatch, self._numbers))
        if len(dates) <= _MOST * len(self._numbers):
            return None
        pattern = "%Y%m%d%H%M%S%f"[: len(dates[0]) - 2]
        unit = "epoch_s" if len(dates[0]) <= 10 else "epoch_ms"
        return f"{dates[0]}, which could be a date or an epoch count: set {self._setting} to '{pattern}' or {unit}"

    def _day_number(self) -> str | None:
        numbers = [float(text.replace(",", ".")) for text in self._numbers]
        days = [number for number in numbers if _SPREADSHEET_DAYS[0] <= number <= _SPREADSHEET_DAYS[1]]
        if self._counts_seconds or len(days) <= _MOST * len(numbers):
            return None
        if _step_like_seconds(days):
            return None
        return (
            f"{spell_part(days[0])}, which could be a spreadsheet's day number or a count of seconds: "
            f"set {self._setting} to {DAY_NUMBERS} or epoch_s"
        )

    def _short_clock(self) -> str | None:
        if not self._is_stream:  # A file's clocks are settled by a scan.
            return None
        clocks = {parts[1] for parts in map(bare_clock, self._texts) if parts}
        short = min((clock for clock in clocks if len(clock) <= 2 and int(clock)), default=None)
        if short is None or all(len(clock) <= 2 for clock in clocks):
            return None
        return (
            f"the clock {short}, which is read as an hour although others have minutes: "
            f"set {self._setting} to a pattern that ends in %H%M"
        )

    def _fraction(self) -> str | None:
        """Clocks such as 6.5 or 0.75 show that 6.25 in their column is not 06:25."""
        fractions = [text for text in self._texts if not _MINUTES.fullmatch(decimals_of_clock(text) or "0")]
        if len(fractions) <= (1 - _MOST) * len(self._texts):
            return None
        return (
            f"{brief((fractions[0],))}, whose clock could be a fraction of a day, decimal hours, or hours and minutes: "
            f"write the clocks as in 06:30, in the source or with {self._section}.transform. "
            f"If 6.5 is 06:05, set {self._setting} to a pattern that ends in %H.%M"
        )


def _step_like_seconds(numbers: list[float]) -> bool:
    """Say whether numbers of a day number's size are spaced as only seconds are."""
    steps = [later - earlier for earlier, later in pairwise(sorted(set(numbers)))]
    if all(number.is_integer() for number in numbers):
        return min(steps) not in _STEPS_OF_DAYS if steps else len(numbers) == 1
    return bool(steps) and any(abs(median(steps) / usual - 1) < _JITTER for usual in _STEPS_OF_SECONDS)
