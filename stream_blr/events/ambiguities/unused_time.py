"""Finds an unused column that is plainly the time, or the other half of a time that is only a date or a clock.

It must hold times that change. On a topic it is harmless if it agrees with the messages' timestamps. A `time` that is
written as a list lacks no half.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

from stream_blr.events.ambiguities import column_names as names
from stream_blr.events.ambiguities.ambiguity import Ambiguity
from stream_blr.events.ambiguities.unused_columns import COUNT, EXAMPLES, KeptRows, about_column, as_text, is_stated
from stream_blr.events.rejections import brief
from stream_blr.files.dates import read_date
from stream_blr.formats.times import TimeError, TimeParser
from stream_blr.formats.wanted import FileSettings, section_of

_LONGEST_DELAY = 300  # in seconds, between an event's time and a timestamp that agrees with it
_SMALLEST_DATE = 19_000_000  # A smaller number may be a measurement, such as the temperature `Ts`.
_CLOCK = re.compile(r"\d\d?[:.h]\d\d.*|\d{1,4}")
_DATE_ALONE = re.compile(r"[^:]*([ T]00:00(:00)?)?")


class UnusedTime:
    def __init__(self, settings: FileSettings) -> None:
        self._settings, self._section = settings, section_of(settings)
        self._parser = TimeParser(settings, self._section)
        self._first_dates: dict[str, str] = {}  # by column

    def note(self, run: KeptRows, unused: list[str]) -> Iterator[Ambiguity]:
        """Look for the time where rows have none, and for its other half where they have only a date or a clock."""
        time = self._settings.time
        if isinstance(time, list) or (time is None and is_stated(self._settings, "time")):
            return
        own_fields = self._settings.time_fields
        unused = [name for name in unused if name not in own_fields]
        dates = [name for name in unused if names.is_named(name, names.TIME) and _are_dates(run.examples(name))]
        clocks = [name for name in unused if names.is_named(name, names.CLOCK) and _are_clocks(run.examples(name))]
        years = [name for name in unused if names.is_named(name, names.YEAR)]
        if not (dates or clocks):
            return
        own = run.spelt_times[:EXAMPLES]
        own_texts = list(filter(None, map(as_text, own)))
        lacks_time = time is None and not own_texts and not run.times.any()
        days = [name for name in dates if _are_days(run.examples(name))]
        if lacks_time and not clocks:
            dates = [name for name in dates if not self._is_constant(run, name)]
        if lacks_time and dates:
            column = next((name for name in dates if name not in days), dates[0])
            if not self._agrees_with_timestamps(run, column):
                yield self._unused_time(column, [column, *clocks[:1]] if column in days else [column])
        elif lacks_time and clocks and (years or ":" in run.examples(clocks[0])[0]) and run.origin.keys is None:
            problem = f"looks like part of the time, which is not read: list all its parts under {self._section}.time"
            yield about_column(self._settings, "unused_time", clocks[0], problem, "time")
        elif days and _are_clocks(own_texts) and not _only_rise(own_texts):
            yield self._unused_time(days[0], [days[0], *own_fields])
        elif clocks and _are_days(own_texts) and len(set(own_texts)) < len(set(run.examples(clocks[0]))):
            yield self._unused_time(clocks[0], [*own_fields, clocks[0]])

    def _is_constant(self, run: KeptRows, column: str) -> bool:
        """Say whether a column has had one date so far, as that of a firmware does."""
        dates = set(filter(None, map(as_text, run.values(column))))
        if dates != {self._first_dates.setdefault(column, min(dates))}:
            return False
        # One row for each sensor may well share a time. On a topic, the next events will tell.
        sensors = set(map(as_text, run.own_names))
        return run.origin.keys is not None or len(run.rows) > len(sensors)

    def _unused_time(self, column: str, parts: list[str]) -> Ambiguity:
        value = brief(tuple(parts))
        if len(parts) > 1:
            value = f"[{value}]"
        problem = f"looks like the time, but is not read: set {self._section}.time to {value}"
        as_it_is = f"[{brief((self._settings.time,))}]" if isinstance(self._settings.time, str) else "null"
        return about_column(self._settings, "unused_time", column, problem, "time", as_it_is)

    def _agrees_with_timestamps(self, run: KeptRows, column: str) -> bool:
        if run.origin.keys is None:  # Only a topic has keys, and timestamps that are more than row numbers.
            return False
        timestamps = run.origin.timestamps[run.fields.message[run.rows]] / 1000
        for value, timestamp in zip(run.values(column)[:EXAMPLES], timestamps.tolist(), strict=False):
            try:
                if value is not None and abs(self._parser.parse(value) - timestamp) > _LONGEST_DELAY:
                    return False
            except TimeError:
                return False
        return True


def _are_dates(texts: list[str]) -> bool:
    return 2 * sum(map(_is_date, texts)) > len(texts)


def _is_date(text: str) -> bool:
    if COUNT.fullmatch(text):
        number = float(text.replace(",", "."))
        return number >= _SMALLEST_DATE or 36526 <= number <= 54789  # or a spreadsheet's day number
    return any(read_date(text)) or bool(re.search(r"\d{4}-\d\d-\d\d|\d{8}T\d|\d:\d\d.*\d{4}|\d{4}.*\d:\d\d", text))


def _are_days(texts: list[str]) -> bool:
    """Say whether these are dates without a time of day."""
    are_numbers = any(COUNT.fullmatch(text) and len(text) != len("20240131") for text in texts)
    return not are_numbers and _are_dates(texts) and all(map(_DATE_ALONE.fullmatch, texts))


def _are_clocks(texts: list[str]) -> bool:
    return bool(texts) and all(map(_CLOCK.fullmatch, texts)) and not _are_dates(texts)


def _only_rise(texts: list[str]) -> bool:
    """Say whether these are numbers that never fall, as seconds from the start are and a clock is not."""
    if not all(map(COUNT.fullmatch, texts)):
        return False
    return all(earlier <= later for earlier, later in pairwise(float(text.replace(",", ".")) for text in texts))
