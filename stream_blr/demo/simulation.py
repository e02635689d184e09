"""Cheap air sensors that drift, most of them beside a reference now and then. Time is counted in ticks."""

import math
import random
from dataclasses import dataclass, replace
from typing import NamedTuple

import msgspec

SENSORS = tuple(f"sim-{number}" for number in range(1, 9))
LONE_SENSORS = ("lone-1", "lone-2")  # They never meet a reference.
REFERENCE_SHARE = 0.2
CHANNELS = {
    "pm25": {"x": "x", "y": "y", "unit": "µg/m³", "bounds": [0, None]},
    "o3": {"x": "o3", "y": "o3_ref", "unit": "ppb", "bounds": [0, None]},
}

_DRIFT_TICKS = 9000  # Drift is a slow swing, so that a feed can run for ever.
_GAIN_DRIFT, _OFFSET_DRIFT = 0.03, 1.0
_NOISE_STD = 0.4


class Quantity(NamedTuple):
    """With the truth that only a simulation knows."""

    x: dict[str, float]
    y: float | None
    truth: float


@dataclass(frozen=True)
class Sample:
    sensor: str
    time: float
    pm25: Quantity
    o3: Quantity

    def encode(self) -> bytes:
        values = {"x": self.pm25.x, "y": self.pm25.y, "o3": self.o3.x, "o3_ref": self.o3.y}
        return msgspec.json.encode({"sensor": self.sensor, "time": self.time, **values})

    def checked(self, has_reference: bool) -> "Sample":
        pm25, o3 = (each._replace(y=round(each.truth, 2) if has_reference else None) for each in (self.pm25, self.o3))
        return replace(self, pm25=pm25, o3=o3)


class _Element:
    def __init__(self, draw: random.Random) -> None:
        self._noise = draw.gauss
        self._gain, self._offset = draw.uniform(1.3, 1.8), draw.uniform(0, 6)
        self._per_humidity, self._per_degree = draw.uniform(0.05, 0.2), draw.uniform(-0.2, 0.2)
        self._phase = draw.uniform(0, math.tau)

    def read(self, tick: int, truth: float, humidity: float, temperature: float) -> Quantity:
        drift = math.sin(math.tau * tick / _DRIFT_TICKS + self._phase)
        gain, offset = self._gain * (1 + _GAIN_DRIFT * drift), self._offset + _OFFSET_DRIFT * drift
        interference = self._per_humidity * (humidity - 50) + self._per_degree * (temperature - 15)
        raw = gain * (truth + self._noise(0, _NOISE_STD)) + offset + interference
        return Quantity({"raw": round(raw, 2), "rh": round(humidity, 1), "temp": round(temperature, 1)}, None, truth)


class _Sensor:
    def __init__(self, name: str) -> None:
        self._name = name
        self._random = draw = random.Random(name)
        self._elements, self._phase = (_Element(draw), _Element(draw)), draw.uniform(0, math.tau)

    def read(self, tick: int, days: float, time: float) -> Sample:
        noise, day = self._random.gauss, math.tau * days + self._phase
        pm25 = (22 + 9 * math.sin(2 * day) + 6 * math.sin(0.37 * day)) * math.exp(noise(0, 0.08))
        o3 = (34 - 16 * math.cos(day + 0.6) + 7 * math.sin(0.23 * day)) * math.exp(noise(0, 0.08))
        weather = 60 + 18 * math.cos(day) + noise(0, 3), 15 + 6 * math.sin(0.8 * day) + noise(0, 1)
        read = (each.read(tick, truth, *weather) for each, truth in zip(self._elements, (pm25, o3), strict=True))
        has_reference = self._random.random() < REFERENCE_SHARE and self._name in SENSORS
        return Sample(self._name, time, *read).checked(has_reference)


class SimulatedFleet:
    """Seeded by the sensors' names, so every run is the same."""

    def __init__(self, ticks_per_day: int) -> None:
        self._ticks_per_day = ticks_per_day
        self._sensors = [_Sensor(name) for name in (*SENSORS, *LONE_SENSORS)]

    def read(self, tick: int, time: float) -> list[Sample]:
        return [sensor.read(tick, tick / self._ticks_per_day, time) for sensor in self._sensors]
