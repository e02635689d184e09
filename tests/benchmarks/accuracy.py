"""Print the accuracy tables of docs/accuracy.md: `python -m tests.benchmarks.accuracy`. Needs River."""

from collections.abc import Iterator
from dataclasses import replace
from statistics import NormalDist

import numpy as np

from tests import public_data
from tests.benchmarks import accuracy_scoring as scoring
from tests.benchmarks import accuracy_series as data
from tests.benchmarks import (
    away,
    fast_pairs,
    fleets,
    looking_back,
    networks,
    period_coverage,
    rare_references,
    reliability,
)
from tests.benchmarks.accuracy_scoring import Predictor, Schedule, always, windows
from tests.benchmarks.accuracy_series import Series

Row = tuple[str, Predictor, list[Series], Schedule]
OTHER_FAULTS = ("random walk", "correlated noise", "heavy tails", "proportional noise", "curvature", "seasons")


def river(smoothing: float | None) -> Predictor:
    from river.linear_model import BayesianLinearRegression

    def predict(series: Series, shown_y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        model = BayesianLinearRegression(smoothing=smoothing)
        mean, std = np.empty((2, len(shown_y)))
        for i, (x, y) in enumerate(zip(series.x.tolist(), shown_y.tolist(), strict=True)):
            features = dict(enumerate([1.0, *x]))
            distribution = model.predict_dist_one(features)
            mean[i], std[i] = distribution.mu, distribution.sigma
            if not np.isnan(y):
                model.learn_one(features, y)
        reach = NormalDist().inv_cdf((1 + scoring.COVERAGE) / 2) * std
        return mean, mean - reach, mean + reach

    return predict


def _both_ways(label: str, group: list[Series], predictor: Predictor = scoring.adaptive) -> Iterator[Row]:
    yield f"{label}, always", predictor, group, always
    yield f"{label}, windows", predictor, group, windows


def models() -> Iterator[Row]:
    predictors = {
        "Adaptive": scoring.adaptive,
        "Exact": scoring.static,
        "Exact with forgetting 0.9": scoring.exact(forgetting=0.9),
        "River": river(smoothing=None),
        "River with smoothing 0.99": river(smoothing=0.99),
    }
    for name, predictor in predictors.items():
        yield from _both_ways(name, data.main_series(), predictor)


def units_and_schedules() -> Iterator[Row]:
    main = data.main_series()
    rescalings = {
        "10 Hz": {"time": 0.1 / data.HOUR},
        "Daily": {"time": 24.0},
        "x × 1e6 and y × 1e-6": {"x": 1e6, "y": 1e-6},
        "x × 1e-6 and y × 1e6": {"x": 1e-6, "y": 1e6},
    }
    for name, factors in rescalings.items():
        yield from _both_ways(name, [series.rescaled(**factors) for series in main])
    yield "Dense, then spot checks", scoring.adaptive, main, scoring.spot_checks
    yield "Fourteen days, then nothing", scoring.adaptive, main, scoring.first_fortnight


def simulations() -> Iterator[Row]:
    for fault in ("stable", "gain ramp", "offset step", *OTHER_FAULTS):
        group = [replace(data.simulated(fault, seed), name=str(seed)) for seed in range(100, 105)]
        yield from _both_ways(fault.capitalize(), group)


def held_out() -> Iterator[Row]:
    main = data.main_series()
    yield from _both_ways("EPA", data.epa_series())
    yield from _both_ways("Other pollutants and units", data.other_series())
    yield from _both_ways("One feature", data.one_feature_series())
    yield from _both_ways("Daily means", [series.daily_means() for series in main])
    yield "Three days shown, eleven hidden", scoring.adaptive, main, scoring.short_histories


def further_sets() -> Iterator[Row]:
    yield from _both_ways("Antwerp", data.antwerp_series())
    yield from _both_ways("Kampala", data.kampala_series())
    for gas in ("NO", "NO2"):
        yield from _both_ways(f"Empa {gas}", data.empa_series(gas))
    yield from _both_ways("Delhi", data.delhi_series())
    yield "St. Louis River, always", scoring.adaptive, data.sediment_series(), always


def print_table(title: str, rows: Iterator[Row], top: float = 1.0) -> None:
    print(f"\n## {title}\n\n| Case | Interval score | RMSE | Coverage of each series, % |\n|---|---|---|---|")
    for label, predictor, group, schedule in rows:
        result = scoring.compare(predictor, group, schedule, top)
        coverages = " ".join(f"{100 * covered:.1f}" for covered in result.coverages.values())
        print(f"| {label} | {result.interval_score:.3f} | {result.rmse:.3f} | {coverages} |", flush=True)


def main() -> None:
    print_table("Simulations", simulations())
    rare_references.print_simulations()
    fleets.print_simulations()
    networks.print_simulations()
    if not public_data.data_folder().is_dir():
        raise SystemExit(f"The other tables need the public data in {public_data.data_folder()}.")
    print_table("UCI and Denver", models())
    print_table("Other units and schedules", units_and_schedules())
    print_table("Held out", held_out())
    print_table("Further sets", further_sets())
    print_table("Highest 5% of predictions", _both_ways("Peaks", data.main_series()), top=0.05)
    for tables in (rare_references, away, fast_pairs, fleets, networks, looking_back, period_coverage, reliability):
        tables.print_public_data()


if __name__ == "__main__":
    main()
