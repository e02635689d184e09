"""The loop's job on a file or a pipe."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from stream_blr.backtest.references import References
from stream_blr.backtest.windows import Windows
from stream_blr.engine.engine import Results
from stream_blr.engine.restore import restore_engine
from stream_blr.events.decoder import Origin
from stream_blr.events.reading_decoder import ReadingDecoder
from stream_blr.events.readings import Readings
from stream_blr.events.rejections import Rejection
from stream_blr.formats.rows import Rows
from stream_blr.observe.advice import Advice
from stream_blr.observe.status import Tally
from stream_blr.records import take_markers
from stream_blr.settings.schema import Settings
from stream_blr.transport.local.bookmark import Bookmark
from stream_blr.transport.local.row_file import RowFile
from stream_blr.transport.local.store import Store

log = logging.getLogger(__name__)

_UNSAVED_BYTES = 2**25


@dataclass(frozen=True)
class Listeners:
    """`results` must have written the predictions out when it returns, since a checkpoint may follow."""

    results: Callable[[Results], None]
    rejections: Callable[[list[Rejection]], None]


class ReplayJob:
    def __init__(
        self,
        settings: Settings,
        file: RowFile,
        listeners: Listeners,
        store: Store | None = None,
        windows: Windows | None = None,
    ) -> None:
        records = store.read() if store else {}
        markers = take_markers(records)
        if windows:
            windows.resume(markers)
        self.bookmark = Bookmark(markers, file.name)
        self.engine = restore_engine(settings, records, windows)
        self.tally = Tally()
        self.has_uncommitted = False
        self._settings = settings
        self._file = file
        self._listeners = listeners
        self._store = store
        self._decoder = ReadingDecoder(settings)
        self._advice = Advice(settings)
        self._windows = windows
        self._references: References | None = None

    def close(self) -> None:
        if self._references:
            self._references.close()

    def load_references(self, file: RowFile, is_stopped: Callable[[], bool]) -> None:
        """After a stop there must be no step: part of the references would make the periods before them expire."""
        assert self._settings.reference and self.engine.join
        references, offset = References(self._settings.reference, self.engine.join), 0
        self._references = references
        while not is_stopped() and (rows := file.read(0.5)) is not None:
            origin = Origin.of_rows(file.name, offset, len(rows))
            self._reject(*references.add(rows.fields(references.decoder.envelope), origin)[1:])
            offset += len(rows)
        if not is_stopped():
            self._process(references.for_waiting_periods())

    def step(self, timeout: float) -> bool:
        rows = self._file.read(timeout)
        if rows is None:
            self.bookmark.check_end()
            if self._references and self._store:
                self._process(self._references.remaining())
            return False
        if rows and not self.bookmark.rows:
            self.bookmark.identify(rows.raw[0], self._can_resume(rows))
        if rows and (rows := rows[self.bookmark.advance(rows.raw) :]):
            origin = Origin.of_rows(
                self._file.name, self.bookmark.rows - len(rows), len(rows), self.bookmark.earlier_rows
            )
            readings, rejections, filtered = self._decoder.decode(rows.fields(self._decoder.envelope), origin)
            self._reject(rejections, filtered)
            self._process(self._references.interleave(readings) if self._references else readings)
        return True

    def _can_resume(self, rows: Rows) -> bool:
        """On a live pipe, a row like an earlier one is only a repeat if it carries the same time."""
        if "new_input" in self._settings.recovery.accept:
            log.warning("recovery.accept has new_input, so no row is skipped: remove it before running this again")
            return False
        if not self._file.is_pipe:
            return True
        fields = rows[:1].fields(self._decoder.envelope)
        return bool(self._decoder.identify(fields, Origin.of_rows("", 0, 1))[2][:1].any()) and 0 not in fields.problems

    def _process(self, batch: Readings) -> None:
        results = self.engine.process(batch)
        self.tally.add_results(results)
        self._reject(results.rejections, 0)
        self._advice.note_results(results)
        self._listeners.results(results)
        self.has_uncommitted = True

    def _reject(self, rejections: list[Rejection], filtered: int) -> None:
        self.tally.add_unused(rejections, filtered)
        if rejections:
            self._listeners.rejections(rejections)

    @property
    def cannot_wait(self) -> bool:
        return self._store is not None and self.engine.changed_bytes > _UNSAVED_BYTES

    def checkpoint(self) -> None:
        if self._store:
            windows = self._windows.changes() if self._windows else {}
            self._store.write(self.engine.take_changes() | self.bookmark.changes() | windows)
        else:
            for stage in self.engine.stages:
                stage.take_changes()  # or they would pile up
        self.has_uncommitted = False
