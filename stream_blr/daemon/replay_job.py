"""The loop's job on a file or a pipe."""

import logging
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass

from stream_blr.daemon.file_events import decode_rows
from stream_blr.daemon.loop import Stop, run_loop
from stream_blr.daemon.reference_feed import ReferenceFeed
from stream_blr.engine.cohort import Hider
from stream_blr.engine.engine import Results
from stream_blr.engine.restore import restore_engine
from stream_blr.errors import Unusable
from stream_blr.events.readings import ReadingDecoder
from stream_blr.events.references import ReferenceDecoder
from stream_blr.events.types import Decoded, Event, Rejection
from stream_blr.formats.rows import Rows, Table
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
        hider: Hider | None = None,
    ) -> None:
        records = store.read() if store else {}
        self.bookmark = Bookmark(take_markers(records), file.name)
        self.engine = restore_engine(settings, records, hider)
        self.tally = Tally()
        self.has_uncommitted = False
        self._settings = settings
        self._file = file
        self._listeners = listeners
        self._store = store
        self._decoder = ReadingDecoder(settings)
        self._advice = Advice(settings)
        self._feed: ReferenceFeed | None = None

    def run(self, stop: Stop, references: RowFile | None = None) -> None:
        interval = self._settings.checkpoint.interval_seconds
        if references is None:
            run_loop(self, interval, stop)
            return
        assert self._settings.reference and self.engine.join
        decoder, offset = ReferenceDecoder(self._settings.reference), 0
        with closing(ReferenceFeed(self.engine.join)) as self._feed:
            while not stop.requested and (rows := references.read(0.5)) is not None:
                self._feed.add(self._usable(decode_rows(decoder, rows, references.name, offset)))
                offset += len(rows)
            if stop.requested:
                return  # part of the references would make the periods before them expire
            self._process(self._feed.for_waiting_periods())
            run_loop(self, interval, stop)

    def step(self, timeout: float) -> bool:
        rows = self._file.read(timeout)
        if rows is None:
            self.bookmark.check_end()
            if self._feed and self._store:
                self._process(self._feed.remaining())
            return False
        if rows and not self.bookmark.rows:
            self.bookmark.identify(rows.raw[0], self._can_resume(rows))
        if rows and (rows := rows[self.bookmark.advance(rows.raw) :]):
            offset = self.bookmark.rows - len(rows)
            events = self._usable(decode_rows(self._decoder, rows, self._file.name, offset, self.bookmark.earlier_rows))
            self._process(self._feed.interleave(events) if self._feed else events)
        return True

    def _can_resume(self, rows: Rows) -> bool:
        """On a live pipe, a row like an earlier one is only a repeat if it carries the same time."""
        if "new_input" in self._settings.recovery.accept:
            log.warning("recovery.accept has new_input, so no row is skipped: remove it before running this again")
            return False
        if not self._file.is_pipe:
            return True
        try:
            is_bad = isinstance(rows, Table) and 0 in rows.problems
            content = None if is_bad else self._decoder.envelope.open(rows.message(0))
        except Unusable:
            return False
        document = content[0] if isinstance(content, list) and content else content
        return isinstance(document, dict) and self._decoder.has_time(document)

    def _usable(self, decoded: Decoded) -> list[Event]:
        self._reject(decoded.rejections, decoded.filtered)
        return decoded.events

    def _process(self, events: Iterable[Event]) -> None:
        results = self.engine.process(events)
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
            self._store.write(self.engine.take_changes() | self.bookmark.changes())
        elif self.engine.join:
            self.engine.join.take_changes()  # or they would pile up
        self.has_uncommitted = False
