import json

import pytest

from tests.public_data import data_file
from tests.support.product import by_sensor, fleet_events, json_lines
from tests.support.published import UCI


def test_uci_as_published_goes_through_kafka_with_a_restart_midway(deploy, tmp_path):
    published = data_file("AirQualityUCI.csv")
    deployment = deploy(partitions=0, input=UCI)
    replayed = deployment.command("replay", published)
    expected, rejected = json_lines(replayed.stdout), json_lines(replayed.stderr)
    rows = [line.split(";") for line in published.read_text().splitlines()[1:] if line.strip(";")]
    assert len(expected) == sum(row[3] != "-200" for row in rows) == 8991
    assert len(rejected) == len(rows) - len(expected)

    deployment.command("send", published)
    # One batch every two seconds, so that the stop lands in the middle of the file.
    slow_fetches = {"max_partition_fetch_bytes": 1, "fetch_min_bytes": 2**23, "fetch_max_wait_ms": 2000}
    first = deployment.start({"STREAM_BLR_KAFKA__CLIENT_OPTIONS": json.dumps(slow_fetches)})
    first.wait_for(lambda: first.metric("events_total") > 0, "a checkpoint")
    first.stop()
    before, rejected_before = len(deployment.predictions()), len(deployment.rejections())
    assert 0 < before < len(expected)

    second = deployment.start()
    second.wait_for(lambda: second.metric("events_total") == len(rows) - before - rejected_before, "the rest")
    predictions = deployment.predictions()
    assert by_sensor(predictions) == by_sensor(expected)
    assert [each["source"]["offset"] for each in predictions] == [each["source"]["offset"] for each in expected]
    assert [each["message"] for each in deployment.rejections()] == [each["message"] for each in rejected]
    assert second.metric("events_total", outcome="learned") == sum(each["y"] is not None for each in expected[before:])
    assert second.metric("events_total", outcome="predicted") == sum(each["y"] is None for each in expected[before:])
    assert second.metric("events_total", outcome="rejected") == len(rejected) - rejected_before
    assert second.metric("epistemic_std", sensor="default") ** 2 == pytest.approx(expected[-1]["epistemic_variance"])
    assert second.metric("consumer_lag_records", partition="0") == 0
    second.stop()


def test_a_fleet_on_several_partitions_equals_replay(deploy):
    deployment, events = deploy(partitions=3), fleet_events(3000, sensors=20)
    deployment.produce(events)
    deployment.start()
    deployment.assert_equals_replay(events)
    assert all(
        record.key.decode() == json.loads(record.value)["sensor"] for record in deployment.records(deployment.output)
    )
