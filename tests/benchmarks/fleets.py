"""The accuracy tables for the fleet prior: public fleets with one site hidden at a time, and simulated fleets."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from stream_blr import Calibrator
from stream_blr.model.contract import ACTIVITY_WIDTH, Estimates, Model
from stream_blr.model.fleet_prior import QUALIFYING_PAIRS, FleetPrior, derive_prior
from tests.benchmarks import accuracy_scoring as scoring
from tests.benchmarks import accuracy_series as data
from tests.benchmarks.accuracy_series import WEEK, Series

OWN_PAIRS = (0, 3, 12, 48)
FAULTS: list[Callable[[np.ndarray, np.random.Generator], np.ndarray]] = [
    lambda raw, _: np.full_like(raw, raw[0]),
    lambda raw, random: random.permutation(raw),
    lambda raw, _: raw / 20,
    lambda raw, _: -raw,
]


class Fleet(NamedTuple):
    """A public fleet. The first feature of each unit is its raw value."""

    load: Callable[[], list[Series]]
    scores_faulty_units: bool  # They always contribute to the prior.
    least_pairs: int = 48  # Scoring starts once every other site has a unit with so many.

    def is_scored(self, unit: Series) -> bool:
        return self.scores_faulty_units or unit.name not in FAULTY_UNITS


# Those whose raw value passes 2,000 µg/m³
FAULTY_UNITS = {"Denver CS2", *(f"Antwerp {unit}" for unit in ("4043A7", "4043AE", "4047D7", "40642B"))}
FLEETS = {
    "Denver": Fleet(data.denver_series, False),
    "Denver, all units": Fleet(data.denver_series, True),
    "Denver, daily": Fleet(lambda: [unit.daily_means() for unit in data.denver_series()], False, QUALIFYING_PAIRS),
    "Antwerp": Fleet(data.antwerp_series, False),
    "Antwerp, all units": Fleet(data.antwerp_series, True),
    "Kampala": Fleet(data.kampala_series, True),
}


def step(model: Model, sensor: np.ndarray, series: Series, y: np.ndarray, prior: FleetPrior | None) -> Estimates:
    """`sensor` is one row with the state and then the watch, and it is updated."""
    size, given = len(y), {} if prior is None else {"priors": prior.packed[np.newaxis]}
    rows, design = np.zeros(size, np.int64), np.column_stack([np.ones(size), series.x])
    states, activities = sensor[:, :-ACTIVITY_WIDTH], sensor[:, -ACTIVITY_WIDTH:]
    return model.step(states, activities, rows, design, y, np.zeros(size), series.time, prior_rows=rows, **given)


def new_sensor(model: Model) -> np.ndarray:
    return np.append(model.initial_state(), np.zeros(ACTIVITY_WIDTH))[np.newaxis]


def prior_of(model: Model, sensors: list[np.ndarray], sites: np.ndarray) -> FleetPrior | None:
    """As without `input.raw`: any feature may be the raw value."""
    states = np.vstack(sensors)[:, :-ACTIVITY_WIDTH]
    counts, moments = model.moments(states)
    qualifies = model.vitals(states).pairs >= QUALIFYING_PAIRS
    return derive_prior(counts[qualifies], moments[qualifies], sites[qualifies])


def weekly_priors(model: Model, units: list[Series], least_pairs: int) -> Iterator[tuple]:
    """Each week's start, with the prior from before it, once every site has a unit with `least_pairs`."""
    sensors, sites = [new_sensor(model) for _ in units], np.unique([u.site for u in units], return_inverse=True)[1]
    for start in np.arange(min(unit.time[0] for unit in units), max(unit.time[-1] for unit in units), WEEK):
        ready = {site for site, unit in zip(sites, units, strict=True) if np.sum(unit.time < start) >= least_pairs}
        yield start, prior_of(model, sensors, sites) if ready == set(sites) else None
        for sensor, unit in zip(sensors, units, strict=True):
            week = unit.rows((start <= unit.time) & (unit.time < start + WEEK))
            step(model, sensor, week, week.y, None)


