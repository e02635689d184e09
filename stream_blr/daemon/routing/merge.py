"""Puts the readings of a topic's partitions back in the order produced.

The order is by message timestamp, then event time, then partition, and never changes a partition's own. It does
not depend on how the partitions are read, as long as the caller says which of them have more to come.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_blr.events.flags import OFF_THE_RECORD
from stream_blr.events.readings import Readings
from stream_blr.model.contract import Integers
from stream_blr.model.timing.stamps import NO_TIME_YET
from stream_blr.settings.channels import MOST_CHANNELS


class _Held(NamedTuple):
    readings: Readings
    # The timestamp and the event time, as a complex number, which numpy orders by one part and then by the other.
    # A key is never below the one before it, so that a partition keeps its own order.
    keys: NDArray[np.complex128]


class _Rank(NamedTuple):
    """A reading's place in the merged order."""

    timestamp: float
    time: float
    partition: int


def _whole_events(readings: Readings, most: int) -> Readings:
    """Return the first `most` rows, and the other rows of the last one's event.

    An event has a row for each channel. A restart resumes at an event, so its rows must leave together.
    """
    sources = np.array([readings.partition, readings.offset, readings.index])[:, most - 1 :]
    is_of_last_event = (sources == sources[:, :1]).all(axis=0)
    return readings[: most - 1 + np.count_nonzero(is_of_last_event)]


class Merge:
    def __init__(self) -> None:
        self._held: dict[int, _Held] = {}

    def __bool__(self) -> bool:
        return bool(self._held)

    def held(self, partition: int) -> Readings | None:
        """Return the readings of a partition that have yet to go out, or None if there are none."""
        return self._held[partition].readings if partition in self._held else None

    def add(self, partition: int, readings: Readings, timestamps: Integers) -> None:
        """Hold a partition's next readings, each with the timestamp of its message."""
        # A query may ask about any time, which must not hold back the readings after it.
        keys = timestamps + 1j * np.where(readings.flagged(OFF_THE_RECORD), NO_TIME_YET, readings.time)
        if partition in self._held:
            earlier = self._held[partition]
            readings, keys = Readings.joined([earlier.readings, readings]), np.concatenate([earlier.keys, keys])
        if len(readings):
            self._held[partition] = _Held(readings, np.maximum.accumulate(keys))

    def ready(self, behind: Collection[int], due: Mapping[int, int], most: int, only_due: bool = False) -> Readings:
        """Return about `most` of the first readings, in order. They stay held until they are removed.

        They are those that nothing unread in the partitions `behind` could precede. Once none is behind, they are
        those up to the last that lies before its partition's offset in `due`. With `only_due`, that is
        a limit in the first case too.
        """
        limit = self._limit_while_behind(behind) if behind else self._limit_of_due(due)
        if limit and behind and only_due:
            limit_of_due = self._limit_of_due(due)
            limit = limit_of_due and min(limit, limit_of_due)
        if limit is None:
            return Readings.of(0)
        longest = most + MOST_CHANNELS  # with room to finish the last event
        parts = []
        for partition, (readings, keys) in sorted(self._held.items()):
            # Among equal keys, the lower partition goes first.
            side: Literal["left", "right"] = "right" if partition <= limit.partition else "left"
            count = min(int(keys.searchsorted(limit.timestamp + 1j * limit.time, side)), longest)
            parts.append(_Held(readings[:count], keys[:count]))
        order = np.argsort(np.concatenate([part.keys for part in parts]), kind="stable")
        return _whole_events(Readings.joined(part.readings for part in parts)[order[:longest]], most)

    def has_due(self, due: Mapping[int, int]) -> bool:
        """Say whether any reading that is held lies before its partition's offset in `due`."""
        return self._limit_of_due(due) is not None

    def _limit_while_behind(self, behind: Collection[int]) -> _Rank | None:
        """Return the rank of the last reading that nothing unread could precede, or None if there is none."""
        if any(partition not in self._held for partition in behind):
            return None
        return min(self._rank(partition, -1) for partition in behind)

    def _limit_of_due(self, due: Mapping[int, int]) -> _Rank | None:
        """Return the rank of the last reading that is due, or None if none is."""
        ranks = []
        for partition, held in self._held.items():
            due_rows = int(held.readings.offset.searchsorted(due[partition]))
            if due_rows:
                ranks.append(self._rank(partition, due_rows - 1))
        return max(ranks, default=None)

    def _rank(self, partition: int, row: int) -> _Rank:
        key = self._held[partition].keys[row]
        return _Rank(key.real, key.imag, partition)

    def remove(self, ready: Readings) -> None:
        """Let go of the readings that `ready` has just returned."""
        for partition, count in Counter(ready.partition.tolist()).items():
            readings, keys = self._held.pop(partition)
            if count < len(keys):
                self._held[partition] = _Held(readings[count:], keys[count:])
