"""Reads the state of newly assigned partitions a little at a time, so that the others keep flowing."""

from dataclasses import dataclass, field
from typing import NamedTuple

from stream_blr.records import MARKER_PREFIX, take_markers
from stream_blr.transport.kafka.client import Partition
from stream_blr.transport.kafka.log_reader import LogReader, keep_latest
from stream_blr.transport.kafka.markers import marker_key
from stream_blr.transport.kafka.topology import Topology

# Records are held until their partition is complete, so large partitions are read one after another.
_LARGE_BYTES = 2**23


class Stored(NamedTuple):
    partition: Partition
    marker: bytes | None
    records: dict[bytes, bytes]  # empty for a partition that is only routed


@dataclass
class _Read:
    waiting: set[Partition]
    records: dict[bytes, bytes] = field(default_factory=dict)
    size: int = 0


def state_partition(topology: Topology, partition: Partition) -> Partition:
    return Partition(topology.state.name, partition.number % topology.state.partition_count)


class Restorer:
    def __init__(self, reader: LogReader, topology: Topology) -> None:
        self._reader = reader
        self._topology = topology
        self._reads: dict[Partition, _Read] = {}

    @property
    def waiting(self) -> set[Partition]:
        return {partition for read in self._reads.values() for partition in read.waiting}

    def begin(self, partitions: set[Partition]) -> None:
        """A read under way starts again, since its end was taken before these partitions were owned."""
        everyone = self.waiting | partitions
        for state in {state_partition(self._topology, partition) for partition in partitions}:
            self._reads[state] = _Read({each for each in everyone if state_partition(self._topology, each) == state})
            self._reader.begin(state)

    def cancel(self, partition: Partition) -> None:
        state = state_partition(self._topology, partition)
        if state in self._reads:
            self._reads[state].waiting.discard(partition)
            if not self._reads[state].waiting:
                del self._reads[state]
                self._reader.cancel(state)

    def poll(self, timeout: float) -> list[Stored]:
        if not self._reads:
            return []
        fetched, finished = self._reader.poll(timeout)
        for state, records in fetched.items():
            read = self._reads[state]
            entries = list(zip(records.offsets.tolist(), records.keys, records.values, strict=True))
            if not any(self._topology.learns_from(partition.topic) for partition in read.waiting):
                entries = [
                    (offset, key, value) for offset, key, value in entries if key and key.startswith(MARKER_PREFIX)
                ]
            keep_latest(read.records, entries)
            read.size += records.value_bytes
        first = max(self._reads.keys() - finished, key=lambda state: self._reads[state].size, default=None)
        self._reader.prefer(first if first and self._reads[first].size > _LARGE_BYTES else None)
        return [stored for state in finished for stored in self._hand_out(self._reads.pop(state))]

    def _hand_out(self, read: _Read) -> list[Stored]:
        markers = take_markers(read.records)
        return [
            Stored(
                partition,
                markers.get(marker_key(self._topology.role(partition.topic), partition.number)),
                read.records if self._topology.learns_from(partition.topic) else {},
            )
            for partition in read.waiting
        ]
