import csv
import json
import shutil
import sqlite3
from contextlib import closing
from datetime import datetime
from pathlib import Path

import pytest

from tests.engine.test_visits import readings
from tests.faults.staging import PATIENT
from tests.support.product import stream_blr, write_config, write_events
from tests.support.visits import HOUR, SETTINGS, START

HOSTILE = "=1+1 [bold]\x1b[2J"
DRIFTING = SETTINGS | {"model": {"drift": {"every": "1d", "offset": 0.1}}}
EXPECTED = [(HOSTILE, ["silent"]), ("never", ["unverified"]), ("off", ["out_of_tolerance"]), ("007", [])]


def fleet():
    events = readings("007", range(90)) + readings("007", range(90, 100), with_y=False) + readings(HOSTILE, range(60))
    events += readings("off", range(100), offset=9) + readings("never", range(100), with_y=False)
    return sorted(events, key=lambda event: event["time"])


def replayed(folder, settings):
    options = "--state", folder / "state.db", "--config", write_config(folder / "settings.yaml", settings)
    stream_blr("replay", write_events(folder / "events.jsonl", fleet()), *options)
    return options


def test_the_table_names_the_sensors_that_are_too_noisy_for_the_tolerance(tmp_path):
    options = replayed(tmp_path, SETTINGS | {"output": SETTINGS["output"] | {"tolerance": 1e-6}})
    (note,) = [line for line in stream_blr("status", *options).stdout.splitlines() if "too noisy" in line]
    assert "'007'" in note and "'never'" not in note and "\x1b" not in note


def test_a_state_file_as_json_csv_and_a_table(tmp_path):
    options = replayed(tmp_path, DRIFTING)
    rows = json.loads(stream_blr("status", "--json", *options).stdout)
    assert [(row["sensor"], row["reasons"]) for row in rows] == EXPECTED
    assert datetime.fromisoformat(rows[3]["as_of"]).timestamp() == START + 99 * HOUR
    assert rows[1]["due"] is None and rows[3]["due"] > rows[3]["as_of"]

    cells = list(csv.DictReader(stream_blr("status", "--format", "csv", *options).stdout.splitlines()))
    assert [each["sensor"] for each in cells] == [f"'{HOSTILE}", "never", "off", "007"]
    assert [each["due"] for each in cells] == [row["due"] or "" for row in rows]

    table = stream_blr("status", *options).stdout
    assert "3 of 4 sensor(s) need a visit" in table and "\x1b" not in table and "=1+1 [bold]" in table
    *_, last_row, _, note = table.splitlines()
    assert last_row.startswith("007 ") and "10 h ago" in last_row
    assert "a - under due" in note and "too noisy" not in table

    assert "cannot look back" in stream_blr("status", "--at", "2001-01-01", *options, status=2).stderr
    later = json.loads(stream_blr("status", "--json", "--at", "now", *options).stdout)
    assert {row["sensor"]: row["reasons"] for row in later}["007"] == ["silent", "overdue", "unverified"]
    (shown,) = json.loads(stream_blr("inspect", HOSTILE, "--json", *options).stdout)
    assert shown["reference_age_seconds"] == rows[0]["reference_age_seconds"] == 40 * HOUR


def test_an_export_and_import_keep_the_due_date_and_a_far_one_is_called_rough(tmp_path):
    settings = SETTINGS | {"model": {"kind": "exact", "drift": {"every": "1d", "gain": 0.0002}}}
    config = "--config", write_config(tmp_path / "settings.yaml", settings)
    first, second = (("--state", tmp_path / name, *config) for name in ("first.db", "second.db"))

    def due(options):
        return json.loads(stream_blr("status", "--json", *options).stdout)[0]["due"]

    events = readings("a", range(900))
    stream_blr("replay", write_events(tmp_path / "early.jsonl", events[:200]), *first)
    (export := tmp_path / "export.json").write_text(stream_blr("export", *first).stdout)
    stream_blr("import", export, *second)
    assert due(first) == due(second)
    for options in (first, second):
        stream_blr("replay", write_events(tmp_path / "late.jsonl", events[200:]), *options)
    assert due(first) == due(second) and "more than a year away" in stream_blr("status", *second).stdout

    edited = json.loads(export.read_text())
    recent = edited["calibrations"][0]["recent_readings"]
    for terms, named in (
        ([[*each, 1.0] for each in recent["terms"]], "its recent readings do not fit"),
        (recent["terms"][1:], "recent_readings"),
    ):
        recent["terms"] = terms
        export.write_text(json.dumps(edited))
        assert named in stream_blr("import", export, *second, status=1).stderr


