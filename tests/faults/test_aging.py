"""What time does to a deployment's topics and offsets."""

import pytest
from kafka import OffsetAndMetadata, TopicPartition
from kafka.consumer.fetcher import Fetcher

from tests.faults.staging import Feed, expire_records, group_offsets
from tests.support.product import as_bytes, fleet_events

EAGER_COMPACTION = {
    "cleanup.policy": "compact",
    "segment.ms": "100",
    "min.cleanable.dirty.ratio": "0.001",
    "delete.retention.ms": "100",
}


def leave_an_abort_marker_that_compaction_empties(deployment, topic):
    """A fenced producer's marker carries a new epoch, so the broker keeps its header when its record goes."""
    options = {"transactional_id": f"{deployment.group}-fenced"}
    with deployment.producer(**options) as fenced, deployment.producer(**options) as successor:
        fenced.init_transactions()
        fenced.begin_transaction()
        fenced.send(topic, b"never committed", b"sensor:s0").get(60)
        successor.init_transactions()


@pytest.mark.slow
def test_a_compacted_state_topic_with_an_empty_control_batch(deploy, monkeypatch):
    empty_batches = []

    def note_empty_batches(_, batch):
        if batch.is_control_batch and batch.records_count == 0:
            empty_batches.append(batch.base_offset)
            return False
        return batch.is_control_batch and next(batch).abort

    monkeypatch.setattr(Fetcher.PartitionRecords, "_contains_abort_marker", note_empty_batches)
    deployment = deploy()
    state, feed = f"{deployment.group}-state", Feed(deployment)
    deployment.create_topic(state, 1, EAGER_COMPACTION)
    leave_an_abort_marker_that_compaction_empties(deployment, state)
    daemon = deployment.start()

    def is_compacted():
        feed.send_and_wait(50)
        kept = deployment.records(state)
        return empty_batches and len(kept) < kept[-1].offset / 2

    daemon.wait_for(is_compacted, "compaction")
    daemon.stop()
    deployment.start()
    feed.send()
    deployment.assert_equals_replay(feed.events)


def test_expired_or_rewound_group_offsets(deploy):
    deployment = deploy(partitions=2, kafka={"start_from": "earliest"})
    feed = Feed(deployment)
    deployment.start()
    feed.send_and_wait()
    deployment.stop()
    assert sum(group_offsets(deployment).values()) == len(feed.events)
    with deployment.admin() as admin:
        admin.delete_groups([deployment.group])
        admin.alter_group_offsets(deployment.group, {TopicPartition(deployment.input, 1): OffsetAndMetadata(5, "", -1)})
    assert group_offsets(deployment) == {1: 5}
    feed.send()
    deployment.start()
    deployment.assert_equals_replay(feed.events)


def test_a_transactional_input_that_passed_retention_after_it_was_read(deploy):
    deployment, events = deploy(), fleet_events(200)
    daemon = deployment.start()
    with deployment.producer(transactional_id=f"{deployment.group}-source") as producer:
        producer.init_transactions()
        for end in (producer.commit_transaction, producer.abort_transaction):
            producer.begin_transaction()
            for event in events[:100]:
                producer.send(deployment.input, as_bytes(event), event["sensor"].encode())
            producer.flush()
            end()
    daemon.wait_for(lambda: group_offsets(deployment) == {0: 202}, "the position to pass both control records")
    daemon.stop()
    expire_records(deployment, deployment.input)
    deployment.produce(events[100:])
    deployment.start()
    deployment.assert_equals_replay(events)
