"""The accuracy tables for `model.network`, through `Calibrator`: public networks and simulated ones.

One site at a time loses its reference after its first days. The other sites' rows reach the calibrator some hours after
their stamps, and so do their references. The same frame is run with the network and without it.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from stream_blr import Calibrator
from tests.benchmarks import accuracy_scoring as scoring
from tests.benchmarks import accuracy_series as data
from tests.benchmarks.accuracy_series import DAY, HOUR, Series

NETWORKS = {"Antwerp": data.antwerp_series, "Denver": data.denver_series, "Kampala": data.kampala_series}
SIMULATED_HOURS = 1500


class Gain(NamedTuple):
    """Geometric means of the ratios to the run without the network, and the mean coverages."""

    rmse: float
    worst_rmse: float
    interval_score: float
    coverage: float
    coverage_without: float

    def cells(self) -> list[str]:
        ratios = (f"{ratio:.3f}" for ratio in self[:3])
        return [*ratios, f"{100 * self.coverage:.1f} ({100 * self.coverage_without:.1f})"]


def frame_of(units: list[Series], hidden: str, shown_days: float, hours_late: float) -> pd.DataFrame:
    """`truth` is the y that is hidden. Of rows that arrive together, the hidden site's come last."""
    parts = []
    for unit in units:
        is_hidden = (unit.site == hidden) & (unit.time - unit.time[0] >= shown_days * DAY)
        arrival = unit.time + (1 if unit.site == hidden else hours_late * HOUR)
        columns = {f"x{place}": values for place, values in enumerate(unit.x.T)}
        columns |= {"y": np.where(is_hidden, np.nan, unit.y), "truth": np.where(is_hidden, unit.y, np.nan)}
        parts.append(pd.DataFrame(columns).assign(sensor=unit.name, site=unit.site, time=unit.time, arrival=arrival))
    return pd.concat(parts).sort_values("arrival", kind="stable", ignore_index=True)


def scores_of(frame: pd.DataFrame, is_on: bool) -> list[scoring.Score]:
    """Score each hidden unit."""
    features = [name for name in frame if name.startswith("x")]
    calibrator = Calibrator({"input": {"x": features, "site": "site"}, "model": {"network": is_on}})
    found = calibrator.process(frame.drop(columns=["truth", "arrival"])).assign(truth=frame["truth"])
    units = found.dropna(subset=["truth", "mean"]).groupby("sensor")
    return [scoring.score_table(own[["truth", "mean", "lower", "upper"]].to_numpy(float).T) for _, own in units]


def gain_of(frames: list[pd.DataFrame]) -> Gain:
    on, off = (np.vstack([scores_of(frame, is_on) for frame in frames]) for is_on in (True, False))
    interval_score, rmse = np.exp(np.log(on[:, :2] / off[:, :2]).mean(axis=0))
    return Gain(rmse, max(on[:, 1] / off[:, 1]), interval_score, on[:, 2].mean(), off[:, 2].mean())


def public_gain(name: str, shown_days: float = 14, hours_late: float = 2) -> Gain:
    units = NETWORKS[name]()
    return gain_of([frame_of(units, site, shown_days, hours_late) for site in sorted({unit.site for unit in units})])


def simulated_network(stations: int, shared: float, seed: int, correlation: float = 0.95) -> list[Series]:
    """Units whose errors persist, with the share `shared` of their variance in common. The first is at the site 0."""
    random, units = np.random.default_rng([stations, seed]), []
    common = data._autoregressive(random, SIMULATED_HOURS, correlation)
    for site in range(stations + 1):
        unit = data.simulated("stable", int(random.integers(2**32)), SIMULATED_HOURS)
        own = data._autoregressive(random, SIMULATED_HOURS, correlation)
        error = 3 * (np.sqrt(shared) * common + np.sqrt(1 - shared) * own)
        units.append(replace(unit, name=f"unit {site}", site=str(site), y=unit.y + error, time=unit.time + 20000 * DAY))
    return units


def _from_the_middle(values: np.ndarray, faulty: np.ndarray) -> np.ndarray:
    return np.concatenate([values[: len(values) // 2], faulty[len(values) // 2 :]])


FAULTS: dict[str, Callable[[Series], Series]] = {
    "None": lambda unit: unit,
    "Spikes in a reference": lambda unit: replace(unit, y=unit.y + 500 * (np.arange(len(unit.y)) % 97 == 50)),
    "Spikes in a unit": lambda unit: replace(unit, x=unit.x + 900 * (np.arange(len(unit.y)) % 97 == 50)[:, None]),
    "A stuck reference": lambda unit: replace(unit, y=_from_the_middle(unit.y, np.full_like(unit.y, 60))),
    "A stuck unit": lambda unit: replace(unit, x=_from_the_middle(unit.x, np.full_like(unit.x, 70))),
    "A lasting offset": lambda unit: replace(unit, y=_from_the_middle(unit.y, unit.y + 40)),
    "A steep drift": lambda unit: replace(unit, y=unit.y + np.maximum(np.arange(len(unit.y)) - 500, 0) / 5),
}


def simulated_gain(stations: int, shared: float, fault: str = "None", seeds: int = 10, correlation=0.95) -> Gain:
    """The last station has the fault."""
    networks = (simulated_network(stations, shared, seed, correlation) for seed in range(seeds))
    return gain_of([frame_of([*units[:-1], FAULTS[fault](units[-1])], "0", 14, 2) for units in networks])


_COLUMNS = "RMSE", "Worst unit", "Interval score", "Coverage (without), %"


def print_simulations() -> None:
    scoring.print_heading("Simulated networks", "Errors shared", "Fault", "2 stations", "3", "8")
    for shared, fault in [(0.0, "None"), (0.5, "None"), *((0.9, fault) for fault in FAULTS)]:
        gains = (simulated_gain(stations, shared, fault) for stations in (2, 3, 8))
        cells = (f"{gain.rmse:.2f} ({gain.worst_rmse:.2f}, {100 * gain.coverage:.1f})" for gain in gains)
        scoring.print_row(f"{shared:.0%}", fault, *cells)


def print_public_data() -> None:
    scoring.print_heading("The network", "Network", "Days shown", "Hours late", *_COLUMNS)
    for name in NETWORKS:
        for shown_days, hours_late in ((14, 2), (30, 2), (14, 0)):
            scoring.print_row(
                name, str(shown_days), str(hours_late), *public_gain(name, shown_days, hours_late).cells()
            )


if __name__ == "__main__":
    print_public_data()
    print_simulations()