def test_a_retired_sensor_that_never_had_a_reference_can_be_taken_off_the_list(tmp_path):
    options = replayed(tmp_path, SETTINGS)
    stream_blr("reset", "never", *options)
    assert "never" not in stream_blr("status", *options).stdout


def test_channels_share_one_list_which_needs_no_settings_and_outlives_damage(tmp_path):
    channels = {"loose": {"x": "x", "y": "y", "tolerance": 20}, "strict": {"x": "x", "y": "y"}}
    options = replayed(tmp_path, SETTINGS | {"channels": channels, "model": {"kind": "exact"}})
    rows = json.loads(stream_blr("status", "--json", *options).stdout)
    assert [(row["sensor"], row["channel"]) for row in rows[:5]] == [
        (HOSTILE, "loose"),
        (HOSTILE, "strict"),
        ("never", "loose"),
        ("never", "strict"),
        ("off", "strict"),
    ]
    assert "no channel" in stream_blr("status", "--channel", "lose", *options, status=2).stderr

    with closing(sqlite3.connect(options[1])) as file, file:
        file.execute("UPDATE records SET value = x'00' WHERE key = ?", [b"channel:strict:watch:007"])
    done = stream_blr("status", "--json", "--channel", "strict", *options[:2], status=1, cwd=tmp_path)
    assert [(row["sensor"], row["reasons"]) for row in json.loads(done.stdout)] == EXPECTED
    assert "watch:007" in done.stderr and "--config" in done.stderr


@pytest.mark.parametrize("sample", ["format-1/adaptive", "format-2/combined"])
def test_state_of_earlier_formats_is_listed_and_none_of_it_is_silent(tmp_path, sample):
    shutil.copytree(Path(__file__).parents[1] / "compatibility" / sample, tmp_path, dirs_exist_ok=True)
    options = {"cwd": tmp_path, "env": {"STREAM_BLR_OUTPUT__TOLERANCE": "0.001"}}
    rows = json.loads(stream_blr("status", "--json", "--state", "state.db", **options).stdout)
    assert "overdue" in rows[0]["reasons"] and not any("silent" in row["reasons"] for row in rows)


def test_a_tolerance_that_can_do_nothing_is_pointed_out(tmp_path):
    events = write_events(tmp_path / "events.jsonl", fleet())
    done = stream_blr("replay", events, env={"STREAM_BLR_OUTPUT__TOLERANCE": "5"})
    assert "output.tolerance does nothing" in done.stderr and "out_of_tolerance" not in done.stdout


def test_on_kafka_the_command_agrees_with_worst_and_the_metrics(deploy):
    deployment = deploy(partitions=3, kafka=PATIENT, **DRIFTING)
    deployment.produce(events := fleet())
    daemon = deployment.start()
    deployment.wait_for_predictions(len(events))
    rows = json.loads(deployment.command("status", "--json").stdout)
    assert [(row["sensor"], row["reasons"]) for row in rows] == EXPECTED
    cells = csv.DictReader(deployment.command("status", "--csv").stdout.splitlines())
    assert [each["reasons"].split() for each in cells] == [row["reasons"] for row in rows]
    assert "3 of 4 sensor(s) need a visit" in deployment.command("status").stdout
    worst = json.loads(daemon.get("/worst")[1])
    assert list(worst["visits"].items()) == [
        (row["sensor"], {"reasons": row["reasons"], "due": row["due"]}) for row in rows[:3]
    ]
    assert list(worst["silent"]) == [HOSTILE] and daemon.metric("flagged_sensors", flag="silent") == 1
    assert daemon.metric("needs_visit", sensor="off", reason="out_of_tolerance") == 1
    due = datetime.fromisoformat(rows[3]["due"]).timestamp()
    assert daemon.metric("reference_due_timestamp_seconds", sensor="007") == due
