"""Whether events that `exceedance` gives 5, 25, 50, 75 and 95% happen that often, between reference windows.

`python -m tests.benchmarks.reliability [FILE.png]` prints the tables and draws the plot.
"""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from stream_blr import Calibrator
from tests.benchmarks import accuracy_scoring as scoring
from tests.benchmarks import away
from tests.benchmarks.accuracy_series import DAY, HOUR, Series

LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
NEAR = 0.025  # An event counts for a level if its probability is within this of it.
ALLOWED = 0.10
DECILES = np.arange(1, 10) / 10  # of a series' reference, which are its thresholds
LEAST_HOURS = 18  # of a day that is scored
PLOT = Path("reliability.png")


class Tally(NamedTuple):
    """For each of `LEVELS`, how many events were given it, and how many of them happened.

    The share of references above the mean tells a calibration that is off from a distribution that is too wide.
    """

    given: np.ndarray
    happened: np.ndarray
    references: int
    above_mean: int

    @property
    def shares(self) -> np.ndarray:
        return self.happened / self.given

    @property
    def worst_gap(self) -> float:
        return float(np.abs(self.shares - LEVELS).max())


def pooled(tallies: list[Tally]) -> Tally:
    return Tally._make(map(sum, zip(*tallies, strict=True)))


def _tally(found: pd.DataFrame, y: np.ndarray, thresholds: np.ndarray, is_scored: np.ndarray) -> Tally:
    is_scored = is_scored & found["exceedance"].notna().to_numpy()
    found, y = found[is_scored], y[is_scored]
    probabilities = np.array(found["exceedance"].tolist()).reshape(-1, len(thresholds), 1)
    is_given = np.abs(probabilities - LEVELS) <= NEAR
    has_happened = (y[:, np.newaxis] > thresholds)[..., np.newaxis]
    return Tally(
        given=is_given.sum(axis=(0, 1)),
        happened=(is_given & has_happened).sum(axis=(0, 1)),
        references=len(y),
        above_mean=(y > found["mean"]).sum(),
    )


def _tallies_of_run(run: Series, shown: np.ndarray, thresholds: np.ndarray) -> tuple[Tally, Tally]:
    features = {f"x{place}": values for place, values in enumerate(run.x.T)}
    output = {"periods": ["1d"], "thresholds": thresholds.tolist()}
    calibrator = Calibrator({"input": {"x": list(features)}, "output": output})
    found = calibrator.process(pd.DataFrame({"time": run.time, "y": np.where(shown, run.y, np.nan)} | features))
    is_scored = ~shown & (np.cumsum(shown) >= scoring.UNSCORED_PAIRS)

    days, places, counts = np.unique(run.time // DAY, return_inverse=True, return_counts=True)
    means = calibrator.periods.drop_duplicates("start", keep="last")
    of_days = means.set_axis([start.timestamp() // DAY for start in means["start"]]).reindex(days)
    is_scored_day = np.bincount(places, is_scored) >= np.maximum(counts, LEAST_HOURS)
    return (
        _tally(found, run.y, thresholds, is_scored),
        _tally(of_days, np.bincount(places, run.y) / counts, thresholds, is_scored_day),
    )


def tallies_of(series: Series, schedule: scoring.Schedule = scoring.windows) -> tuple[Tally, Tally]:
    """Those of the predictions, and of the daily means, while the reference is hidden."""
    thresholds = np.quantile(series.y, DECILES)
    hours, days = zip(*(_tallies_of_run(run, shown, thresholds) for run, shown, _ in schedule(series)), strict=True)
    return pooled(hours), pooled(days)


def draw(panels: dict[str, dict[str, Tally]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 5.2), layout="constrained")
    for axes, (title, tallies) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        ends, margin = np.array([0, 100]), 100 * ALLOWED
        axes.fill_between(ends, ends - margin, ends + margin, color="0.92", label=f"Within {margin:.0f} points")
        axes.plot(ends, ends, color="0.5", linestyle="--", linewidth=1)
        for (name, tally), marker in zip(tallies.items(), "osD^vPX", strict=False):
            style = {"color": "black", "linewidth": 2} if name == "All" else {"linewidth": 1, "markersize": 4}
            axes.plot(100 * LEVELS, 100 * tally.shares, marker=marker, label=name, **style)
        axes.set(title=title, xlim=ends, ylim=ends, xticks=100 * LEVELS, yticks=100 * LEVELS, aspect="equal")
        axes.set(xlabel="Probability given, %", ylabel="Share that exceeded the threshold, %")
    figure.axes[0].legend(frameon=False)
    figure.savefig(path, dpi=100)


def print_public_data(plot: Path = PLOT) -> None:
    sets = {name: [tallies_of(series.means(HOUR)) for series in group] for name, group in away.public_sets().items()}
    panels = {}
    for place, title in enumerate(("Hourly predictions", "Daily means")):
        of_series = {name: [both[place] for both in group] for name, group in sets.items()}
        of_series["All"] = [tally for group in of_series.values() for tally in group]
        panels[title] = {name: pooled(group) for name, group in of_series.items()}
        levels = (f"{level:.0%}" for level in LEVELS)
        others = "Fewest events", "Series within 10 points", "Above `mean`, %"
        scoring.print_heading(f"Exceedance: {title.lower()}", "Set", *levels, *others)
        for name, tally in panels[title].items():
            within = f"{sum(each.worst_gap <= ALLOWED for each in of_series[name])} of {len(of_series[name])}"
            shares = (f"{100 * share:.1f}" for share in tally.shares)
            above = f"{100 * tally.above_mean / tally.references:.0f}"
            scoring.print_row(name, *shares, f"{tally.given.min():,}", within, above)
    draw(panels, plot)
    print(f"\nThe reliability plot is in {plot}.")


if __name__ == "__main__":
    print_public_data(*map(Path, sys.argv[1:]))
