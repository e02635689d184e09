"""The scores as `replay --scores` writes them and `Calibrator.scores` returns them.

Users' programs read these names, so they do not change. The result holds only what JSON can: a figure that does not
exist is None. With channels, each row says which channel and unit it is of.
"""

from operator import itemgetter
from typing import Any

import msgspec

from stream_blr.formats.times import to_iso
from stream_blr.scoring.backtest import Backtest
from stream_blr.scoring.period_means import Agreement
from stream_blr.scoring.scores import Score
from stream_blr.scoring.targets import DISCLAIMER, Comparison
from stream_blr.scoring.verdict import Verdict
from stream_blr.scoring.verdict_words import in_words

_Row = dict[str, Any]
_LISTS = ("sensors", "pooled", "agreement", "targets", "unjudged", "warnings", "verdict", "unscored")


def as_scores(backtests: list[Backtest]) -> dict[str, Any]:
    """Return the scores of all channels as plain lists and dicts. Call it at the end of the run."""
    scores: dict[str, Any] = {name: [] for name in _LISTS}
    for backtest in backtests:
        _add_channel(scores, backtest)
    if any(backtest.targets for backtest in backtests):
        scores["note"] = DISCLAIMER
    # The trip through JSON turns NaN and infinity into None.
    plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(scores))
    return plain


def _add_channel(scores: dict[str, Any], backtest: Backtest) -> None:
    """Add one channel's rows to each of the lists."""
    scorer = backtest.scorer
    labels: _Row = {"channel": backtest.channel, "unit": backtest.unit} if backtest.channel else {}
    for sensor, score in sorted(scorer.by_sensor.items()):
        scores["sensors"].append({"sensor": sensor, **labels, **_figures(score)})
    if scorer.total.size:
        scores["pooled"].append({**labels, "raw": scorer.raw_name, **_figures(scorer.total)})
    if backtest.verdict:
        scores["verdict"].append(labels | _verdict_row(backtest.verdict, backtest.unit))
    for reason, sensors in scorer.unscored().items():
        scores["unscored"] += [{"sensor": sensor, **labels, "reason": reason} for sensor in sensors]

    # The remaining figures are of period means.
    if backtest.period_means:
        labels["period"] = backtest.period_means.calendar.name
    scores["agreement"] += [_agreement_row(row) | labels for row in backtest.agreement]
    scores["targets"] += [_comparison_row(row) | labels for row in backtest.judgement.comparisons]
    scores["unjudged"] += [row._asdict() | labels for row in backtest.judgement.unjudged]
    scores["warnings"] += backtest.warnings


def _figures(score: Score) -> _Row:
    return {
        "count": int(score.size),
        **score.calibrated._asdict(),
        "coverage": score.coverage,
        "interval_score": score.interval_score,
        **{f"raw_{name}": value for name, value in score.raw._asdict().items()},
    }


def _verdict_row(verdict: Verdict, unit: str | None) -> _Row:
    sensors = [
        {"sensor": sensor, "count": count} | {f"{name}_rmse": each[place] for name, each in verdict.sensor_rmse.items()}
        for place, (sensor, count) in enumerate(zip(verdict.sensors, verdict.sensor_references, strict=True))
    ]
    return {
        **in_words(verdict, unit)._asdict(),
        "method": verdict.method,
        "count": verdict.references,
        "scores": {
            name: fit._asdict() | {"median_rmse": verdict.median_rmse(name)} for name, fit in verdict.fits.items()
        },
        "against": {name: contest._asdict() for name, contest in verdict.against.items()},
        "sensors": sorted(sensors, key=itemgetter("sensor")),
        "left_out": verdict.left_out,
        "suspects": [each._asdict() | {"time": to_iso(each.time)} for each in verdict.suspects],
        "without_suspects": _verdict_row(verdict.without_suspects, unit) if verdict.without_suspects else None,
    }


def _agreement_row(row: Agreement) -> _Row:
    return {
        "site": row.site,
        "units": row.units,
        "periods": len(row.starts),
        "calibrated": row.calibrated._asdict(),
        "raw": row.raw._asdict(),
    }


def _comparison_row(row: Comparison) -> _Row:
    return row._asdict() | {"calibrated": row.calibrated._asdict(), "raw": row.raw._asdict()}
