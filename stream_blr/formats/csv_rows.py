"""A table's rows as flat JSON objects, keyed as the settings spell each field."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat

import msgspec

from stream_blr.encoding import UNDECODED, guess_encoding
from stream_blr.errors import UsageError
from stream_blr.formats.header import FileSettings, Header, Role, fields_of, section_of, series_field
from stream_blr.formats.json import Envelope
from stream_blr.formats.lines import Lines, Source, shortened, split_lines, until_damage
from stream_blr.formats.numbers import BLANKS, Ambiguous, NumberReader, has_marks, read_either, read_number
from stream_blr.formats.records import Batch, Records, RecordSplitter, Row
from stream_blr.formats.timeline import Stamp, Timeline

_DELIMITER_NAMES = {",": "comma", ";": "semicolon", "\t": "tab", " ": "space"}
_TOTALS = {"Total", "TOTAL", "Totals", "Grand Total", "Sum", "SUM"}
_encode = msgspec.json.Encoder().encode


class CsvRows:
    def __init__(self, source: Source, settings: FileSettings, header: Header) -> None:
        self._source, self._settings, self._header = source, settings, header
        self._section = section_of(settings)
        self._roles: dict[str, Role] = {}
        for field in fields_of(settings):
            if field.name in header.columns:
                self._roles.setdefault(field.name, field.role)
        self._time_fields = settings.time_fields
        if any(self._roles.get(name) is not Role.TIME for name in self._time_fields):
            # Absent, or also needed as it stands, for instance as a feature.
            self._time_fields = []
        self._encoding = source.encoding and "utf-8"  # the source has converted any that it knows of
        self._numbers = NumberReader(settings.decimal, settings.missing, header.delimiter)
        self._timeline = Timeline(settings, source.label, is_pipe=source.is_pipe)
        self._has_had_a_time = False
        if not source.is_pipe:
            self._settle_encoding()
            self._settle_decimal_mark()
            if self._time_fields:
                self._timeline.refuse_disguised_dates(next(self._scan_times(), []))
                self._timeline.survey(self._scan_times)

    @property
    def notes(self) -> list[str]:
        header, mark = self._header, self._numbers.mark
        notes = [
            f"format: CSV, with the header on line {header.line}",
            f"encoding: {self._source.encoding or self._encoding or 'utf-8'}",
            f"delimiter: {_DELIMITER_NAMES.get(header.delimiter, header.delimiter)}",
        ]
        if mark:
            notes.append(f"decimal mark: {'comma' if mark == ',' else 'point'}")
        if self._settings.y not in header.columns:
            notes.append("no y column: every row is only predicted")
        return notes + self._timeline.notes

    def rows(self, blocks: Iterable[Lines]) -> Iterator[Batch]:
        for records in RecordSplitter(self._header, self._encoding).split(blocks):
            payloads = self._payloads(records) if records.lines else []
            if self._settings.base64:
                payloads = list(map(Envelope(self._settings).seal, payloads))
            if records.bad:
                by_line: dict[int, tuple[Row, bytes]] = {line: (bad, bad.raw) for line, bad in records.bad.items()}
                for line, payload, raw in zip(records.lines, payloads, records.raw, strict=True):
                    by_line.setdefault(line, (payload, raw))
                yield Batch(*zip(*(by_line[line] for line in sorted(by_line)), strict=True))
            else:
                yield Batch(payloads, records.raw)

    def _payloads(self, records: Records) -> list[bytes]:
        columns: dict[str, Sequence[object]] = {**self._read_numbers(records)}
        for name, role in self._roles.items():
            if role is Role.FILTER:
                columns[name] = self._filter_values(records, name)
            elif role is not Role.NUMBER and name not in self._time_fields:
                columns[name] = [text or None for text in self._texts(records, name)]
        times = self._time_texts(records)
        if self._time_fields:
            stamps = zip(records.lines, self._series(records), times, strict=True)
            columns[self._time_fields[0]] = [
                self._timeline.resolve(line, series, text) if text else None for line, series, text in stamps
            ]
            columns.update(dict.fromkeys(self._time_fields[1:], [""] * len(times)))
        self._reject_strays(records, times)
        events = list(map(dict, map(zip, repeat(list(columns)), zip(*columns.values(), strict=True))))
        try:
            return list(map(_encode, events))
        except UnicodeEncodeError:
            return [self._encode_or_reject(event, row, records) for row, event in enumerate(events)]

    def _reject_strays(self, records: Records, times: list[str]) -> None:
        """Rows without a time that the event decoder would take for readings."""
        for row, (label, time) in enumerate(zip(records.column(0), times, strict=True)):
            if time:
                self._has_had_a_time = True
            elif label in _TOTALS:
                records.reject(row, "holds totals, not a reading")
            elif self._has_had_a_time and self._settings.time is None:
                # Its row number would stand in, and put it in 1970.
                records.reject(row, "has no time, though the rows before it have one")

    def _encode_or_reject(self, event: object, row: int, records: Records) -> bytes:
        try:
            return _encode(event)
        except UnicodeEncodeError:
            records.reject(row, f"holds bytes that are not text: it is damaged, or set {self._section}.encoding")
            return b""

    def _read_numbers(self, records: Records) -> dict[str, list[object]]:
        cells = self._number_cells(records)
        values: dict[str, list[object]] = {name: [] for name in cells}
        start = 0
        for end in [*self._rows_that_may_settle_the_mark(cells), len(records.lines)]:
            if self._numbers.mark is None or end == len(records.lines):
                for name, column in cells.items():
                    values[name] += self._numbers.read_column(column[start:end])
                self._numbers.observe(cell for column in cells.values() for cell in column[end : end + 1])
                start = end
        for name, read in values.items():
            if Ambiguous in map(type, read):
                for row, value in enumerate(read):
                    if isinstance(value, Ambiguous):
                        records.reject(row, f"holds {self._decimal_doubt(name, value)}")
                        read[row] = None
        return values

    def _rows_that_may_settle_the_mark(self, cells: dict[str, list[str]]) -> list[int]:
        """A pipe's mark is learned row by row, so that it does not matter which rows arrive together."""
        if self._numbers.mark or not self._source.is_pipe:
            return []
        rows = map("".join, zip(*cells.values(), strict=True))
        return [row for row, text in enumerate(rows) if has_marks(text)]

    def _number_cells(self, records: Records) -> dict[str, list[str]]:
        names = (name for name, role in self._roles.items() if role is Role.NUMBER)
        return {name: records.column(self._header.columns[name]) for name in names}

    def _texts(self, records: Records, name: str) -> list[str]:
        # Fixed-width exports pad with zero bytes.
        return [cell.strip(" \t\n\0\xa0") for cell in records.column(self._header.columns[name])]

    def _series(self, records: Records) -> list[str]:
        name = series_field(self._settings)
        return self._texts(records, name) if name in self._roles else [""] * len(records.lines)

    def _filter_values(self, records: Records, name: str) -> list[str]:
        """The cells, with a wanted number spelt as `where` spells it."""
        texts, wanted = self._texts(records, name), self._settings.where[name]
        by_number = {read_number(text, "."): text for text in wanted}
        by_number.pop(None, None)
        # Long identifiers differ in digits that a float drops.
        others = {text for text in set(texts).difference(wanted) if by_number and len(text) <= 15}
        respelt = {text: by_number.get(read_either(text, self._numbers.mark), text) for text in others}
        return [respelt.get(text, text) for text in texts]

    def _time_texts(self, records: Records) -> list[str]:
        """Each row's time cells joined, or "" where it has none."""
        blanks = BLANKS.union(self._settings.missing)
        parts = [
            ["" if text in blanks or text.lower() in BLANKS else text for text in self._texts(records, name)]
            for name in self._time_fields
        ]
        if len(parts) < 2:
            return parts[0] if parts else [""] * len(records.lines)
        texts = []
        for row, cells in enumerate(zip(*parts, strict=True)):
            texts.append(" ".join(cells) if all(cells) else "")
            if any(cells) and not all(cells):
                # A date alone would pass for midnight.
                records.reject(row, f"has nothing in the time column {self._time_fields[cells.index('')]!r}")
        return texts

    def _scan(self) -> Iterator[Records]:
        lines = split_lines(self._source.chunks(scanning=True))
        return until_damage(RecordSplitter(self._header, self._encoding).split(lines))

    def _scan_times(self) -> Iterator[list[Stamp]]:
        for records in self._scan():
            stamps = list(map(Stamp, records.lines, self._series(records), self._time_texts(records)))
            # A row that `where` leaves out has no place in its series' order, and its time does not matter.
            for name, wanted in self._settings.where.items():
                kept = zip(stamps, self._filter_values(records, name), strict=True)
                stamps = [stamp if value in wanted else stamp._replace(text="") for stamp, value in kept]
            if stamps := [stamp for stamp in stamps if stamp.text]:
                yield stamps

    def _settle_encoding(self) -> None:
        chunks = () if self._encoding else until_damage(self._source.chunks(scanning=True))
        sample = b""
        for chunk in chunks:
            if sample or not chunk.isascii():
                # A second chunk completes a letter that the first one cut in two.
                sample, is_second = sample + chunk, bool(sample)
                if is_second:
                    break
        self._encoding = guess_encoding(sample)
        if self._encoding is None:
            self._encoding = "utf-8"
            self._refuse_unreadable_names()

    def _refuse_unreadable_names(self) -> None:
        names = [name for name, role in self._roles.items() if role in (Role.NAME, Role.FILTER)]
        for records in self._scan() if names else ():
            for name in names:
                for line, text in zip(records.lines, self._texts(records, name), strict=True):
                    if UNDECODED.search(text):
                        raw = text.encode(errors="surrogateescape")[:40]
                        raise UsageError(
                            f"{self._source.label}, line {line}: {raw!r} "
                            f"in column {name!r} is neither UTF-8 nor Western European text: "
                            f"set {self._section}.encoding, for instance to cp1251 or shift_jis"
                        )

    def _settle_decimal_mark(self) -> None:
        doubt = None
        for records in () if self._numbers.mark else self._scan():
            cells = self._number_cells(records)
            cells = {name: column for name, column in cells.items() if has_marks("".join(column))}
            self._numbers.observe(cell for column in cells.values() for cell in column)
            if self._numbers.mark:
                return
            doubts = (
                (line, name, value)
                for name, column in cells.items()
                for line, value in zip(records.lines, self._numbers.read_column(column), strict=True)
                if isinstance(value, Ambiguous)
            )
            doubt = doubt or min(doubts, default=None)
        if doubt:
            raise UsageError(f"{self._source.label}, line {doubt[0]} holds {self._decimal_doubt(*doubt[1:])}")

    def _decimal_doubt(self, name: str, text: str) -> str:
        return (
            f"{shortened(str(text))} in column {name!r}, whose mark could be for decimals or thousands: "
            f'set {self._section}.decimal to "." or ","'
        )
