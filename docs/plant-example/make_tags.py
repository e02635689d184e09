"""Print four weeks of a made-up plant's tags, one JSON message a line. docs/plant-example.md describes the plant.

With --lab, print the values of the tag LAB as a laboratory's file of samples.
"""

import json
import math
import random
import sys
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

START = datetime(2026, 3, 1, tzinfo=UTC)
SCAN = timedelta(minutes=10)
HOUR, DAY, WEEK = 6, 144, 1008  # in scans
DEAD_TIME = 2  # scans


def state_at(scan: int) -> str:
    """Each week has a cleaning at its start, a check on its third day, and two hours of maintenance on its fifth."""
    day, within_day = divmod(scan % WEEK, DAY)
    if day == 0 and within_day == 0:
        return "cleaned"
    if day == 2 and within_day == 8 * HOUR:
        return "check"
    if day == 4 and 9 * HOUR <= within_day < 11 * HOUR:
        return "maintenance"
    return "running"


def scans(asset: str, fouling_per_day: float, chance: random.Random) -> Iterator[dict[str, float | str]]:
    """Every tag's value at each scan, and the laboratory's every four hours."""
    temps = [40.0] * DEAD_TIME
    for scan in range(4 * WEEK):
        temps.append(round(40 + 0.8 * (temps[-1] - 40) + chance.gauss(0, 1.5)))
        state = state_at(scan)
        truth = 50 + 8 * math.sin(scan / 37) + 4 * math.sin(scan / 11)
        fouling = fouling_per_day * (scan % WEEK) / DAY
        raw = 3 + 0.9 * truth + 0.4 * (temps[-1 - DEAD_TIME] - 40) - fouling + chance.gauss(0, 0.1)
        if state == "maintenance":
            raw = chance.uniform(0, 5)
        values: dict[str, float | str] = {"ASSET": asset, "STATE": state, "PV": round(raw, 2), "TEMP": temps[-1]}
        if scan % (4 * HOUR) == 0:
            values["LAB"] = round(truth + chance.gauss(0, 0.1), 2)
        yield values


def tags(unit: str, asset: str, fouling_per_day: float) -> Iterator[dict[str, float | str]]:
    """A tag is sent when it changes, and the numbers also on the hour. Each has its own stamp."""
    chance = random.Random(unit)
    before: dict[str, float | str] = {}
    for scan, values in enumerate(scans(asset, fouling_per_day, chance)):
        for name, value in values.items():
            refreshed = scan % HOUR == 0 and not isinstance(value, str)
            if refreshed or value != before.get(name):
                time = START + scan * SCAN + timedelta(seconds=chance.random())
                yield {"tag": f"{unit}.{name}", "time": time.isoformat(timespec="milliseconds"), "value": value}
        before = values


def lab_rows(messages: list[dict[str, float | str]]) -> Iterator[str]:
    """A laboratory notes the time of a sample to the minute, and reports six hours later."""
    yield "unit,sampled,reported,result"
    for message in messages:
        unit, name = str(message["tag"]).split(".")
        sampled = datetime.fromisoformat(str(message["time"]))
        if name == "LAB" and state_at((sampled - START) // SCAN) != "check":  # A check is no sample of the process.
            reported = sampled + timedelta(hours=6)
            yield f"{unit},{sampled:%Y-%m-%dT%H:%MZ},{reported:%Y-%m-%dT%H:%MZ},{message['value']}"


if __name__ == "__main__":
    messages = [*tags("AT101", "004711", 0.5), *tags("AT102", "004712", 0.8)]
    messages.sort(key=lambda message: message["time"])
    print("\n".join(lab_rows(messages) if "--lab" in sys.argv else map(json.dumps, messages)))
