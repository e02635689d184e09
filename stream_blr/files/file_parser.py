"""Tells a table from JSON by a file's first lines, and gives its rows a run at a time.

A file is scanned ahead, as far as is needed to settle its decimal mark and its dates. So an ambiguous file raises
UsageError on opening, before any row has been used. A pipe cannot be scanned: its errors come while it is read, and
whenever it has nothing yet, it gives an empty run.
"""

import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, compress, islice

from stream_blr.errors import Failure, UsageError
from stream_blr.files import line_protocol
from stream_blr.files.csv_rows import CsvRows
from stream_blr.files.header import HeaderSearch
from stream_blr.files.header_by_shape import search_for
from stream_blr.files.json_document import is_document, split_document
from stream_blr.files.json_skimmer import JsonSkimmer
from stream_blr.files.lines import MAX_LINE_BYTES, Lines, SkipLimit, split_lines, until_damage
from stream_blr.files.raw_rows import RawRows
from stream_blr.files.text import Text
from stream_blr.files.timeline import Timeline
from stream_blr.formats.applicable import Kind, check_applicable
from stream_blr.formats.envelope import Envelope
from stream_blr.formats.fields import Fields
from stream_blr.formats.transform import InTransit, Transformer
from stream_blr.formats.wanted import FileSettings, fields_of

# How far the start of the data is looked for.
_HEAD_LINES, _HEAD_BYTES = 200, 4 * MAX_LINE_BYTES
_EMPTY_ROW = b' \t\v\f",;|'  # A line of only these tells nothing about the format.
# A row such as ,,, in JSON is rejected, which costs far more than skipping it.
_MOST_EMPTY_REJECTIONS = 100_000
# An array must hold objects, since titles such as [Data] start with a bracket too. A transform may take any array.
_JSON_START = re.compile(rb"\s*(\{|\[\s*(\{|\]|$))")
_ANY_JSON_START = re.compile(rb'\s*(\{|\[\s*([-\d"{\[\]]|true|false|null|$))')
# A transform can make much of a short row, so a run ends early once its results are this large.
_MOST_TRANSFORMED_BYTES = 2**24


