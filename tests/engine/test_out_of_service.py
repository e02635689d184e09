"""With the modes that docs/plant.md recommends, a held value ends where the instrument goes out of service."""

import random
import re
from pathlib import Path

import numpy as np
import pytest
import yaml

from tests.support.in_process import Partition

START = 1_772_002_800
PAGE = (Path(__file__).parents[2] / "docs/plant.md").read_text()
RECOMMENDED = yaml.safe_load(re.search(r"## Operating modes\n.*?```yaml\n(.*?)```", PAGE, re.S)[1])["input"]
TAGS = {"long": {"name": "tag", "value": "value"}, "x": ["raw"], "y": "y"}
LEAVES, RETURNS, ENDS = 170, 310, 420  # in minutes


def history(is_silent):
    """Return the tags, which are sent on change, and the raw value of each minute, or NaN while out of service."""
    draw, raw = random.Random(0), np.full(ENDS + 1, np.nan)
    tags = [(-200, "state", "on"), (LEAVES, "state", "offline"), (RETURNS, "state", "on")]
    for minute in range(-200, -140):
        tags += [(minute, "raw", minute % 7), (minute, "y", 2 * (minute % 7) + draw.gauss(0, 0.001))]
    for minute in [*range(0, LEAVES, 13), *range(RETURNS, ENDS, 13), ENDS]:
        raw[minute:] = draw.uniform(1, 5)
        tags.append((minute, "raw", raw[minute]))
    raw[LEAVES:RETURNS] = np.nan
    on_the_bench = [(minute, "raw", draw.uniform(0, 1)) for minute in range(LEAVES, RETURNS, 13)]
    tags += [(LEAVES, "raw", None)] if is_silent else on_the_bench
    tags.sort(key=lambda tag: tag[0])
    return [
        {"sensor": "s", "time": START + 60 * minute, "tag": tag, "value": value} for minute, tag, value in tags
    ], raw


def play(partition, events, batch):
    for start in range(0, len(events), batch):
        partition.feed(*events[start : start + batch])
        partition.restart()
    partition.wait(60)
    return partition


@pytest.mark.parametrize("batch", [3, 1000])
@pytest.mark.parametrize("is_silent", [False, True])
def test_a_mean_is_that_of_the_minutes_in_service(is_silent, batch):
    tags, raw = history(is_silent)
    partition = play(Partition(input=RECOMMENDED | TAGS, output={"periods": ["1h"]}), tags, batch)
    means = [mean for _, mean in sorted({mean["start"]: mean for mean in partition.means}.items())]
    covered = [mean for mean in means if mean["completeness"]]
    hours = [hour[~np.isnan(hour)] for hour in raw[:ENDS].reshape(-1, 60) if not np.isnan(hour).all()]
    assert len(hours) == 5
    for mean, hour in zip(covered[-5:], hours, strict=True):
        assert mean["mean"] == pytest.approx(2 * hour.mean(), abs=0.01)
        assert mean["completeness"] == pytest.approx(len(hour) / 60)
    states = [each["carried"]["state"] for each in partition.predictions]
    assert states.count("offline") == (0 if is_silent else 11)


@pytest.mark.parametrize("batch", [3, 1000])
@pytest.mark.parametrize("is_silent", [False, True])
def test_a_late_reference_is_paired_only_with_the_minutes_in_service(is_silent, batch):
    tags, raw = history(is_silent)
    partition = Partition(input=RECOMMENDED | TAGS, reference={"stamp": "start"})
    play(partition, tags, batch).feed(*({"site": "s", "time": START + 3600 * hour, "y": 6} for hour in range(7)))
    hours = [hour for hour in raw[:ENDS].reshape(-1, 60) if np.isnan(hour).mean() <= 0.25]
    assert len(hours) == 5
    assert [pair["x"]["raw"] for pair in partition.periods] == pytest.approx([np.nanmean(hour) for hour in hours])
