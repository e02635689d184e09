"""Whether time and memory grow no faster than the job, for a late reference, tags and the network.

Each is replayed at its usual size, with ten times the sensors, and for ten times as long. Name parts to run only those.
"""

import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from tests.benchmarks.workload import START, cost_at_exit, launch, peak_bytes
from tests.support.product import COMMAND, write_config

SENSORS, READINGS = 1000, 300  # the latter for each sensor
SIZES = {"10× the sensors": (10 * SENSORS, READINGS), "10× as long": (SENSORS, 10 * READINGS)}
HOUR = 3600


def fleet(sensors, readings, pace):
    """A row for each reading, with its true y. Part of the error is common to all sensors."""
    draw, count = np.random.default_rng(0), sensors * readings
    number, step = np.tile(np.arange(sensors), readings), np.arange(readings).repeat(sensors)
    raw, rh = draw.uniform([0, 20], [60, 90], (count, 2)).T.round(2)
    y = 2 + 0.8 * raw - 0.05 * rh + np.sin(step / 5) + draw.normal(0, 0.5, count)
    columns = {"time": START // HOUR * HOUR + pace * step, "raw": raw, "rh": rh, "y": y.round(2)}
    return pd.DataFrame({"sensor": number, **columns})


def late_reference(folder, sensors, readings):
    """Six readings an hour, and an hourly reference for each sensor."""
    rows = fleet(sensors, readings, HOUR // 6)
    rows.drop(columns="y").to_csv(folder / "in.csv", index=False)
    hourly = rows.groupby([rows["time"] // HOUR * HOUR, rows["sensor"].rename("site")])["y"].mean().round(2)
    hourly.to_csv(folder / "references.csv")
    return {"input": {"x": ["raw", "rh"]}, "reference": {"stamp": "start"}}, ["--reference", folder / "references.csv"]


def tags(folder, sensors, readings):
    """Three tags make a reading, so a third as many readings give as many rows."""
    rows = fleet(sensors, readings // 3, 60).set_index(["sensor", "time"]).rename_axis(columns="tag")
    rows.stack().rename("value").to_csv(folder / "in.csv")
    return {"input": {"x": ["raw", "rh"], "long": {"name": "tag", "value": "value"}}}, []


def network(folder, sensors, readings):
    """Hourly readings. One sensor in fifty stays at a station of its own, and the others leave after two days."""
    rows = fleet(sensors, readings, HOUR)
    rows["y"] = rows["y"].where((rows["sensor"] % 50 == 0) | (rows.index < 48 * sensors))
    rows.assign(site=rows["sensor"]).to_csv(folder / "in.csv", index=False)
    return {"input": {"x": ["raw", "rh"], "site": "site"}, "model": {"network": True}}, []


def cost(job, folder, sensors, readings):
    """CPU seconds and peak bytes."""
    settings, options = job(folder, sensors, readings)
    config = write_config(folder / "config.yaml", settings)
    process, peak = launch([*COMMAND, "replay", folder / "in.csv", "--config", config, *options]), 0
    with suppress(TypeError):  # A process that has ended has no figure.
        while True:
            peak = peak_bytes(process)
            time.sleep(0.05)
    return np.array([cost_at_exit(process), peak])


def measure(job, folder):
    cost(job, folder, 10, 60)  # compiles the kernels
    start_up = cost(job, folder, 10, 60)
    usual = cost(job, folder, SENSORS, READINGS) - start_up
    print(f"{job.__name__}: {1e6 * usual[0] / SENSORS / READINGS:.1f} µs a row, {usual[1] / 1e6:.0f} MB", flush=True)
    for name, size in SIZES.items():
        seconds, memory = (cost(job, folder, *size) - start_up) / usual
        print(f"  {name}: {seconds:.1f}× the time, {memory:.1f}× the memory", flush=True)


if __name__ == "__main__":
    parts = {job.__name__: job for job in (late_reference, tags, network)}
    for chosen in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            measure(parts[chosen], Path(scratch))
