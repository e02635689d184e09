"""Decodes a few events of a file or a topic, with the same code that `replay` and the daemon use.

A file gives its first events and a topic its latest. A topic is read outside the consumer group, so no offset moves.
"""

from typing import Any, NamedTuple

from stream_blr.daemon.wire import Wire
from stream_blr.errors import Failure
from stream_blr.events.ambiguities.finder import AmbiguityFinder
from stream_blr.events.decoder import Decoded, Decoder
from stream_blr.events.reading_decoder import ReadingDecoder
from stream_blr.events.reference_decoder import ReferenceDecoder
from stream_blr.replay.order import RowOrder
from stream_blr.settings.fields import ReferenceSettings
from stream_blr.settings.schema import Settings
from stream_blr.transport.kafka.cluster import Cluster, Topic
from stream_blr.transport.kafka.log_reader import LogReader
from stream_blr.transport.kafka.topology import Role
from stream_blr.transport.local.row_file import RowFile

_MESSAGES_PER_TOPIC = 200
_FEWEST_MESSAGES_PER_PARTITION = 10
_PIPE_PATIENCE_SECONDS = 10


class Sample(NamedTuple):
    source: str  # the name of the file or topic
    decoded: Decoded[Any]  # readings, or references with a row for each sensor at their site


def sample_file(path: str, settings: Settings, reference: ReferenceSettings | None) -> tuple[Sample, list[str]]:
    """Return a file's first events, and notes on how the file is read. It holds references if `reference` is given."""
    decoder = _decoder(settings, reference)
    decoded = Decoded.joined(decoder.table, [])
    has_rows = False
    with RowFile(path, reference or settings.input) as file:
        finder = AmbiguityFinder(file.settings, is_stream=file.is_pipe)
        row_order = RowOrder(file.settings, decoder, finder, settings.has_network)
        list(row_order.look_ahead(file.name, file.scan))
        # `where` may leave out whole stretches of a file, so read on until something is left.
        for fields, origin in row_order.of_file(file, _PIPE_PATIENCE_SECONDS):
            has_new_rows = bool(len(fields.message) or fields.filtered)
            has_rows |= has_new_rows
            if len(fields.message):
                decoded = decoder.decode(fields, origin, finder)
            is_silent_pipe = file.is_pipe and not has_new_rows
            if decoded.rows or decoded.rejections or is_silent_pipe:
                break
        if not has_rows:
            raise Failure(f"{file.label} is empty: it has no data rows")
        notes = ["the rows are learned in the order of their times"] if row_order.is_sorted else []
        return Sample(file.name, _by_sensor(decoder, decoded)), [*notes, *file.notes]


def sample_topic(
    cluster: Cluster, reader: LogReader, wire: Wire, topic: Topic, role: Role, needs_key: bool, settings: Settings
) -> Sample:
    """Return the latest events of each of a topic's partitions. With `needs_key`, one without a key is rejected."""
    if role == "reference":
        decoder, topic_format = _decoder(settings, settings.reference), wire.reference
    else:
        decoder, topic_format = _decoder(settings, None), wire.input
    per_partition = max(_FEWEST_MESSAGES_PER_PARTITION, _MESSAGES_PER_TOPIC // topic.partition_count)
    parts = [
        topic_format.decode(decoder, partition, messages, needs_key)
        for partition, end in cluster.end_offsets(topic.partitions).items()
        for messages in reader.read_columns(partition, end - per_partition)
    ]
    return Sample(topic.name, _by_sensor(decoder, Decoded.joined(decoder.table, parts)))


def _decoder(settings: Settings, reference: ReferenceSettings | None) -> Decoder[Any]:
    return ReferenceDecoder(reference) if reference else ReadingDecoder(settings)


def _by_sensor(decoder: Decoder[Any], decoded: Decoded[Any]) -> Decoded[Any]:
    """Repeat each reference for every sensor at its site. Readings are returned as they are."""
    if isinstance(decoder, ReferenceDecoder):
        return decoded._replace(rows=decoder.fan_out(decoded.rows))
    return decoded
