"""What the engine makes of an `implausible` reading."""

import numpy as np
import pandas as pd
import pytest

from stream_blr import Calibrator
from stream_blr.engine.state.record_types import ActivityRecord
from stream_blr.records import pack, unpack
from tests.support.in_process import Partition

START = 1_772_323_200  # a whole hour


def events(minutes, sensor="a", with_y=False, spikes=()):
    for minute in minutes:
        x = 900 if minute in spikes else 10 + minute % 5
        y = {"y": 0.8 * x + 0.1 * (minute % 3 - 1)} if with_y else {}
        yield {"sensor": sensor, "time": START + 60 * minute, "x": x} | y


def doubted(predictions):
    return [place for place, each in enumerate(predictions) if "implausible" in each["flags"]]


@pytest.mark.parametrize("kind", ["adaptive", "exact"])
def test_a_spike_gives_its_period_a_flag_and_no_value(kind):
    target = Partition(model={"kind": kind}, output={"periods": ["1h"]})
    target.feed(*events(range(120), with_y=True), *events(range(120, 181), spikes=[150]))
    mean = target.means[-1]
    assert mean["mean"] == pytest.approx(9.6, abs=0.1) and mean["upper"] < 10.5
    assert mean["count"] == 59 and "implausible" in mean["flags"]


def test_duplicates_do_not_confirm_a_spike_and_a_restart_does_not_forget_it():
    target = Partition()
    target.feed(*events(range(120), with_y=True))
    assert doubted(target.feed(*events([120] * 4, spikes=[120]))) == [0, 1, 2, 3]
    target.restart()
    assert doubted(target.feed(*events([121, 122], spikes=[121, 122]))) == [0]


def test_activities_of_format_2_open_beside_those_of_today():
    target = Partition()
    target.feed(*events(range(120), "a", with_y=True), *events(range(120), "b", with_y=True))
    target.checkpoint()
    numbers = unpack(b"watch:a", target.stored[b"watch:a"], ActivityRecord).numbers
    upgraded = Partition(target.stored | {b"watch:a": pack(b"watch:a", ActivityRecord(numbers[: 12 * 8]))})
    assert doubted(upgraded.feed(*events([120], "a", spikes=[120]), *events([120], "b", spikes=[120]))) == [0, 1]


@pytest.mark.parametrize(("y", "expected"), [(9.6, list(range(20))), (720, [0, 1])], ids=["a fault", "real smoke"])
def test_a_lasting_leap_stays_doubted_while_the_reference_contradicts_it(y, expected):
    target = Partition()
    target.feed(*events(range(120), with_y=True))
    leap = events(range(120, 140), spikes=range(120, 140))
    found = target.feed(*(each | {"x": 900 + place % 3, "y": y + place / 50} for place, each in enumerate(leap)))
    assert doubted(found) == expected
    assert all(each["lower"] < each["y"] < each["upper"] for each in found if "implausible" in each["flags"])


@pytest.mark.parametrize(("minute", "size"), [(150, 2000), (330, 2000), (330, 6000)])
def test_a_spike_within_one_of_the_first_hourly_means_does_not_bend_the_calibration(minute, size):
    random, minutes = np.random.default_rng(0), np.arange(60 * 48)
    air = 15 + 8 * np.sin(minutes / 200) + 3 * np.sin(minutes / 47)
    raw = np.where(minutes == minute, size, 2 * air + random.normal(0, 1, len(air)))
    means = air.reshape(-1, 60).mean(axis=1) + random.normal(0, 0.5, 48)
    calibrator = Calibrator({"input": {"x": ["raw"]}, "reference": {"stamp": "start"}})
    references = pd.DataFrame({"site": "default", "time": START + 3600 * np.arange(48), "y": means})
    calibrator.process(pd.DataFrame({"time": START + 60 * minutes, "raw": raw}), references)
    assert calibrator.calibrations()[0]["coefficients"]["raw"]["value"] == pytest.approx(0.5, abs=0.03)
