"""Each sensor's error and uncertainty, at the start and now."""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from statistics import fmean, median

import msgspec
from rich import box
from rich.table import Column, Table

from stream_blr.demo.simulation import CHANNELS, LONE_SENSORS, SENSORS, Quantity, Sample

_FIRST, _LATEST = 5, 25  # how many readings stand behind the figures
_TREND_READINGS = 40
_BARS = "▁▂▃▄▅▆▇█"
_TREND_BARS = 13


class _Published(msgspec.Struct):
    sensor: str
    channel: str
    mean: float | None
    epistemic_variance: float | None
    lower: float | None
    upper: float | None
    start: datetime | None = None  # of a period's mean


@dataclass
class _History:
    waiting: deque[Quantity] = field(default_factory=deque)
    references: int = 0
    raw_errors: list[float] = field(default_factory=list)
    errors: list[float] = field(default_factory=list)
    uncertainties: list[float] = field(default_factory=list)
    covered: list[bool] = field(default_factory=list)
    hours: dict[float, list[float]] = field(default_factory=dict)  # the truths of each


def _holds(found: _Published, truth: float) -> bool:
    return found.lower is not None and found.upper is not None and found.lower <= truth <= found.upper


def _rms(values: Sequence[float]) -> float:
    return math.sqrt(fmean(value * value for value in values))


def _figure(values: Sequence[float]) -> str:
    return f"{_rms(values):.2f}" if values else "-"


def _trend(values: list[float]) -> str:
    """On a log scale, as uncertainty falls by orders of magnitude."""
    stretches = [
        values[:_FIRST],
        *(values[at : at + _TREND_READINGS] for at in range(_FIRST, len(values), _TREND_READINGS)),
    ]
    levels = [math.log(median(stretch)) for stretch in stretches if stretch and min(stretch) > 0]
    lowest = min(levels, default=0)
    span = max(levels, default=0) - lowest
    return "".join(_BARS[round((len(_BARS) - 1) * ((level - lowest) / span if span else 1))] for level in levels)


class Scoreboard:
    def __init__(self) -> None:
        self._channels = {channel: {name: _History() for name in (*SENSORS, *LONE_SENSORS)} for channel in CHANNELS}
        self._covered_hours: list[bool] = []
        self.readings = self.outstanding = 0

    def expect(self, samples: Iterable[Sample]) -> None:
        for sample in samples:
            self.readings, self.outstanding = self.readings + 1, self.outstanding + len(self._channels)
            for channel, sensors in self._channels.items():
                history, quantity = sensors[sample.sensor], getattr(sample, channel)
                history.waiting.append(quantity)
                history.hours.setdefault(sample.time // 3600, []).append(quantity.truth)

    def add(self, published: Iterable[bytes]) -> None:
        """Every reading gets one prediction for each channel, in its sensor's order."""
        for found in (msgspec.json.decode(each, type=_Published) for each in published):
            history = self._channels[found.channel][found.sensor]
            if found.start:
                self._covered_hours.append(_holds(found, fmean(history.hours[found.start.timestamp() // 3600])))
                continue
            x, y, truth = history.waiting.popleft()
            self.outstanding -= 1
            history.references += y is not None
            history.raw_errors.append(x["raw"] - truth)
            if found.mean is not None and found.epistemic_variance is not None:
                history.errors.append(found.mean - truth)
                history.uncertainties.append(math.sqrt(found.epistemic_variance))
                history.covered.append(_holds(found, truth))

    def table(self, with_trend: bool) -> Table:
        headings = ("refs", "error\nfirst", "error\nnow", "epistemic\nstd first", "epistemic\nstd now")
        columns = (Column(heading, justify="right", style="bold" * heading.endswith("now")) for heading in headings)
        table = Table("sensor", *columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        if with_trend:
            table.add_column("epistemic std\nover time", style="cyan", min_width=_TREND_BARS)
        for name, history in self._channels["pm25"].items():
            series = (history.errors, history.uncertainties)
            figures = [_figure(part) for values in series for part in (values[:_FIRST], values[-_LATEST:])]
            trend = [_trend(history.uncertainties)] * with_trend
            table.add_row(name, str(history.references), *figures, *trend)
        return table

    def summary(self, stated_coverage: float) -> str:
        if not self._covered_hours:
            return "It was stopped before the first hour ended."
        lines, interval = [], f"{100 * stated_coverage:g}% intervals held the truth"
        for channel, sensors in self._channels.items():
            raw = _rms([error for history in sensors.values() for error in history.raw_errors])
            checked, lone = (
                _rms([error for name in names for error in sensors[name].errors[-_LATEST:]])
                for names in (SENSORS, LONE_SENSORS)
            )
            covered = fmean(each for history in sensors.values() for each in history.covered)
            lines.append(
                f"{channel}: the RMS error went from {raw:.2f} {CHANNELS[channel]['unit']} raw to {checked:.2f}, "
                f"and to {lone:.2f} without a reference. The {interval} {covered:.1%} of the time."
            )
        hours = self._covered_hours
        return "\n".join([*lines, f"Of {len(hours):,} hourly means, the {interval} in {fmean(hours):.1%}."])
