"""The search for a dead time names the setting, and is quiet where there is none."""

import numpy as np
import pandas as pd
import pytest
import yaml

from stream_blr import Calibrator
from tests.engine.test_delay import FEATURES, START, plant

MINUTES = np.arange(2000) * 60


def warnings_of(frame, references=None, **sections):
    calibrator = Calibrator({"input": FEATURES} | sections)
    calibrator.process(frame, references)
    return calibrator.scores()["warnings"]


def suggested(frame, references=None, **sections):
    (warning,) = warnings_of(frame, references, **sections)
    return yaml.safe_load(warning.rpartition(": set ")[2])


def test_the_suggestion_can_be_pasted_and_is_then_not_made_again():
    frame = plant(MINUTES, 24 * 60)
    assert (setting := suggested(frame)) == {"input.delay": {"feed": "24m"}}
    assert warnings_of(frame, input=FEATURES | {"delay": setting["input.delay"]}) == []


def test_each_feature_gets_its_own_delay():
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 5)), columns=["NO", "a: b", "c", "d", "noise"])
    y = x["NO"].shift(3) + x["a: b"].shift(120) + x["c"].shift(331) + x["d"] + 0.1 * x.pop("noise")
    frame, features = x.assign(time=START + MINUTES, y=y), {"x": list(x)}
    expected = {"input.delay": {"NO": "3m", "a: b": "2h", "c": "331m"}}
    assert suggested(frame, input=features) == expected
    assert suggested(frame, input=features | {"delay": {"c": "331m"}}) == expected


def test_a_delay_between_two_readings():
    seconds = np.arange(1500) * 600
    feed = [np.sin(at / 5000) + np.sin(at / 3100) for at in (seconds, seconds - 24 * 60)]
    frame = pd.DataFrame({"time": START + seconds, "feed": feed[0], "temp": 1, "y": feed[1]})
    frame["y"] += np.random.default_rng(0).normal(0, 0.01, 1500)
    assert suggested(frame) == {"input.delay": {"feed": "24m"}}


def test_a_delay_is_found_in_held_tags_with_their_own_stamps_from_a_probe_that_fouls():
    frame, draw = plant(np.arange(1000) * 600, 1200), np.random.default_rng(0)
    frame["y"] += 0.2 * (frame.index % 200)
    tags = frame.melt("time", var_name="tag").assign(state=None)
    tags["time"] += draw.uniform(0, 1, len(tags))
    cleanings = pd.DataFrame({"time": frame["time"][::200] - 5, "state": "cleaned"})
    settings = {"long": {"name": "tag", "value": "value", "within": 2}, "hold": "1h", "mode": {"serviced": "cleaned"}}
    events = pd.concat([tags, cleanings]).sort_values("time", ignore_index=True)
    assert suggested(events, input=FEATURES | settings) == {"input.delay": {"feed": "20m"}}


def test_a_channel_is_named():
    channels = {"outlet": FEATURES | {"y": "y"}}
    assert suggested(plant(MINUTES, 300), channels=channels) == {"channels.outlet.delay": {"feed": "5m"}}


@pytest.mark.parametrize("stamp", ["start", "instant"])
def test_references_that_come_apart(stamp):
    frame = plant(np.arange(6000) * 60 + 400, 24 * 60)
    means = frame.groupby(frame["time"] // 1800 * 1800)["y"].mean().reset_index()
    reference = means if stamp == "start" else frame[["time", "y"]][::37]
    found = suggested(frame.drop(columns="y"), reference, reference={"stamp": stamp, "period_seconds": 1800})
    assert found == {"input.delay": {"feed": "24m"}}


@pytest.mark.parametrize(("minutes", "zone", "is_named"), [(24, "UTC", False), (24, "+01:00", True), (50, "UTC", True)])
def test_the_time_zones_are_named_first_if_they_may_be_the_cause(minutes, zone, is_named):
    frame = plant(np.arange(6000) * 60 + 400, minutes * 60)
    sections = {"input": FEATURES | {"timezone": zone}, "reference": {"stamp": "instant"}}
    (warning,) = warnings_of(frame.drop(columns="y"), frame[["time", "y"]][::37], **sections)
    assert ("reference.timezone" in warning.partition("dead time")[0]) == is_named


@pytest.mark.parametrize("case", ["plain", "exact", "unrelated", "few", "drifting", "noisy feature", "cyclic"])
@pytest.mark.parametrize("seed", range(3))
def test_it_is_quiet_when_no_delay_helps(case, seed):
    frame, draw = plant(MINUTES, 0, seed), np.random.default_rng(seed + 10)
    noise, walks, cycle = draw.normal(size=2000), draw.normal(size=(2, 2000)).cumsum(axis=1), np.sin(MINUTES / 600)
    changed = {
        "plain": frame,
        "exact": frame.assign(y=2 * frame["feed"]),
        "unrelated": frame.assign(y=noise),
        "few": frame.assign(y=np.where(np.arange(2000) % 40, np.nan, noise)),
        "drifting": frame.assign(y=frame["y"] + walks[0], temp=walks[1]),
        "noisy feature": frame.assign(y=np.sin(MINUTES / 9000), feed=np.sin(MINUTES / 9000) + noise / 10),
        "cyclic": frame.assign(y=cycle + noise / 100, feed=cycle),
    }
    assert warnings_of(changed[case]) == []
