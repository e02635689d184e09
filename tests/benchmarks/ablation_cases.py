"""Scores the adaptive model with each mechanism off. `ablation.py` runs this on a copy that has the switches."""

from dataclasses import replace
from functools import partial

import numpy as np

from tests.benchmarks import accuracy_scoring as scoring
from tests.benchmarks import accuracy_series as data
from tests.benchmarks import away
from tests.benchmarks.ablation import MECHANISMS
from tests.benchmarks.accuracy_scoring import Predictor, Schedule
from tests.benchmarks.accuracy_series import HOUR, Series

SEEDS = range(100, 105)
FAULTS = ("stable", "gain ramp", "offset step", "random walk", "correlated noise", "proportional noise", "seasons")
Case = tuple[Predictor, list[Series], Schedule]


def with_bad_references(series: Series, shown_y: np.ndarray):
    """One reference in forty starts a short run of wrong ones."""
    random, y = np.random.default_rng(round(1e6 * series.x[0, 0])), shown_y.copy()
    for start in random.choice(len(y), len(y) // 40):
        y[start : start + random.integers(1, 4)] += random.choice([-1, 1]) * 10 ** random.uniform(0.8, 3)
    return scoring.adaptive(series, y)


def with_spikes(series: Series, shown_y: np.ndarray):
    x = series.x.copy()
    x[100::500, 0] *= 60
    return scoring.adaptive(replace(series, x=x), shown_y)


def cases() -> dict[str, Case]:
    def simulated(fault: str, seeds: range = SEEDS, hours: int = 4032) -> list[Series]:
        return [data.simulated(fault, seed, hours) for seed in seeds]

    found: dict[str, Case] = {}
    hourly = {name: [series.means(HOUR) for series in group] for name, group in away.public_sets().items()}
    groups = hourly | {"Delhi": data.delhi_series()} | {f"Simulated {fault}": simulated(fault) for fault in FAULTS}
    for name, group in groups.items():
        for label, schedule in (("always", scoring.always), ("windows", scoring.windows)):
            found[f"{name}, {label}"] = scoring.adaptive, group, schedule
        found[f"{name}, fourteen days"] = scoring.adaptive, group, scoring.first_fortnight
    short_runs = simulated("correlated noise", range(100, 200), hours=60)
    ten_a_second = [series.rescaled(time=0.1 / HOUR) for series in simulated("random walk")]
    return found | {
        "UCI, daily means": (scoring.adaptive, [each.daily_means() for each in data.uci_series()], scoring.windows),
        "Bad references": (with_bad_references, simulated("correlated noise"), scoring.always),
        "Bad references in short runs": (with_bad_references, short_runs, scoring.always),
        "Spikes": (with_spikes, simulated("stable"), scoring.windows),
        "Saturating in plumes": (scoring.adaptive, [*map(partial(data.plumes, "saturates"), SEEDS)], scoring.windows),
        "Lagging between plateaus": (scoring.adaptive, [*map(data.plateaus, SEEDS)], scoring.windows),
        "A week after a short, fast run": (scoring.adaptive, ten_a_second, a_week_later),
    }


def a_week_later(series: Series):
    shown = np.arange(len(series.y)) < len(series.y) // 2
    yield replace(series, time=series.time + data.WEEK * ~shown), shown, ~shown


def scores_of(every_case: dict[str, Case]) -> np.ndarray:
    """Return each case's mean log interval score, mean log RMSE and mean coverage."""
    found = []
    for predictor, group, schedule in every_case.values():
        scores = np.array([scoring.score(predictor, series, schedule) for series in group])
        found.append([*np.log(scores[:, :2]).mean(axis=0), scores[:, 2].mean()])
    return np.array(found)


def coverage_at_half() -> float:
    """The coverage of a stable sensor's 50% interval. At 95%, tails of any weight give nearly the same width."""
    series = data.simulated("stable", SEEDS[0], hours=20_000)
    estimates = scoring.estimate(scoring.MODELS["adaptive"](3, coverage=0.5), series, series.y)
    return float(np.mean((estimates.lower <= series.y) & (series.y <= estimates.upper)))


def main() -> None:
    from stream_blr.model.switches import IS_OFF

    every_case = cases()
    whole = scores_of(every_case)
    columns = "Mean score, %", "Mean RMSE, %", "Worst score, %", "In the case", "Coverage lost", "50% covers"
    scoring.print_heading("Ablation", "Without", *columns)
    scoring.print_row("Nothing", "", "", "", "", "", f"{100 * coverage_at_half():.0f}")
    for number, name in enumerate(MECHANISMS):
        IS_OFF[:] = np.arange(len(IS_OFF)) == number
        losses = scores_of(every_case) - whole
        worst = losses[:, 0].argmax()
        percentages = [f"{100 * np.expm1(loss):+.1f}" for loss in (*losses[:, :2].mean(axis=0), losses[worst, 0])]
        coverages = f"{-100 * losses[:, 2].min():.1f}", f"{100 * coverage_at_half():.0f}"
        scoring.print_row(name, *percentages, list(every_case)[worst], *coverages)


if __name__ == "__main__":
    main()
