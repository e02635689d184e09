"""Everything that reaches into kafka-python's private parts, which is why its version is pinned."""

from typing import Any


def tolerate_empty_control_batches(partition_records: Any) -> None:
    """Compaction can leave a control batch without its record, on which a read_committed fetch raises."""
    original = partition_records._contains_abort_marker

    def contains_abort_marker(records: Any, batch: Any) -> bool:
        try:
            return bool(original(records, batch))
        except StopIteration:
            return False

    partition_records._contains_abort_marker = contains_abort_marker


class _LenientBytes(bytearray):
    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return _LenientBytes(found) if isinstance(index, slice) else found

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


def tolerate_binary_header_names(record_batch: Any) -> None:
    """Brokers accept a header name that is not UTF-8, and the client could never read past its record."""
    original = record_batch._read_msg

    def read_record(batch: Any) -> Any:
        try:
            return original(batch)
        except UnicodeDecodeError:
            batch._buffer = _LenientBytes(batch._buffer)
            return original(batch)

    record_batch._read_msg = read_record


def finish_every_join(coordinator_class: Any) -> None:
    """The client loses track of a join that outlasts one poll, in two ways."""
    needs_rejoin, join = coordinator_class.need_rejoin, coordinator_class.join_group_async

    def need_rejoin(coordinator: Any) -> bool:
        # A leader that rejoins for new metadata forgets why once it has assigned, and would stall for ever.
        return bool(coordinator.rejoining or needs_rejoin(coordinator))

    async def join_group_async(coordinator: Any, timeout_ms: float | None = None) -> Any:
        # A join that ended between polls would be thrown away, so make it look as if it ends in this one.
        if (ended := coordinator._join_task) is not None and ended.succeeded():
            coordinator._join_task = coordinator._manager.call_soon(lambda: ended.value)
        return await join(coordinator, timeout_ms)

    coordinator_class.need_rejoin, coordinator_class.join_group_async = need_rejoin, join_group_async


def forbid_creating_topics(network: Any) -> None:
    """The option never gets this far, so asking about a deleted topic would recreate it with the defaults."""
    network.cluster.config["allow_auto_create_topics"] = False


class TransactionSteps:
    """The client's own calls have no timeout, and would wait out any outage. These return False in time."""

    def __init__(self, producer: Any, timeout: float) -> None:
        self._manager, self._sender, self._timeout = producer._transaction_manager, producer._sender, timeout
        self.has_repeated_a_commit = False
        enqueue = self._manager._enqueue_request

        def note_and_enqueue(handler: Any) -> None:
            self.has_repeated_a_commit |= handler.is_retry and handler.request.name == "EndTxnRequest"
            enqueue(handler)

        self._manager._enqueue_request = note_and_enqueue

    def send_offsets(self, offsets: dict[Any, Any], member: Any) -> bool:
        return self._is_answered(self._manager.send_offsets_to_transaction(offsets, member))

    def commit(self) -> bool:
        return self._is_answered(self._manager.begin_commit())

    def _is_answered(self, result: Any) -> bool:
        self._sender.wakeup()
        return bool(result.wait(timeout_ms=self._timeout * 1000))
