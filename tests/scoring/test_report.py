import math
import pickle
import random
import re
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest

from stream_blr.engine.engine import Engine
from stream_blr.events.reading_decoder import ReadingDecoder
from stream_blr.events.readings import Events
from stream_blr.scoring.backtest import gather
from stream_blr.scoring.report import Recorder, render
from stream_blr.scoring.report.axes import extent, number_ticks, time_ticks
from stream_blr.scoring.report.recorder import TRACED_SENSORS
from stream_blr.scoring.report.scatter import scatter_charts
from stream_blr.scoring.report.trace import Thinned
from stream_blr.settings.schema import Settings
from tests.support.in_process import decode_all
from tests.support.product import fleet_events, json_lines, stream_blr, write_config, write_events

START = 1_772_000_000 // 3600 * 3600


class Page(HTMLParser):
    """The elements with their attributes, and the cells of each table that has an id."""

    def __init__(self, text):
        super().__init__()
        self.text, self.elements, self.tables = text, [], {}
        self._rows, self._in_cell = [], False
        self.feed(text)

    def handle_starttag(self, name, attributes):
        self.elements.append((name, dict(attributes)))
        if name == "table":
            self._rows = self.tables[dict(attributes).get("id")] = []
        elif name == "tr":
            self._rows.append([])
        elif name == "td":
            self._rows[-1].append("")
            self._in_cell = True

    def handle_endtag(self, name):
        self._in_cell &= name != "td"

    def handle_data(self, data):
        if self._in_cell:
            self._rows[-1][-1] += data

    def marks(self, kind):
        return [attributes for name, attributes in self.elements if name != "i" and attributes.get("class") == kind]


def report(folder, events, *arguments):
    path = folder / "report.html"
    done = stream_blr("replay", write_events(folder / "in.jsonl", events), "--report", path, *arguments, cwd=folder)
    return Page(path.read_text(encoding="utf-8")), done


def line_events(count, sensor="a", noise=0.3, step=3600):
    draw = random.Random(sensor)
    for number in range(count):
        x = draw.uniform(0, 10)
        yield {"sensor": sensor, "time": START + step * number, "x": x, "y": 1 + 2 * x + draw.gauss(0, noise)}


def record(events, pinned=(), batch=500):
    settings = Settings(metrics={"pinned_sensors": list(pinned)})
    engine, decoder = Engine(settings), ReadingDecoder(settings)
    recorder = Recorder(*gather(settings, engine, False, (), (), in_detail=True))
    events = list(events)
    for at in range(0, len(events), batch):
        results = engine.process(Events.of_readings(decode_all(decoder, events[at : at + batch], at).rows))
        recorder.add(results, recorder.backtest.add(results))
    recorder.finish()
    return recorder, Page(render("title", [], [recorder]))


def test_the_tables_agree_with_the_predictions_which_the_report_leaves_alone(tmp_path):
    events = [*line_events(500, "quiet", 0.1), *line_events(500, "noisy", 3), *line_events(500, "plain", 1)]
    page, done = report(tmp_path, events, "--windows", "2d/5d")
    assert done.stdout == stream_blr("replay", "in.jsonl", "--windows", "2d/5d", cwd=tmp_path).stdout
    scored = [p for p in json_lines(done.stdout) if "hidden" in p["flags"] and p["n"] >= 24]

    def coverage(predictions):
        return f"{np.mean([p['lower'] <= p['y'] <= p['upper'] for p in predictions]):.1%}"

    worst = page.tables["worst"][1:]
    assert [row[0] for row in worst] == ["noisy", "plain", "quiet"]
    for name, count, rmse, _, covered, *_ in worst:
        own = [p for p in scored if p["sensor"] == name]
        assert (int(count), covered) == (len(own), coverage(own))
        assert float(rmse) == pytest.approx(math.sqrt(np.mean([(p["mean"] - p["y"]) ** 2 for p in own])), rel=1e-3)
    old = [p for p in scored if 86400 < p["reference_age_seconds"] <= 3 * 86400]
    assert ["1 day to 3 days", str(len(old)), coverage(old)] in [row[:3] for row in page.tables["coverage"]]
    # Four stretches are hidden, and each sensor has two charts of its whole run.
    assert len(page.marks("withheld")) >= 4 * 2 * 3


def test_a_short_file_has_dense_coefficients_in_raw_units(tmp_path):
    page, _ = report(tmp_path, line_events(500))
    assert [round(float(row[1])) for row in page.tables[None][1:]] == [1, 2]
    for line in page.marks("line")[-2:]:
        assert len(set(re.findall(r"([\d.]+),", line["d"]))) > 200


