"""A reading that waits for a tag never makes its sensor look silent, and is not cut in two to prevent that."""

import math
import random

import pytest

from tests.support.in_process import Partition
from tests.support.product import by_sensor

START, HOUR = 1_772_002_800, 3600
WIDE = {"x": ["pv", "temp"], "hold": "70m"}
LONG = WIDE | {"long": {"name": "tag", "value": "value"}}
HOURLY = {"reference": {"stamp": "instant"}, "output": {"periods": ["1h"]}}


def scans(count, pace, sensors="ABC"):
    """Rows of a wide table, whose `temp` changes with each twentieth."""
    draw = random.Random(1)
    for step in range(count):
        for sensor in sensors:
            pv = 50 + 5 * math.sin(step / 15) + draw.gauss(0, 0.1)
            yield {"sensor": sensor, "time": START + pace * step, "pv": pv, "temp": 20 + (step // 20) ** 2 % 7}


def tags_of(row, *names):
    return [{"sensor": row["sensor"], "time": row["time"], "tag": name, "value": row[name]} for name in names]


def hourly_temp(rows, whole=""):
    for row in rows:
        is_hour = row["time"] % HOUR == 0
        yield from [row] if row["sensor"] in whole else tags_of(row, "pv", *["temp"] * is_hour)


def samples():
    draw = random.Random(2)
    for hour in range(16):
        for site in "ABC":
            yield {"site": site, "time": START + hour * HOUR, "y": 50 + 5 * math.sin(hour / 0.75) + draw.gauss(0, 0.1)}


def means_by_sensor(partition):
    return sorted(partition.means, key=lambda each: each["sensor"])


@pytest.mark.parametrize("whole", ["", "AB"], ids=["among tags", "among whole readings"])
@pytest.mark.parametrize("batch", [10_000, 170])
def test_a_sensor_that_stops_during_a_backlog_gets_the_numbers_of_the_wide_table(whole, batch):
    rows = [row for row in scans(301, 180) if row["sensor"] != "C" or row["time"] < START + 10 * HOUR]
    wide, long = Partition(input=WIDE, **HOURLY), Partition(input=LONG, **HOURLY)
    wide.feed(*samples(), *rows)
    events = [*samples(), *hourly_temp(rows, whole)]
    for start in range(0, len(events), batch):
        long.feed(*events[start : start + batch])
        long.restart()
    assert by_sensor(long.predictions) == by_sensor(wide.predictions) and not long.rejections
    assert means_by_sensor(long) == means_by_sensor(wide) and long.models == wide.models
    assert max(each["count"] for each in long.means if each["sensor"] == "C" and "T16" in each["start"]) == 20


def test_a_last_bad_value_ends_the_hold_while_the_others_go_on_live():
    rows = [row for row in scans(150, 180) if row["sensor"] != "C" or row["time"] <= START + HOUR + 540]
    next(row for row in reversed(rows) if row["sensor"] == "C")["pv"] = None
    settings = {"output": {"periods": ["1h"]}, "model": {"kind": "exact", "prior_variance": 9, "noise_variance": 1}}
    settings["reference"] = {"stamp": "instant"}
    wide, long = Partition(input=WIDE, **settings), Partition(input=LONG, **settings)
    wide.feed(*rows)
    for time in sorted({row["time"] for row in rows}):
        long.feed(*hourly_temp(row for row in rows if row["time"] == time))
        long.wait(6)
    assert means_by_sensor(long) == means_by_sensor(wide)
    assert means_by_sensor(long)[-1]["completeness"] == pytest.approx(540 / HOUR)


def changing(rows):
    return [row | {"temp": row["pv"] % 3, "y": 2 * row["pv"] + row["pv"] % 0.1} for row in rows]


def assert_uncut(rows, events, period="1m"):
    long, wide = Partition(input=LONG, output={"periods": [period]}), Partition(input=WIDE)
    long.feed(*events)
    assert by_sensor(long.predictions) == by_sensor(wide.feed(*rows)) and not long.rejections


@pytest.mark.parametrize(("sensors", "first_upload"), [("ABC", 0), ("A", 60)], ids=["always", "after an outage"])
def test_uploads_of_one_tag_after_another_are_not_cut(sensors, first_upload):
    rows, events = changing(scans(120, 30, sensors)), []
    events += [each for row in rows[:first_upload] for each in tags_of(row, "pv", "temp", "y")]
    for start in range(first_upload, len(rows), size := 20 * len(sensors)):
        upload = sorted(rows[start : start + size], key=lambda row: row["sensor"])
        events += [each for name in ("pv", "temp") for row in upload for each in tags_of(row, name)]
        events += [each for row in upload for each in tags_of(row, "y")]
    assert_uncut(rows, events)


@pytest.mark.parametrize("error", [10**7, 600, -600])
def test_a_wrong_clock_cuts_no_reading(error):
    rows = [row | {"time": row["time"] + error * (row["sensor"] == "A")} for row in changing(scans(80, 120))]
    events = []
    for start in range(0, len(rows), 3):
        scan = rows[start : start + 3][:: 1 if error > 0 else -1]
        events += [each for name in ("pv", "temp", "y") for row in scan for each in tags_of(row, name)]
    assert_uncut(rows, events)


@pytest.mark.parametrize("lag", [100, 1200, 1230, 2400, 7777])
@pytest.mark.parametrize("pace", [20, 47, 700])
def test_a_clock_that_is_steadily_behind_cuts_no_reading(lag, pace):
    rows = [row | {"time": row["time"] - lag * (row["sensor"] == "A")} for row in changing(scans(300, pace))]
    # The partition's first stamp is a true one.
    events = [each for row in rows[2::-1] for each in tags_of(row, "y", "pv", "temp")]
    for behind, *others in zip(rows[3::3], rows[4::3], rows[5::3], strict=True):
        events += tags_of(behind, "y")
        events += [each for row in others for each in tags_of(row, "y", "pv", "temp")]
        events += tags_of(behind, "pv", "temp")
    assert_uncut(rows, events, period="20m")
