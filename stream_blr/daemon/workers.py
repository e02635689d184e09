"""What is done with a partition's records: learned from, or routed to the partition that learns them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count, repeat
from operator import attrgetter, itemgetter

import msgspec

from stream_blr.engine.engine import Engine, Results
from stream_blr.events.decoder import Decoder
from stream_blr.events.readings import ReadingDecoder
from stream_blr.events.references import ReferenceDecoder
from stream_blr.events.routed import decode_routed, encode_routed
from stream_blr.events.types import Decoded, Reading, Rejection
from stream_blr.observe.advice import Advice
from stream_blr.observe.status import Tally
from stream_blr.settings.schema import Settings
from stream_blr.transport.kafka.client import Partition, Record, partition_for
from stream_blr.transport.kafka.cluster import Topic
from stream_blr.transport.kafka.publish import Outgoing
from stream_blr.transport.kafka.topology import Role, Topology

_encode_lines = msgspec.json.Encoder().encode_lines
as_message = attrgetter("offset", "key", "value", "timestamp")


def decoders_for(settings: Settings) -> dict[Role, Decoder]:
    decoders: dict[Role, Decoder] = {"input": ReadingDecoder(settings)}
    if settings.reference:
        decoders["reference"] = ReferenceDecoder(settings.reference)
    return decoders


@dataclass
class Buffer:
    """A partition's results since the last checkpoint. It is dropped with the partition."""

    outputs: list[Outgoing] = field(default_factory=list)
    routed: list[tuple[int, Outgoing]] = field(default_factory=list)  # each with its place among all partitions'
    size: int = 0
    timestamps: list[int] = field(default_factory=list)
    tally: Tally = field(default_factory=Tally)

    def add(self, topic: Topic, sensors: Iterable[str], values: list[bytes]) -> None:
        keys = list(map(str.encode, sensors))
        numbers = map(partition_for, keys, repeat(topic.partition_count))
        self.outputs += zip(repeat(topic.name), numbers, keys, values)
        self.size += sum(map(len, values))


def routed_in_order(buffers: Iterable[Buffer]) -> list[Outgoing]:
    return [record for _, record in sorted((entry for buffer in buffers for entry in buffer.routed), key=itemgetter(0))]


class Workers:
    def __init__(self, settings: Settings, topology: Topology, advice: Advice) -> None:
        self._topology = topology
        self._advice = advice
        self._skips_damaged = "damaged_state" in settings.recovery.accept
        self._decoders = decoders_for(settings)
        self._needs_key = not topology.is_routed and topology.sources["input"].partition_count > 1
        self._places = count()

    def learn(self, partition: Partition, records: list[Record], engine: Engine, buffer: Buffer) -> Results:
        results = engine.process(self._decode(partition, records, buffer).events)
        predictions = results.predictions
        buffer.add(
            self._topology.output, map(attrgetter("sensor"), predictions), _encode_lines(predictions).splitlines()
        )
        buffer.tally.add_results(results)
        self._reject(results.rejections, 0, buffer)
        self._advice.note_results(results)
        return results

    def route(self, fetched: dict[Partition, list[Record]], buffers: dict[Partition, Buffer]) -> None:
        """Partitions are interleaved as they were produced: by timestamp, and within one by event time."""
        topic, entries = self._topology.sources["routed"], []
        for partition, records in fetched.items():
            timestamps, order = {record.offset: record.timestamp for record in records}, (0, 0.0)
            for event in self._decode(partition, records, buffers[partition]).events:
                # Never backwards, so that a partition's own order stands.
                own = (timestamps[event.source.offset], event.time) if isinstance(event, Reading) else (0, event.start)
                order = max(order, own) if len(fetched) > 1 else order
                entries.append((order, event, buffers[partition]))
        for _, event, buffer in sorted(entries, key=itemgetter(0)):
            key, value = event.sensor.encode(), encode_routed(event)
            buffer.routed.append(
                (next(self._places), (topic.name, partition_for(key, topic.partition_count), key, value))
            )
            buffer.size += len(value)
            buffer.tally.events["routed"] += 1

    def _decode(self, partition: Partition, records: list[Record], buffer: Buffer) -> Decoded:
        role, messages = self._topology.role(partition.topic), list(map(as_message, records))
        if role == "routed":
            decoded = decode_routed(messages, *partition, self._skips_damaged)
        else:
            decoded = self._decoders[role].decode(messages, *partition, self._needs_key)
        buffer.timestamps += map(itemgetter(3), messages)
        self._reject(decoded.rejections, decoded.filtered, buffer)
        return decoded

    def _reject(self, rejections: list[Rejection], filtered: int, buffer: Buffer) -> None:
        if rejections or filtered:
            sensors = [rejection.sensor or "" for rejection in rejections]
            buffer.add(self._topology.rejected, sensors, _encode_lines(rejections).splitlines())
            buffer.tally.add_unused(rejections, filtered)
            self._advice.note_rejections(rejections)
