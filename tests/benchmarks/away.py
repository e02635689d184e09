"""The accuracy tables for a sensor whose reference has gone for good, and for spikes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from stream_blr.model.contract import Flag
from tests.benchmarks import accuracy_scoring as scoring
from tests.benchmarks import accuracy_series as data
from tests.benchmarks.accuracy_series import DAY, HOUR, WEEK, Series

DAYS_SHOWN = (14, 30)
START_WEEKS = (0, 3, 6)
POOR_COVERAGE = 0.8


class Result(NamedTuple):
    interval_score: float  # over a static fit's
    coverage: float
    static_coverage: float
    runs: dict[str, float]  # the coverage of each

    @property
    def poor_runs(self) -> list[str]:
        return [name for name, covered in self.runs.items() if covered < POOR_COVERAGE]


def public_sets() -> dict[str, list[Series]]:
    return {
        "Antwerp": data.antwerp_series(),
        "Kampala": data.kampala_series(),
        "Empa NO": data.empa_series("NO"),
        "Empa NO2": data.empa_series("NO2"),
        "UCI": data.uci_series(),
        "Denver": data.denver_series(),
    }


def first_days(days: int, series: Series) -> Iterator[scoring.Run]:
    """So many days are shown, and everything after them is scored."""
    for weeks in START_WEEKS:
        run = series.rows(series.time >= series.time[0] + weeks * WEEK)
        shown = run.time < run.time[0] + days * DAY
        yield run, shown, ~shown


def result_of(group: list[Series]) -> Result:
    """A run is one series on hourly means with one length of co-location, pooled over the starts."""
    cases = {
        f"{series.name}, {days} days": (series.means(HOUR), partial(first_days, days))
        for series in group
        for days in DAYS_SHOWN
    }
    own, static = (
        np.array([scoring.score(predictor, *case) for case in cases.values()])
        for predictor in (scoring.adaptive, scoring.static)
    )
    interval_score = np.exp(np.log(own[:, 0] / static[:, 0]).mean())
    return Result(interval_score, own[:, 2].mean(), static[:, 2].mean(), dict(zip(cases, own[:, 2], strict=True)))


def over_sets(results: list[Result]) -> Result:
    """Each set counts the same, however many series it has."""
    scores, coverages, static_coverages, runs = zip(*results, strict=True)
    every_run = {name: covered for of_set in runs for name, covered in of_set.items()}
    return Result(np.exp(np.log(scores).mean()), np.mean(coverages), np.mean(static_coverages), every_run)


def implausible_readings(group: list[Series], schedule: scoring.Schedule) -> tuple[int, int]:
    """How many readings are flagged, at the series' own cadence, and how many there are."""
    flags = [
        scoring.estimate(scoring.MODELS["adaptive"](run.x.shape[1] + 1), run, np.where(shown, run.y, np.nan)).flags
        for series in group
        for run, shown, _ in scoring.first_run(schedule)(series)
    ]
    return np.count_nonzero(np.concatenate(flags) & Flag.IMPLAUSIBLE), sum(map(len, flags))


def _print_results(title: str, results: dict[str, Result]) -> None:
    columns = "Interval score", "Coverage, %", "A static fit's, %", "Worst run, %", "Runs under 80%"
    scoring.print_heading(title, "Set", *columns)
    for name, result in results.items():
        shares = (
            f"{100 * share:.1f}" for share in (result.coverage, result.static_coverage, min(result.runs.values()))
        )
        poor = f"{len(result.poor_runs)} of {len(result.runs)}"
        scoring.print_row(name, f"{result.interval_score:.3f}", *shares, poor)


def print_public_data() -> None:
    sets = public_sets()
    results = {name: result_of(group) for name, group in sets.items()}
    _print_results("Away from the reference", results | {"All": over_sets([*results.values()])})
    simulations = {
        fault.capitalize(): result_of(
            [replace(data.simulated(fault, seed), name=str(seed)) for seed in range(100, 105)]
        )
        for fault in ("stable", "gain ramp", "random walk", "seasons")
    }
    _print_results("Away from the reference, simulated", simulations)

    scoring.print_heading("Spikes", "Set", "Readings", "`implausible`, always", "After 14 days")
    others = {"Delhi": data.delhi_series(), "EPA": data.epa_series(), "St. Louis": data.sediment_series()}
    for name, group in (sets | others).items():
        always, readings = implausible_readings(group, scoring.always)
        alone, _ = implausible_readings(group, partial(first_days, 14))
        scoring.print_row(name, f"{readings:,}", str(always), str(alone))
