"""The accuracy tables for a reference that is rare or gone: the bench, fourteen days, stated drift, slow sensors."""

from dataclasses import replace
from functools import partial

import numpy as np

from stream_blr.model.adaptive import AdaptiveModel
from stream_blr.model.contract import Drift, Estimates, Flag, Model
from tests.benchmarks import accuracy_scoring as scoring
from tests.benchmarks import accuracy_series as data
from tests.benchmarks.accuracy_series import DAY, Series
from tests.benchmarks.bench_checks import CHANGES, PROBES, VARIANTS, Bench

DATA_SHEET = Drift(every=365 * DAY, offset=0.5, gain=0.1)


def _adaptive(series: Series, drift: Drift | None = None) -> Model:
    return AdaptiveModel(series.x.shape[1] + 1, intercept=True, coverage=scoring.COVERAGE, drift=drift)


def _is_covered(estimates: Estimates, y: np.ndarray) -> np.ndarray:
    return (estimates.lower <= y) & (y <= estimates.upper)


def bench_results(bench: Bench, seeds: range) -> tuple[float, float]:
    """After the last session: the share of runs within 5 times the noise at every probe, and the probes' coverage."""
    followed, covered, probes = [], [], slice(-len(PROBES), None)
    for seed in seeds:
        design, truth, time, shown = bench.history(seed)
        series = Series("bench", time, design[:, 1:], truth)
        estimates = scoring.estimate(_adaptive(series), series, shown)
        followed.append(abs(estimates.mean - truth)[probes].max() < 5 * bench.noise * bench.span)
        covered.append(_is_covered(estimates, truth)[probes])
    return float(np.mean(followed)), float(np.mean(covered))


def fortnight_results(series: Series) -> tuple[float, float, float, float]:
    """Coverage without `unverified`, with it, and with it in the worst run; and the share flagged `stuck`."""
    verified, beyond, stuck = [], [], []
    for run, shown, scored in scoring.first_fortnight(series):
        estimates = scoring.estimate(_adaptive(run), run, np.where(shown, run.y, np.nan))
        covered, unverified = _is_covered(estimates, run.y), estimates.flags & Flag.UNVERIFIED > 0
        verified.append(covered[scored & ~unverified])
        beyond.append(covered[scored & unverified])
        stuck.append(estimates.flags & Flag.STUCK > 0)
    pooled = [float(np.concatenate(parts).mean()) for parts in (verified, beyond, stuck)]
    return pooled[0], pooled[1], min(part.mean() for part in beyond if len(part)), pooled[2]


def coverage_under_drift(new_model, sensors: int) -> float:
    """Stable for fourteen days beside the reference. Then each sensor drifts for a year, as the data sheet says."""
    random, stable = np.random.default_rng(0), data.simulated("stable", hours=14 * 24 + 365)
    days_alone = np.maximum(np.arange(len(stable.y)) - (14 * 24 - 1), 0)
    series = replace(stable, time=stable.time + 23 * data.HOUR * days_alone)
    model, covered = new_model(series), []
    for offset, gain in random.normal(size=(sensors, 2)) * DATA_SHEET[1:]:
        y = series.y + (offset + gain * series.y) * days_alone * DAY / DATA_SHEET.every
        estimates = scoring.estimate(model, series, np.where(days_alone > 0, np.nan, y))
        covered.append(_is_covered(estimates, y)[days_alone > 0])
    return float(np.mean(covered))


def ratios_between_windows(group: list[Series]) -> np.ndarray:
    rmse = [
        [scoring.score(kind, one, scoring.windows).rmse for one in group] for kind in (scoring.adaptive, scoring.static)
    ]
    return np.divide(*rmse)


def print_simulations() -> None:
    scoring.print_heading("The bench", "Sessions", *CHANGES)
    for name, variant in VARIANTS.items():
        results = [bench_results(Bench(**variant, **change), range(100, 200)) for change in CHANGES.values()]
        print(f"| {name} | {' | '.join(f'{100 * near:.0f} ({100 * held:.0f})' for near, held in results)} |")

    scoring.print_heading("Drift after the reference has left", "`model.drift`", "Coverage, %")
    for label, drift in (("Unset", None), ("As drawn from", DATA_SHEET)):
        print(f"| {label} | {100 * coverage_under_drift(partial(_adaptive, drift=drift), 1000):.1f} |")

    scoring.print_heading("Slow and saturating sensors", "Sensor", "RMSE", "Worst", "Series above 1.15")
    makers = {fault.capitalize(): partial(data.plumes, fault) for fault in ("lags", "saturates", "lags and saturates")}
    for name, make in (makers | {"Lags, between plateaus": data.plateaus}).items():
        ratios = ratios_between_windows([make(seed) for seed in range(100, 120)])
        print(f"| {name} | {np.exp(np.log(ratios).mean()):.2f} | {ratios.max():.2f} | {sum(ratios > 1.15)} of 20 |")


def print_public_data() -> None:
    scoring.print_heading(
        "Fourteen days", "Series", "Without `unverified`, %", "With it, %", "Its worst run, %", "`stuck`, %"
    )
    for series in data.main_series():
        print(f"| {series.name} | {' | '.join(f'{100 * share:.1f}' for share in fortnight_results(series))} |")