def test_users_text_stays_text_and_nothing_is_fetched(tmp_path):
    name, feature = '"><script>alert(1)</script>\u202e', '"></svg><img src=x>{{ 7 * 7 }}\x1b'
    events = [event | {"x": {feature: event["x"]}} for sensor in (name, "b") for event in line_events(60, sensor)]
    page, _ = report(tmp_path, events)
    assert not {"script", "img", "link", "iframe"} & {element for element, _ in page.elements}
    assert name[:-1] + "\\u202e" in [row[0] for row in page.tables["worst"][1:]]
    descriptions = [attributes["aria-label"] for element, attributes in page.elements if element == "svg"]
    assert f"The coefficient of {feature[:-1]}\\x1b over time" in descriptions
    assert "\x1b" not in page.text and "\u202e" not in page.text
    assert all(attributes.get("href", "#")[0] == "#" and "src" not in attributes for _, attributes in page.elements)
    assert not re.search(r"url\(|@import|https?:", page.text)


def test_jinja_is_imported_only_to_write_a_report():
    script = "import sys, stream_blr.scoring.report; sys.exit('jinja2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_separate_reference_is_drawn_as_periods(tmp_path):
    hours = list(line_events(80))
    readings = [{"sensor": "a", "time": h["time"] + 600 * part, "x": h["x"]} for h in hours for part in range(6)]
    write_events(tmp_path / "ref.jsonl", [{"site": "a", "time": h["time"], "y": h["y"]} for h in hours])
    write_config(tmp_path / "config.yaml", {"reference": {"stamp": "start"}})
    page, done = report(tmp_path, readings, "--reference", "ref.jsonl")
    scored = int(re.search(r"against (\d+) references", done.stderr)[1])
    assert "Period means" in page.text and sum(int(row[1]) for row in page.tables["coverage"][1:]) == scored > 40
    assert 60 < page.marks("dots inside")[0]["d"].count("M") <= 80


@pytest.mark.parametrize("name", ["absent/report.html", ".", "in.jsonl"])
def test_a_wrong_path_fails_before_the_run(tmp_path, name):
    before = write_events(tmp_path / "in.jsonl", line_events(5)).read_bytes()
    done = stream_blr("replay", "in.jsonl", "--report", name, status=2, cwd=tmp_path)
    assert not done.stdout and "report" in done.stderr and (tmp_path / "in.jsonl").read_bytes() == before


@pytest.mark.parametrize(
    "events",
    [
        [],
        [{"x": 1}],
        [{"x": 1, "y": 2}],
        [{"x": 1, "y": 2, "time": START}] * 60,
        [{"x": n % 7, "y": 0, "time": n} for n in range(60)],
        [event | {"y": 1e60 * event["y"]} for event in line_events(60, step=86400 * 200)],
        [event | {"y": 1e9 + 1e-6 * event["y"]} for event in line_events(60, step=0.001)],
    ],
    ids=["empty", "no y", "one pair", "one moment", "flat", "huge", "tiny"],
)
def test_odd_data_gives_a_page_without_undefined_numbers(events):
    assert not re.search(r"\b(nan|inf)\b", record(events, batch=3)[1].text)


@pytest.mark.slow
def test_what_is_kept_does_not_grow_with_the_file():
    recorders = (record(line_events(count), batch=50)[0] for count in (9000, 36_000))
    short, long = (len(pickle.dumps(vars(each) | {"backtest": None})) for each in recorders)
    assert long < 1.5 * short


def test_a_large_fleet_is_ranked_whole_and_traced_in_part():
    events = [*fleet_events(8000, sensors=100), *line_events(60, "last", 9), *line_events(60, "pinned")]
    recorder, page = record(events, pinned=["pinned"])
    assert len(recorder.traces) == TRACED_SENSORS + 1 and "Sensor pinned" in page.text
    assert page.tables["worst"][1][0] == "last" and "metrics.pinned_sensors" in page.text


def test_thinning_keeps_an_even_spread():
    thinned = Thinned(10)
    for number in range(100):
        thinned.offer(number)
    assert thinned.items == list(range(0, 100, 16))


@pytest.mark.parametrize("span", [0.01, 3, 500, 86400, 40 * 86400, 400 * 86400, 9000 * 86400])
def test_ticks_lie_in_range_and_differ(span):
    limits = extent(np.array([START + 0.5, START + 0.5 + span]))
    for ticks in (time_ticks(limits, 10), number_ticks(limits, 5)):
        assert len(ticks) <= 11 and len({label for _, label in ticks}) == len(ticks)
        assert all(limits[0] - 1e-6 <= value <= limits[1] + 1e-6 for value, _ in ticks)
    assert len(time_ticks(limits, 10)) >= 3 or span < 1


def test_a_faulty_sensor_s_spikes_do_not_flatten_the_scatter():
    points = Thinned(2000)
    for number in range(1000):
        y = number / 20
        raw = 3000.0 if number % 50 == 0 else 2 * y
        points.offer((y, raw / 2, raw))
    for chart in scatter_charts(points)[:2]:
        assert 80 <= max(float(tick.label) for tick in chart.y_ticks) <= 100
