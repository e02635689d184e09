"""What one partition has produced since the last checkpoint: its outgoing messages, encoded, and its counts.

Nothing here is sent or counted before the checkpoint commits it together with the state. If the partition is lost
first, its buffer is dropped, and the next owner produces the same results again.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from stream_blr.daemon.routing.routed import bundle, encode_events, encode_waited
from stream_blr.daemon.wire import Wire
from stream_blr.engine.results import Results
from stream_blr.events.predictions import each_record
from stream_blr.events.readings import Events
from stream_blr.events.rejections import Rejection
from stream_blr.events.rows import Distinct, distinct
from stream_blr.events.tags import Waited
from stream_blr.model.contract import Integers
from stream_blr.observe.advice import Advice
from stream_blr.observe.status import Tally
from stream_blr.outputs.table import PREDICTIONS, REJECTIONS, Output
from stream_blr.transport.kafka.columns import Outputs
from stream_blr.transport.kafka.packed import Packed
from stream_blr.transport.kafka.partitioning import partitions_for
from stream_blr.transport.kafka.publish import room_in
from stream_blr.transport.kafka.topology import Topology


class Buffer:
    def __init__(self, topology: Topology, advice: Advice, wire: Wire) -> None:
        self.outputs: list[Outputs] = []
        self.size = 0  # of the outgoing values, in bytes
        self.timestamps: list[Integers] = []  # of each poll's messages, in milliseconds
        self.tally = Tally()
        self._topology = topology
        self._advice, self._wire = advice, wire

    @property
    def events(self) -> int:
        """How much work it holds. A message can hold many events, or none yet while the router keeps them."""
        return max(sum(map(len, self.timestamps)), self.tally.events.total())

    def add_results(self, results: Results, model: str) -> None:
        """Add what the engine made of a batch, in every output that is on."""
        for output in self._wire.outputs:
            if output is not PREDICTIONS:
                self._add(output, results.rows_of(output, model))
            elif len(found := results.predictions):
                self._add_keyed(output, each_record(found, model), found.steps.sensors)
        self.tally.add_results(results)
        self._count_unused(results.rejections, filtered=0)
        self._advice.note_results(results)

    def add_unused(self, rejections: list[Rejection], filtered: int) -> None:
        """Add the events that never reach the engine: the rejected ones, and a count of the filtered ones."""
        self._add(REJECTIONS, rejections)
        self._count_unused(rejections, filtered)

    def add_routed(self, events: Events) -> None:
        """Add events for the routed topic, each on its sensor's partition, and several to a message."""
        topic = self._topology.sources["routed"]
        sensors, encoded = encode_events(events)
        numbers = partitions_for(list(map(str.encode, sensors)), topic.partition_count)
        by_partition = defaultdict(list)
        for number, event in zip(numbers, encoded, strict=True):
            by_partition[number].append(event)
            self.size += len(event)
        room = room_in(self._topology.size_limits[topic.name])
        for number, own in by_partition.items():
            values = list(bundle(own, room))
            self.outputs.append(Outputs.to_partition(topic.name, number, [None] * len(values), values))
        self.tally.events["routed"] += events.size

    def add_waited(self, waited: Waited) -> None:
        """Tell every partition of the routed topic that time has passed, after the events that are added so far."""
        topic, value = self._topology.sources["routed"], encode_waited(waited)
        for number in range(topic.partition_count):
            self.outputs.append(Outputs.to_partition(topic.name, number, [None], [value]))
            self.size += len(value)

    def _add(self, output: Output, rows: Sequence[Any]) -> None:
        """Encode rows for their output's topic. The key is the sensor, or empty for a rejection that names none."""
        if rows:
            self._add_keyed(output, rows, distinct([row.sensor or "" for row in rows]))

    def _add_keyed(self, output: Output, rows: Iterable[Any], sensors: Distinct[str]) -> None:
        topic, names = self._topology.outputs[output.name], list(map(str.encode, sensors.values))
        partitions = np.array(partitions_for(names, topic.partition_count))[sensors.places]
        values = self._wire.encode(output, rows)
        self.outputs.append(Outputs(topic.name, partitions, Packed.of(names).selected(sensors.places), values))
        self.size += int(values.lengths.sum())

    def _count_unused(self, rejections: list[Rejection], filtered: int) -> None:
        self.tally.add_unused(rejections, filtered)
        self._advice.note_rejections(rejections)