@cache
def _hidden_units(name: str, kind: str) -> list[tuple[Series, list[tuple]]]:
    """Each unit that is scored, with the weekly priors of the other sites."""
    fleet = FLEETS[name]
    units, hidden = fleet.load(), []
    model = scoring.MODELS[kind](units[0].x.shape[1] + 1)
    for site in sorted({unit.site for unit in units}):
        priors = list(weekly_priors(model, [unit for unit in units if unit.site != site], fleet.least_pairs))
        hidden += [(unit, priors) for unit in units if unit.site == site and fleet.is_scored(unit)]
    return hidden


def hidden_site_table(name: str, own_pairs: float, kind: str = "adaptive", *, with_prior: bool = True) -> np.ndarray:
    """Each unit is shown its first pairs, and scored on the rest. With inf, all are shown and scored.

    The rows are y, the mean, lower, upper and the raw value.
    """
    results = []
    for unit, priors in _hidden_units(name, kind):
        model = scoring.MODELS[kind](unit.x.shape[1] + 1)
        sensor, place = new_sensor(model), np.arange(len(unit.y))
        is_scored = place >= (own_pairs if np.isfinite(own_pairs) else scoring.UNSCORED_PAIRS)
        shown = np.where(place < own_pairs, unit.y, np.nan)
        # A unit may have had its first pairs before any other site began.
        before = unit.time < priors[0][0]
        step(model, sensor, unit.rows(before), shown[before], None)
        for start, prior in priors:
            week = (start <= unit.time) & (unit.time < start + WEEK)
            found = step(model, sensor, unit.rows(week), shown[week], prior if with_prior else None)
            table = np.vstack([scoring.table_of(unit.y[week], found), unit.x[week, 0]])
            results.append(table[:, is_scored[week] & (prior is not None)])
    return np.hstack(results)


def hidden_site_score(name: str, own_pairs: float, kind: str = "adaptive", *, with_prior: bool = True) -> scoring.Score:
    return scoring.score_table(hidden_site_table(name, own_pairs, kind, with_prior=with_prior)[:4])


def calibrator_table(name: str) -> np.ndarray:
    """Run the whole fleet through `Calibrator` once for each site, without that site's y. Rows as above.

    In each hour the hidden units come first, so that they are served from earlier hours only.
    """
    fleet = FLEETS[name]
    units, results = fleet.load(), []
    features = ["raw", *(f"other{number}" for number in range(1, units[0].x.shape[1]))]
    frame = pd.concat(
        pd.DataFrame(unit.x, columns=features).assign(sensor=unit.name, site=unit.site, time=unit.time, y=unit.y)
        for unit in units
    )
    for site in frame["site"].unique():
        rows = frame.assign(is_shown=frame["site"] != site).sort_values(["time", "is_shown"], ignore_index=True)
        calibrator = Calibrator({"input": {"x": features, "site": "site"}, "model": {"fleet_prior": True}})
        found = calibrator.process(rows.assign(y=rows["y"].where(rows["is_shown"]))).dropna(subset="mean")
        found = found[found["sensor"].isin([u.name for u in units if u.site == site and fleet.is_scored(u)])]
        given = rows.loc[found.index]
        results.append(np.array([given["y"], found["mean"], found["lower"], found["upper"], given["raw"]]))
    return np.hstack(results)


def raw_rmse(table: np.ndarray) -> float:
    return float(np.sqrt(np.mean((table[0] - table[4]) ** 2)))


def simulated_unit(random: np.random.Generator, unlikeness: float, hours: int = 200) -> Series:
    """Its gain differs from the fleet's by the share `unlikeness`, and its offset by that share of 5."""
    unit = data.simulated("correlated noise", int(random.integers(2**32)), hours)
    offset, gain = unlikeness * random.normal(size=2)
    return replace(unit, y=unit.y + 5 * offset + gain * 0.8 * unit.x[:, 0])


