import json
import re
import socket
import subprocess
import sys
import time

import pytest
import yaml

from stream_blr.demo.feed import ABANDONED, TICKS_PER_DAY, live_events
from stream_blr.demo.simulation import CHANNELS, LONE_SENSORS, SENSORS, SimulatedFleet
from tests.deploy.programs import DEPLOY
from tests.support.product import COMMAND, clean_environment, json_lines, stream_blr, write_events


def assert_the_fleet_got_calibrated(output):
    rows = [line.split() for line in output.splitlines() if line.strip().startswith("sim-")][-len(SENSORS) :]
    assert [row[0] for row in rows] == list(SENSORS)
    _, error_first, error_now, doubt_first, doubt_now = zip(*(map(float, row[1:]) for row in rows), strict=True)
    assert all(now < first / 2 for now, first in zip(error_now, error_first, strict=True))
    assert all(now < first / 2 for now, first in zip(doubt_now, doubt_first, strict=True))
    assert "After 4,800 readings" in output
    text = " ".join(output.split())
    for channel in ("pm25", "o3"):
        raw, checked, lone = map(
            float, re.search(rf"{channel}: .*? from (\S+) .*? to (\S+), and to (\S+)", text).groups()
        )
        assert checked < lone < raw / 3
    assert 90 < float(re.search(r"hourly means, .*? in (\S+)%", text)[1]) < 99.9


def test_the_compose_stack_reads_the_demos_channels():
    assert yaml.safe_load((DEPLOY / "demo.yaml").read_text())["channels"] == CHANNELS


def test_without_a_broker_it_says_so_and_calibrates(tmp_path):
    output = stream_blr("demo", cwd=tmp_path).stdout
    assert "embedded transport" in output and "\x1b" not in output
    assert_the_fleet_got_calibrated(output)


@pytest.mark.slow
def test_on_a_broker_it_leaves_no_topic_and_spares_the_configured_ones(deploy):
    deployment = deploy(input={"x": ["elsewhere"]})
    with deployment.admin() as admin:
        before = set(admin.list_topics())
        done = deployment.command("demo", "--bootstrap-servers", deployment.address)
        new = set(admin.list_topics()) - before
    assert f"Apache Kafka at {deployment.address}" in done.stdout
    assert_the_fleet_got_calibrated(done.stdout)
    assert not [name for name in new if name.startswith(("stream-blr-demo", deployment.group))]
    assert deployment.records(deployment.input) == []


@pytest.fixture
def dead_address():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


def test_an_unreachable_broker_is_named(dead_address):
    assert dead_address in stream_blr("demo", "--bootstrap-servers", dead_address, status=1).stderr


def test_the_feed_waits_for_its_broker_and_stops_on_a_signal(dead_address):
    command = [*COMMAND, "demo", "--feed", "inf", "--bootstrap-servers", dead_address]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=clean_environment()) as process:
        try:
            assert "waiting to try again" in process.stderr.readline()
        finally:
            process.terminate()
        assert process.wait(60) == 0


@pytest.mark.parametrize(
    "arguments", [("--feed", "nan"), ("--bootstrap-servers", "not an address"), ("--figure", "a.png", "--feed", "1")]
)
def test_wrong_calls(arguments, tmp_path):
    assert arguments[0] in stream_blr("demo", *arguments, status=2, cwd=tmp_path).stderr


def test_the_feed_sends_current_keyed_events(deploy):
    deployment, started = deploy(partitions=0), time.time()
    sent = re.search(r"sent (\d+) events", deployment.command("demo", "--feed", "0.5").stderr)
    records = deployment.records(deployment.input)
    assert len(records) == int(sent[1])
    assert {record.key.decode() for record in records} == {*SENSORS, *LONE_SENSORS}
    times = [json.loads(record.value)["time"] for record in records if b'"time"' in record.value]
    assert started < min(times) < max(times) < time.time()


def test_the_feed_has_troubles_to_show(tmp_path):
    fleet = SimulatedFleet(TICKS_PER_DAY)
    events = [value for age in range(400) for _, value in live_events(fleet, 1_772_000_000 + age / 10, age)]
    done = stream_blr("replay", write_events(tmp_path / "feed.jsonl", events), cwd=tmp_path)
    assert len({rejection["reason"] for rejection in json_lines(done.stderr)}) == 3
    predictions = json_lines(done.stdout)
    assert any(p["y"] and p["upper"] and p["y"] > p["upper"] + 20 for p in predictions)
    ages = {p["sensor"]: p["reference_age_seconds"] for p in predictions if p["sensor"] in SENSORS}
    assert ages.pop(ABANDONED) > 30 > max(ages.values())


def test_without_matplotlib_the_figure_says_what_to_install(tmp_path):
    script = "import sys; sys.modules['matplotlib'] = None; from stream_blr.commands import main; main()"
    command = [sys.executable, "-c", script, "demo", "--figure", tmp_path / "figure.png"]
    done = subprocess.run(command, capture_output=True, text=True, env=clean_environment())
    assert done.returncode == 1 and "pip install matplotlib" in done.stderr and "Traceback" not in done.stderr
