"""Measures how long tags have waited on a topic, since the engine reads no clock.

Time counts only once everything that was sent by then has been handed over. So a backlog, a restart or a slow partition
never cuts a reading in two: only a tag that is sent late can.
"""

import time
from collections.abc import Callable

from stream_blr.events.tags import GRACE_SECONDS, Waited
from stream_blr.settings.schema import Settings
from stream_blr.transport.kafka.client import Partition
from stream_blr.transport.kafka.cluster import Cluster

_STEP_SECONDS = 1.0
# A longer step was an outage, which may have held up the senders too.
_LONGEST_STEP_SECONDS = 2 * _STEP_SECONDS


class WaitingTime:
    def __init__(self, settings: Settings, cluster: Cluster) -> None:
        self._cluster = cluster
        long = settings.input.long
        # After this long without a tag, nothing that time can set free is left. A window's first step does not count.
        self._longest_wait = long.within + GRACE_SECONDS + 2 * _LONGEST_STEP_SECONDS if long else 0.0
        self.start_over()

    def start_over(self) -> None:
        """Begin to count afresh, as when partitions come or go."""
        self._ends: dict[Partition, int] | None = None
        self._told_at = self._asked_at = time.monotonic()
        self.note_tags()

    def note_tags(self) -> None:
        """Note that more tags have been handed over."""
        self._left = self._longest_wait

    def take(self, partitions: list[Partition], handed_over: Callable[[Partition], int]) -> Waited | None:
        """Return the time that has passed, if a step is over. `handed_over` says up to which offset tags are."""
        if self._left <= 0 or not partitions:
            return None
        if self._ends is None:
            self._asked_at = time.monotonic()
            if self._asked_at < self._told_at + _STEP_SECONDS:
                return None
            self._ends = self._cluster.readable_ends(partitions)
        if any(handed_over(partition) < end for partition, end in self._ends.items()):
            return None
        seconds = min(self._asked_at - self._told_at, _LONGEST_STEP_SECONDS)
        self._ends, self._told_at = None, time.monotonic()
        self._left -= seconds
        return Waited(seconds)
