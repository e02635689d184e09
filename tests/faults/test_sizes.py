"""Messages, batches and checkpoints that are too large for something."""

import pytest

from tests.faults.proxy import Api
from tests.faults.staging import DEFAULT_TIMEOUTS, PATIENT, Feed, start_and_settle
from tests.support.product import as_bytes, fleet_events


def peak_megabytes(daemon):
    with open(f"/proc/{daemon.process.pid}/status") as status:  # noqa: PTH123
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


@pytest.mark.slow
def test_batches_fit_the_smallest_topic(deploy):
    deployment, events = deploy(kafka=PATIENT, input={"repartition": True}), fleet_events(6000, sensors=200)
    deployment.create_topic(deployment.output, 1, {"max.message.bytes": "100000"})
    deployment.create_topic(f"{deployment.group}-routed", 1, {"max.message.bytes": "5000"})
    deployment.produce(events)
    assert "max.message.bytes=100000" in deployment.command("check").stdout
    daemon = deployment.start()
    deployment.assert_equals_replay(events)
    assert "cannot checkpoint" not in daemon.log


@pytest.mark.slow
def test_a_backlog_through_small_batches_to_a_distant_broker_fails_no_checkpoint(deploy, proxy):
    """Each batch takes a round trip, so a checkpoint of this whole backlog would outlast its transaction."""
    deployment = deploy(kafka=DEFAULT_TIMEOUTS, input={"repartition": True})
    deployment.create_topic(f"{deployment.group}-routed", 1, {"max.message.bytes": "5000"})
    feed = Feed(deployment, sensors=20)
    feed.send(16_000)
    proxy.delay(Api.PRODUCE, 0.02)
    daemon = deployment.start(proxy.env())
    daemon.wait_for(lambda: daemon.metric("events_total", outcome="learned") > 12_000, "the backlog", seconds=200)
    deployment.assert_equals_replay(feed.events)
    assert "waiting to try again" not in daemon.log


def test_a_record_that_cannot_fit_names_the_topic_and_the_setting(deploy):
    deployment, events = deploy(), [{"x": {f"{'long' * 20}{number}": 1 for number in range(20)}, "time": 0}]
    deployment.create_topic(deployment.output, 1, {"max.message.bytes": "1000"})
    deployment.produce(events)
    message = deployment.start().wait_for_failure()
    assert deployment.output in message and "max.message.bytes is 1,000" in message
    assert deployment.predictions() == []


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_a_batch_that_expands_too_far_is_rejected_and_the_next_is_read(deploy, codec):
    deployment, events = deploy(partitions=0), fleet_events(20)
    deployment.create_topic(deployment.input, 1, {"max.message.bytes": str(2**23)})
    deployment.produce(events[:10])
    one_batch = {"batch_size": 2**27, "max_request_size": 2**27, "linger_ms": 60_000, "compression_type": codec}
    with deployment.producer(**one_batch) as producer:
        for _ in range(80):
            producer.send(deployment.input, as_bytes({"x": 1, "padding": " " * 900_000}))
        producer.flush()
    deployment.produce(events[10:])
    deployment.start()
    deployment.assert_equals_replay(events)
    rejections = deployment.rejections()
    assert [each["source"]["offset"] for each in rejections] == list(range(10, 90))
    assert all(each["reason"] == "too_large" and "64 MiB" in each["message"] for each in rejections)


@pytest.mark.slow
def test_many_batches_that_each_expand_within_the_limit_take_little_memory_together(deploy):
    deployment, events = deploy(), fleet_events(4000)
    daemon = start_and_settle(deployment)
    before = peak_megabytes(daemon)
    daemon.freeze()
    deployment.produce(events)  # so that polls are at their largest
    padded = [{"x": 1, "time": 0, "padding": " " * 900_000}] * 600
    deployment.produce(padded, compression_type="zstd", batch_size=2**23, max_request_size=2**24)
    daemon.thaw()
    deployment.wait_for_predictions(4600)
    assert peak_megabytes(daemon) - before < 200


@pytest.mark.slow
def test_a_checkpoint_that_keeps_failing_for_its_size_shrinks_until_it_passes(deploy, proxy):
    deployment = deploy(kafka={"transaction_timeout_seconds": 1})
    feed = Feed(deployment, sensors=3)
    feed.send(3000)
    proxy.lose(Api.PRODUCE, larger_than=150_000)
    daemon = deployment.start(proxy.env())
    deployment.wait_for_predictions(3000)
    assert 0 < daemon.metric("checkpoint_failures_total") < 12
    deployment.assert_equals_replay(feed.events)


@pytest.mark.slow
def test_a_checkpoint_that_fails_however_small_ends_in_a_named_stop(deploy, proxy):
    deployment = deploy(kafka={"transaction_timeout_seconds": 1})
    feed = Feed(deployment)
    feed.send()
    proxy.lose(Api.PRODUCE, larger_than=0, containing=deployment.output)
    message = deployment.start(proxy.env()).wait_for_failure()
    assert "12 checkpoints in a row" in message and f"{deployment.input}[0]" in message
    deployment.start()
    deployment.assert_equals_replay(feed.events)
