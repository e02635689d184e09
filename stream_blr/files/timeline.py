"""Places the rows of a file or frame in time, where that takes more than one row at a time can tell.

A message's time must stand alone. A file's rows can be seen together, so a file may also spell its dates as people do,
and may run through the hour that repeats when the clocks go back. This takes two steps:

1. `survey` scans ahead, and settles bare clocks, the order of day and month and the repeated hours, or raises.
2. `place` gives each run of rows its times in seconds. A time that cannot be read is left for the decoder to reject.

A pipe has no survey, so it reads spelled-out dates only if the settings give their order.

The typed dates of a workbook, a Parquet file or a frame arrive as ISO 8601 text, which may have passed through a
transform. So it is here that they are joined to their clocks, and spared the pattern in `time_format`.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timezone
from functools import cache
from itertools import chain, compress, starmap
from typing import Any

import numpy as np

from stream_blr.files.date_doubts import DateDoubts, Stamp
from stream_blr.files.dates import read_date
from stream_blr.files.repeated_hour import RepeatedHours, is_repeated
from stream_blr.files.typed_cells import as_date_and_clock
from stream_blr.formats.envelope import Envelope
from stream_blr.formats.fields import Fields
from stream_blr.formats.matching import ValueSet, Where
from stream_blr.formats.time_parts import bare_clock, clock_digits, spell_part, with_spelled_clock
from stream_blr.formats.times import EARLIEST, ISO_START, LATEST, Seconds, TimeError, TimeParser, to_datetime, to_iso
from stream_blr.formats.wanted import FileSettings, section_of, series_field
from stream_blr.settings.fields import InputSettings, parse_timezone

_COUNT = re.compile(r"[+-]?\d+([.,]\d*)?([eE][+-]?\d+)?", re.ASCII)  # a bare number, with either decimal mark
_AMBIGUOUS_COUNT = re.compile(r"\d{1,3},\d{3}")  # Its comma could be for decimals or for thousands.
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_NAMED_ZONE = re.compile(
    r"(?i:GMT|UTC) ?[-+−]0?[1-9][\d:]*"
    r"|(?<![A-Za-z])([ECMP][SD]T|[CEW]ES?T|A[CEW][SD]T|NZ[SD]T|AK[SD]T|[BHIJK]ST)(?![A-Za-z])"
    r"|(Africa|America|Asia|Australia|Europe|Pacific)/\w+"
)

_EXAMPLES = 100  # how many of the first stamps show whether they have a zone or a bare clock

# Gives all rows from the start, a run at a time, with their lines.
Scan = Callable[[], Iterator[tuple[Fields, Sequence[int]]]]


class Timeline:
    """The times of one file or frame, which `label` names in errors."""

    def __init__(self, settings: FileSettings, label: str, *, is_pipe: bool, is_typed: bool = False) -> None:
        self._settings = settings
        self._is_pipe, self._is_typed = is_pipe, is_typed
        self._may_join_cells = is_typed and (len(settings.time_fields) > 1 or bool(settings.transform))
        self._section = section_of(settings)
        self._doubts = DateDoubts(label, self._section)
        self._where = Where(settings.where)
        self._parser = TimeParser(settings, self._section)
        self._zone = parse_timezone(settings.timezone)
        self._is_zone_fixed = isinstance(self._zone, timezone)
        self._repeated_hours = RepeatedHours(self._zone)
        self._clock_digits = 2  # of a clock that is a bare number, with its leading zeros
        self._reads_spellings = settings.time_format == "auto" and (not is_pipe or bool(settings.date_order))
        self._date_order = settings.date_order
        self.named_zone = _zone_in_names(settings)
        self.needs_rewriting = is_typed  # whether there may be times that a decoder could not read by itself
        self.notes: list[str] = []  # what the survey has settled, in lines for the user

    @property
    def needs_names(self) -> bool:
        """Whether a row's time depends on whose it is, as it does in a repeated hour. The survey settles this."""
        return bool(self._repeated_hours)

    def texts(self, fields: Fields) -> list[str]:
        """Return each row's time fields joined by spaces, or "" if one is absent or the time is a count since 1970."""
        texts = self._joined(fields)
        return list(map(as_date_and_clock, texts)) if self._may_join_cells else texts

    def _joined(self, fields: Fields) -> list[str]:
        parts = list(map(fields.column, self._settings.time_fields))
        with suppress(TypeError):  # Stripping or joining fails if a part is not text.
            joined = parts[0] if len(parts) == 1 else map(" ".join, zip(*parts, strict=True))
            return list(map(str.strip, joined))
        kinds = {str, int, float} if len(parts) > 1 or self._parser.has_pattern else {str}
        rows = zip(*parts, strict=True)
        return [" ".join(map(spell_part, row)).strip() if set(map(type, row)) <= kinds else "" for row in rows]

    # Step 1: the survey.

    def survey(self, scan: Scan) -> None:
        """Settle what single rows leave open, or raise UsageError. The first run shows what needs a longer scan."""
        first_stamps = next(self._scan_stamps(scan), [])
        if self._is_typed and self._parser.has_pattern:
            self._drop_pattern_if_typed(first_stamps)
        if self._settings.time_format == "auto" and self._bare_clocks(first_stamps[:_EXAMPLES]):
            self._settle_bare_clocks(scan)
        spellings = chain(first_stamps[:_EXAMPLES], self._plain(first_stamps))
        if self._reads_spellings and any(_is_spelled_out(stamp.text) for stamp in spellings):
            self.needs_rewriting = True
            self._date_order = self._date_order or self._doubts.find_order(
                lambda: map(self._plain, self._scan_stamps(scan))
            )
            if self._date_order:
                self.notes.append(f"dates: {self._date_order.replace('_', ' ')}")
        if self.named_zone:
            self._refuse_unset_zone(first_stamps)
        if not self._is_zone_fixed and any(map(self._lacks_zone, first_stamps)):
            self._settle_repeated_hours(scan)

    def _drop_pattern_if_typed(self, stamps: list[Stamp]) -> None:
        """Do without `time_format` if most times are typed. It then tells how they were shown, not how they arrive."""
        examples = stamps[:: 1 + len(stamps) // _EXAMPLES]
        typed = [stamp for stamp in examples if _ISO_DATE.match(stamp.text) and not self._moment(stamp.text)]
        if 2 * len(typed) > len(examples):
            self._settings = self._settings.model_copy(update={"time_format": "auto"})
            self._parser = TimeParser(self._settings, self._section)
            self._reads_spellings = True

    def _scan_stamps(self, scan: Scan) -> Iterator[list[Stamp]]:
        """Yield the stamps of each run that has any."""
        return filter(None, starmap(self._stamps, scan()))

    def _stamps(self, fields: Fields, lines: Sequence[int]) -> list[Stamp]:
        """Return a stamp for each row whose time is text. A row that `where` leaves out is no part of its series."""
        row_lines = map(lines.__getitem__, fields.message.tolist())
        stamps = map(Stamp, row_lines, self._series(fields), self.texts(fields))
        return [stamp for stamp in compress(stamps, self._where.keeps(fields).tolist()) if stamp.text]

    def _series(self, fields: Fields) -> list[str]:
        """Return a key for each row's series: its sensor or site, its quantity if it is long, and its channel."""
        names = [series_field(self._settings)]
        if self._settings.long:
            names.append(self._settings.long.name)
        # A field that only the channels' `where` names tells their rows apart.
        names += sorted(self._settings.filters.keys() - self._settings.where.keys())
        columns = list(map(fields.column, names))
        # A query may ask about any time, so it says nothing of where its sensor's clock stands.
        if isinstance(self._settings, InputSettings) and (mode := self._settings.mode) and mode.query:
            columns.append(ValueSet(mode.query).matches(fields.column(mode.field)).tolist())
        return list(map(str, zip(*columns, strict=True)))

    def _bare_clocks(self, stamps: list[Stamp]) -> list[tuple[str, str]]:
        """Return the date and the clock of each stamp whose clock is a bare number."""
        return list(filter(None, (bare_clock(self._parser.split_zone(stamp.text)[0]) for stamp in stamps)))

    def _settle_bare_clocks(self, scan: Scan) -> None:
        """Learn whether 15 is an hour or a quarter past midnight, from the longest clock of at least a whole day."""
        self.needs_rewriting = True
        dates: set[str] = set()
        for stamps in self._scan_stamps(scan):
            found = self._bare_clocks(stamps)
            dates.update(date for date, _ in found)
            self._clock_digits = max(self._clock_digits, clock_digits(clock for _, clock in found))
            if self._clock_digits == 2 and any(int(clock) > 24 for _, clock in found):
                self._clock_digits = 4
            if len(dates) > 2:
                break
        self.notes.append(f"clock: a number, read as {'hhmmss'[: self._clock_digits]}")

    def _plain(self, stamps: list[Stamp]) -> list[Stamp]:
        """Return the stamps without their zones, and with their clocks spelled out, as `read_date` needs them."""

        def plain(text: str) -> str:
            return with_spelled_clock(self._parser.split_zone(text)[0], self._clock_digits)

        if all(plain(stamp.text) == stamp.text for stamp in stamps[:_EXAMPLES]):
            return stamps
        return [stamp._replace(text=plain(stamp.text)) for stamp in stamps]

    def _lacks_zone(self, stamp: Stamp) -> bool:
        moment = self._moment(stamp.text)
        return moment is not None and moment.tzinfo is None

    def _refuse_unset_zone(self, stamps: list[Stamp]) -> None:
        """Raise UsageError for a time without a zone, in a column whose name has one that the settings lack.

        The name is not simply obeyed, since `timezone` also places the periods, and people write EST all summer.
        """
        for stamp in stamps:
            if self._lacks_zone(stamp):
                problem = f"has no zone, but its column's name has {self.named_zone}: set {self._section}.timezone"
                raise self._doubts.error(stamp, problem)

    def _settle_repeated_hours(self, scan: Scan) -> None:
        """Learn which pass each row in a repeated hour belongs to. Raise UsageError if their order does not tell."""
        if self._settings.repeated_hour:
            return
        # Times that can be read a column at once lie on no day when the clocks change.
        usual_seconds = (self._parser.parse_usual(self.texts(fields)) for fields, _ in scan())
        if not any(np.isnan(seconds).any() for seconds in usual_seconds):
            return
        for stamps in self._scan_stamps(scan):
            moment_of = cache(self._moment)  # A run's sensors usually share their times.
            for line, series, text in stamps:
                moment = moment_of(text)
                if moment and moment.tzinfo is None:
                    self._repeated_hours.observe(series, line, text, moment)
        if unsettled := self._repeated_hours.first_unsettled():
            line, text = unsettled
            raise self._doubts.error(
                Stamp(line, "", text),
                f"occurs twice in {self._settings.timezone}, as the clocks went back, and the order of "
                f"the rows does not tell which is meant: set {self._section}.repeated_hour to first or "
                f"second, or give {self._section}.timezone as an offset if the logger ignores summer time",
            )
        if self._repeated_hours:
            self.needs_rewriting = True
            self.notes.append("repeated hour: told apart by the order of the rows")

    # Step 2: each row's time.

    def place(self, fields: Fields, lines: Sequence[int], envelope: Envelope) -> Fields:
        """Return the fields with their times in seconds. As a message, each row then has its time in ISO 8601."""
        if self._is_pipe and self.named_zone:
            self._refuse_unset_zone(self._stamps(fields, lines))
        texts = self.texts(fields)
        seconds, bad_times = self._read_times(texts, fields, lines)
        # A rewritten time goes whole into the first time field, and any others are emptied.
        time_field, *other_time_fields = self._settings.time_fields

        def column(name: str) -> list[Any]:
            values = fields.column(name)
            if bad_times and name in (time_field, *other_time_fields):
                values = list(values)
                for row, text in bad_times.items():
                    values[row] = text if name == time_field else ""
            return values

        def original(row: int) -> bytes:
            if row in fields.problems or not texts[row]:
                return fields.original(row)
            time = bad_times.get(row) or to_iso(seconds.item(row))
            return envelope.amend(fields.original(row), {time_field: time} | dict.fromkeys(other_time_fields, ""))

        return fields._replace(column=column, original=original, seconds=seconds)

    def _read_times(self, texts: list[str], fields: Fields, lines: Sequence[int]) -> tuple[Seconds, dict[int, str]]:
        """Return each row's time or NaN, and for each bad time a text that the decoder rejects for the right reason."""
        seconds = self._parser.parse_usual(texts)
        bad_times = {}
        unread = [row for row in np.flatnonzero(np.isnan(seconds)).tolist() if texts[row]]
        series = self._series(fields) if unread else []
        for row in unread:
            moment = self._resolve(lines[fields.message[row]], series[row], texts[row])
            if isinstance(moment, str):
                bad_times[row] = moment
                continue
            since_epoch = moment.timestamp()
            if EARLIEST <= since_epoch <= LATEST:
                seconds[row] = since_epoch
            else:
                bad_times[row] = moment.isoformat().replace("+00:00", "Z")
        return seconds, bad_times

    def _resolve(self, line: int, series: str, text: str) -> datetime | str:
        """Return one row's time in UTC or, if it has none, a text for the decoder to reject."""
        moment = self._moment(text)
        if moment is None:
            return text
        try:
            if moment.tzinfo is not None:
                return moment.astimezone(UTC)
            if self._is_zone_fixed:
                return moment.replace(tzinfo=self._zone).astimezone(UTC)
            fold = self._repeated_hours.fold(series, line, moment)
            if fold is not None and is_repeated(moment, self._zone):
                return moment.replace(tzinfo=self._zone, fold=fold).astimezone(UTC)
            return to_datetime(self._parser.resolve(moment))
        except (ValueError, OverflowError):
            # The decoder must be able to read it, to say that the clocks skipped this time or showed it twice.
            return text if self._parser.has_pattern else moment.isoformat()

    def _moment(self, text: str) -> datetime | None:
        """Return the time that a text spells, with a zone only if the text has one, or None if it spells no time."""
        if not self._parser.has_pattern and _COUNT.fullmatch(text):
            return self._moment_of_count(text)
        try:
            return self._parser.moment(text, None if self._parser.has_pattern else self._spelled, self._clock_digits)
        except TimeError:
            return None

    def _spelled(self, text: str) -> datetime | None:
        """Read a date and clock in ISO 8601, or as people spell them."""
        try:
            if ISO_START.match(text):
                return datetime.fromisoformat(text)
        except ValueError:
            pass
        if self._reads_spellings:
            return read_date(text).under(self._date_order)
        return None

    def _moment_of_count(self, text: str) -> datetime | None:
        if _AMBIGUOUS_COUNT.fullmatch(text):
            return None
        try:
            return to_datetime(self._parser.parse(text.replace(",", ".")))
        except TimeError:
            return None


def _zone_in_names(settings: FileSettings) -> str:
    """Return the zone in a time field's name, such as "Time (EST)", or "" if it has none or `timezone` is set."""
    if "timezone" in settings.model_fields_set:
        return ""
    found = _NAMED_ZONE.search(" ".join(settings.time_fields))
    return found[0] if found else ""


def _is_spelled_out(text: str) -> bool:
    """Say whether the text is a date in some other spelling than ISO 8601."""
    try:
        if ISO_START.match(text) and datetime.fromisoformat(text.upper()):
            return False
    except ValueError:
        pass
    return any(read_date(text))
