"""`check`: a look at a file or the topics, and at a few of their events. It creates and commits nothing."""

from collections.abc import Iterator
from contextlib import closing

from stream_blr.daemon.file_events import decode_rows
from stream_blr.daemon.workers import as_message, decoders_for
from stream_blr.events.types import Decoded
from stream_blr.settings.fields import ReferenceSettings
from stream_blr.settings.schema import Settings
from stream_blr.transport.kafka import topology
from stream_blr.transport.kafka.cluster import Cluster, Topic
from stream_blr.transport.kafka.control import ControlLog
from stream_blr.transport.kafka.log_reader import LogReader
from stream_blr.transport.local.row_file import RowFile

_SAMPLE_SIZE = 200
_PIPE_PATIENCE_SECONDS = 10

# A remark, or a source's name and some of its events as they are understood.
Finding = str | tuple[str, Decoded]


def check_file(path: str, settings: Settings, reference: ReferenceSettings | None) -> Iterator[Finding]:
    decoder = decoders_for(settings)["reference" if reference else "input"]
    decoded, offset = Decoded([], [], 0), 0
    with RowFile(path, reference or settings.input) as file:
        # `where` may leave out whole stretches of a file, so read on until something is left.
        while not (decoded.events or decoded.rejections) and (rows := file.read(_PIPE_PATIENCE_SECONDS)):
            decoded, offset = decode_rows(decoder, rows, file.name, offset), offset + len(rows)
        yield from (f"{file.name}: {note}" for note in file.notes)
        yield file.name, decoded


def check_kafka(settings: Settings) -> Iterator[Finding]:
    kafka, decoders = settings.kafka, decoders_for(settings)
    with closing(Cluster(kafka)) as cluster, closing(LogReader(cluster)) as reader:
        yield f"connected to {', '.join(kafka.bootstrap_servers)}"
        sources = topology.find_sources(cluster, settings)
        names = [kafka.output_topic, kafka.own_topic("rejected"), kafka.own_topic("state"), kafka.own_topic("control")]
        found = cluster.describe(*names, kafka.own_topic("routed"))
        for topic in (*sources.values(), *found.values()):
            yield f"the topic {topic.name} has {topic.partition_count} partition(s)"
        for name in names:
            if name not in found:
                yield f"the topic {name} will be created"
        routed = topology.routing(_stored_routing(cluster, found.get(kafka.own_topic("control"))), sources, settings)
        if state := found.get(kafka.own_topic("state")):
            topology.check_compacted(cluster, state)
            learned_from = found.get(kafka.own_topic("routed"), state) if routed else sources["input"]
            topology.check_state_partitions(state, learned_from)
        yield {
            True: "the input is re-keyed by sensor",
            False: "the input is learned as it is partitioned",
            None: "the input will be re-keyed if its first event has no key",
        }[routed]
        for role, topic in sources.items():
            ends, share = (
                cluster.end_offsets(topic.partitions),
                max(10, _SAMPLE_SIZE // topic.partition_count),
            )
            needs_key = routed is False and topic.partition_count > 1
            parts = [
                decoders[role].decode(map(as_message, reader.read(partition, end - share)), *partition, needs_key)
                for partition, end in ends.items()
            ]
            yield topic.name, Decoded.joined(parts)


def _stored_routing(cluster: Cluster, control: Topic | None) -> bool | None:
    if control is None:
        return None
    topology.check_compacted(cluster, control)
    with closing(ControlLog(cluster, control)) as log:
        log.refresh()
        return log.routed
