"""The recipes of docs/plant.md, run as they are printed."""

import math
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.support.product import json_lines, stream_blr

PAGE = (Path(__file__).parents[1] / "docs/plant.md").read_text()
START = 1_772_000_000


def block(title, language):
    return re.search(rf"### {title}\n.*?```{language}\n(.*?)```", PAGE, re.S)[1]


def replay(folder, title, table):
    """Return the predictions and the rejections."""
    (folder / "config.yaml").write_text(block(title, "yaml"))
    (folder / "in.csv").write_text(table)
    done = stream_blr("replay", "in.csv", cwd=folder)
    return json_lines(done.stdout), json_lines(done.stderr)


def as_table(**columns):
    frame = pd.DataFrame(columns)
    return frame.assign(sensor="s", time=START + 60 * frame.index).to_csv(index=False)


def test_two_channels_that_must_agree(tmp_path):
    # They may differ by a large share or by a large amount, but not by both.
    pairs = [(10, 11), (0, 0), (0, 5), (100, 140), (13, 27), (2, 8), (300, 10), (10, None)]
    a, b = zip(*pairs, strict=True)
    table = as_table(pm25_a=a, pm25_b=b, rh=50, reference=9)
    predictions, rejections = replay(tmp_path, "Two channels that must agree", table)
    assert [each["x"] for each in predictions] == [{"pm25": mean, "rh": 50} for mean in (10.5, 0, 2.5, 120, 20)]
    assert {each["y"] for each in predictions} == {9}
    words = ["disagree: 2 and 8", "disagree: 300 and 10", "has no value"]
    assert all(said in each["message"] for said, each in zip(words, rejections, strict=True))


def test_a_logarithm_and_a_product(tmp_path):
    resistance, flow, concentration, noise = np.random.default_rng(0).lognormal(size=(4, 200))
    y = 5 - 2 * np.log(resistance) + 0.5 * flow * concentration + 0.01 * np.log(noise)
    resistance[100], flow[101] = 0, math.nan
    table = as_table(resistance=resistance, flow=flow, concentration=concentration, reference=y)
    predictions, rejections = replay(tmp_path, "A logarithm or a product", table)
    expected = {"log_resistance": math.log(resistance[0]), "load": flow[0] * concentration[0]}
    assert predictions[0]["x"] == pytest.approx(expected)
    assert np.std([each["mean"] - each["y"] for each in predictions[50:]]) < 0.015
    assert [each["reason"] for each in rejections] == ["transform_failed"] * 2
    assert "above 0" in rejections[0]["message"]


def test_a_historians_export_with_quality_codes(tmp_path):
    title = "A historian's export with quality codes"
    predictions, (rejection,) = replay(tmp_path, title, block(title, "csv"))
    assert [(each["sensor"], each["time"], each["x"], each["y"]) for each in predictions] == [
        ("AT101", "2026-03-01T09:00:00Z", {"PH": 7.12, "TEMP": 21.5}, 7.02),
        ("AT101", "2026-03-01T09:02:00Z", {"PH": 7.15, "TEMP": 21.6}, None),
    ]
    assert "'PH'" in rejection["message"] and "no usable value" in rejection["message"]
