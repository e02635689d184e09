"""The routed path against `replay`, with the client's default settings."""

import pytest

from tests.faults.staging import open_transaction
from tests.support import late
from tests.support.product import by_sensor, fleet_events, wait_for


def assert_equals(deployment, predictions, calibrations):
    deployment.wait_for_predictions(len(predictions), seconds=240)
    deployment.stop()
    assert deployment.rejections() == []
    assert by_sensor(deployment.predictions()) == by_sensor(predictions)
    assert deployment.calibrations() == calibrations


@pytest.mark.slow
def test_an_unkeyed_backlog_is_routed_in_order(deploy):
    deployment, events = deploy(partitions=4), fleet_events(24_000, sensors=24)
    late.round_robin(deployment, events, 4)
    deployment.start()
    deployment.assert_equals_replay(events)


def test_two_replicas_catch_up_on_unkeyed_readings_and_references_through_a_kill(deploy):
    deployment, events, values = deploy(partitions=4), late.readings(11, 300, 12), late.references(300)
    deployment.produce([*values[:100], b"junk", values[100:]], late.with_reference(deployment, {"park": range(11)}))
    late.round_robin(deployment, events, 4)
    replicas = [deployment.start(), deployment.start()]
    router = wait_for(
        lambda: next((each for each in replicas if each.metric("events_total", outcome="routed")), None), "routing"
    )
    router.kill()
    deployment.start()
    predictions, calibrations = late.replay(deployment, events, values)
    deployment.wait_for_predictions(len(events), seconds=240)
    deployment.stop()
    assert [each["reason"] for each in deployment.rejections()] == ["invalid_json"]
    assert by_sensor(deployment.predictions()) == by_sensor(predictions)
    assert deployment.calibrations() == calibrations


def test_a_backlog_longer_than_the_join_can_hold_gives_replays_predictions_in_any_arrangement(deploy):
    deployment = deploy(partitions=2)
    topic = late.with_reference(deployment, {"park": [0, 1], "road": [2]})
    events = sorted(late.readings(3, 1700, 1), key=lambda event: event["sensor"], reverse=True)
    values = [late.references(1700, "park"), late.references(1700, "road")]
    deployment.produce(values, topic)
    deployment.produce(events)
    deployment.start()
    assert_equals(deployment, *late.replay(deployment, events, values))


@pytest.mark.slow
def test_two_replicas_keep_a_live_unkeyed_topic_in_order_around_kills(deploy):
    deployment, events = deploy(partitions=4), []
    topic = late.with_reference(deployment, {"park": range(7)})
    replicas = [deployment.start().wait_until_ready() for _ in range(2)]
    for hour in range(0, 120, 10):
        late.round_robin(deployment, part := late.readings(7, 10, 12, hour), 4)
        deployment.produce(late.references(10, first_hour=hour), topic)
        events += part
        if hour in (30, 80):
            replicas.pop(0).kill()
            replicas.append(deployment.start())
    _, calibrations = late.replay(deployment, events, late.references(120))
    deployment.wait_for_predictions(len(events))
    wait_for(lambda: [each["n"] for each in deployment.calibrations()] == [119] * 7, "every period")
    deployment.stop()
    assert deployment.rejections() == [] and len(deployment.predictions()) == len(events)
    assert deployment.calibrations() == calibrations


def test_readings_flow_while_the_reference_topic_is_absent_or_stuck_and_are_paired_later(deploy):
    deployment, events = deploy(), late.readings(1, 40, 4)
    topic = late.with_reference(deployment, {"park": [0]}, partitions=0)
    deployment.produce(events[:80])
    daemon = deployment.start()
    deployment.wait_for_predictions(80, seconds=60)
    assert f"{topic} does not exist" in daemon.log
    deployment.create_topic(topic, 1)
    with open_transaction(deployment, topic, [0]):
        daemon.wait_for_log(f"routing {topic}")
        deployment.produce(late.references(40), topic)
        deployment.produce(events[80:])
        deployment.wait_for_predictions(len(events))
    _, calibrations = late.replay(deployment, events, late.references(40))
    wait_for(lambda: deployment.calibrations() == calibrations, "the models of replay")


@pytest.mark.timeout(900)
@pytest.mark.parametrize("sensors", [60, 500])
@pytest.mark.slow
def test_one_message_of_references_for_a_large_site_is_routed_over_many_checkpoints(deploy, sensors):
    deployment, events = deploy(partitions=2), late.readings(sensors, 2, 1)
    deployment.produce([late.references(1400)], late.with_reference(deployment, {"park": range(sensors)}))
    daemon = deployment.start()
    daemon.wait_for(lambda: daemon.metric("events_total", outcome="reference") >= 1400 * sensors, "the references", 240)
    assert daemon.metric("checkpoint_size_bytes_bucket", le="+Inf") > 1400 * sensors / 20_000
    assert daemon.metric("checkpoint_size_bytes_bucket", le="4194304.0") == daemon.metric("checkpoint_size_bytes_count")
    deployment.produce(events)
    assert_equals(deployment, *late.replay(deployment, events, late.references(1400)))


@pytest.mark.slow
def test_a_new_group_after_adding_partitions_loses_and_splits_nothing(deploy, tmp_path):
    old, events, backup = deploy(partitions=2), fleet_events(7500, sensors=30), tmp_path / "backup.json"
    old.produce(events[:3000])
    old.start()
    old.wait_for_predictions(3000)
    old.stop()
    old.produce(events[3000:4500])
    with old.admin() as admin:
        admin.create_partitions({old.input: 5})
    old.produce(events[4500:6000])
    assert "stream-blr export" in old.start().wait_for_failure()
    old.command("export", backup)
    new = deploy(partitions=0, kafka={"input_topic": old.input})
    new.command("import", backup)
    new.start()
    old.produce(events[6000:])
    new.wait_for_predictions(len(events))
    new.stop()
    predictions, calibrations = new.replay(events)
    assert "warning" not in new.command("inspect").stderr
    assert new.calibrations() == calibrations
    continued = [each for each in new.predictions() if each["time"] >= predictions[3000]["time"]]
    assert by_sensor(continued) == by_sensor(predictions[3000:])
