"""Our reader and writer of whole batches against kafka-python's, without a broker."""

import logging
import random
import tracemalloc

import kafka
import numpy as np
import pytest
from kafka.consumer.fetcher import Fetcher
from kafka.producer.producer_batch import ProducerBatch
from kafka.record import MemoryRecords, MemoryRecordsBuilder

from stream_blr.errors import Unreadable
from stream_blr.settings.kafka import KafkaSettings
from stream_blr.transport.kafka import batches, client, kernels, seams
from stream_blr.transport.kafka.columns import Messages, Outputs
from stream_blr.transport.kafka.packed import Packed
from tests.transport.record_batches import Fetch, Row, batch, record

Theirs, Ours = Fetcher.PartitionRecords, seams.whole_partition_records(kafka)


def opened(kind, data, start=0, aborted=()):
    options = {"isolation_level": kafka.IsolationLevel.READ_COMMITTED, "aborted_transactions": aborted}
    return kind(start, kafka.TopicPartition("topic", 0), MemoryRecords(data), **options)


def take(part, most):
    """Take up to `most` messages from a reader of either kind, and return them as rows."""
    taken = part.take(most)
    messages = Messages.joined(list(taken)) if isinstance(part, Ours) else Messages.of(taken)
    assert len(messages) == len(taken) <= most
    ids = (column or [None] * len(messages) for column in (messages.key_schema_ids, messages.value_schema_ids))
    columns = messages.offsets.tolist(), messages.timestamps.tolist(), messages.keys, messages.values
    return list(map(Row, *columns, *ids))


def read(kind, fetch, poll_size):
    """Read a fetch as the fetcher does. Return the rows, where it stood after each poll, and any error."""
    part, rows, stands = opened(kind, fetch.data, fetch.start, fetch.aborted), [], []
    try:
        while part:
            wanted = len(rows) + poll_size
            while part and len(rows) < wanted:
                rows += take(part, wanted - len(rows))
            stands.append((part.next_fetch_offset, part.leader_epoch))
    except Exception as error:
        return rows, stands, type(error)
    return rows, stands, None


@pytest.fixture
def parsed_by_client(monkeypatch):
    """A list that collects the batches that the client's own parser is given."""
    given, next_batch = [], MemoryRecords.next_batch

    def note(records):
        found = next_batch(records)
        given.extend([found] if found else [])
        return found

    monkeypatch.setattr(MemoryRecords, "next_batch", note)
    return given


@pytest.fixture(params=["usual", "tiny"])
def windows(request, monkeypatch):
    if request.param == "tiny":
        monkeypatch.setattr(batches, "_MOST_BYTES", 300)
        monkeypatch.setattr(batches, "_MOST_BATCHES", 2)


def test_usual_batches_are_read_alike_and_never_reach_the_clients_parser(windows, parsed_by_client):
    for seed in range(300):
        fetch, size = Fetch(draw := random.Random(seed)), draw.choice([1, 7, 1000])
        rows, stands, error = read(Ours, fetch, size)
        assert (rows, stands[-1][0], error, parsed_by_client) == (fetch.rows, fetch.end, None, []), seed
        assert (rows, stands, error) == read(Theirs, fetch, size), seed
        parsed_by_client.clear()


def test_aborted_transactions_and_old_formats_are_read_alike(windows):
    for seed in range(200):
        draw = random.Random(seed)
        fetch, size = Fetch(draw, with_aborts=seed % 2, with_old_formats=True), draw.choice([1, 7, 1000])
        ours = read(Ours, fetch, size)
        assert ours[0] == fetch.rows and ours == read(Theirs, fetch, size), seed


@pytest.mark.parametrize("count", [2000, pytest.param(60_000, marks=pytest.mark.slow)])
def test_damaged_batches_are_read_or_refused_alike(count):
    refused = 0
    for seed in range(count):
        fetch, size = Fetch(draw := random.Random(seed), damage=0.15), draw.choice([7, 1000])
        ours, theirs = read(Ours, fetch, size), read(Theirs, fetch, size)
        if any(row.offset < fetch.start for row in theirs[0]):  # offsets that run backwards, which ours may drop
            ours, theirs = (
                ([row for row in rows if row.offset >= fetch.start], 0, end) for rows, _, end in (ours, theirs)
            )
        assert ours == theirs, seed
        refused += bool(ours[2])
    assert 0.2 < refused / count < 0.8


def test_the_kernels_check_their_bounds():
    data, heads = np.frombuffer(batch([record(0, 0, b"key", b"value")], 0, 1), np.uint8), np.zeros(1, kernels.BATCH)
    assert kernels.find_batches(data, 0, 0, 100, 100, heads) == 1
    with pytest.raises(IndexError):
        kernels.find_records(data[:63], heads, data, data, 0, np.zeros(1, kernels.RECORD))
    with pytest.raises(IndexError):
        kernels.write_records(data, data, np.array([(0, 0, 0, 500)], kernels.OUTPUT), 1000, np.zeros(1000, np.uint8))


def test_a_poll_ends_with_the_record_that_reaches_its_bytes():
    part = opened(Ours, batch([record(delta, 0, None, bytes(1000)) for delta in range(10)], 0, 10))
    part.byte_limit = 2500
    assert len(take(part, 10)) == 3


