"""`send`: publishes a file's rows to a topic, as JSON messages that are keyed by sensor or site.

The daemon must learn from the messages what `replay` would learn from the file, with the same settings. So the rows go
in the order in which `replay` takes them, and a row without a time of its own is given the one that `replay` assumes.
A pipe may never end, so its rows go as they come. That holds for tags too, which the daemon assembles as they arrive.

All files are looked through before the first row is sent, so a stop for an ambiguity leaves the topics as they were.
"""

import logging
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

from stream_blr.errors import Failure, UsageError
from stream_blr.events.ambiguities.finder import AmbiguityFinder
from stream_blr.events.decoder import Decoder, Origin
from stream_blr.events.reading_decoder import ReadingDecoder
from stream_blr.events.reference_decoder import ReferenceDecoder
from stream_blr.formats.fields import Fields
from stream_blr.formats.times import to_iso
from stream_blr.observe.input_warnings import StopOrWarn
from stream_blr.replay.order import RowOrder
from stream_blr.replay.run import Usage
from stream_blr.settings.fields import ReferenceSettings
from stream_blr.settings.kafka import KafkaSettings
from stream_blr.settings.schema import Settings
from stream_blr.transport.kafka.cluster import Cluster
from stream_blr.transport.kafka.partitioning import partitions_for
from stream_blr.transport.kafka.publish import Publisher
from stream_blr.transport.local.row_file import RowFile

log = logging.getLogger(__name__)

_BROKERS_DEFAULT = -1  # as a new topic's number of partitions


class FileToSend(NamedTuple):
    rows: RowFile  # not yet open
    decoder: Decoder[Any]
    topic: str
    interleaves: bool = False  # whether a file that gives one sensor after another is sorted


def readings_to_send(path: str, settings: Settings) -> FileToSend:
    rows, decoder = RowFile(path, settings.input), ReadingDecoder(settings)
    return FileToSend(rows, decoder, settings.kafka.input_topic, settings.has_network)


def references_to_send(path: str, reference: ReferenceSettings) -> FileToSend:
    if not reference.topic:
        raise UsageError("sending references needs reference.topic")
    return FileToSend(RowFile(path, reference), ReferenceDecoder(reference), reference.topic)


def check_formats(files: list[FileToSend]) -> None:
    """Refuse to send anything if the daemon expects another format on one of the topics."""
    for file in files:
        if file.rows.settings.format != "json" or file.rows.settings.key_format != "text":
            raise UsageError("`send` writes JSON with text keys, which does not fit the topic's format or key_format")


class Sender:
    """Sends open files. Call `look_ahead` for each of them, and only then `send` each."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._has_sent = False
        self._report = StopOrWarn(Counter(), is_too_late=lambda: self._has_sent)
        self._orders: dict[FileToSend, RowOrder] = {}

    def look_ahead(self, file: FileToSend) -> None:
        """Raise UsageError if the file is ambiguous. A pipe can only be checked as it is sent."""
        rows = file.rows
        finder = AmbiguityFinder(rows.settings, self._report, is_stream=rows.is_pipe)
        order = self._orders[file] = RowOrder(rows.settings, file.decoder, finder, file.interleaves)
        list(order.look_ahead(rows.name, rows.scan, with_numbers=True))

    def send(self, file: FileToSend) -> Iterator[int]:
        """Yield the number of rows that are stored so far after each batch.

        Fail at the end if a row was too large to send, or if the daemon could use none of them.
        """
        for sent in _send_rows(file, self._orders[file], self._settings):
            self._has_sent |= sent > 0
            yield sent


def _send_rows(file: FileToSend, order: RowOrder, settings: KafkaSettings) -> Iterator[int]:
    with closing(Cluster(settings)) as cluster:
        topic = cluster.ensure(file.topic, partitions=_BROKERS_DEFAULT)
        publisher = Publisher(cluster, topic.name)
    sent = oversized = 0
    counts = Usage()
    if file.rows.is_pipe and isinstance(file.decoder, ReadingDecoder) and file.rows.settings.long:
        log.info("tags from a pipe are sent as they come: if they are not in the order of time, send them as a file")
    with closing(publisher):
        for fields, origin in order.of_file(file.rows, may_sort=not file.rows.is_pipe):
            if len(fields.message) or fields.filtered:
                counts.add(file.decoder.decode(fields, origin, order.finder))
            messages: list[tuple[bytes, bytes]] = []
            for row, key, value in keyed_messages(file.decoder, fields, origin):
                if len(key) + len(value) > publisher.room:
                    log.warning("data row %d is too large for a message, and is left out", row)
                    oversized += 1
                else:
                    messages.append((key, value))
            partitions = partitions_for([key for key, _ in messages], topic.partition_count)
            placed = zip(partitions, messages, strict=True)
            publisher.publish([(topic.name, partition, key, value) for partition, (key, value) in placed])
            sent += len(messages)
            yield sent
    if oversized:
        raise Failure(f"{oversized} rows were too large to send; the other {sent} were sent")
    if problem := counts.why_useless(file.rows.label):
        raise Failure(f"{problem}. The rows were sent all the same; see `stream-blr check`" if sent else problem)


def keyed_messages(decoder: Decoder[Any], fields: Fields, origin: Origin) -> Iterator[tuple[int, bytes, bytes]]:
    """Yield each event's row number in the file, and the key and value of its message."""
    names, times, has_own_time = decoder.identify(fields, origin)
    rows = origin.offsets[fields.message].tolist()
    for event, (row, name, time) in enumerate(zip(rows, names, times.tolist(), strict=True)):
        value = fields.original(event)
        if not has_own_time[event] and not math.isnan(time):
            value = decoder.envelope.amend(value, {"time": to_iso(time)})
        yield row, (name or "default").encode(), value
