"""A transducer that meets its reference only in short sessions on the bench, and changes before one of them."""

from dataclasses import dataclass

import numpy as np

DAY = 86400.0
START = 1.77e9
PROBES = np.array([0.0, 0.5, 1.0])  # where the result is read, as shares of the range


@dataclass(frozen=True)
class Bench:
    """Sizes are shares of the range, which runs from `low` to `low + span`."""

    points: tuple[float, ...] = (0, 0.25, 0.5, 0.75, 1)
    sessions: int = 9  # The change comes before the last.
    days: float = 30.0
    seconds_apart: float = 180.0
    low: float = 0.0
    span: float = 10.0
    gain: float = 1.0  # of the sensor's output, in its own units
    noise: float = 4e-4
    temperature_effect: float = 0.0  # per degree. With one, the temperature is a second feature.
    zero_change: float = 0.0
    span_change: float = 0.0

    @property
    def columns(self) -> int:
        return 3 if self.temperature_effect else 2

    def session(
        self, number: int, random: np.random.Generator, points: np.ndarray | None = None, days_later: float = 0.0
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The design rows, true values and times of a session, counted from 1, or of readings some days after it."""
        shares = np.array(self.points if points is None else points, dtype=float)
        temperature = random.normal(22, 2) + random.normal(0, 0.1, len(shares))
        sensed = shares + self.temperature_effect * (temperature - 22)
        if number >= self.sessions:
            sensed = sensed * (1 + self.span_change) + self.zero_change
        x = self.gain * (self.low + self.span * (sensed + self.noise * random.normal(size=len(shares))))
        time = START + ((number - 1) * self.days + days_later) * DAY + self.seconds_apart * np.arange(len(shares))
        design = np.column_stack([np.ones(len(x)), x, temperature])[:, : self.columns]
        return design, self.low + self.span * shares, time

    def history(self, seed: int) -> tuple[np.ndarray, ...]:
        """Every session, and then the probes half an interval later: design, truth, time and the y that is shown."""
        random = np.random.default_rng(seed)
        parts = [self.session(number + 1, random) for number in range(self.sessions)]
        parts.append(self.session(self.sessions, random, PROBES, self.days / 2))
        design, truth, time = map(np.concatenate, zip(*parts, strict=True))
        return design, truth, time, np.append(truth[: -len(PROBES)], np.full(len(PROBES), np.nan))


VARIANTS = {
    "Five points, monthly": {},
    "Descending": {"points": (1, 0.75, 0.5, 0.25, 0)},
    "Shuffled": {"points": (0.5, 1, 0, 0.75, 0.25)},
    "Up and down": {"points": (0, 0.25, 0.5, 0.75, 1, 0.75, 0.5, 0.25, 0)},
    "Three points": {"points": (0, 0.5, 1)},
    "Eleven points": {"points": tuple(np.linspace(0, 1, 11))},
    "Each point three times": {"points": tuple(np.repeat([0, 0.5, 1], 3))},
    "Weekly for two years": {"days": 7.0, "sessions": 104},
    "Stamped by date alone": {"seconds_apart": 0.0},
    "Counts, with a negative gain": {"gain": -3276.0, "low": 800.0, "span": 300.0},
    "With a temperature": {"temperature_effect": 1e-3},
    "In the third session": {"sessions": 3},
    "In the second session": {"sessions": 2},
    "Zero and span only": {"points": (0, 1)},
}
CHANGES = {
    "None": {},
    "Span 2%": {"span_change": 0.02},
    "Zero 1%": {"zero_change": 0.01},
    "Zero 1%, span −2%": {"zero_change": 0.01, "span_change": -0.02},
    "Span 0.5%": {"span_change": 0.005},
}
