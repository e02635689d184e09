"""The loop's job on a file or a pipe: it reads the rows, runs the engine on them, and checkpoints to a state file.

- A checkpoint stores the calibrations with a bookmark of the rows that they have seen. A later run skips those rows,
  so a file that has grown is learned once.
- The state never gets ahead of the output: a row's prediction is written before the row is stored as seen.
- If a sensor's time steps back, each row is compared with all earlier ones, skipped or not, to find repeats. Otherwise
  a repeat follows its original closely, and the engine finds it.
"""

import logging
from collections.abc import Iterator

from stream_blr.engine.engine import Engine
from stream_blr.events import loose_rows
from stream_blr.events.decoder import Origin
from stream_blr.events.readings import Readings
from stream_blr.events.reference_decoder import ReferenceDecoder
from stream_blr.files.raw_rows import RawRows
from stream_blr.records import take_markers
from stream_blr.replay.order import RowOrder, pause
from stream_blr.replay.repeats import SeenReadings
from stream_blr.replay.run import Listeners, Run
from stream_blr.replay.windows import Windows
from stream_blr.settings.schema import Settings
from stream_blr.transport.local.bookmark import Bookmark
from stream_blr.transport.local.row_file import RowFile
from stream_blr.transport.local.store import Store

log = logging.getLogger(__name__)

_MOST_UNSAVED_BYTES = 2**25  # With more, a checkpoint does not wait for its interval.


class ReplayJob:
    """A `Job` for `run_loop`. The results go to `listeners`, and without a `store` nothing is kept."""

    def __init__(
        self,
        settings: Settings,
        file: RowFile,
        listeners: Listeners,
        store: Store | None = None,
        windows: Windows | None = None,
        references: RowFile | None = None,
        hindsight: bool = False,
    ) -> None:
        records = store.read() if store else {}
        self.resumes = bool(records)  # whether it goes on from an earlier run's state
        markers = take_markers(records)
        if windows:
            windows.resume(markers)
        self.bookmark = Bookmark(markers, file.name, is_stored=store is not None)
        self.engine = Engine(settings, records, hider=windows, storage="file" if store else None)
        self.run = Run(settings, self.engine, listeners, hindsight, file.is_pipe)
        self.order = RowOrder(settings.input, self.run.decoder, self.run.finder, settings.has_network)
        self.is_finished = False
        self._settings, self._file, self._store, self._windows = settings, file, store, windows
        self._references, self._hindsight = references, hindsight
        self._seen = SeenReadings()
        self._timeout = 0.0  # of the present step
        self._has_changes = False
        self._steps = self._work()
        if obsolete := self.engine.obsolete_records:
            log.warning("discarding %d stored records that no longer apply", obsolete)

    def close(self) -> None:
        self.run.close()

    def step(self, timeout: float) -> bool:
        """Take one run of rows, waiting at most so long for a pipe. Return False once there are no more."""
        self._timeout = timeout
        try:
            next(self._steps)
        except StopIteration:
            self.is_finished = self._has_changes = True
        return not self.is_finished

    def _work(self) -> Iterator[None]:
        """Do the whole job, and pause after each step. Whatever stops a file must do so before anything is learned."""
        keeps_state = self._store is not None
        yield from self.order.look_ahead(self._file.name, self._file.scan, keeps_state, self._file.skim)
        section = self._settings.reference
        if self._references and section:
            order = RowOrder(section, ReferenceDecoder(section), self.run.reference_finder)
            yield from order.look_ahead(self._references.name, self._references.scan)
            yield from self.run.take_references(order.of_file(self._references))
        if self._file.is_pipe and self.order.is_sorted:
            log.info("tags are sorted first, so nothing comes out until the pipe closes: use `send -` for a live feed")
        runs = self.order.of(self._unseen_runs(), self._file.run_size)
        yield from self.run.take_readings(runs, keeps_state, self._annotate)

    def _annotate(self, readings: Readings) -> Readings:
        survey = self.order.survey
        readings = survey.guesses.put_on(readings)
        return self._seen.with_repeats_flagged(readings) if survey.steps_back else readings

    def _unseen_runs(self) -> Iterator[loose_rows.Run]:
        """Give the file's rows, leaving out those that the state has seen in an earlier run."""
        file, bookmark, survey = self._file, self.bookmark, self.order.survey
        while (rows := file.read(self._timeout)) is not None:
            if rows and not bookmark.rows:
                bookmark.identify(rows.raw[0], self._can_resume(rows))
            offset = bookmark.rows
            skipped = bookmark.advance(rows.raw)
            if skipped and survey.steps_back:
                self._remember(self._as_run(rows[:skipped], offset))
            if len(rows) > skipped:
                self._has_changes = True
                yield self._as_run(rows[skipped:], offset + skipped)
            else:
                yield pause()
        bookmark.check_end()

    def _as_run(self, rows: RawRows, offset: int) -> loose_rows.Run:
        origin = Origin.of_rows(self._file.name, offset, len(rows), self.bookmark.earlier_rows)
        return rows.fields(self.run.decoder.envelope), origin

    def _remember(self, run: loose_rows.Run) -> None:
        """Note the readings of rows that are skipped, so that a later row which repeats one is recognised."""
        self._seen.add(self.run.decoder.decode(*run).rows)

    def _can_resume(self, rows: RawRows) -> bool:
        """Say whether an input that starts with these rows may be taken for an earlier one that started alike."""
        if "new_input" in self._settings.recovery.accept:
            log.warning("recovery.accept has new_input, so no row is skipped, and one without a time is learned again")
            return False
        if not self._file.is_pipe:
            return True
        # On a live pipe, a row like an earlier one is a repeat only if it carries the same time.
        fields = rows[:1].fields(self.run.decoder.envelope)
        _, _, has_own_time = self.run.decoder.identify(fields, Origin.of_rows("", 0, 1))
        return bool(has_own_time[:1].any()) and 0 not in fields.problems

    @property
    def _has_used_the_file(self) -> bool:
        """Whether any row of the file has given a prediction, in this run or an earlier one."""
        return bool(self.run.reading_usage.used or self.bookmark.is_known)

    def useless_input(self) -> str | None:
        """Say which input was empty or of no use, once the run is over. Return None if all is well."""
        references = self.run.reference_usage
        # A monitor's file may rightly hold nothing for these sites and days.
        is_only_filtered = references.filtered and not references.rejected
        if self._references and not references.used and not is_only_filtered:
            return references.why_useless(self._references.label)
        only_brings_references = self._references and self._store and not self.bookmark.rows
        if self._has_used_the_file or only_brings_references:
            return None
        return self.run.reading_usage.why_useless(self._file.label)

    @property
    def has_uncommitted(self) -> bool:
        """Whether there is something to checkpoint. Where the output waits for the last row, so must the state."""
        output_waits = (self._hindsight or self.order.is_sorted) and not self.is_finished
        if self._store is not None and output_waits:
            return False
        return self._has_changes

    @property
    def cannot_wait(self) -> bool:
        return self._store is not None and self.engine.changed_bytes > _MOST_UNSAVED_BYTES

    def checkpoint(self) -> None:
        """Store what has changed, all at once, with the bookmark and the start of the windows."""
        if self._store:
            windows = self._windows.changes() if self._windows else {}
            # A file that gave nothing is not marked as seen, so it is read again once the settings are mended.
            bookmark = self.bookmark.changes() if self._has_used_the_file else {}
            self._store.write(self.engine.take_changes() | bookmark | windows)
        else:
            self.engine.drop_changes()
        self._has_changes = False
