"""The fleet prior, corrections, channels and period means on real Kafka, each through a kill."""

import json
from datetime import UTC, datetime

from stream_blr.transport.kafka.partitioning import partitions_for
from tests.engine.test_priors import fleet
from tests.support import late
from tests.support.product import json_lines, wait_for, write_events


def test_a_unit_on_one_replica_is_served_by_units_on_the_other(deploy):
    deployment = deploy(2, model={"fleet_prior": True})
    units = [f"u{number}" for number in range(40)]
    names = [[name for name in units if partitions_for([name.encode()], 2) == [n]] for n in (0, 1)]
    renamed = {f"plain-{unit}": name for unit, name in enumerate(names[0])} | {"plain-lone": names[1][0]}
    events = [event | {"sensor": renamed[event["sensor"]]} for event in fleet(40)]
    replicas = [deployment.start() for _ in range(2)]
    wait_for(
        lambda: [len(each.get("/metrics")[1].split("consumer_lag_records{")) for each in replicas] == [2, 2], "a split"
    )
    deployment.produce(events)

    def ask(running, count):
        running.wait_for(lambda: running.metric("fleet_prior_units") == 6, "the prior")
        deployment.produce([{"sensor": names[1][1], "time": count, "x": 10.0}])
        deployment.wait_for_predictions(count)
        return [each for each in deployment.predictions() if each["sensor"] == names[1][1]][-1]

    deployment.wait_for_predictions(len(events))
    without, holder = sorted(replicas, key=lambda replica: replica.metric("sensors"))
    assert without.metric("sensors") == 0
    answers = [ask(without, len(events) + 1)]
    without.kill()
    answers.append(ask(deployment.start().wait_until_ready(), len(events) + 2))
    assert all(each["lower"] < 8 < each["upper"] < 11 and "fleet_prior" in each["flags"] for each in answers)
    deployment.stop()
    assert deployment.calibrations() == deployment.replay(events)[1] and holder.process.returncode == 0
    assert json.loads(deployment.command("inspect", "--fleet", "--json").stdout)[0]["units"] == sorted(names[0][:6])


def test_revisions_and_a_retraction_leave_the_state_of_the_right_data(deploy):
    deployment = deploy(2, history={"pairs": 60})
    topic, right = late.with_reference(deployment, {"park": range(4)}), late.references(90)
    readings, daemon = late.readings(4, 91, 2), deployment.start()
    deployment.produce(
        [each | {"y": 0.7 * each["y"]} if 40 <= hour < 70 else each for hour, each in enumerate(right)], topic
    )
    deployment.produce(readings[:648])
    daemon.wait_for(lambda: daemon.metric("reference_periods_total", outcome="learned") == 320, "80 hours")
    deployment.produce(right[40:55], topic)
    daemon.wait_for(lambda: daemon.metric("reference_periods_total", outcome="revised"), "a revision")
    deployment.produce(right[55:65], topic)
    daemon.kill()
    since, until = (datetime.fromtimestamp(late.START + hour * late.HOUR, UTC).isoformat() for hour in (65, 85))
    assert (
        "removed 60 pair(s)"
        in deployment.command("retract", "--site", "park", "--from", since, "--until", until).stderr
    )
    assert [each["n"] for each in deployment.calibrations()] == [65] * 4
    deployment.produce(readings[648:])
    deployment.start()
    expected = [each["state"] for each in late.replay(deployment, readings, right[:65] + right[85:])[1]]
    wait_for(lambda: [each["state"] for each in deployment.calibrations()] == expected, "the right state")


def test_an_import_that_no_replica_has_adopted_shows_its_retraction(deploy, tmp_path):
    deployment, state, file = deploy(history={"pairs": 60}), tmp_path / "s.db", tmp_path / "export.json"
    pairs = write_events(tmp_path / "in.jsonl", ({"time": n, "x": n % 7, "y": n % 7 + n % 2} for n in range(40)))
    deployment.command("replay", pairs, "--state", state)
    deployment.command("export", "--state", state, file)
    deployment.command("import", file)
    deployment.command("retract", "default", "--from", "1970-01-01T00:00:20Z", "--until", "1970-01-01T00:00:30Z")
    assert [each["n"] for each in deployment.calibrations()] == [30]


def test_channels_and_their_means_equal_replays_through_kills(deploy):
    channels = {
        "a": {"x": "x", "reference": {"where": {"param": "a"}}},
        "b": {"x": "other", "y": "own", "bounds": [0, 9]},
    }
    deployment = deploy(2, channels=channels, output={"periods": ["1h", "1d"]})
    topic = late.with_reference(deployment, {"park": range(5)})
    events = [
        each | {"other": each["x"] % 7, "own": each["x"] % 7 + each["x"] / 99} for each in late.readings(5, 60, 6)
    ]
    references = [
        each | {"param": param, "y": each["y"] * scale}
        for each in late.references(60)
        for param, scale in (("z", 9), ("a", 1))
    ]
    deployment.produce(references, topic)
    for part in range(3):
        late.round_robin(deployment, events[600 * part :][:600], 2)
        daemon = deployment.start()
        deployment.wait_for_predictions(1200 * part + 1)
        if part < 2:
            daemon.kill()
            deployment.daemons.remove(daemon)
    deployment.wait_for_predictions(2 * len(events))
    deployment.stop()
    files = (
        write_events(deployment.folder / "in.jsonl", events),
        write_events(deployment.folder / "r.jsonl", references),
    )
    done = deployment.command("replay", files[0], "--reference", files[1], "--periods", deployment.folder / "means")
    deployment.wait_until_settled(periods := f"{deployment.group}-periods")

    def ordered(records):
        return sorted(json.dumps(each | {"source": None}) for each in records if "incomplete" not in each["flags"])

    means = [json.loads(record.value) for record in deployment.records(periods)]
    assert ordered(deployment.predictions()) == ordered(json_lines(done.stdout))
    assert ordered(means) == ordered(json_lines((deployment.folder / "means").read_text())) and len(means) > 500
