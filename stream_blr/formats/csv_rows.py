"""A table's rows as columns, keyed as the settings spell each field."""

from collections.abc import Iterator, Sequence
from itertools import dropwhile, islice

from stream_blr.errors import UsageError
from stream_blr.formats.header import FileSettings, Header, section_of, series_field
from stream_blr.formats.json import Envelope
from stream_blr.formats.lines import Lines, shortened, split_lines, until_damage
from stream_blr.formats.numbers import BLANKS, Ambiguous, NumberReader, has_marks, read_either, read_number
from stream_blr.formats.records import Records, RecordSplitter
from stream_blr.formats.rows import Table
from stream_blr.formats.text import UNDECODED, Text
from stream_blr.formats.timeline import Stamp, Timeline
from stream_blr.settings.charset import encoding_of, is_mostly_utf8

_DELIMITER_NAMES = {",": "comma", ";": "semicolon", "\t": "tab", " ": "space"}
_TOTALS = {"Total", "TOTAL", "Totals", "Grand Total", "Sum", "SUM"}


class CsvRows:
    def __init__(self, text: Text, settings: FileSettings, header: Header) -> None:
        self._text, self._settings, self._header = text, settings, header
        self._section = section_of(settings)
        # A time field may be absent, or also needed as it stands, for instance as a feature.
        self._time_fields = settings.time_fields if set(header.fields("time")) == set(settings.time_fields) else []
        self._encoding = text.encoding and "utf-8"  # one that is known has been converted
        self._numbers = NumberReader(settings.decimal, settings.missing, header.delimiter)
        self._timeline = Timeline(settings, text.label, is_pipe=text.is_pipe)
        self._has_had_a_time = False
        if not (text.is_pipe or self._encoding):
            self._settle_encoding()
        if not (text.is_pipe or self._numbers.mark):
            self._settle_decimal_mark()
        if not text.is_pipe and self._time_fields:
            self._timeline.refuse_disguised_dates(next(self._scan_times(), []))
            self._timeline.survey(self._scan_times)

    @property
    def notes(self) -> list[str]:
        header, mark = self._header, self._numbers.mark
        notes = [
            f"format: CSV, with the header on line {header.line}",
            f"encoding: {self._text.encoding or self._encoding or 'utf-8'}",
            f"delimiter: {_DELIMITER_NAMES.get(header.delimiter, header.delimiter)}",
        ]
        if mark:
            notes.append(f"decimal mark: {'comma' if mark == ',' else 'point'}")
        if self._settings.y not in header.columns:
            notes.append("no y column: every row is only predicted")
        return notes + self._timeline.notes

    def rows(self, blocks: Iterator[Lines]) -> Iterator[Table]:
        return map(self._table, RecordSplitter(self._header, self._encoding).split(blocks, self._text.label))

    def _table(self, records: Records) -> Table:
        columns: dict[str, Sequence[object]] = {**self._read_numbers(records)}
        for name in self._header.fields("name", "filter", "time"):
            if self._header.roles[name] == "filter":
                columns[name] = self._filter_values(records, name)
            elif name not in self._time_fields:
                columns[name] = [text or None for text in self._texts(records, name)]
        times, seconds = self._time_texts(records), {}
        if self._time_fields:
            first, *others = self._time_fields
            seconds[first], columns[first] = self._timeline.resolve_column(records.lines, self._series(records), times)
            columns.update(dict.fromkeys(others, [""] * len(times)))
        self._reject_strays(records, times)
        for row, _ in self._undecoded(records, list(columns)):
            records.reject(row, f"holds bytes that are not text: it is damaged, or set {self._section}.encoding")
        return Table(columns, records.raw, records.problems, seconds, Envelope(self._settings).seal)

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

    def _undecoded(self, records: Records, names: list[str]) -> Iterator[tuple[int, str]]:
        """The row and field of each cell that is not text."""
        for name in () if b"".join(records.raw).isascii() else names:
            cells = records.column(self._header.columns[name])
            if UNDECODED.search("".join(cells)):
                yield from ((row, name) for row, cell in enumerate(cells) if UNDECODED.search(cell))

    def _read_numbers(self, records: Records) -> dict[str, list[float | str | None]]:
        cells, numbers, settled = self._number_cells(records), self._numbers, 0
        if self._text.is_pipe and not numbers.mark:
            # A pipe's mark is learned row by row, so that it does not matter which rows arrive together.
            rows = enumerate(zip(*cells.values(), strict=True))
            settled = next((at for at, row in rows if has_marks("".join(row)) and numbers.observe(row)), 0)
        values = {
            name: numbers.read_column(column[:settled], None) + numbers.read_column(column[settled:], numbers.mark)
            for name, column in cells.items()
        }
        for name, read in values.items():
            for row, value in enumerate(read) if Ambiguous in map(type, read) else ():
                if isinstance(value, Ambiguous):
                    records.reject(row, self._decimal_doubt(name, value))
        return values

    def _number_cells(self, records: Records) -> dict[str, list[str]]:
        return {name: records.column(self._header.columns[name]) for name in self._header.fields("number")}

    def _texts(self, records: Records, name: str) -> list[str]:
        # Fixed-width exports pad with zero bytes.
        return [cell.strip(" \t\n\0\xa0") for cell in records.column(self._header.columns[name])]

    def _series(self, records: Records) -> list[str]:
        name = series_field(self._settings)
        return self._texts(records, name) if name in self._header.columns else [""] * len(records.lines)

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
        label, splitter = self._text.label, RecordSplitter(self._header, self._encoding)
        return until_damage(splitter.split(split_lines(self._text.scan(), label), label))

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
        chunks: Iterator[bytes] = dropwhile(bytes.isascii, until_damage(self._text.scan()))
        # A second chunk completes a letter that the first one cut in two.
        sample = b"".join(islice(chunks, 2)).replace(b"\0", b"")
        found = "utf-8" if is_mostly_utf8(sample) else encoding_of(sample)
        self._encoding = found or "utf-8"
        for records in () if found else self._scan():
            for row, name in self._undecoded(records, self._header.fields("name", "filter")):
                raw = self._texts(records, name)[row].encode(errors="surrogateescape")[:40]
                raise UsageError(
                    f"{self._text.label}, line {records.lines[row]}: {raw!r} in column {name!r} is neither UTF-8 nor "
                    f"Western European text: set {self._section}.encoding, for instance to cp1251 or shift_jis"
                )

    def _settle_decimal_mark(self) -> None:
        doubt = None
        for records in self._scan():
            cells = {name: column for name, column in self._number_cells(records).items() if has_marks("".join(column))}
            if self._numbers.observe(cell for column in cells.values() for cell in column):
                return
            doubts = (
                (line, name, value)
                for name, column in cells.items()
                for line, value in zip(records.lines, self._numbers.read_column(column, None), strict=True)
                if isinstance(value, Ambiguous)
            )
            doubt = doubt or min(doubts, default=None)
        if doubt:
            raise UsageError(f"{self._text.label}, line {doubt[0]} {self._decimal_doubt(*doubt[1:])}")

    def _decimal_doubt(self, name: str, text: str) -> str:
        return (
            f"holds {shortened(str(text))} in column {name!r}, whose mark could be for decimals or thousands: "
            f'set {self._section}.decimal to "." or ","'
        )
