"""The accuracy tables for hindsight, against the live estimate."""

import numpy as np

from stream_blr.model.contract import Estimates, Model
from stream_blr.model.hindsight import SecondRun
from tests.benchmarks import accuracy_scoring as scoring
from tests.benchmarks import accuracy_series as data
from tests.benchmarks.accuracy_scoring import Schedule
from tests.benchmarks.accuracy_series import Series


def both_estimates(model: Model, series: Series, shown_y: np.ndarray) -> tuple[Estimates, Estimates]:
    """The live estimates, and those of hindsight."""
    size, live = len(shown_y), scoring.estimate(model, series, shown_y)
    design, neither = np.column_stack([np.ones(size), series.x]), np.zeros(size, bool)
    run = SecondRun(model, model.initial_state()[np.newaxis], np.zeros(size, np.int64), series.time, neither, neither)
    later = Estimates._make(column.copy() for column in live)
    for steps in run.blocks(period_seconds=0):
        own = Estimates._make(column[steps] for column in live)
        better, _ = run.improve(steps, design[steps], shown_y[steps], np.zeros(len(steps)), own, None)
        for column, values in zip(later, better, strict=True):
            column[steps] = values
    return live, later


def compare_with_live(kind: str, group: list[Series], schedule: Schedule) -> scoring.Comparison:
    """Geometric means of the ratios to the live estimate, and each series' coverage. The rows scored are the same."""
    scores = []
    for series in group:
        model, tables = scoring.MODELS[kind](series.x.shape[1] + 1), []
        for run, shown, scored in schedule(series):
            found = both_estimates(model, run, np.where(shown, run.y, np.nan))
            chosen = scored & (found[0].pairs >= scoring.UNSCORED_PAIRS)
            tables.append(np.array([scoring.table_of(run.y, estimates)[:, chosen] for estimates in found]))
        scores.append([scoring.score_table(table) for table in np.concatenate(tables, axis=2)])
    live, later = np.swapaxes(scores, 0, 1)
    interval_score, rmse = np.exp(np.log(later[:, :2] / live[:, :2]).mean(axis=0))
    coverages = {series.name: float(covered) for series, covered in zip(group, later[:, 2], strict=True)}
    return scoring.Comparison(float(interval_score), float(rmse), coverages)


def _print_row(label: str, kind: str, group: list[Series], schedule: Schedule) -> None:
    result = compare_with_live(kind, group, schedule)
    shares = 100 * np.array([*result.coverages.values()])
    figures = f"{result.interval_score:.3f}", f"{result.rmse:.3f}", f"{shares.mean():.1f}", f"{shares.min():.1f}"
    scoring.print_row(label, *figures)


def print_public_data() -> None:
    scoring.print_heading("Hindsight", "Case", "Interval score", "RMSE", "Mean coverage, %", "Lowest, %")
    main = data.main_series()
    _print_row("Windows", "adaptive", main, scoring.windows)
    _print_row("The first and last 14 days", "adaptive", main, scoring.both_fortnights)
    _print_row("Windows, the first run alone", "adaptive", main, scoring.first_run(scoring.windows))
    _print_row("14 days, the first run alone", "adaptive", main, scoring.first_run(scoring.both_fortnights))
    _print_row("Always", "adaptive", main, scoring.always)
    _print_row("Exact, windows", "exact", main, scoring.windows)
    _print_row("Held out, windows", "adaptive", data.epa_series() + data.other_series(), scoring.windows)
    for fault in ("stable", "gain ramp", "offset step", "random walk", "seasons"):
        group = [data.simulated(fault, seed) for seed in range(100, 105)]
        group = [Series(str(number), one.time, one.x, one.y) for number, one in enumerate(group)]
        _print_row(f"{fault.capitalize()}, windows", "adaptive", group, scoring.windows)
        _print_row(f"{fault.capitalize()}, the first and last 14 days", "adaptive", group, scoring.both_fortnights)
