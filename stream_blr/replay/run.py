"""One pass over the rows of a file or a frame. `replay` and `Calibrator` share it, and so give the same numbers.

All references are read first, and wait on disk. Then the readings are decoded and learned, each reference joining them
as its period begins. What comes of them goes to the caller's listeners, batch by batch.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass

from stream_blr.engine.engine import Engine, Learned
from stream_blr.engine.results import SERVICE, Results
from stream_blr.errors import DamagedFile, UsageError
from stream_blr.events import loose_rows
from stream_blr.events.ambiguities.finder import AmbiguityFinder
from stream_blr.events.decoder import Decoded, Origin
from stream_blr.events.flags import Mark
from stream_blr.events.reading_decoder import ReadingDecoder
from stream_blr.events.readings import NO_EVENTS, Events, Readings, References
from stream_blr.events.rejections import REFERENCE_REASONS, Rejection
from stream_blr.events.tags import EndOfInput
from stream_blr.formats.fields import Fields
from stream_blr.observe.advice import Advice
from stream_blr.observe.input_warnings import StopOrWarn
from stream_blr.observe.status import Tally
from stream_blr.replay.hindsight import Hindsight
from stream_blr.replay.references import ReferenceFile
from stream_blr.settings.schema import Settings


@dataclass(frozen=True)
class Listeners:
    """What the caller does with the outcome of a run."""

    # It must have written the predictions out when it returns, since a checkpoint may follow.
    results: Callable[[Results], None]
    rejections: Callable[[list[Rejection]], None]
    end: Callable[[], None] = lambda: None  # After the last row, whatever is held back must be written.


@dataclass
class Usage:
    """What became of the events of one file."""

    used: int = 0
    rejected: int = 0
    filtered: int = 0

    def add(self, decoded: Decoded[References]) -> None:
        self.used += len(decoded.rows)
        self.rejected += len(decoded.rejections)
        self.filtered += decoded.filtered

    def why_useless(self, name: str) -> str | None:
        """Say why the file gave nothing to work with, or return None if it did."""
        if self.used:
            return None
        if self.rejected:
            return f"no row of {name} could be used: {self.rejected:,} rejected and {self.filtered:,} filtered"
        if self.filtered:
            return f"every row of {name} was filtered: does `where` spell its values as the rows do?"
        return f"{name} is empty: it has no data rows"


class Run(ExitStack):
    """The two `take` methods are generators that pause often, so that the caller can stop or checkpoint."""

    def __init__(
        self, settings: Settings, engine: Engine, listeners: Listeners, hindsight: bool = False, is_pipe: bool = False
    ) -> None:
        super().__init__()
        self.tally, self.decoder = Tally(), ReadingDecoder(settings)
        self._settings, self._engine, self._listeners = settings, engine, listeners
        self._hindsight = self.enter_context(closing(Hindsight(settings))) if hindsight else None
        self._references: ReferenceFile | None = None
        self._advice = Advice(settings)
        self.reference_usage = Usage()  # A row counts as used once it is decoded, whether or not it meets readings.
        report = StopOrWarn(self.tally.ambiguities, is_too_late=lambda: is_pipe and self.reading_usage.used > 0)
        self.finder = AmbiguityFinder(settings.input, report, is_stream=is_pipe, resumes=engine.sensor_count > 0)
        # All references are read before any row goes out, so even a pipe of them can be refused.
        self.reference_finder = AmbiguityFinder(settings.reference or settings.input)

    @property
    def reading_usage(self) -> Usage:
        """What has become of the readings so far. The tally counts the references' rows too."""
        events, references = self.tally.events, self.reference_usage
        used = events["learned"] + events["predicted"] + events[SERVICE]
        unused_references = sum(self.tally.rejections[reason] for reason in REFERENCE_REASONS)
        rejected = events["rejected"] - references.rejected - unused_references
        return Usage(used, rejected, events["filtered"] - references.filtered)

    def take_references(self, runs: Iterable[loose_rows.Run]) -> Iterator[None]:
        """Read all the references, and give the engine those for periods that an earlier run has left behind.

        Run this to its end before taking any reading. A period whose reference was still unread would expire.
        """
        section = self._settings.reference
        if section is None:
            raise UsageError("references need a reference section in the settings, with at least reference.stamp")
        references = self._references = ReferenceFile(self._settings, section, self._engine)
        self.callback(references.close)
        for fields, origin in runs:
            decoded = references.add(fields, origin, self.reference_finder)
            self._advice.note_references(decoded.rows)
            self._reject(decoded.rejections, decoded.filtered)
            self.reference_usage.add(decoded)
            yield
        for batch in references.for_earlier_periods():
            self._process(batch)
        self._engine.catch_up()

    def take_readings(
        self, runs: Iterable[loose_rows.Run], keeps_state: bool, annotate: Callable[[Readings], Readings]
    ) -> Iterator[None]:
        """Predict and learn the readings. With `keeps_state`, the engine also gets the references still to be used.

        `annotate` adds what only the whole input shows: which readings are repeats, and which had a wrong clock.
        """
        damage = None
        try:
            for fields, origin in runs:
                self._take_run(fields, origin, annotate)
                yield
        except DamagedFile as error:
            damage = error  # It is reported after the good rows.
        if self._engine.has_unpublished_commands:
            self._process(NO_EVENTS)
        if self._settings.input.long:
            self._pass_on(self._engine.release_tags(EndOfInput(may_go_on=keeps_state)))
        if self._references:
            self._settle_references(self._references, keeps_state)
        if self._hindsight:
            for learned in self._hindsight.release():
                self._publish(self._engine.publish(learned))
                yield
        self._listeners.end()
        if damage:
            raise damage

    def _settle_references(self, references: ReferenceFile, keeps_state: bool) -> None:
        """Leave the references that have met no readings to a later run, or reject them if there will be none."""
        if keeps_state:
            for batch in references.remaining():
                self._process(batch)
            return
        for rejections in references.expired():
            self.tally.periods["expired_reference"] += len(rejections)
            self._reject(rejections, 0)
        self._pass_on(self._engine.give_up_references())

    def _take_run(self, fields: Fields, origin: Origin, annotate: Callable[[Readings], Readings]) -> None:
        if not len(fields.message):
            self._reject([], fields.filtered)
            return
        readings, rejections, filtered = self.decoder.decode(fields, origin, self.finder)
        self._reject(rejections, filtered)
        readings = annotate(readings)
        if self._settings.input.long:
            readings = readings.with_columns(flags=readings.flags | int(Mark.IN_ORDER))
        if self._references:
            self._process(self._references.interleave(readings))
        else:
            self._process(Events.of_readings(readings))

    def _process(self, batch: Events) -> None:
        self._pass_on(self._engine.learn(batch))

    def _pass_on(self, learned: Learned) -> None:
        """Publish a batch's results now or, with hindsight, at the end."""
        if self._hindsight:
            self._hindsight.hold(learned)
        else:
            self._publish(self._engine.publish(learned))

    def _publish(self, results: Results) -> None:
        self.tally.add_results(results)
        self._reject(results.rejections, 0)
        self._advice.note_results(results)
        self._listeners.results(results)

    def _reject(self, rejections: list[Rejection], filtered: int) -> None:
        """Count the events that are not used, and report the rejected ones."""
        self.tally.add_unused(rejections, filtered)
        if rejections:
            self._listeners.rejections(rejections)
