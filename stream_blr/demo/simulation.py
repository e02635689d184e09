"""Cheap particle sensors that drift, each beside a reference now and then. Time is counted in ticks."""

import math
import random
from dataclasses import dataclass

import msgspec

SENSORS = tuple(f"sim-{number}" for number in range(1, 9))
REFERENCE_SHARE = 0.2

_DRIFT_TICKS = 9000  # Drift is a slow swing, so that a feed can run for ever.
_GAIN_DRIFT, _OFFSET_DRIFT = 0.03, 1.0
_NOISE_STD = 0.4


@dataclass(frozen=True)
class Sample:
    """One reading, with the truth that only a simulation knows."""

    sensor: str
    time: float
    x: dict[str, float]
    y: float | None
    truth: float

    def encode(self) -> bytes:
        return msgspec.json.encode({"sensor": self.sensor, "time": self.time, "x": self.x, "y": self.y})


class _Sensor:
    def __init__(self, name: str) -> None:
        self._name = name
        self._random = draw = random.Random(name)
        self._gain, self._offset = draw.uniform(1.3, 1.8), draw.uniform(0, 6)
        self._per_humidity, self._per_degree = draw.uniform(0.05, 0.2), draw.uniform(-0.2, 0.2)
        self._phase = draw.uniform(0, math.tau)

    def read(self, tick: int, days: float, time: float) -> Sample:
        noise, day = self._random.gauss, math.tau * days + self._phase
        truth = (22 + 9 * math.sin(2 * day) + 6 * math.sin(0.37 * day)) * math.exp(noise(0, 0.08))
        humidity, temperature = 60 + 18 * math.cos(day) + noise(0, 3), 15 + 6 * math.sin(0.8 * day) + noise(0, 1)
        drift = math.sin(math.tau * tick / _DRIFT_TICKS + self._phase)
        gain, offset = self._gain * (1 + _GAIN_DRIFT * drift), self._offset + _OFFSET_DRIFT * drift
        interference = self._per_humidity * (humidity - 50) + self._per_degree * (temperature - 15)
        raw = gain * (truth + noise(0, _NOISE_STD)) + offset + interference
        x = {"raw": round(raw, 2), "rh": round(humidity, 1), "temp": round(temperature, 1)}
        y = round(truth, 2) if self._random.random() < REFERENCE_SHARE else None
        return Sample(self._name, time, x, y, truth)


class SimulatedFleet:
    """Seeded by the sensors' names, so every run is the same."""

    def __init__(self, ticks_per_day: int) -> None:
        self._ticks_per_day = ticks_per_day
        self._sensors = [_Sensor(name) for name in SENSORS]

    def read(self, tick: int, time: float) -> list[Sample]:
        return [sensor.read(tick, tick / self._ticks_per_day, time) for sensor in self._sensors]