class FileParser:
    """Parses one file or pipe. Its rows come from the iterator `runs`."""

    def __init__(
        self,
        chunks: Iterator[bytes],
        rescan: Callable[[], Iterator[bytes]] | None,
        settings: FileSettings,
        label: str,
        transformer: Transformer | None = None,
        *,
        is_typed: bool = False,
    ) -> None:
        """`rescan` gives the chunks again from the start, and is None for a pipe.

        `label` names the file in errors. `transformer` runs the settings' transform, and is needed if they have one.
        `is_typed` says that the text was written from a workbook, a Parquet file or a frame.
        """
        self._settings = settings
        self._transformer = transformer
        self._rescan = rescan
        self._text = Text(label, settings, rescan)
        self._timeline = Timeline(settings, label, is_pipe=not rescan, is_typed=is_typed)
        scanned_fields = [field.name for field in fields_of(settings) if field.role != "number"]
        self._envelope = Envelope(settings, scanned_fields)
        # The format is JSON Lines unless `_recognise` changes one of these two.
        self._table: CsvRows | None = None
        self._split: Callable[[Iterator[bytes], str], Iterator[Lines]] = split_lines
        if rescan:
            list(self._recognise(self._scan_lines()))
            if self._may_have_times:
                self._timeline.survey(self._scan_times)
        self.runs = self._read(chunks)

    @property
    def notes(self) -> list[str]:
        """How the file was understood, in lines for the user. Those of a pipe grow as it is read."""
        notes = self._table.notes if self._table else ["format: JSON", f"encoding: {self._text.encoding or 'utf-8'}"]
        return notes + self._timeline.notes

    @property
    def _may_have_times(self) -> bool:
        return not self._table or self._table.gives_objects or bool(self._table.time_fields)

    def scan(self, with_numbers: bool = False, with_names: bool = True) -> Iterator[Fields]:
        """Yield a file's names and times from its start, if it has times. `with_numbers` yields all fields.

        What would stop the reading ends the scan.
        """
        if with_numbers and self._rescan:
            runs = self._read(self._rescan())
            envelope = Envelope(self._settings, [field.name for field in fields_of(self._settings)])
        elif self._may_have_times:
            runs, envelope = self._rows(self._scan_lines(), is_scan=True, with_names=with_names), self._envelope
        else:
            return
        with suppress(Failure):
            for rows in runs:
                # While a transform is slow, its empty runs let the caller hear a stop.
                if rows or self._transformer:
                    yield rows.fields(envelope)

    def skim(self) -> Iterator[Fields]:
        """Yield what `scan` does, but sooner, since the names may be missing."""
        settings = self._settings
        is_wrapped = settings.transform or settings.base64 or settings.batch
        if self._table or is_wrapped or self._timeline.needs_rewriting:
            yield from self.scan(with_names=self._timeline.needs_names)
            return
        skimmer = JsonSkimmer([field.name for field in fields_of(settings) if field.role in ("time", "filter")])
        with suppress(Failure):
            for block in self._scan_lines():
                if fields := block.content and skimmer.read(block.content):
                    yield fields
                elif rows := _json_rows(block):
                    yield rows.fields(self._envelope)

    def _read(self, chunks: Iterator[bytes]) -> Iterator[RawRows]:
        """Yield all rows. A pipe's format is recognised on the way."""
        blocks = self._split(self._text.as_utf8(chunks), self._text.label)
        head: list[Lines] = []
        if self._text.is_pipe:
            head = yield from self._recognise(blocks)
        skip_limit = SkipLimit(self._text.label, _MOST_EMPTY_REJECTIONS)
        for rows in self._rows(chain(head, blocks), is_scan=False):
            skip_limit.count(len(rows), 0, rows.raw)
            yield rows

    def _rows(self, blocks: Iterator[Lines], *, is_scan: bool, with_names: bool = True) -> Iterator[RawRows]:
        """Turn blocks of lines into runs of rows, in the format that has been recognised."""
        if self._table:
            runs = self._table.rows(blocks, is_scan=is_scan, with_names=with_names)
            needs_timeline = self._may_have_times
        else:
            runs = map(_json_rows, blocks)
            needs_timeline = self._timeline.needs_rewriting
        if self._transformer:
            runs = chain.from_iterable(map(self._transformed, runs))
        timeline = self._timeline if needs_timeline else None
        return (replace(rows, timeline=timeline) for rows in runs)

    def _transformed(self, rows: RawRows) -> Iterator[RawRows]:
        """Yield the rows with the transform's results, and an empty run after each turn that leaves some to do."""
        assert self._transformer
        waiting = self._envelope.transform_inputs(rows.messages(), rows.contents())
        results: list[InTransit] = []
        while waiting:
            turn = self._transformer(waiting)
            results += turn
            waiting = waiting[len(turn) :]
            size = sum(len(result) for result in results if isinstance(result, bytes))
            if waiting and size > _MOST_TRANSFORMED_BYTES:
                yield replace(rows[: len(results)], transformed=results)
                rows = rows[len(results) :]
                results = []
            elif waiting:
                yield RawRows()
        yield replace(rows, transformed=results)

    def _scan_lines(self) -> Iterator[Lines]:
        return until_damage(self._split(self._text.scan(), self._text.label))

    def _scan_times(self) -> Iterator[tuple[Fields, Sequence[int]]]:
        """Yield each run's fields and lines for the timeline, unless the first run is JSON with no time as text."""
        has_text_times = self._table is not None
        for rows in filter(None, self._rows(self._scan_lines(), is_scan=True)):
            fields = replace(rows, timeline=None).fields(self._envelope)
            has_text_times = has_text_times or any(self._timeline.texts(fields))
            if not has_text_times:
                return
            yield fields, rows.lines

    def _recognise(self, blocks: Iterator[Lines]) -> Generator[RawRows, None, list[Lines]]:
        """Set the format from the first lines, and return the blocks that this took, which are still to be read.

        An empty run is yielded after each block that leaves the format open, so that a silent pipe blocks nobody.
        """
        search = search_for(self._settings, self._text.label, is_pipe=self._text.is_pipe)
        json_start = _ANY_JSON_START if self._settings.transform else _JSON_START
        head = []
        bytes_seen = 0
        has_points = False
        for block in blocks:
            filled = [(number, line) for number, line in zip(*block, strict=True) if line.strip(_EMPTY_ROW)]
            if filled:
                head.append(block)
            for number, line in filled:
                if json_start.match(line) and not search.found:
                    self._choose_json(line, is_first=bytes_seen == 0)
                    return head
                text = self._text.decode(line[:MAX_LINE_BYTES])
                if self._text.is_pipe and not search.found and line_protocol.is_point(text, needs_stamp=True):
                    raise line_protocol.refusal(self._text.label)
                has_points = has_points or line_protocol.is_point(text)
                search.offer(number, text)
                bytes_seen += len(line)
                if search.is_over or search.lines_seen >= _HEAD_LINES or bytes_seen > _HEAD_BYTES:
                    self._choose_table(search, has_points=has_points)
                    return head
            yield RawRows()
        self._choose_table(search, has_points=has_points)
        return head

    def _choose_table(self, search: HeaderSearch, *, has_points: bool) -> None:
        """Read the file as a table, unless it is empty. `has_points` says that some lines are like line protocol."""
        if has_points and not search.found:
            raise line_protocol.refusal(self._text.label)
        if search.lines_seen:
            check_applicable(self._settings, Kind.TEXT_TABLE, self._text.label)
            self._table = CsvRows(self._text, self._settings, search)

    def _choose_json(self, line: bytes, *, is_first: bool) -> None:
        """Choose between JSON Lines and a document that spans lines, given the first line that looks like JSON."""
        check_applicable(self._settings, Kind.JSON, self._text.label)
        if self._text.is_pipe:
            if line.strip() in (b"[", b"{") or (line.startswith(b"[") and line.endswith(b",")):
                raise UsageError(
                    f"{self._text.label} holds JSON that spans lines. A pipe needs one event a line, "
                    "as `jq -c` writes them; or give it as a file"
                )
        elif is_first and is_document(self._first_lines(), self._settings.batch):
            # A transform is given each value whole, as on a topic, even if that is an array.
            is_whole = bool(self._settings.transform)
            self._split = partial(split_document, batch=None if is_whole else self._settings.batch, is_whole=is_whole)

    def _first_lines(self) -> list[bytes]:
        """Return the first lines of the file that are not empty."""
        filled = (line for block in self._scan_lines() for line in block.content if line.strip())
        lines = []
        size = 0
        for line in islice(filled, _HEAD_LINES):
            lines.append(line)
            size += len(line)
            if size > _HEAD_BYTES:
                break
        return lines


def _json_rows(block: Lines) -> RawRows:
    """Make a row of each line that is not empty."""
    is_filled = list(map(bytes.strip, block.content))
    if all(is_filled):
        return RawRows(block.content, block.numbers)
    return RawRows(list(compress(block.content, is_filled)), list(compress(block.numbers, is_filled)))