@pytest.mark.parametrize("codec", [1, 2, 3, 4])
def test_a_batch_that_expands_too_far_is_unreadable_between_two_that_are_read(codec, monkeypatch):
    monkeypatch.setattr("stream_blr.transport.kafka.expansion.MAX_EXPANDED_BYTES", 10_000)
    values = [b"before", bytes(10_000), b"after"]
    part = opened(Ours, b"".join(batch([record(0, 0, None, value)], at, 1, codec) for at, value in enumerate(values)))
    rows = take(part, 9) + take(part, 9)
    assert [row.value for row in rows] == [b"before", b"", b"after"] and isinstance(rows[1].value, Unreadable)


def test_a_batch_that_claims_millions_of_records_reserves_no_memory_for_them():
    def claim(data):
        return data[:36] + (2**24).to_bytes(4) + data[40:] if len(data) > 40 else data

    part = opened(Ours, batch([record(0, 0, None, b"one")], 0, 2**24, damage=claim))
    tracemalloc.start()
    try:
        assert len(take(part, 1)) == 1
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_a_fetch_with_an_error_is_dropped_so_that_it_is_made_again():
    part = opened(Ours, batch([record(0, 0, None, b"value")], 0, 1)[:-1] + b"?")
    with pytest.raises(kafka.errors.CorruptRecordError):
        part.take(1)
    assert not part and part.next_fetch_offset == 0


def test_written_batches_are_the_clients_own_byte_for_byte():
    for seed in range(60):
        draw = random.Random(seed)
        count, limit = draw.choice([1, 5, 300]), draw.choice([100, 1000, 10**5])
        sizes = [None, 0, 1, 57, 63, 64, 65] + [8191, 8192] * (count < 9)
        keys, values = (
            [None if (size := draw.choice(sizes)) is None else draw.randbytes(size) for _ in range(count)] for _ in "kv"
        )
        outputs, builders = Outputs("topic", [draw.choice([0, 2, 9]) for _ in keys], keys, values), {}
        for partition, key, value in zip(outputs.partitions, keys, values, strict=True):
            if partition not in builders or not builders[partition][-1].append(1, key, value):
                builders.setdefault(partition, []).append(MemoryRecordsBuilder(2, 0, limit))
                builders[partition][-1].append(1, key, value)
        expected = []
        for partition in sorted(builders):
            for builder in builders[partition]:
                builder.close()
                expected.append((partition, builder.next_offset(), builder.buffer()[61:]))
        assert [(*head, bytes(body)) for *head, body in batches.batch_bodies(outputs, limit)] == expected, seed


def test_columns_keep_their_schema_headers_when_cut_and_joined():
    headed, bare = record(0, 0, None, b"a", [(b"__value_schema_id", b"id")]), record(1, 0, None, b"b")
    messages = Messages.of(opened(Theirs, batch([headed, bare], 0, 2)).take(2))
    assert (messages[1:].value_schema_ids, messages.key_schema_ids) == (None, None)
    assert Messages.joined([messages[1:], messages[:1]]).value_schema_ids == [None, b"id"]


CHANGES = {
    "a_part_is_gone": lambda patch: patch.delattr(kafka.producer, "producer_batch"),
    "failures_are_silent": lambda patch: patch.setattr(ProducerBatch, "abort", lambda *_: None),
    "records_are_counted_otherwise": lambda patch: patch.setattr(MemoryRecordsBuilder, "skip", lambda *_: None),
    "a_fetch_is_parsed_elsewhere": lambda patch: patch.setattr(Fetcher, "_parse_fetched_data", lambda *_: None),
    "records_are_skipped_otherwise": lambda patch: patch.setattr(Theirs, "_maybe_skip_record", lambda *_: False),
}


@pytest.mark.parametrize("change", [None, *CHANGES.values()], ids=["unchanged", *CHANGES])
def test_a_client_that_does_not_fit_gets_the_public_path_and_one_warning(change, monkeypatch, request):
    warnings = []
    monkeypatch.setattr(logging.getLogger(client.__name__), "warning", lambda *parts: warnings.append(parts))
    client.seams_fit.cache_clear()
    request.addfinalizer(client.seams_fit.cache_clear)
    if change:
        change(monkeypatch)
    assert not client.uses_whole_batches(KafkaSettings(whole_batches=False)) and not warnings
    assert [client.uses_whole_batches(KafkaSettings(whole_batches=True)) for _ in range(2)] == [not change] * 2
    assert len(warnings) == bool(change)


def test_lines_and_lists_join_into_one_column_for_each_topic():
    lines = Packed.of_lines(b'{"a":1}\n\n{"b":"\\n"}\n')
    parts = [
        Outputs("one", [2, 0], [None, b""], [None, b"first\n"]),
        Outputs("none", [], [], Packed.of_lines(b"")),
        Outputs("one", [0, 2, 0], [b"a", b"b", b"c"], lines),
    ]
    (joined,) = Outputs.by_topic(parts)
    plain = Outputs(
        "one", [2, 0, 0, 2, 0], [None, b"", b"a", b"b", b"c"], [None, b"first\n", b'{"a":1}', b"", b'{"b":"\\n"}']
    )
    assert (joined.topic, *map(list, joined[1:])) == plain

    def packed(outputs):
        return [(*head, bytes(body)) for *head, body in batches.batch_bodies(outputs, 1000)]

    assert packed(joined) == packed(plain)
