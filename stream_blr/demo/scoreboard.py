"""Each sensor's error and uncertainty, at the start and now."""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean, median

import msgspec
from rich import box
from rich.table import Column, Table

from stream_blr.demo.simulation import SENSORS, Sample

_FIRST, _LATEST = 5, 25  # how many readings stand behind the figures
_TREND_READINGS = 40
_BARS = "▁▂▃▄▅▆▇█"
_TREND_BARS = 13


class _Published(msgspec.Struct):
    sensor: str
    mean: float | None
    epistemic_variance: float | None
    lower: float | None
    upper: float | None


@dataclass
class _History:
    waiting: deque[Sample] = field(default_factory=deque)
    references: int = 0
    raw_errors: list[float] = field(default_factory=list)
    errors: list[float] = field(default_factory=list)
    uncertainties: list[float] = field(default_factory=list)
    covered: list[bool] = field(default_factory=list)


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
        self._sensors = {name: _History() for name in SENSORS}
        self.predictions = 0

    @property
    def outstanding(self) -> int:
        return sum(len(history.waiting) for history in self._sensors.values())

    def expect(self, samples: Iterable[Sample]) -> None:
        for sample in samples:
            self._sensors[sample.sensor].waiting.append(sample)

    def add(self, published: Iterable[bytes]) -> None:
        """Every reading gets one prediction, in its sensor's order."""
        for prediction in (msgspec.json.decode(each, type=_Published) for each in published):
            history = self._sensors[prediction.sensor]
            sample = history.waiting.popleft()
            self.predictions += 1
            history.references += sample.y is not None
            history.raw_errors.append(sample.x["raw"] - sample.truth)
            if prediction.mean is None or prediction.epistemic_variance is None:
                continue
            history.errors.append(prediction.mean - sample.truth)
            history.uncertainties.append(math.sqrt(prediction.epistemic_variance))
            if prediction.lower is not None and prediction.upper is not None:
                history.covered.append(prediction.lower <= sample.truth <= prediction.upper)

    def table(self, with_trend: bool) -> Table:
        headings = ("refs", "error\nfirst", "error\nnow", "epistemic\nstd first", "epistemic\nstd now")
        columns = (Column(heading, justify="right", style="bold" * heading.endswith("now")) for heading in headings)
        table = Table("sensor", *columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        if with_trend:
            table.add_column("epistemic std\nover time", style="cyan", min_width=_TREND_BARS)
        for name, history in self._sensors.items():
            series = (history.errors, history.uncertainties)
            figures = [_figure(part) for values in series for part in (values[:_FIRST], values[-_LATEST:])]
            trend = [_trend(history.uncertainties)] * with_trend
            table.add_row(name, str(history.references), *figures, *trend)
        return table

    def summary(self, stated_coverage: float) -> str:
        histories = self._sensors.values()
        covered = [each for history in histories for each in history.covered]
        if not covered:
            return f"{self.predictions:,} predictions, all still warming up."
        raw = [error for history in histories for error in history.raw_errors]
        now = [error for history in histories for error in history.errors[-_LATEST:]]
        return (
            f"{self.predictions:,} predictions. The RMS error went from {_rms(raw):.2f} raw to {_rms(now):.2f} "
            f"calibrated, and the {100 * stated_coverage:g}% intervals held the truth {fmean(covered):.1%} of the time."
        )
