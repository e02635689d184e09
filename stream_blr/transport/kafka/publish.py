"""Sending records and knowing that they arrived, with or without a transaction."""

import uuid
from collections.abc import Iterable
from functools import cache
from time import monotonic, time

from stream_blr.settings.schema import KafkaSettings
from stream_blr.transport.kafka import client
from stream_blr.transport.kafka.client import GroupMetadata, Partition, Producer, Unavailable, attempt
from stream_blr.transport.kafka.workarounds import TransactionSteps

# Topic, partition, key and value.
Outgoing = tuple[str, int, bytes | None, bytes | None]


def _deliver(producer: Producer, records: Iterable[Outgoing], timeout: float) -> None:
    send, now = producer.send, int(time() * 1000)
    results = [send(topic, value, key, None, partition, now) for topic, partition, key, value in records]
    producer.flush(timeout)
    # kafka-python's flush and commit both report success after a failed send, so check each one.
    deadline = monotonic() + timeout
    for result in results:
        if not result.is_done or result.exception is not None:
            result.get(max(0.0, deadline - monotonic()))


class Publisher:
    """Each call returns once its records are stored. The client's queue has no bound, so callers keep them few."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._producer = client.open_producer(settings)

    def close(self) -> None:
        client.close(self._producer)

    def publish(self, records: list[Outgoing]) -> None:
        if records:
            with attempt(f"write to {records[0][0]}"):
                _deliver(self._producer, records, timeout=30)


@cache
def _transactional_id(group: str) -> str:
    """One per process, so that each new producer ends the transaction that the one before it left open."""
    return f"{group}-{uuid.uuid4()}"


class Transactions:
    """Never used again after an error: the client would carry an aborted transaction's offsets into the next."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._open()

    def _open(self) -> None:
        self._producer = client.open_producer(self._settings, _transactional_id(self._settings.group_id))
        self._steps = TransactionSteps(self._producer, self._settings.transaction_timeout_seconds)
        try:
            with attempt("start transactions"):
                self._producer.init_transactions()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        client.close(self._producer)

    def commit(self, records: Iterable[Outgoing], positions: dict[Partition, int], member: GroupMetadata) -> None:
        # The broker checks the member only along with an offset, and lets a generation of -1 through.
        if not positions or member.generation_id < 0:
            raise Unavailable("a checkpoint was refused, because the broker could not have fenced it")
        if self._steps.has_repeated_a_commit:
            # The first try may yet arrive, and would commit half of this transaction. A new epoch fences it.
            self.close()
            self._open()
        with attempt("checkpoint"):
            # 1. The records are all in the log first, so a new owner's restore waits for this transaction.
            self._producer.begin_transaction()
            _deliver(self._producer, records, self._settings.transaction_timeout_seconds)
            # 2. The broker refuses these if the group has moved on without this replica.
            if not self._steps.send_offsets(client.group_offsets(positions), member):
                raise Unavailable("a checkpoint got no answer in time")
            # 3. All of it becomes visible at once.
            if not self._steps.commit():
                raise Unavailable("a checkpoint got no answer in time; the restore will show whether it took effect")
