"""Writes messages to Kafka, and makes sure that they arrived.

`Transactions` commits the daemon's checkpoints, and `Publisher` writes without a transaction. Both keep these rules:

- A message that is too large for its topic is refused here, with advice, before the broker sees it.
- The result of every send is checked, because kafka-python's flush and commit report success after a failed one.
"""

import uuid
from collections.abc import Callable, Iterable
from functools import cache, partial
from time import monotonic, time
from typing import Any

from stream_blr.errors import Failure, Unavailable
from stream_blr.settings.kafka import KafkaSettings
from stream_blr.transport.kafka import client
from stream_blr.transport.kafka.client import GroupMetadata, Partition, Producer, attempt
from stream_blr.transport.kafka.cluster import Cluster
from stream_blr.transport.kafka.columns import Outgoing as Outgoing
from stream_blr.transport.kafka.columns import Outputs
from stream_blr.transport.kafka.packed import Packed
from stream_blr.transport.kafka.workarounds import TransactionSteps

# Hands one topic's messages to the client, with a timestamp in milliseconds, and returns the client's futures.
_Send = Callable[[Outputs, int], list[Any]]

_PUBLISH_SECONDS = 30
_LARGEST_BATCH = 10**6
# What a batch of one message needs beside that message's key and value.
_FRAMING_BYTES = 100


def room_in(limit: int) -> int:
    """Return how many bytes of key and value fit in one message, if the topic's max.message.bytes is `limit`."""
    # Compression adds a little to data that does not shrink.
    compression_growth = limit // 8192
    return limit - compression_growth - _FRAMING_BYTES


def _batch_bytes(limits: dict[str, int]) -> int:
    """Return a batch size that all these topics accept, with 4% to spare. A refused batch cannot be split."""
    return min([_LARGEST_BATCH, *(24 * limit // 25 for limit in limits.values())])


def _check_sizes(outputs: Outputs, limit: int) -> None:
    """Raise Failure if any of the messages is too large for a topic whose max.message.bytes is `limit`."""
    topic, _, keys, values = outputs
    size = int((Packed.of(keys).lengths + Packed.of(values).lengths).max())
    if size > room_in(limit):
        raise Failure(
            f"a record of {size:,} bytes does not fit the topic {topic}, whose max.message.bytes is "
            f"{limit:,}: raise it. Nothing is lost."
        )


def _send_each(producer: Producer, outputs: Outputs, timestamp: int) -> list[Any]:
    """Hand the messages to the client one by one, through its public `send`, and return a future for each."""
    rows = zip(map(int, outputs.partitions), outputs.keys, outputs.values, strict=True)
    return [producer.send(outputs.topic, value, key, None, partition, timestamp) for partition, key, value in rows]


def _enqueue(send: _Send, outputs: Iterable[Outputs], limits: dict[str, int]) -> list[Any]:
    """Hand the messages to the client, and return its futures for them."""
    now_ms = int(time() * 1000)
    futures = []
    for of_topic in Outputs.by_topic(outputs):
        _check_sizes(of_topic, limits[of_topic.topic])
        futures += send(of_topic, now_ms)
    return futures


def _confirm(futures: list[Any], timeout: float) -> None:
    """Raise if any send has failed. kafka-python's flush and commit both report success even then."""
    deadline = monotonic() + timeout
    for future in futures:
        if not future.is_done or future.exception is not None:
            future.get(max(0.0, deadline - monotonic()))


class Publisher:
    """Writes to one topic, outside any transaction. `room` is the most bytes of key and value in one message."""

    def __init__(self, cluster: Cluster, topic: str) -> None:
        self._limits = cluster.size_limits(topic)
        self.room = room_in(self._limits[topic])
        self._producer = client.open_producer(cluster.settings, _batch_bytes(self._limits))

    def close(self) -> None:
        client.close(self._producer)

    def publish(self, messages: list[Outgoing]) -> None:
        """Write the messages, and return once they are stored. Pass few at a time: the client's queue has no bound."""
        if not messages:
            return
        topic = messages[0][0]
        with attempt(f"write to {topic}"):
            futures = _enqueue(partial(_send_each, self._producer), Outputs.of(messages), self._limits)
            client.flush_despite_throttling(self._producer, _PUBLISH_SECONDS)
            _confirm(futures, _PUBLISH_SECONDS)


@cache
def _transactional_id(group: str) -> str:
    """Return this process's transactional id.

    It stays the same, so that each new producer ends the transaction that the one before it left open.
    """
    return f"{group}-{uuid.uuid4()}"


class Transactions:
    """Commits checkpoints, each in one transaction. Opening it ends any that this process has left open.

    It must be reopened after an error, or the client would carry an aborted transaction's offsets into the next.
    """

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._limits: dict[str, int] = {}
        self._open()

    def allow(self, limits: dict[str, int]) -> None:
        """Name the topics that will be written, each with its max.message.bytes."""
        earlier_batch_bytes = _batch_bytes(self._limits)
        self._limits = limits
        # A producer's batch size is fixed when it is opened.
        if _batch_bytes(limits) < earlier_batch_bytes:
            self.reopen()

    def reopen(self) -> None:
        """Go on with a new producer, which ends whatever transaction the old one has left open."""
        self.close()
        self._open()

    def _open(self) -> None:
        identity = _transactional_id(self._settings.group_id)
        self._producer = client.open_producer(self._settings, _batch_bytes(self._limits), identity)
        self._batches = client.batch_sender(self._settings, self._producer)
        self._steps = TransactionSteps(self._producer, self._settings.transaction_timeout_seconds)
        try:
            client.start_transactions(self._producer)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        client.close(self._producer)

    def _write(self, outputs: Iterable[Outputs]) -> None:
        """Write the messages within the open transaction, and return once the brokers have them all."""
        send = self._batches.send if self._batches else partial(_send_each, self._producer)
        timeout = self._settings.transaction_timeout_seconds
        try:
            futures = _enqueue(send, outputs, self._limits)
            self._producer.flush(timeout)
            _confirm(futures, timeout)
        except Exception:
            if self._batches and self._batches.was_too_large:
                # This passes, because the next session reads the limits again.
                raise Unavailable("a topic's max.message.bytes has been lowered") from None
            raise

    def commit(
        self, outputs: Iterable[Outputs], positions: dict[Partition, tuple[int, str]], member: GroupMetadata
    ) -> None:
        """Write the outputs and set the group's offsets, all or nothing, unless `member` has been replaced.

        Each position is an offset, and a note that is stored with it.
        """
        # The broker checks the member only along with an offset, and lets a generation of -1 through.
        if not positions or member.generation_id < 0:
            raise Unavailable("a checkpoint was refused, because the broker could not have fenced it")
        if self._steps.has_repeated_a_commit:
            # The first try may yet arrive, and would commit half of this transaction. A new epoch fences it.
            self.reopen()
        with attempt("checkpoint"):
            # 1. The messages are all in the log first, so a new owner's restore waits for this transaction.
            self._producer.begin_transaction()
            self._write(outputs)
            # 2. The broker refuses these offsets if the group has moved on without this replica.
            if not self._steps.send_offsets(client.group_offsets(positions), member):
                raise Unavailable("a checkpoint got no answer in time")
            # 3. All of it becomes visible at once.
            if not self._steps.commit():
                raise Unavailable("a checkpoint got no answer in time; the restore will show whether it took effect")


def check_transactions(settings: KafkaSettings) -> None:
    """Raise what `run` would if the cluster cannot, or may not, run this group's transactions.

    It writes no message, and uses a transactional id of its own, so it does not disturb a running replica.
    """
    Transactions(settings).close()
