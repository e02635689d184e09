"""Turns what was recorded of a run into the report.

This module chooses and orders what the page shows, and hands it to `templates/page.html` as plain data. The page
stays small for any number of sensors: its tables are cut short, and only a few sensors get charts.
"""

import heapq
import math
from typing import NamedTuple

from stream_blr.scoring.backtest import Backtest
from stream_blr.scoring.judging import Judgement
from stream_blr.scoring.period_means import Agreement
from stream_blr.scoring.report.recorder import AGE_LIMITS, TRACED_SENSORS, Recorder
from stream_blr.scoring.report.rendering import fill_template
from stream_blr.scoring.report.scatter import Scatter, scatter_charts
from stream_blr.scoring.report.sensor_section import SensorSection, sensor_section
from stream_blr.scoring.report.trace import CHARTED_COEFFICIENTS
from stream_blr.scoring.scores import SCORED_AFTER_PAIRS, Score
from stream_blr.scoring.targets import DISCLAIMER, Targets
from stream_blr.scoring.verdict import Verdict
from stream_blr.scoring.verdict_words import NO_VERDICT, Words, in_words

_LISTED_SENSORS = 20  # in the table of the worst
_CHARTED_SENSORS = 6  # besides the pinned ones
_MOST_ROWS = 200  # in the tables of targets and of agreement
_FEW_REFERENCES = 30  # A coverage from fewer is drawn pale.


class AgeRow(NamedTuple):
    """The score of the predictions whose last reference was of a certain age. A limit is None at an open end."""

    over: str | None
    up_to: str | None
    score: Score


class SensorRow(NamedTuple):
    name: str
    anchor: str | None  # the id of its own section, if it has one
    score: Score


class ChannelSection(NamedTuple):
    """All that the page shows of one channel."""

    name: str | None
    unit: str | None
    warnings: list[str]
    verdict: Verdict | None
    verdict_words: Words | None
    unscored: dict[str, list[str]]  # by reason
    field_errors: dict[str, float]  # each sensor's RMSE in the verdict
    total: Score
    only_hidden: bool
    stated_coverage: float
    raw_name: str | None
    knows_raw: bool
    scatter: Scatter | None  # None if nothing was scored
    targets: Targets | None
    judgement: Judgement
    by_age: list[AgeRow]
    agreement: list[Agreement]
    agreement_period: str | None
    sensor_count: int
    scored_sensor_count: int
    worst_sensors: list[SensorRow]
    charted_sensors: list[SensorSection]


def render(title: str, facts: list[str], recorders: list[Recorder], is_hindsight: bool = False) -> str:
    """Return the report as HTML. `facts` are listed under the title, and each recorder gives one channel's part."""
    return fill_template(
        "page.html",
        title=title,
        facts=facts,
        channels=[_channel_section(recorder) for recorder in recorders],
        is_hindsight=is_hindsight,
        CHARTED_COEFFICIENTS=CHARTED_COEFFICIENTS,
        DISCLAIMER=DISCLAIMER,
        FEW_REFERENCES=_FEW_REFERENCES,
        MOST_ROWS=_MOST_ROWS,
        NO_VERDICT=NO_VERDICT,
        SCORED_AFTER_PAIRS=SCORED_AFTER_PAIRS,
        TRACED_SENSORS=TRACED_SENSORS,
    )


def _channel_section(recorder: Recorder) -> ChannelSection:
    backtest = recorder.backtest
    scorer, snapshot, verdict = backtest.scorer, backtest.snapshot, backtest.verdict
    # Anchors are numbered, so that no sensor's name ends up in an id or a link.
    prefix = f"{backtest.channel}-" if backtest.channel else ""
    anchors = {name: f"{prefix}sensor-{number}" for number, name in enumerate(_sensors_to_chart(recorder), 1)}
    return ChannelSection(
        name=backtest.channel,
        unit=backtest.unit,
        warnings=backtest.warnings,
        verdict=verdict,
        verdict_words=in_words(verdict, backtest.unit) if verdict else None,
        unscored=scorer.unscored(),
        field_errors=dict(zip(verdict.sensors, verdict.sensor_rmse["calibrated"], strict=True)) if verdict else {},
        total=scorer.total,
        only_hidden=scorer.only_hidden,
        stated_coverage=scorer.stated_coverage,
        raw_name=scorer.raw_name,
        knows_raw=scorer.knows_raw,
        scatter=scatter_charts(recorder.scatter) if scorer.total.size else None,
        targets=backtest.targets,
        judgement=backtest.judgement,
        by_age=_age_rows(recorder),
        agreement=backtest.agreement,
        agreement_period=backtest.period_means.calendar.name if backtest.period_means else None,
        sensor_count=snapshot.sensor_count,
        scored_sensor_count=len(scorer.by_sensor),
        worst_sensors=_worst_sensors(backtest, anchors),
        charted_sensors=[
            sensor_section(name, anchor, recorder.traces[name], snapshot) for name, anchor in anchors.items()
        ],
    )


def _age_rows(recorder: Recorder) -> list[AgeRow]:
    """Return a row for each range of ages in which something was scored, the youngest first."""
    limits = [None, *AGE_LIMITS, None]
    return [AgeRow(limits[place], limits[place + 1], score) for place, score in sorted(recorder.by_age.items())]


def _worst_sensors(backtest: Backtest, anchors: dict[str, str]) -> list[SensorRow]:
    """Return the sensors with the highest RMSE, the worst first."""
    scores = backtest.scorer.by_sensor
    worst = heapq.nlargest(_LISTED_SENSORS, scores, key=lambda name: scores[name].rmse)
    return [SensorRow(name, anchors.get(name), scores[name]) for name in worst]


def _sensors_to_chart(recorder: Recorder) -> list[str]:
    """Return the pinned sensors, and then the worst of the others that were traced."""
    scores = recorder.backtest.scorer.by_sensor

    def rmse(name: str) -> float:
        return scores[name].rmse if name in scores else -math.inf

    pinned = sorted(recorder.pinned & recorder.traces.keys())
    others = [name for name in recorder.traces if name not in recorder.pinned]
    return pinned + heapq.nlargest(_CHARTED_SENSORS, others, key=rmse)
