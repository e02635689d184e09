"""The page: scores, coverage, the worst sensors, and a section for each of a few."""

import heapq
import math
from collections.abc import Iterator
from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

from stream_blr.backtest.report.html import Content, note, table, tag
from stream_blr.backtest.report.recorder import AGES, TRACED_SENSORS, Recorder
from stream_blr.backtest.report.sensor_page import sensor_section
from stream_blr.backtest.scores import SCORED_AFTER_PAIRS, Score, Scorer
from stream_blr.engine.engine import Engine

_LISTED_SENSORS, _CHARTED_SENSORS = 20, 6
_FEW_REFERENCES = 30
_NO_NETWORK = "default-src 'none'; style-src 'unsafe-inline'"


def _tiles(scorer: Scorer) -> Element:
    score = scorer.total
    figures = {
        f"{'hidden ' * scorer.only_hidden}references": f"{score.size:,.0f}",
        "RMSE": f"{score.rmse:.4g}",
        "bias": f"{score.bias:+.3g}",
        f"coverage, stated {100 * scorer.stated_coverage:g}%": f"{score.coverage:.1%}",
        "interval score": f"{score.interval_score:.4g}",
    }
    return tag("dl", *(tag("div", tag("dt", name), tag("dd", value)) for name, value in figures.items()))


def _coverage_bar(score: Score, stated: float) -> Element:
    kind = "actual few" if score.size < _FEW_REFERENCES else "actual"
    actual = tag("span", class_=kind, style=f"width:{score.coverage:.1%}")
    return tag("div", actual, tag("span", class_="stated", style=f"left:{stated:.1%}"), class_="bar")


def _coverage(recorder: Recorder, stated: float) -> Iterator[Element]:
    yield tag("h2", "Stated against actual coverage")
    yield note(
        f"The share of references inside their {100 * stated:g}% interval, by how long the sensor had been without "
        f"one. The mark is the stated share, and a pale bar rests on fewer than {_FEW_REFERENCES} references. "
        "Errors come in runs, so a row is less certain than its count suggests."
    )
    limits = list(AGES)
    labels = [f"up to {limits[0]}", *map("{} to {}".format, limits, limits[1:]), f"over {limits[-1]}"]
    rows: list[list[Content]] = [
        [
            labels[place],
            f"{score.size:,.0f}",
            f"{score.coverage:.1%}",
            _coverage_bar(score, stated),
            f"{score.below / score.size:.1%}",
            f"{score.above / score.size:.1%}",
            f"{score.width / score.size:.4g}",
            f"{score.rmse:.4g}",
        ]
        for place, score in sorted(recorder.by_age.items())
    ]
    headings = ("last reference", "references", "coverage", "", "below", "above", "mean width", "RMSE")
    yield table(headings, rows, id="coverage")


def _worst_sensors(recorder: Recorder, anchors: dict[str, str], stated: float) -> Iterator[Element]:
    yield tag("h2", "The worst sensors")
    worst = heapq.nlargest(_LISTED_SENSORS, recorder.by_sensor.items(), key=lambda entry: entry[1].rmse)
    yield note(f"The {len(worst)} with the highest RMSE, of {len(recorder.by_sensor):,} scored.")
    rows: list[list[Content]] = [
        [
            tag("a", name, href=f"#{anchors[name]}") if name in anchors else name,
            f"{score.size:,.0f}",
            f"{score.rmse:.4g}",
            f"{score.bias:+.3g}",
            f"{score.coverage:.1%}",
            _coverage_bar(score, stated),
            f"{score.width / score.size:.4g}",
        ]
        for name, score in worst
    ]
    yield table(("sensor", "references", "RMSE", "bias", "coverage", "", "mean width"), rows, id="worst")


def _charted(recorder: Recorder) -> list[str]:
    def rmse(name: str) -> float:
        return recorder.by_sensor[name].rmse if name in recorder.by_sensor else -math.inf

    others = (name for name in recorder.traces if name not in recorder.pinned)
    return sorted(recorder.pinned & recorder.traces.keys()) + heapq.nlargest(_CHARTED_SENSORS, others, key=rmse)


def _body(recorder: Recorder, engine: Engine, scorer: Scorer) -> Iterator[Element]:
    anchors = {name: f"sensor-{number}" for number, name in enumerate(_charted(recorder), 1)}
    if scorer.total.size:
        yield _tiles(scorer)
        yield note(
            f"Each prediction was made before its reference was learned. Scoring starts after a sensor's first "
            f"{SCORED_AFTER_PAIRS} pairs. Bias is prediction minus reference. The interval score is the width plus a "
            "penalty for misses, and lower is better."
        )
        yield from _coverage(recorder, scorer.stated_coverage)
    if len(recorder.by_sensor) > 1:
        yield from _worst_sensors(recorder, anchors, scorer.stated_coverage)
    if len(engine.fleet.sensors) > len(anchors):
        among = f" of the first {TRACED_SENSORS} in the file" if len(engine.fleet.sensors) > TRACED_SENSORS else ""
        yield note(f"Charts follow for the worst{among}. To chart any other, name it in metrics.pinned_sensors.")
    for name, anchor in anchors.items():
        sensor = engine.fleet.sensors.get(name)
        yield sensor_section(name, anchor, recorder.traces[name], sensor, scorer.stated_coverage)


def render(title: str, facts: list[str], recorder: Recorder, engine: Engine, scorer: Scorer) -> str:
    style = Element("style")
    style.text = files(__package__).joinpath("style.css").read_text(encoding="utf-8")
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_NO_NETWORK),
        Element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        style,
    )
    header = tag("header", tag("h1", title), tag("ul", *(tag("li", fact) for fact in facts)))
    page = tag("html", head, tag("body", header, *_body(recorder, engine, scorer)), lang="en")
    return f"<!doctype html>\n{tostring(page, encoding='unicode', method='html')}\n"
