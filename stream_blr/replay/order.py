"""The order in which the rows of a file or a frame are learned.

Rows are learned as they stand, unless some sensor's time goes back for good. Then all of them are sorted by time on
disk, and nothing comes out before the last is read. One stray stamp reorders nothing. Nor does a wrong clock, whose
rows sort by the guess at their true time. The long format is sorted unless its time is known never to fall.
With `interleaves`, a file that gives one sensor after another is sorted too.

A look ahead comes first, and finds the order and any ambiguity in the columns. Where rows are stored or sent, it reads
their numbers too, so that a marker in the last row stops the work before the first is used. Where nothing is kept, that
time is saved, and a marker is found when its rows are decoded.

Rows travel in *runs*: the fields of many rows, with where they came from. While it sorts, this module gives empty runs,
so that its caller can still hear a stop.
"""

import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from stream_blr.errors import DamagedFile
from stream_blr.events.ambiguities.finder import AmbiguityFinder
from stream_blr.events.decoder import Decoder, Origin
from stream_blr.events.loose_rows import LooseRows, Row, Run
from stream_blr.formats.fields import Fields
from stream_blr.formats.wanted import FileSettings
from stream_blr.replay.guesses import Guesses
from stream_blr.replay.survey import Scan, Survey
from stream_blr.settings.fields import InputSettings
from stream_blr.transport.local.disk_sort import DiskSort
from stream_blr.transport.local.row_file import RUN_ROWS, RowFile

# Says how long a sorted run is, after so many rows.
RunSize = Callable[[int], int]
# Gives all rows from the start: their names and times or, if told to, all their fields. A pipe gives none.
SourceScan = Callable[[bool], Iterable[Fields]]


def pause(filtered: int = 0) -> Run:
    """Return a run without rows, which lets the caller hear a stop. It can report rows that were filtered."""
    return Fields.of_columns(0, {}, bytes, {})._replace(filtered=filtered), Origin.of_rows("", 0, 0)


def _usual_size(_: int) -> int:
    return RUN_ROWS


class RowOrder:
    """Run `look_ahead` to its end, and then take the rows from `of` or `of_file`."""

    def __init__(
        self, settings: FileSettings, decoder: Decoder[Any], finder: AmbiguityFinder, interleaves: bool = False
    ) -> None:
        self.is_sorted = False  # whether their results may come in another order than the rows
        self.survey = Survey(settings, decoder, interleaves)
        self.finder = finder
        self._settings, self._decoder = settings, decoder
        self._are_columns_checked = False  # A pipe has no scan, and a table without times has none without numbers.

    def look_ahead(
        self, name: str, scan: SourceScan, with_numbers: bool = False, skim: Scan | None = None
    ) -> Iterator[None]:
        """Scan the file or frame `name`, with a pause after each run. The finder may raise.

        `skim` is a quicker scan that may leave out the names.
        """

        def check(run: Run) -> None:
            self._check_columns(run)
            if with_numbers:
                self._check_numbers(run)

        shared = _SharedScan(name, partial(scan, with_numbers), check)
        if isinstance(self._settings, InputSettings):  # References are matched by their periods, in any order.
            if skim and not with_numbers:
                next(shared(), None)  # The first run usually shows the finder all that it wants.
            is_all_checked = not (with_numbers or self.finder.wants_columns)
            yield from self.survey.take(shared, skim if is_all_checked else None)
        if not shared.has_ended and (with_numbers or self.finder.wants_columns):
            for _ in shared():
                if not (with_numbers or self.finder.wants_columns):
                    break
                yield
        self._are_columns_checked = shared.rows_checked > 0
        self.finder.has_seen_all = with_numbers and self._are_columns_checked
        self.is_sorted = bool(self._settings.long) or self.survey.goes_back_for_good

    def of_file(self, file: RowFile, timeout: float = 0.5, may_sort: bool = True) -> Iterator[Run]:
        """Give all the rows of a file, in the order to learn them. A pipe is waited for `timeout` at a time."""

        def runs() -> Iterator[Run]:
            offset = 0
            while (rows := file.read(timeout)) is not None:
                yield rows.fields(self._decoder.envelope), Origin.of_rows(file.name, offset, len(rows))
                offset += len(rows)

        return self.of(runs(), may_sort=may_sort)

    def of(self, runs: Iterable[Run], size: RunSize = _usual_size, may_sort: bool = True) -> Iterator[Run]:
        """Give the rows in the order to learn them or, without `may_sort`, as they come."""
        if not self._are_columns_checked:
            runs = map(self._check_columns, runs)
        needs_sort = may_sort and self.is_sorted and not self.survey.is_plainly_in_order
        yield from self._sorted(runs, size) if needs_sort else runs

    def _check_columns(self, run: Run) -> Run:
        self.finder.note_columns(*run, self._decoder)
        return run

    def _check_numbers(self, run: Run) -> None:
        fields, origin = run
        if len(fields.message):
            self._decoder.decode(fields, origin, self.finder)

    def _sorted(self, runs: Iterable[Run], size: RunSize) -> Iterator[Run]:
        damage = None
        with closing(RowSorter(self._settings, self._decoder, self.survey.guesses)) as sorter:
            try:
                for fields, origin in runs:
                    yield pause(filtered=sorter.add(fields, origin))
            except DamagedFile as error:
                damage = error  # It is reported after the good rows.
            yield from sorter.runs(size)
        if damage:
            raise damage


