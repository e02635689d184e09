"""One unbroken stay in the consumer group. Any failure ends it, and the next one restores from scratch."""

import time
from collections.abc import Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from stream_blr.records import Changes, pack
from stream_blr.settings.schema import Settings
from stream_blr.transport.kafka import topology
from stream_blr.transport.kafka.client import Partition, Record, Unavailable
from stream_blr.transport.kafka.cluster import Cluster
from stream_blr.transport.kafka.control import ControlLog
from stream_blr.transport.kafka.group import Group
from stream_blr.transport.kafka.log_reader import LogReader
from stream_blr.transport.kafka.markers import Marker, applied_commands, marker_key, resume_point
from stream_blr.transport.kafka.merge import Merge
from stream_blr.transport.kafka.publish import Outgoing, Transactions
from stream_blr.transport.kafka.restorer import Restorer, Stored, state_partition

_TOPIC_CHECK_SECONDS = 2.0
_BUSY_POLL_SECONDS = 0.02


class Rerouted(Exception):
    """The input is to be re-keyed from now on, which takes a new session."""


class Restored(NamedTuple):
    partition: Partition
    records: dict[bytes, bytes]
    applied_commands: int


class Arrivals(NamedTuple):
    dropped: set[Partition]
    restored: list[Restored]
    records: dict[Partition, list[Record]]


@dataclass
class _Progress:
    position: int  # of the next record to hand out
    committed: Marker | None


