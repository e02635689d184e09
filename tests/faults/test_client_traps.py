"""kafka-python's traps that no fault in the other files springs."""

import time
from contextlib import closing, suppress

import kafka.producer.sender
import pytest
from kafka.record.util import calc_crc32c
from kafka.structs import ConsumerGroupMetadata

from stream_blr.errors import Unavailable
from stream_blr.settings.kafka import KafkaSettings
from stream_blr.transport.kafka.client import Partition
from stream_blr.transport.kafka.columns import Outputs
from stream_blr.transport.kafka.group import Group
from stream_blr.transport.kafka.publish import Transactions
from tests.faults.proxy import Api
from tests.faults.staging import NO_CHECKPOINTS, PATIENT, Feed, group_offsets, start_and_settle
from tests.support.product import wait_for


@pytest.fixture
def deployment(deploy):
    return deploy(partitions=2, kafka=PATIENT)


@pytest.fixture
def group(deployment):
    with closing(Group(KafkaSettings(**deployment.settings["kafka"]), [deployment.input])) as group:
        yield group


@pytest.fixture
def member(group):
    while not group.member:
        group.poll(0, 1)
    return group.member


def open_transactions(deployment):
    transactions = Transactions(KafkaSettings(**deployment.settings["kafka"]))
    transactions.allow({deployment.output: 2**20})
    return closing(transactions)


@pytest.fixture
def transactions(deployment):
    deployment.create_topic(deployment.output, 1)
    with open_transactions(deployment) as transactions:
        yield transactions


def commit_one(transactions, deployment, member, positions):
    positions = {Partition(deployment.input, number): (offset, "") for number, offset in positions.items()}
    transactions.commit([Outputs(deployment.output, [0], [b"key"], [b"value"])], positions, member)


def with_a_skipped_sequence(request):
    """Changes the request's first record batch, which it finds by its checksum."""
    for start in range(len(request)):
        end = start + 12 + int.from_bytes(request[start + 8 : start + 12])
        batch = bytearray(request[start:end]) if start + 61 < end <= len(request) else b""
        if batch and calc_crc32c(batch[21:]) == int.from_bytes(batch[17:21]):
            batch[53:57] = (int.from_bytes(batch[53:57]) + 1000).to_bytes(4)
            batch[17:21] = calc_crc32c(batch[21:]).to_bytes(4)
            return request[:start] + batch + request[end:]
    raise AssertionError("the request holds no batch")


def test_a_failed_send_fails_the_checkpoint(deploy, proxy):
    deployment = deploy(kafka=PATIENT)
    feed = Feed(deployment)
    daemon = deployment.start(proxy.env())
    feed.send_and_wait()
    send = proxy.hold(Api.PRODUCE)
    feed.send()
    send.frame = with_a_skipped_sequence(send.wait().frame)
    send.release()
    deployment.assert_equals_replay(feed.events)
    assert "OutOfOrderSequenceNumber" in daemon.log


def test_an_evicted_members_generation_of_minus_one_commits_nothing(deployment, member, transactions):
    with pytest.raises(Unavailable):
        commit_one(transactions, deployment, ConsumerGroupMetadata(deployment.group, -1, ""), {0: 1})
    assert deployment.records(deployment.output) == []


def test_a_stale_member_cannot_commit_by_leaving_out_its_offsets(deployment, member, transactions):
    with pytest.raises(Unavailable):
        commit_one(transactions, deployment, member._replace(member_id="evicted"), {})
    assert deployment.records(deployment.output) == []


def test_the_offsets_of_a_failed_transaction_are_never_sent_again(deployment, member, transactions):
    with pytest.raises(Unavailable):
        commit_one(transactions, deployment, member._replace(member_id="evicted"), {0: 7})
    with suppress(Unavailable):
        commit_one(transactions, deployment, member, {1: 1})
    with open_transactions(deployment) as successor:
        commit_one(successor, deployment, member, {1: 2})
    assert wait_for(lambda: group_offsets(deployment), "the offsets") == {1: 2}


def test_a_leaders_rejoin_that_ends_between_polls_is_neither_forgotten_nor_thrown_away(deployment, proxy):
    # Metadata is refreshed often, so that the leader soon sees the new partition.
    options = {"proxy_url": proxy.url, "metadata_max_age_ms": 200}
    settings = KafkaSettings(**deployment.settings["kafka"], client_options=options)
    with closing(Group(settings, [deployment.input])) as group:
        wait_for(lambda: group.poll(0, 1).assigned, "an assignment")
        sync = proxy.hold(Api.SYNC_GROUP, answer=True)
        with deployment.admin() as admin:
            admin.create_partitions({deployment.input: 3})
        wait_for(lambda: group.poll(0, 1) and sync.frame, "the rejoin")
        proxy.hold(Api.JOIN_GROUP)  # so only this join can bring the partition
        sync.release()
        time.sleep(0.5)  # the work between two polls
        wait_for(lambda: group.poll(0, 1).assigned, "the new partition", seconds=30)


def test_asking_about_a_missing_topic_does_not_create_it(deployment):
    missing = f"{deployment.group}-missing"
    with closing(Group(KafkaSettings(**deployment.settings["kafka"]), [missing])) as group:
        for _ in range(10):
            group.poll(0.1, 1)
    with deployment.admin() as admin:
        assert missing not in admin.list_topics()


@pytest.mark.slow
def test_the_send_queue_is_bounded_however_long_the_interval(deploy):
    deployment = deploy(kafka=PATIENT)
    daemon = start_and_settle(deployment, NO_CHECKPOINTS)
    deployment.produce([b"?" * 2**16] * 520, compression_type="lz4")  # 45 MB of rejections, so two checkpoints
    daemon.wait_for(lambda: daemon.metric("events_total", outcome="rejected") > 300, "checkpoints forced by size")
    written, checkpoints = (daemon.metric(f"checkpoint_size_bytes_{part}") for part in ("sum", "count"))
    assert written / (checkpoints - 1) < 2**24 + 2**22  # the allowance and one poll, leaving out the first checkpoint


def test_a_transaction_that_is_asked_to_retry_hardly_sleeps(deployment, member, transactions, monkeypatch):
    sleeps = []

    class Clock:
        monotonic = time.monotonic

        def sleep(seconds):
            sleeps.append(seconds)
            time.sleep(seconds)

    monkeypatch.setattr(kafka.producer.sender, "time", Clock)
    for position in range(2000):
        commit_one(transactions, deployment, member, {0: position})
        if sleeps:
            break
    assert max(sleeps) <= 0.01
