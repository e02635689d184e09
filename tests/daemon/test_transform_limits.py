"""A message that hangs or aborts jq is rejected alone, by every command that runs a transform."""

import signal
import subprocess

import pytest

from tests.support.product import (
    COMMAND,
    as_bytes,
    clean_environment,
    fleet_events,
    json_lines,
    stream_blr,
    wait_for,
    write_config,
    write_events,
)

PROGRAM = "(.count // 0 | until(. <= 0; . - 1)) as $zero | (.at // 0) as $at | ([] | .[$at] = 1) as $list | ."
HANGS, ABORTS = {"sensor": "s0", "count": 1e300}, {"sensor": "s0", "at": 500_000_000}
GOOD = fleet_events(30)
MIXED = [*GOOD[:10], HANGS, *GOOD[10:20], ABORTS, *GOOD[20:]]


def flood(count):
    """Return messages that each use up their CPU time. They differ, since a repeated one is rejected at once."""
    return [HANGS | {"number": number} for number in range(count)]


def places(rejections):
    return sorted((each["source"]["offset"], each["reason"]) for each in rejections)


@pytest.fixture
def config(tmp_path):
    return write_config(tmp_path / "config.yaml", {"input": {"transform": PROGRAM}})


@pytest.mark.parametrize("is_pipe", [False, True])
def test_replay_rejects_those_messages_alone(config, tmp_path, is_pipe):
    file = write_events(tmp_path / "in.jsonl", [*MIXED, *flood(3)])
    source, stdin = ("-", file.read_bytes()) if is_pipe else (file, None)
    done = stream_blr("replay", source, "--config", config, stdin=stdin)
    assert places(json_lines(done.stderr)) == [(offset, "transform_failed") for offset in (10, 21, 32, 33, 34)]
    expected = json_lines(stream_blr("replay", write_events(tmp_path / "good.jsonl", GOOD)).stdout)
    assert [each["mean"] for each in json_lines(done.stdout)] == [each["mean"] for each in expected]


@pytest.mark.slow
def test_replay_hears_a_stop_amid_slow_messages(config, tmp_path):
    output = tmp_path / "out.jsonl"
    command = [*COMMAND, "replay", "-", "--config", config]
    with (
        output.open("wb") as stdout,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=stdout, env=clean_environment()) as process,
    ):
        try:
            process.stdin.write(as_bytes(GOOD[0]) + b"\n")
            process.stdin.flush()
            wait_for(output.read_bytes, "the first prediction", 240)
            process.stdin.write(b"".join(as_bytes(each) + b"\n" for each in flood(1000)))
            process.stdin.flush()
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(2)
            process.terminate()
            assert process.wait(60) != -signal.SIGTERM
        finally:
            process.kill()


@pytest.mark.slow
def test_the_time_zone_of_the_machine_changes_nothing(tmp_path):
    program = '{x, sensor: (0 | strftime("%s %Z"))}'
    write_config(tmp_path / "config.yaml", {"input": {"transform": program}})
    write_events(tmp_path / "in.jsonl", GOOD[:1])
    utc, tokyo = (
        stream_blr("replay", "in.jsonl", cwd=tmp_path, env={"TZ": zone}, stdin=b"") for zone in ("UTC", "JST-9")
    )
    assert utc.stdout == tokyo.stdout != ""


@pytest.mark.slow
def test_check_and_send_pass_over_them_and_the_daemon_rejects_them(deploy, tmp_path):
    deployment, file = deploy(input={"transform": PROGRAM}), write_events(tmp_path / "in.jsonl", MIXED)
    deployment.command("send", file)
    for source in ([file], []):
        assert "30 usable" in deployment.command("check", *source).stdout
    deployment.start()
    wait_for(lambda: len(deployment.rejections()) == 2, "the rejections")
    deployment.assert_equals_replay(GOOD)
    assert [each["reason"] for each in deployment.rejections()] == ["transform_failed"] * 2


@pytest.mark.slow
@pytest.mark.parametrize("keyed", [True, False], ids=["keyed", "routed"])
def test_records_that_a_turn_has_no_time_for_are_processed_once(deploy, keyed):
    deployment = deploy(partitions=1 if keyed else 2, input={"transform": PROGRAM})
    deployment.produce([*MIXED[:25], *flood(6), *MIXED[25:]], keyed=keyed)
    deployment.start()
    deployment.wait_for_predictions(30)
    wait_for(lambda: len(deployment.rejections()) >= 8, "the rejections")
    deployment.stop()
    assert sorted(each["x"]["raw"] for each in deployment.predictions()) == sorted(each["x"]["raw"] for each in GOOD)
    assert [each["reason"] for each in deployment.rejections()] == ["transform_failed"] * 8


def test_a_reference_that_hangs_its_transform_is_rejected_alone(deploy):
    deployment = deploy()
    deployment.create_topic(topic := f"{deployment.group}-reference", 1)
    deployment.configure(reference={"topic": topic, "transform": PROGRAM, "stamp": "start", "period_seconds": 1})
    references = [{"sensor": "s0", "time": 1_772_000_000 + step, "y": 2.0 * step} for step in range(10)]
    deployment.produce([*references[:5], HANGS, ABORTS, *references[5:]], topic)
    deployment.produce([{"sensor": "s0", "time": each["time"], "x": each["y"] / 2} for each in references])
    deployment.start()
    deployment.wait_for_predictions(10)
    assert deployment.predictions()[-1]["n"] == 9
    assert places(deployment.rejections()) == [(5, "transform_failed"), (6, "transform_failed")]


def test_a_flood_on_one_partition_holds_up_neither_the_others_nor_a_stop(deploy):
    deployment = deploy(partitions=3, input={"transform": PROGRAM})
    daemon = deployment.start().wait_until_ready()
    with deployment.producer() as producer:
        for message in flood(1000):
            producer.send(deployment.input, as_bytes(message), b"s0", partition=1)
        producer.flush()
        daemon.wait_for(deployment.rejections, "a rejection")
        for number, event in enumerate(fleet_events(400)):
            partition = 2 * (number % 2)
            named = event | {"sensor": f"on-{partition}"}
            producer.send(deployment.input, as_bytes(named), named["sensor"].encode(), partition=partition)
    deployment.wait_for_predictions(400)
    daemon.stop()
    assert len(deployment.predictions()) == 400
    assert len(deployment.rejections()) < 1000