class Session:
    def __init__(self, settings: Settings, resources: ExitStack) -> None:
        self._settings = settings
        self._cluster = resources.enter_context(closing(Cluster(settings.kafka)))
        sources = topology.find_sources(self._cluster, settings)
        # Before any restore, as this ends whatever transaction the last session left open.
        self._transactions = resources.enter_context(closing(Transactions(settings.kafka)))
        control_topic = topology.ensure_control_topic(self._cluster)
        self.control = resources.enter_context(closing(ControlLog(self._cluster, control_topic)))
        self._read_control()
        self.topology = topology.prepare(self._cluster, self.control, sources, settings)
        self._restorer = Restorer(resources.enter_context(closing(LogReader(self._cluster))), self.topology)
        names = [topic.name for topic in self.topology.sources.values()]
        self.group = resources.enter_context(closing(Group(settings.kafka, names)))
        self._owned: dict[Partition, _Progress] = {}
        self._merges = {name: Merge() for name in names if not self.topology.learns_from(name)}
        self._next_topic_check = 0.0
        self.has_new_partitions = False

    @property
    def restoring(self) -> int:
        return len(self._restorer.waiting)

    def poll(self, timeout: float, max_records: int) -> Arrivals:
        is_restoring = self.restoring > 0
        if any(self._merges.values()):
            timeout = min(timeout, _BUSY_POLL_SECONDS)
        polled = self.group.poll(0 if is_restoring else timeout, max_records)
        for partition in polled.revoked:
            self._owned.pop(partition, None)
            self._restorer.cancel(partition)
            if partition.topic in self._merges:
                self._merges[partition.topic].drop(partition)
        if polled.missed_a_generation:
            self._check_nobody_else_committed()
        self._restorer.begin(polled.assigned | (self._restorer.waiting if polled.missed_a_generation else set()))
        restored = []
        if self.group.member or polled.records:
            # After the poll, so that a command takes effect before any event that was produced after it.
            self._read_control()
            self._settle_routing(polled.records)
        if self.group.member:
            restored = [
                self._start(stored) for stored in self._restorer.poll(0 if polled.records else _BUSY_POLL_SECONDS)
            ]
        # Also while joining, where the client would wait out an outage without a word.
        if time.monotonic() > self._next_topic_check:
            self._check_topics()
        return Arrivals(polled.revoked, restored, self._hand_out(polled.records))

    def _read_control(self) -> None:
        self.control.refresh()
        if self.control.damage and "damaged_state" not in self._settings.recovery.accept:
            raise self.control.damage[0]

    def _settle_routing(self, records: dict[Partition, list[Record]]) -> None:
        if self.control.routed is None and records:
            self.control.decide_routing(next(iter(records.values()))[0].key is None)
        if self.control.routed and not self.topology.is_routed:
            raise Rerouted

    def _check_nobody_else_committed(self) -> None:
        for partition, progress in self._owned.items():
            ours = progress.committed.position if progress.committed else None
            if self.group.committed(partition) not in (None, ours):
                raise Unavailable(f"another replica worked on {partition} during a rebalance")

    def _check_topics(self) -> None:
        self.topology.check_unchanged(self._cluster)
        self._next_topic_check = time.monotonic() + _TOPIC_CHECK_SECONDS

    def _start(self, stored: Stored) -> Restored:
        marker, position = resume_point(stored.partition, stored.marker, self._cluster, self.topology, self._settings)
        self.group.start(stored.partition, position)
        self._owned[stored.partition] = _Progress(position, marker)
        self.has_new_partitions |= marker != self._marker(stored.partition)
        return Restored(stored.partition, stored.records, applied_commands(marker, self.topology.control.id))

    def _hand_out(self, records: dict[Partition, list[Record]]) -> dict[Partition, list[Record]]:
        now, handed = time.monotonic(), {}
        for partition, found in records.items():
            self._owned[partition].position = found[-1].offset + 1
            if partition.topic in self._merges:
                self._merges[partition.topic].add(partition, found, now)
            else:
                handed[partition] = found
        if not records and self.group.member:
            self._follow_positions()
        for topic, merge in self._merges.items():
            if merge and self.group.member:
                owned = [partition for partition in self._owned if partition.topic == topic]
                restoring = [partition for partition in self._restorer.waiting if partition.topic == topic]
                handed |= merge.release([*filter(self._is_behind, owned), *restoring], now)
                for partition in owned:
                    self.group.set_paused(partition, merge.is_full(partition))
        return handed

    def _follow_positions(self) -> None:
        """A transactional input ends in control records, which move the position without being handed out."""
        for partition, progress in self._owned.items():
            progress.position = max(progress.position, self.group.position(partition) or 0)

    def _is_behind(self, partition: Partition) -> bool:
        end = self.group.end(partition)
        return end is None or (self.group.position(partition) or 0) < end

    def _marker(self, partition: Partition) -> Marker:
        held = self._merges[partition.topic].first_held(partition) if partition.topic in self._merges else None
        position = self._owned[partition].position if held is None else held
        source = self.topology.sources[self.topology.role(partition.topic)]
        return Marker(source.name, source.id, position, self.topology.control.id, self.control.position)

    @property
    def has_moved(self) -> bool:
        return any(progress.committed != self._marker(partition) for partition, progress in self._owned.items())

    def lag(self) -> dict[tuple[str, int], int]:
        """Records not yet checkpointed, as of the last fetch."""
        return {
            partition: max(0, end - (progress.committed.position if progress.committed else progress.position))
            for partition, progress in self._owned.items()
            if (end := self.group.end(partition)) is not None
        }

    def commit(self, outputs: Iterable[Outgoing], changes: dict[Partition, Changes]) -> None:
        """Everything handed out so far must be in `outputs` and `changes`. Needs a stable group."""
        self._check_topics()
        self._follow_positions()
        markers = {partition: self._marker(partition) for partition in self._owned}
        markers = {p: marker for p, marker in markers.items() if changes.get(p) or marker != self._owned[p].committed}
        state: list[Outgoing] = []
        for partition, marker in markers.items():
            topic, number = state_partition(self.topology, partition)
            key = marker_key(self.topology.role(partition.topic), partition.number)
            state += ((topic, number, *change) for change in changes.get(partition, {}).items())
            state.append((topic, number, key, pack(key, marker)))
        positions = {partition: marker.position for partition, marker in markers.items()}
        self._transactions.commit(chain(outputs, state), positions, self.group.member)
        for partition, marker in markers.items():
            self._owned[partition].committed = marker
        self.has_new_partitions = False
