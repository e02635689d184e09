"""A file of references, in any order and of any size. They wait on disk until the readings reach their periods.

So a file gives the numbers that a live run with punctual references would have given. A *series* is a sensor, or one
channel of it, and a site's reference is kept once for each series that it serves.

None is lost without a word: at the end, what no reading has asked for goes to the engine or is rejected.
"""

import math
from collections.abc import Iterator

from msgspec import structs

from stream_blr.engine.engine import Engine
from stream_blr.engine.unused_references import rejection_of_reference
from stream_blr.events.ambiguities.finder import AmbiguityFinder
from stream_blr.events.decoder import Decoded, Origin
from stream_blr.events.readings import Events, References
from stream_blr.events.reference_decoder import ReferenceDecoder
from stream_blr.events.reference_schedule import Reference, ReferenceSchedule, series_name
from stream_blr.events.rejections import Rejection
from stream_blr.formats.fields import Fields
from stream_blr.settings.fields import ReferenceSettings
from stream_blr.settings.schema import Settings
from stream_blr.transport.local.waiting_references import WaitingReferences

_AT_ONCE = 20_000  # about how many references are in memory at a time


class ReferenceFile(ReferenceSchedule):
    def __init__(self, settings: Settings, section: ReferenceSettings, engine: Engine) -> None:
        self.decoder = ReferenceDecoder(section)
        self._waiting = WaitingReferences(notes_taken=self.decoder.most_sensors > 1)
        super().__init__(settings, self._waiting.take)
        # The last period whose references are due at once, for each series that an earlier run has left in the state.
        self._due_until: dict[str, int] = {}
        for channel, snapshot in engine.snapshots.items():
            for sensor, (latest, last_over) in sorted(snapshot.join_progress().items()):
                name = series_name(channel, sensor)
                if latest is not None:
                    self.current[name] = latest
                if reached := [period for period in (latest, last_over) if period is not None]:
                    self._due_until[name] = self.last_handed(channel, max(reached))

    def close(self) -> None:
        self._waiting.close()

    def add(self, fields: Fields, origin: Origin, finder: AmbiguityFinder | None = None) -> Decoded[References]:
        """Decode rows of the file, and keep a reference for each sensor that they serve."""
        decoded = self.decoder.decode(fields, origin, finder)
        rows_at_once = max(1, _AT_ONCE // self.decoder.most_sensors)
        for start in range(0, len(decoded.rows), rows_at_once):
            by_sensor = self.decoder.fan_out(decoded.rows[start : start + rows_at_once])
            self._waiting.add(self.listed(by_sensor))
        return decoded

    def for_earlier_periods(self) -> Iterator[Events]:
        """Give the references for all periods that an earlier run has reached."""
        taken: list[Reference] = []
        for name, last in self._due_until.items():
            while more := self._waiting.take(name, -math.inf, last, _AT_ONCE):
                taken += more
                if len(taken) >= _AT_ONCE:
                    yield Events.of_references(self.as_table(taken))
                    taken = []
        yield Events.of_references(self.as_table(taken))

    def remaining(self) -> Iterator[Events]:
        """Give all references that are left, for the engine to keep until a later run brings their readings."""
        while taken := self._waiting.take_any(_AT_ONCE):
            yield Events.of_references(self.as_table(taken))

    def expired(self) -> Iterator[list[Rejection]]:
        """Reject each row that none of its sensors has taken, under the name of the first of them."""
        for left in self._waiting.never_taken(_AT_ONCE):
            yield list(self._rejections(self.as_table(left)))

    def _rejections(self, references: References) -> Iterator[Rejection]:
        columns = references.channel, references.sensor, references.time.tolist(), references.y.tolist()
        for channel, sensor, time, y, source in zip(*columns, references.sources(), strict=True):
            grid = self._grids[channel]
            pair_time = time if grid.has_spot_samples else time + grid.length / 2
            rejection = rejection_of_reference("expired_reference", sensor, pair_time, y, source)
            yield structs.replace(rejection, channel=channel) if channel else rejection
