import base64
import json
import random

import pytest

from tests.faults.staging import Feed, start_and_settle
from tests.support.product import as_bytes, fleet_events


class NotUtf8(str):
    """A header name as producers in C may write it. The broker does not check."""

    def encode(self, *_):
        return b"\xff\xfe"


def test_all_four_codecs(deploy):
    deployment = deploy()
    feed = Feed(deployment)
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        feed.send(compression_type=codec)
    deployment.start()
    deployment.assert_equals_replay(feed.events)


@pytest.mark.parametrize("repartition", [False, True], ids=["direct", "rekeyed"])
def test_hostile_input_is_rejected_and_never_stops_the_daemon(deploy, repartition):
    deployment, events = deploy(partitions=0, input={"repartition": repartition}), fleet_events(200)
    deployment.create_topic(deployment.input, 1, {"max.message.bytes": str(2**23)})
    oversized = b'{"x": 1, "padding": "' + b"p" * 2**22 + b'"}'
    hostile = [
        (None, "empty"),
        (b"\x01" + random.Random(0).randbytes(1000), "invalid_json"),
        (b'{"sensor": "\xff\xfe", "x": 1}', "invalid_json"),
        (b"[" * 100_000, "too_deep"),
        (oversized, "too_large"),
        # Just within the limit, but a prediction that repeated the name would not fit in a message.
        (as_bytes({"sensor": "wordy", "x": {"n" * (2**20 - 50): 1}, "y": 1}), "name_too_long"),
    ]
    deployment.produce([*events[:100], *(value for value, _ in hostile), *events[100:-1]], max_request_size=2**23)
    with deployment.producer() as producer:
        producer.send(deployment.input, as_bytes(events[-1]), b"\xff", headers=[(NotUtf8("xx"), b"")]).get(60)
    deployment.start()
    deployment.wait_for_predictions(len(events))
    deployment.assert_equals_replay(events)
    rejections = sorted(deployment.rejections(), key=lambda each: each["source"]["offset"])
    assert [each["reason"] for each in rejections] == [reason for _, reason in hostile]
    assert rejections[4]["truncated"] and base64.b64decode(rejections[4]["value_base64"]) == oversized[: 2**16]


def test_unkeyed_events_on_several_partitions_are_rejected_unless_rekeyed(deploy):
    deployment = deploy(partitions=2, input={"repartition": False})
    feed = Feed(deployment)
    deployment.produce(fleet_events(20, seed=1), keyed=False)
    feed.send()
    daemon = deployment.start()
    daemon.wait_for(lambda: len(deployment.rejections()) >= 20, "the rejections")
    deployment.assert_equals_replay(feed.events)
    assert [(each["reason"], "input.repartition" in each["message"]) for each in deployment.rejections()] == [
        ("unkeyed", True)
    ] * 20


def test_a_sensor_on_two_partitions_is_warned_of_in_json_logs_that_end_in_json(deploy):
    deployment = deploy(partitions=2, log={"format": "json"}, input={"repartition": False})
    with deployment.producer() as producer:
        for partition in (0, 1):
            event = {"sensor": "twin", "x": 1, "y": 2}
            producer.send(deployment.input, as_bytes(event), b"gateway", partition=partition).get(60)
    daemon = deployment.start()
    daemon.wait_for_log("'twin' is on two partitions")
    with deployment.admin() as admin:
        admin.create_partitions({deployment.input: 3})
    daemon.wait_for_failure()
    lines = [json.loads(line) for line in daemon.log.splitlines()]
    assert all(line.keys() == {"time", "level", "logger", "message"} for line in lines)
    assert lines[-1]["level"] == "error" and "has 3 partitions" in lines[-1]["message"]


def test_start_from_latest_skips_only_what_came_before_the_first_start(deploy):
    deployment = deploy(partitions=2, kafka={"start_from": "latest"})
    deployment.produce(fleet_events(100, seed=1))
    start_and_settle(deployment).stop()
    feed = Feed(deployment)
    feed.send()
    deployment.start()
    deployment.assert_equals_replay(feed.events)
