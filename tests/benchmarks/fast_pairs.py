"""The accuracy tables for pairs that come faster than hourly: do they teach as much as their hourly means?"""

from dataclasses import replace

import numpy as np

from tests.benchmarks import accuracy_scoring as scoring
from tests.benchmarks import accuracy_series as data
from tests.benchmarks.accuracy_scoring import Predictor, Schedule
from tests.benchmarks.accuracy_series import HOUR, Series

OCTOBER_2019 = np.datetime64("2019-10-01", "s").astype(float)
PAPERS_ERRORS = (12.73, 12.88)  # of least squares on Delhi's NO2 and O3, from Sahu and colleagues
LEAST_HOURS = 48


def from_hourly_means(series: Series, shown_y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Teach the adaptive model the hourly means of the pairs that are shown, and have it predict every row."""
    means = series.rows(~np.isnan(shown_y)).means(HOUR)
    time = np.append(series.time, means.time + HOUR - 1e-3)
    order = np.argsort(time, kind="stable")
    y = np.append(np.full(len(shown_y), np.nan), means.y)[order]
    both = replace(series, time=time[order], x=np.vstack([series.x, means.x])[order], y=y)
    return tuple(column[order < len(shown_y)] for column in scoring.adaptive(both, y))


def after_two_days(schedule: Schedule) -> Schedule:
    """Score only rows that follow two days of pairs, so that each way of learning has an estimate."""

    def runs(series: Series):
        for run, shown, scored in schedule(series):
            hours_shown = np.cumsum(shown & (np.diff(run.time // HOUR, prepend=0) > 0))
            yield run, shown, scored & (hours_shown >= LEAST_HOURS)

    return runs


def rmse_over_hourly(group: list[Series], schedule: Schedule) -> float:
    """The RMSE away from the reference, over that of learning from hourly means. A geometric mean over the series."""
    errors = [
        [scoring.score(predictor, series, after_two_days(schedule)).rmse for series in group]
        for predictor in (scoring.adaptive, from_hourly_means)
    ]
    return float(np.exp(np.log(np.divide(*errors)).mean()))


def october_error(predictor: Predictor, series: Series) -> float:
    """The mean absolute error in October, after learning from the summer."""
    is_summer = series.time < OCTOBER_2019
    mean = predictor(series, np.where(is_summer, series.y, np.nan))[0]
    return float(np.abs(mean - series.y)[~is_summer].mean())


def simulated_group() -> list[Series]:
    return [data.fast_pairs(drift, seed) for drift in ("none", "random walk", "gain ramp") for seed in (100, 101)]


def print_public_data() -> None:
    scoring.print_heading("Fast pairs, over hourly means", "Set", "Windows", "Fourteen days")
    groups = {
        "Empa NO": data.empa_series("NO"),
        "Empa NO2": data.empa_series("NO2"),
        "Delhi": data.delhi_series(),
        "Simulated": simulated_group(),
    }
    for name, group in groups.items():
        ratios = (rmse_over_hourly(group, schedule) for schedule in (scoring.windows, scoring.first_fortnight))
        scoring.print_row(name, *(f"{ratio:.3f}" for ratio in ratios))

    scoring.print_heading("Delhi in October", "Gas", "Adaptive", "From later starts", "Exact", "The paper")
    for series, papers_error in zip(data.delhi_series(), PAPERS_ERRORS, strict=True):
        hours = (series.time - series.time[0]) / HOUR
        later = [october_error(scoring.adaptive, series.rows(hours >= start)) for start in range(6, 49, 6)]
        errors = [f"{october_error(predictor, series):.2f}" for predictor in (scoring.adaptive, scoring.static)]
        spread = f"{min(later):.1f} to {max(later):.1f}"
        scoring.print_row(series.name.split()[1], errors[0], spread, errors[1], str(papers_error))
