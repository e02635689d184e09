"""`send`: a file's rows to a topic."""

import logging
from collections.abc import Iterator
from contextlib import closing

from stream_blr.errors import Failure
from stream_blr.events.decoder import Decoder
from stream_blr.events.outgoing import keyed_messages
from stream_blr.settings.schema import KafkaSettings
from stream_blr.transport.kafka.client import partition_for
from stream_blr.transport.kafka.cluster import Cluster
from stream_blr.transport.kafka.publish import Outgoing, Publisher
from stream_blr.transport.local.row_file import RowFile

log = logging.getLogger(__name__)

_LARGEST_MESSAGE = 2**20 - 400  # what a broker takes by default, less a key and the framing


def send_rows(file: RowFile, decoder: Decoder, topic_name: str, settings: KafkaSettings) -> Iterator[int]:
    """Yields the number of rows stored so far."""
    with closing(Cluster(settings)) as cluster:
        topic = cluster.ensure(topic_name, partitions=-1)
    number = oversized = 0
    with closing(Publisher(settings)) as publisher:
        while (rows := file.read(0.5)) is not None:
            records: list[Outgoing] = []
            for row in range(len(rows)):
                for key, value in keyed_messages(decoder, rows.message(row), 1000 * number):
                    if len(value) > _LARGEST_MESSAGE:
                        log.warning("data row %d is too large for a message, and is left out", number)
                        oversized += 1
                    else:
                        records.append((topic.name, partition_for(key, topic.partition_count), key, value))
                number += 1
            publisher.publish(records)
            yield number - oversized
    if oversized:
        raise Failure(f"{oversized} rows were too large to send; the other {number - oversized} were sent")
