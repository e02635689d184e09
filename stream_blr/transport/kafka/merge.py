"""Holds back a topic's partitions that are ahead, so that unkeyed events are routed in the order produced."""

import math
from collections import deque
from collections.abc import Iterable

from stream_blr.transport.kafka.client import Partition, Record

_HELD_RECORDS = 5000
_HELD_BYTES = 2**22
# A partition can look behind and yield nothing, when a producer's transaction is open or its leader is away.
_PATIENCE_SECONDS = 2.0


class Merge:
    def __init__(self) -> None:
        self._held: dict[Partition, deque[Record]] = {}
        self._last_release = math.inf

    def __bool__(self) -> bool:
        return any(self._held.values())

    def drop(self, partition: Partition) -> None:
        self._held.pop(partition, None)

    def first_held(self, partition: Partition) -> int | None:
        return int(held[0].offset) if (held := self._held.get(partition)) else None

    def is_full(self, partition: Partition) -> bool:
        held = self._held.get(partition, ())
        return len(held) > _HELD_RECORDS or sum(record.serialized_value_size for record in held) > _HELD_BYTES

    def add(self, partition: Partition, records: list[Record], now: float) -> None:
        if not self:
            self._last_release = now
        self._held.setdefault(partition, deque()).extend(records)

    def release(self, behind: Iterable[Partition], now: float) -> dict[Partition, list[Record]]:
        """Those records that nothing still to come from the partitions `behind` could precede."""
        limit = math.inf
        if now < self._last_release + _PATIENCE_SECONDS:
            for partition in behind:
                held = self._held.get(partition)
                newest = max(record.timestamp for record in held) if held else -math.inf
                limit = min(limit, newest + 1 if self.is_full(partition) else newest)
        released: dict[Partition, list[Record]] = {}
        for partition, held in self._held.items():
            while held and held[0].timestamp < limit:
                released.setdefault(partition, []).append(held.popleft())
        if released:
            self._last_release = now
        return released
