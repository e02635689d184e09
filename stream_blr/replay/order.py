"""The order in which the rows of a file or a frame are learned.

Rows are learned as they stand, unless they are in the long format or some sensor's time goes back for good. Then all of
them are sorted by time on disk, and nothing comes out before the last is read. One stray stamp reorders nothing. Nor
does a wrong clock, whose rows sort by the guess at their true time.
With `interleaves`, a file that gives one sensor after another is sorted too.

Rows travel in *runs*: the fields of many rows, with where they came from. While it looks ahead or sorts, this module
gives empty runs, so that its caller can still hear a stop.
"""

import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np

from stream_blr.errors import DamagedFile
from stream_blr.events.decoder import Decoder, Origin
from stream_blr.events.loose_rows import LooseRows, Row, Run
from stream_blr.events.oversights.lookout import Lookout
from stream_blr.formats.fields import Fields
from stream_blr.formats.wanted import FileSettings
from stream_blr.replay.guesses import Guesses
from stream_blr.replay.survey import Scan, Survey
from stream_blr.settings.fields import InputSettings
from stream_blr.transport.local.disk_sort import DiskSort
from stream_blr.transport.local.row_file import RUN_ROWS, RowFile

# Says how long a sorted run is, after so many rows.
RunSize = Callable[[int], int]


def pause(filtered: int = 0) -> Run:
    """Return a run without rows, which lets the caller hear a stop. It can report rows that were filtered."""
    return Fields.of_columns(0, {}, bytes, {})._replace(filtered=filtered), Origin.of_rows("", 0, 0)


def _usual_size(_: int) -> int:
    return RUN_ROWS


class RowOrder:
    def __init__(
        self, settings: FileSettings, decoder: Decoder[Any], lookout: Lookout, interleaves: bool = False
    ) -> None:
        # Both are known once the first row is asked of the source.
        self.is_sorted = False  # whether the rows are reordered
        self.survey = Survey(settings, decoder, interleaves)
        self._settings, self._decoder, self._lookout = settings, decoder, lookout

    def of_file(self, file: RowFile, timeout: float = 0.5) -> Iterator[Run]:
        """Give all the rows of a file, in the order to learn them. A pipe is waited for `timeout` at a time."""

        def runs() -> Iterator[Run]:
            offset = 0
            while (rows := file.read(timeout)) is not None:
                yield rows.fields(self._decoder.envelope), Origin.of_rows(file.name, offset, len(rows))
                offset += len(rows)

        return self.of(file.name, runs(), file.scan)

    def of(self, name: str, runs: Iterable[Run], scan: Scan, size: RunSize = _usual_size) -> Iterator[Run]:
        """Give the rows of the file or frame `name` in the order to learn them. The lookout sees them first."""
        watched = _WatchedScan(name, scan, self._looked_at)
        if isinstance(self._settings, InputSettings):  # References are matched by their periods, in any order.
            for _ in self.survey.take(watched):
                yield pause()
        if self._lookout.wants_columns and not watched.has_ended:
            for _ in watched():
                if not self._lookout.wants_columns:
                    break
                yield pause()
        if not watched.rows_shown:  # A pipe has no scan, and nor has a table without times.
            runs = map(self._looked_at, runs)
        self.is_sorted = bool(self._settings.long) or self.survey.goes_back_for_good
        if self.is_sorted:
            yield from self._sorted(runs, size)
        else:
            yield from runs

    def _looked_at(self, run: Run) -> Run:
        self._lookout.note_columns(*run, self._decoder)
        return run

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


class _WatchedScan:
    """A scan that shows each run once, on whichever pass first reaches it. So the lookout shares the survey's work."""

    def __init__(self, name: str, scan: Scan, show: Callable[[Run], object]) -> None:
        self.rows_shown = 0
        self.has_ended = False  # whether some pass has reached the end
        self._name, self._scan, self._show = name, scan, show

    def __call__(self) -> Iterator[Fields]:
        offset = 0
        for fields in self._scan():
            count = len(fields.messages or fields.message)
            if offset >= self.rows_shown:
                self._show((fields, Origin.of_rows(self._name, offset, count)))
                self.rows_shown = offset + count
            offset += count
            yield fields
        self.has_ended = True


class RowSorter:
    """Takes rows, and gives them back by time. In the long format, the rows of one reading become one row."""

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
        # A row starts with its time and its name. Sorting by both brings a reading's rows together.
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
        if self._is_long:
            rows = self._loose.widen(rows)
        given = 0
        while some := list(islice(rows, size(given))):
            given += len(some)
            yield self._loose.run(some, self._file_name)