def calibrated_unit(random: np.random.Generator, unlikeness: float, hours: int = 200) -> Series:
    """Its raw value is right on average over sites. Its site has its own climate, offset, gain and humidity effect."""
    unit = data.simulated("correlated noise", int(random.integers(2**32)), hours)
    swing = 0.3 * (unit.x[:, 1] - unit.x[:, 1].mean())
    offset, gain, humidity_effect = unlikeness * random.normal(size=3)
    raw = (1 + gain) * unit.y + 20 * offset + humidity_effect * swing + random.normal(size=hours)
    return replace(unit, x=np.column_stack([raw, random.uniform(30, 80) + swing]))


def simulated_tables(
    kind: str, units: int, unlikeness: float, broken: float, fleets: int, draw: Callable[..., Series] = simulated_unit
) -> list[np.ndarray]:
    """For each of OWN_PAIRS, pooled over fleets in which every unit has its own site, and over 5 new units of each."""
    model, results = scoring.MODELS[kind](3), {pairs: [] for pairs in OWN_PAIRS}
    for seed in range(fleets):
        random, sensors = np.random.default_rng([units, seed]), [new_sensor(model) for _ in range(units)]
        for number, sensor in enumerate(sensors):
            unit = draw(random, unlikeness)
            if number < broken * units:
                unit.x[:, 0] = FAULTS[(seed + number) % len(FAULTS)](unit.x[:, 0], random)
            step(model, sensor, unit, unit.y, None)
        prior = prior_of(model, sensors, np.arange(units))
        for unit in (draw(random, unlikeness) for _ in range(5)):
            for pairs, pooled in results.items():
                shown = np.where(np.arange(len(unit.y)) < pairs, unit.y, np.nan)
                found = step(model, new_sensor(model), unit, shown, prior)
                pooled.append(np.vstack([scoring.table_of(unit.y, found), unit.x[:, 0]])[:, pairs:])
    return [np.hstack(pooled) for pooled in results.values()]


def _cell(table: np.ndarray) -> str:
    score = scoring.score_table(table[:4])
    return "null" if np.isnan(score.rmse) else f"{score.rmse:.2f} ({100 * score.coverage:.1f})"


def print_simulations() -> None:
    scoring.print_heading("Simulated fleets", "Units", "Gains differ by", "Broken", *map(str, OWN_PAIRS))
    for units, fleets in ((2, 200), (3, 200), (10, 60), (200, 20)):
        for unlikeness, broken in ((0.01, 0.0), (0.3, 0.0), (0.1, 0.1))[: 2 + (units >= 10)]:
            tables = simulated_tables("adaptive", units, unlikeness, broken, fleets)
            scoring.print_row(str(units), f"{unlikeness:.0%}", f"{broken:.0%}", *map(_cell, tables))
    scoring.print_heading("Simulated fleets of calibrated units", "Units", "Raw", *map(str, OWN_PAIRS))
    for units, fleets in ((2, 200), (3, 200), (10, 60)):
        tables = simulated_tables("adaptive", units, 0.1, 0.0, fleets, calibrated_unit)
        scoring.print_row(str(units), f"{raw_rmse(tables[0]):.2f}", *map(_cell, tables))


def print_public_data() -> None:
    scoring.print_heading("The fleet prior without a pair", "Fleet", "Raw", "Weekly", "Score", "Calibrator", "Score")
    for name in FLEETS:
        tables = hidden_site_table(name, 0), calibrator_table(name)
        cells = [cell for table in tables for cell in (_cell(table), f"{scoring.score_table(table[:4])[0]:.1f}")]
        scoring.print_row(name, " / ".join(f"{raw_rmse(table):.2f}" for table in tables), *cells)

    counts = (*OWN_PAIRS, 100, 200, np.inf)
    scoring.print_heading("The fleet prior with own pairs", "Own pairs", *map(str, counts[:-1]), "All")
    adaptive = [(name, "adaptive") for name in ("Denver", "Denver, daily", "Antwerp", "Kampala")]
    for name, kind in [("Denver", "exact"), *adaptive]:
        label = name if kind == "adaptive" else f"{name}, exact"
        for suffix, with_prior in (("", True), (", without the prior", False)):
            table = partial(hidden_site_table, name, kind=kind, with_prior=with_prior)
            scoring.print_row(label + suffix, *(_cell(table(pairs)) for pairs in counts))
