import json

from stream_blr.records import pack
from tests.faults.staging import PATIENT
from tests.support.product import by_sensor, fleet_events, write_events


def test_reset_takes_effect_on_a_running_deployment_and_only_once(deploy):
    deployment, events = deploy(partitions=2, kafka=PATIENT), fleet_events(900)
    deployment.produce(events[:300])
    daemon = deployment.start()
    deployment.wait_for_predictions(300)
    rebalances = daemon.metric("rebalances_total")
    assert [each["sensor"] for each in json.loads(deployment.command("inspect", "s0", "--json").stdout)] == ["s0"]
    deployment.command("reset", "s0")
    deployment.produce(events[300:600])
    deployment.wait_for_predictions(600)
    assert daemon.metric("rebalances_total") == rebalances
    daemon.stop()
    deployment.command("reset", "s1")
    deployment.command("inspect", "s1", status=1)
    deployment.produce(events[600:])
    deployment.start()
    deployment.wait_for_predictions(900)
    forgotten = {"s0": 300, "s1": 600}
    kept = [event for number, event in enumerate(events) if number >= forgotten.get(event["sensor"], 0)]
    assert deployment.calibrations() == deployment.replay(kept)[1]


def test_import_into_a_group_with_other_partitions_continues_with_the_same_predictions(deploy, tmp_path):
    old, new, events, backup = deploy(partitions=2), deploy(partitions=3), fleet_events(1200), tmp_path / "backup.json"
    old.produce(events[:600])
    old.start()
    old.wait_for_predictions(600)
    old.command("export", backup)
    new.command("import", backup)
    assert new.calibrations() == old.calibrations()
    assert "--replace" in new.command("import", backup, status=1).stderr
    new.produce(events)
    new.start()
    new.wait_for_predictions(1200)
    predictions, calibrations = new.replay(events)
    continued = [each for each in new.predictions() if each["time"] >= predictions[600]["time"]]
    assert by_sensor(continued) == by_sensor(predictions[600:])
    assert new.calibrations() == calibrations


def test_a_backtest_replaces_a_running_calibration_only_when_told(deploy, tmp_path):
    deployment, state, backup = deploy(), tmp_path / "s.db", tmp_path / "backup.json"
    history, later = fleet_events(300, seed=1), fleet_events(100, start=300)
    deployment.command("replay", write_events(tmp_path / "history.jsonl", history), "--state", state)
    deployment.command("export", backup, "--state", state)
    deployment.produce(fleet_events(100))
    daemon = deployment.start()
    deployment.wait_for_predictions(100)
    deployment.command("import", backup, status=1)
    deployment.command("import", backup, "--replace")
    deployment.produce(later)
    deployment.wait_for_predictions(200)
    daemon.stop()
    deployment.start().wait_until_ready().stop()
    assert deployment.calibrations() == deployment.replay(history + later)[1]


def test_check_samples_the_live_topic_and_leaves_no_trace(deploy):
    deployment = deploy(partitions=0)
    assert "does not exist" in deployment.command("check", status=1).stderr
    deployment.create_topic(deployment.input, 2)
    deployment.produce([{"sensor": "s1", "time": 0, "x": {"raw": 2}, "y": 3}, b"junk"])
    shown = deployment.command("check").stdout
    assert "sensor 's1' at 1970-01-01T00:00:00Z: raw = 2; y = 3" in shown and "invalid_json" in shown
    with deployment.admin() as admin:
        assert [name for name in admin.list_topics() if name.startswith(deployment.group)] == [deployment.input]
        assert not admin.list_group_offsets(deployment.group)[deployment.group]


def test_send_keeps_old_times_out_of_the_record_timestamp(deploy, tmp_path):
    deployment = deploy(partitions=0)
    (tmp_path / "a.csv").write_text("sensor,x,y\na,1,2\nb,3,4\n")
    deployment.command("send", tmp_path / "a.csv")
    records = deployment.records(deployment.input)
    assert [(record.key, json.loads(record.value)["time"]) for record in records] == [
        (b"a", "1970-01-01T00:00:00Z"),
        (b"b", "1970-01-01T00:00:01Z"),
    ]
    assert all(record.timestamp > 1e12 for record in records)


def test_neither_a_damaged_marker_nor_an_unknown_command_resets_a_sensor(deploy):
    deployment, events = deploy(recovery={"accept": ["damaged_state"]}), fleet_events(90, sensors=1)
    deployment.produce(events[:30])
    daemon = deployment.start()
    deployment.wait_for_predictions(30)
    deployment.command("reset", "s0")
    deployment.produce(events[30:60])
    deployment.wait_for_predictions(60)
    daemon.stop()
    with deployment.producer() as producer:
        producer.send(f"{deployment.group}-state", b"junk", b"marker:input:0").get(30)
    daemon = deployment.start().wait_until_ready()
    with deployment.producer() as producer:
        producer.send(f"{deployment.group}-control", pack(b"pin:s0", {"pinned": True}), b"pin:s0").get(30)
    deployment.produce(events[60:])
    deployment.wait_for_predictions(90)
    assert deployment.calibrations() == deployment.replay(events[30:])[1]
