"""What `run`, `check` and `send` do about ambiguous input, and `send` with typed files, on a real broker."""

import numpy as np
import pandas as pd
import pytest

from tests.support.product import by_sensor, json_lines

START = pd.Timestamp("2026-03-01")


def events(count, **members):
    return [{"time": START.timestamp() + 60 * row, "x": 10.0 + row % 7, **members} for row in range(count)]


def test_the_daemon_warns_once_and_counts(deploy):
    deployment = deploy()
    daemon = deployment.start()
    for turn in (1, 2):
        deployment.produce([*events(10, device="a"), *events(10, device="b"), {"x": -9999}], keyed=False)
        deployment.wait_for_predictions(21 * turn)
    assert daemon.metric("ambiguities_total", kind="unlisted_marker") == 2
    assert daemon.metric("ambiguities_total", kind="unused_sensor") == 1
    assert daemon.metric("ambiguities_total") == 3
    assert daemon.log.count("input.missing") == daemon.log.count("input.sensor to 'device'") == 1


@pytest.mark.parametrize(
    ("sample", "advice", "mended"),
    [
        ([*events(10), {"x": -9999}], "input.missing", {"missing": [-9999]}),
        (events(5, device="a") + events(5, device="b"), "input.sensor to 'device'", {"sensor": "device"}),
        ([{"x": 1, "ts": event["time"]} for event in events(5)], "input.time to 'ts'", {"time": "ts"}),
        (events(1, time=202603010100), "input.time_format", {"time_format": "%Y%m%d%H%M"}),
        (events(5, time="2026-03-01 01:00", tz="Europe/Rome"), "input.timezone", {"timezone": "Europe/Rome"}),
    ],
)
def test_check_finds_it_in_a_sample(deploy, sample, advice, mended):
    deployment = deploy()
    deployment.produce(sample, keyed=False)
    assert advice in deployment.command("check", status=2).stderr
    deployment.configure(input=mended)
    deployment.command("check")


def test_send_stops_before_any_row_of_either_file(deploy, tmp_path):
    deployment = deploy()
    topic = f"{deployment.group}-references"
    deployment.configure(reference={"topic": topic, "stamp": "start"})
    readings = pd.DataFrame([*events(26_000), *events(1, x=-9999)])
    readings.to_csv(tmp_path / "readings.csv", index=False)
    hours = START.timestamp() + 3600 * np.arange(5)
    pd.DataFrame({"time": hours, "y": [20, 21, 22, 23, -999]}).to_csv(tmp_path / "hours.csv", index=False)
    send = "send", tmp_path / "readings.csv", "--reference", tmp_path / "hours.csv"

    assert "input.missing" in deployment.command(*send, status=2).stderr
    deployment.configure(input={"missing": [-9999]})
    assert "reference.missing" in deployment.command(*send, status=2).stderr
    deployment.configure(reference={"missing": [-999]})
    deployment.command(*send)
    assert (len(deployment.records(deployment.input)), len(deployment.records(topic))) == (26_001, 5)


@pytest.mark.parametrize("name", ["lab.xlsx", "history.parquet"])
@pytest.mark.parametrize("given", [{}, {"time_format": "%d.%m.%Y %H:%M"}])
def test_the_daemon_learns_from_a_typed_file_what_replay_does(deploy, tmp_path, name, given):
    deployment = deploy(2, input=given | {"time": "When", "x": ["PM2.5"], "timezone": "Europe/Rome"})
    x = 10.1 + np.arange(40) % 7
    frame = pd.DataFrame({"When": pd.date_range(START, periods=40, freq="h"), "Sensor": ["007", "b"] * 20})
    frame = frame.assign(**{"PM2.5": x.astype(np.float32), "y": np.where(x < 15, 2 * x, np.nan)})
    path = tmp_path / name
    if path.suffix == ".xlsx":
        frame.to_excel(path, index=False)
    else:
        frame.to_parquet(path)
    expected = json_lines(deployment.command("replay", path).stdout)
    assert len(expected) == 40 and (expected[0]["sensor"], expected[0]["time"]) == ("007", "2026-02-28T23:00:00Z")

    deployment.command("send", path)
    deployment.start()
    deployment.wait_for_predictions(40, seconds=40)
    assert by_sensor(deployment.predictions()) == by_sensor(expected)
