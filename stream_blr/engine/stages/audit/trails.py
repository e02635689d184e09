"""The table of trails: for each sensor that has had a calibration, where its audit records have got to.

A trail outlives a reset, so the records before and after it stay linked. A command may be carried out where nothing can
be published, as on a state file. So its record waits in the trail, until the engine next gives results.
"""

from collections.abc import Iterator

from msgspec import Struct

from stream_blr.engine.state.calibrations import Calibrations
from stream_blr.engine.state.table import RecordKind, Table
from stream_blr.events.periods import Span
from stream_blr.outputs.audit import Cause

_TRAIL_BYTES = 250


class Equation(Struct, array_like=True, frozen=True, gc=False):
    terms: tuple[str, ...]
    numbers: bytes  # little-endian, as `model/equations.py` lays them out. Empty if they are not known.
    pairs: int

    def __post_init__(self) -> None:
        if len(self.numbers) not in (0, 8 * (3 * len(self.terms) + 1)):
            raise ValueError("an equation's numbers do not fit its terms")


class Command(Struct, array_like=True, gc=False):
    """A command that has been carried out, and whose record is not published yet."""

    cause: Cause
    after: Equation | None
    span: Span | None = None  # of a retraction


class Trail(Struct, array_like=True, gc=False):
    """`audit:NAME`."""

    last_change: str | None = None  # the id of its record
    standing: Equation | None = None  # as of that change. None if it left the sensor without a calibration.
    bounds: tuple[float, float] | None = None  # that its record states
    last_reading: float | None = None  # the latest, whatever the order in which they came
    # Whether an estimate has had a record of its own since. All later ones then do, so that the latest record before
    # a time is the one that was in use.
    has_moved_on: bool = False
    unpublished: list[Command] = []

    @property
    def has_calibration(self) -> bool:
        return (self.unpublished[-1].after if self.unpublished else self.standing) is not None


class Trails(Table[Trail]):
    def __init__(self, calibrations: Calibrations) -> None:
        super().__init__(RecordKind("audit", Trail, _TRAIL_BYTES))
        self.with_unpublished: dict[str, None] = {}  # a set that keeps its order
        self._calibrations = calibrations

    def opened(self, sensor: str) -> Trail:
        """Return a sensor's trail for changing, after starting one if it has none."""
        return self.edit(sensor) if sensor in self else self.put(sensor, Trail())

    def note_command(self, sensor: str, command: Command) -> None:
        self.opened(sensor).unpublished.append(command)
        self.with_unpublished[sensor] = None

    def take_commands(self) -> Iterator[tuple[str, Command]]:
        """Give the commands whose records wait, and forget them."""
        for sensor in self.with_unpublished:
            trail = self.edit(sensor)
            commands, trail.unpublished = trail.unpublished, []
            yield from ((sensor, command) for command in commands)
        self.with_unpublished = {}

    def finish_loading(self) -> list[bytes]:
        """Note a reset for each calibration that has gone. A reset may delete records without any engine running."""
        for sensor, trail in self.entries.items():
            if trail.has_calibration and sensor not in self._calibrations:
                self.note_command(sensor, Command("reset", None))
            elif trail.unpublished:
                self.with_unpublished[sensor] = None
        return []
