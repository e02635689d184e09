"""Frees the pasts of sensors that are long gone.

The clock stage knows the fleet's time, but it comes later and never sees a rejected reading. So this keeps a rough
time of its own. After every *round* of so many readings, the partition's seconds advance as the median stamp of the
sensors that were heard did, but by at most a day. A wrong clock thus frees no one else's past.
"""

import numpy as np
from msgspec import Struct

from stream_blr.engine.stages.delay.pasts import Pasts
from stream_blr.engine.state.table import Loaded, RecordKind, Table
from stream_blr.model.timing.delays import HEARD, LAST_TIME, ROOM
from stream_blr.model.timing.limits import DAY
from stream_blr.records import DamagedRecord

_SHORTEST_ROUND = 256  # It has a reading more for each sensor, so that its end costs little for each.
_LEAST_STEP = 0.001  # Each round has seconds of its own, which tell who was heard in it.
_WHOLE_FLEET = ""  # No sensor has this name.


class Round(Struct):
    readings_left: int = _SHORTEST_ROUND
    seconds: float = 0.0
    median_stamp: float | None = None  # at the end of the round before


class Departures(Table[Round]):
    """It has one entry, for the whole partition."""

    def __init__(self, pasts: Pasts, patience: float) -> None:
        """A past is freed once its sensor has been silent for `patience` seconds."""
        super().__init__(RecordKind("past-time", Round, size=60))
        self._pasts, self._patience = pasts, patience
        self.hold(_WHOLE_FLEET, Round())

    @property
    def round(self) -> Round:
        return self.entries[_WHOLE_FLEET]

    def count(self, readings: int) -> bool:
        """Count readings, up to the end of the round at most. Return whether any past was freed."""
        if not readings:
            return False
        now = self.edit(_WHOLE_FLEET)
        now.readings_left -= readings
        if now.readings_left:
            return False
        heads = self._pasts.heads
        is_used = heads[:, ROOM] > 0
        if len(stamps := heads[is_used & (heads[:, HEARD] == now.seconds), LAST_TIME]):
            median = float(np.median(stamps))
            step = 0.0 if now.median_stamp is None else median - now.median_stamp
            now.seconds += min(max(step, _LEAST_STEP), DAY)
            now.median_stamp = median
        is_gone = is_used & (now.seconds - heads[:, HEARD] > self._patience)
        gone = [sensor for sensor, head in self._pasts.entries.items() if is_gone[head]] if is_gone.any() else []
        for sensor in gone:
            self._pasts.remove(sensor)
        now.readings_left = _SHORTEST_ROUND + len(self._pasts.entries)
        return bool(gone)

    def size_of(self, entry: Round) -> int:
        return 0

    def load(self, kind: str, records: list[Loaded]) -> list[bytes]:
        for record in records:
            if record.content.readings_left < 1:
                raise DamagedRecord(record.key, "its round has ended")
            self.entries[_WHOLE_FLEET] = record.content
        return []