def _numbered(name: str, scanned: Iterable[Fields]) -> Iterator[Run]:
    offset = 0
    for fields in scanned:
        count = len(fields.messages or fields.message)
        yield fields, Origin.of_rows(name, offset, count)
        offset += count


class _SharedScan:
    """A scan that has each run checked once, on whichever pass first reaches it. So checks share the survey's work."""

    def __init__(self, name: str, scan: Scan, check: Callable[[Run], object]) -> None:
        self.rows_checked = 0
        self.has_ended = False  # whether some pass has reached the end
        self._name, self._scan, self._check = name, scan, check

    def __call__(self) -> Iterator[Fields]:
        rows = 0
        for fields, origin in _numbered(self._name, self._scan()):
            rows += len(origin.offsets)
            if rows > self.rows_checked:
                self._check((fields, origin))
                self.rows_checked = rows
            yield fields
        self.has_ended = True


class RowSorter:
    """Takes rows, and gives them back by time. In the long format, rows of one time and name share a run."""

    def __init__(self, settings: FileSettings, decoder: Decoder[Any], guesses: Guesses) -> None:
        self._loose, self._is_long = LooseRows(settings, decoder), bool(settings.long)
        self._guesses = guesses
        self._on_disk = DiskSort()
        self._file_name = ""

    def close(self) -> None:
        self._on_disk.close()

    def add(self, fields: Fields, origin: Origin) -> int:
        """Take a run, and return how many of its rows are filtered."""
        self._file_name = origin.topic or self._file_name  # A pause has no name.
        rows = list(self._loose.take(fields, origin))
        # A row starts with its time and its name. Sorting by both brings a reference's tags together.
        timed = zip(self._best_times(rows), rows, strict=True)
        self._on_disk.add((time, row[1] if self._is_long else 0, pickle.dumps(row)) for time, row in timed)
        return fields.filtered + len(fields.message) - len(rows)

    def _best_times(self, rows: list[tuple[Any, ...]]) -> list[float]:
        """Return each row's stamp or, if its clock was wrong, the guess."""
        stamps = [row[0] for row in rows]
        if not rows or not self._guesses:
            return stamps
        offsets, places = np.array([(row.offset, row.place) for row in map(Row._make, rows)]).T
        guesses = self._guesses.of(offsets, places)
        times: list[float] = np.where(np.isnan(guesses), stamps, guesses).tolist()
        return times

    def runs(self, size: RunSize = _usual_size) -> Iterator[Run]:
        """Give all the rows, once the last has been added."""
        rows: Iterator[Row] = map(Row._make, map(pickle.loads, self._on_disk.sorted()))
        given = 0
        run: list[Row] = []
        wanted = size(given)
        for row in rows:
            if len(run) >= wanted and not (self._is_long and _belong_together(run, row, wanted)):
                yield self._loose.run(run, self._file_name)
                given += len(run)
                run, wanted = [], size(given)
            run.append(row)
        if run:
            yield self._loose.run(run, self._file_name)


def _belong_together(run: list[Row], row: Row, wanted: int) -> bool:
    """Say whether a row must join a run that is full. A file with only one stamp must not make one endless run."""
    return (row.time, row.name) == (run[-1].time, run[-1].name) and len(run) < wanted + RUN_ROWS
