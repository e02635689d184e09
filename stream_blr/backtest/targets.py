"""The US EPA's performance targets, from its 2021 testing protocols for PM2.5 and ozone sensors."""

from typing import NamedTuple

from stream_blr.backtest.averages import Agreement, Spread
from stream_blr.backtest.scores import Fit, Score


class Targets(NamedTuple):
    title: str
    unit: str
    period: str
    slope: float  # the most by which it may differ from 1
    r2: float
    rmse: float
    nrmse: float | None  # which may be met in place of the RMSE
    intercept: float = 5
    std: float = 5
    cv: float = 0.3  # which may be met in place of the standard deviation


TARGETS = {
    "epa-pm2.5": Targets("US EPA, PM2.5", "µg/m³", "1d", slope=0.35, r2=0.7, rmse=7, nrmse=0.3),
    "epa-o3": Targets("US EPA, ozone", "ppb", "1h", slope=0.2, r2=0.8, rmse=5, nrmse=None),
}
DISCLAIMER = (
    "This compares a backtest with published targets. It is not a certification, and not the protocol's test. "
    "Only with --windows does it show how a sensor does away from its reference."
)


class Verdict(NamedTuple):
    value: float
    passes: bool


class Comparison(NamedTuple):
    subject: str  # a sensor, or for agreement a site
    metric: str
    target: str
    periods: int
    calibrated: Verdict
    raw: Verdict


def compare(targets: Targets, scores: dict[str, Score], agreements: list[Agreement]) -> list[Comparison]:
    def judge_fit(fit: Fit, level: float) -> list[Verdict]:
        is_close = fit.rmse <= max(targets.rmse, (targets.nrmse or 0) * level)
        slope = Verdict(fit.slope, abs(fit.slope - 1) <= targets.slope)
        intercept = Verdict(fit.intercept, abs(fit.intercept) <= targets.intercept)
        return [slope, intercept, Verdict(fit.r2, fit.r2 >= targets.r2), Verdict(fit.rmse, is_close)]

    def judge_spread(spread: Spread) -> Verdict:
        return Verdict(spread.std, spread.std <= targets.std or spread.cv <= targets.cv)

    wanted = {
        "slope": f"{1 - targets.slope:g} to {1 + targets.slope:g}",
        "intercept": f"±{targets.intercept:g}",
        "r2": f"≥ {targets.r2:.2f}",
        "rmse": f"≤ {targets.rmse:g}" + (f", or {targets.nrmse:.0%} of the mean" if targets.nrmse else ""),
    }
    rows = []
    for sensor, score in scores.items():
        verdicts = (judge_fit(fit, score.mean_y) for fit in (score.calibrated, score.raw))
        for (metric, target), *both in zip(wanted.items(), *verdicts, strict=True):
            rows.append(Comparison(sensor, metric, target, int(score.size), *both))
    target = f"≤ {targets.std:g}, or {targets.cv:.0%} of the mean"
    for each in agreements:
        rows.append(Comparison(each.site, "std", target, each.periods, *map(judge_spread, (each.calibrated, each.raw))))
    return rows
