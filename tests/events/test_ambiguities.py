"""Input that would be misread for want of a setting is noticed in every source, and other input is left alone."""

import json
import logging
from collections import Counter
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from stream_blr.admin.check.sampling import sample_file
from stream_blr.api.calibrator import Calibrator
from stream_blr.errors import UsageError
from stream_blr.events.ambiguities.ambiguity import KINDS
from stream_blr.events.ambiguities.finder import AmbiguityFinder
from stream_blr.events.decoder import Origin
from stream_blr.events.reading_decoder import ReadingDecoder
from stream_blr.observe.input_warnings import StopOrWarn
from stream_blr.observe.metrics import build_registry
from stream_blr.observe.status import Status
from stream_blr.replay.job import ReplayJob
from stream_blr.replay.run import Listeners
from stream_blr.settings.loading import settings_from
from stream_blr.settings.schema import Settings
from stream_blr.transport.local.row_file import RowFile
from tests.support.product import stream_blr, write_config

START = datetime(2026, 3, 1, tzinfo=UTC)
HOURS = [START + timedelta(hours=hour) for hour in range(48)]
EPOCHS = [hour.timestamp() for hour in HOURS]
TWO = ["a", "b"] * 24


def spelt(pattern, kind=str, shift=0):
    return [kind((hour + timedelta(hours=shift)).strftime(pattern)) for hour in HOURS]


ISO, LOCAL, DAYS = spelt("%Y-%m-%dT%H:%M:%SZ"), spelt("%Y-%m-%d %H:%M", shift=1), spelt("%Y-%m-%d")
X = [10.0 + 3 * (row % 7) for row in range(48)]


def with_one(marker, offset=0):
    return [marker if row == 20 else value + offset for row, value in enumerate(X)]


@pytest.fixture(params=["csv", "json", "frame"])
def replay(request, tmp_path):
    """Gives the times of the predictions for some columns."""

    def written(name, frame):
        path = tmp_path / name
        if request.param == "csv":
            frame.to_csv(path, index=False)
        else:
            path.write_text("".join(json.dumps(row) + "\n" for row in frame.to_dict("records")))
        return str(path)

    def run(columns, given=None, references=None, **sections):
        frame = pd.DataFrame({"x": X} | columns)
        sections["input"] = given or {}
        references = references and pd.DataFrame(references)
        if request.param == "frame":
            return [time.timestamp() for time in Calibrator(sections).process(frame, references)["time"]]
        settings, times = Settings(**sections), []
        listeners = Listeners(lambda results: times.extend(results.predictions.steps.time), lambda _: None)
        with ExitStack() as stack:
            file = stack.enter_context(RowFile(written("input", frame), settings.input))
            if references is not None:
                references = stack.enter_context(RowFile(written("reference", references), settings.reference))
            job = stack.enter_context(closing(ReplayJob(settings, file, listeners, references=references)))
            while job.step(1):
                pass
        return times

    return run


@pytest.mark.parametrize(
    ("columns", "given", "advice"),
    [
        ({"Timestamp (UTC)": ISO}, {}, r"input.time to 'Timestamp \(UTC\)'"),
        ({"ts": EPOCHS}, {}, "input.time to 'ts'"),
        ({"Date": DAYS, "Hour": spelt("%H", int)}, {}, r"input.time to \['Date', 'Hour'\]"),
        ({"Date": DAYS, "Hour": spelt("%H", int)}, {"time": "Date"}, r"input.time to \['Date', 'Hour'\]"),
        ({"date": DAYS, "time": spelt("%H%M", int)}, {}, r"input.time to \['date', 'time'\]"),
        ({"time": ISO, "Device ID": sorted(TWO)}, {}, "input.sensor to 'Device ID'"),
        ({"time": ISO, "id": [1, 2] * 24}, {}, "input.sensor to 'id'"),
        ({"time": LOCAL, "tz": "Europe/Rome"}, {}, "'tz'.*input.timezone"),
        ({"time": LOCAL, "UTC offset": 1}, {}, "'UTC offset'.*input.timezone"),
        ({"time": LOCAL, "zone": "CST"}, {}, "'zone'.*input.timezone"),
        ({"time": LOCAL, "Time Zone": "Eastern"}, {}, "'Eastern'.*input.timezone to a name"),
        ({"time": LOCAL, "zone": "Pacific Standard Time"}, {}, "'zone'.*input.timezone to a name"),
        ({"time": spelt("%Y%m%d%H", int)}, {}, "input.time_format to '%Y%m%d%H'"),
        ({"time": spelt("%Y%m%d", int)}, {}, "input.time_format to '%Y%m%d'"),
        ({"time": [46082 + row / 24 for row in range(48)]}, {}, "input.time_format to spreadsheet_days"),
        ({"time": list(range(40000, 40048))}, {}, "'time' holds 40000,.*input.time_format to .* or epoch_s"),
        ({"time": [46082 + 7 * row for row in range(48)]}, {}, "input.time_format to spreadsheet_days"),
        ({"time": [round(46082.42 + row, 2) for row in range(48)]}, {}, "input.time_format to spreadsheet_days"),
        ({"time": ISO, "sensor": None}, {}, "'sensor' is empty.*input.sensor to null"),
        ({"time": ISO, "sensor": None, "device": TWO}, {}, "input.sensor to 'device'"),
        ({"x": with_one(-999.0)}, {}, "'x' holds -999,.*input.missing.*input.ranges"),
        ({"x": with_one(-200, offset=900)}, {}, "'x' holds -200,"),
        ({"x": with_one(-200), "y": with_one(-200)}, {}, "'x' holds -200,"),
        ({"x": with_one(0, 100), "y": with_one(-200, 100)}, {}, "'y' holds -200,"),
        ({"x": with_one(-9999), "y": X, "sensor": TWO}, {}, "'x' holds -9999 in a row of 'a',"),
        ({"time": ISO, "unit": TWO}, {}, "input.sensor to 'unit'.*input.sensor to null"),
        ({"y": with_one(65535)}, {"missing": -9999}, "'y' holds 65535,"),
        ({"y": with_one(-3.4028235e38)}, {}, r"'y' holds -3.4028235e\+38,"),
    ],
)
def test_what_would_be_misread_stops(replay, columns, given, advice):
    with pytest.raises(UsageError, match=advice):
        replay(columns, given)


@pytest.mark.parametrize(
    ("columns", "given"),
    [
        ({"time": ISO, "timestamp": LOCAL, "date": DAYS, "hour": spelt("%H", int)}, {}),
        ({"Ts": X, "t": list(range(48))}, {}),
        ({"time": list(range(48)), "date": DAYS}, {}),
        ({"time": ISO, "device": "a", "id": list(range(48))}, {}),
        ({"time": ISO, "sensor": "a", "station": TWO}, {}),
        ({"time": ISO, "location": sorted(TWO)}, {}),
        ({"time": ISO, "device": TWO}, {"sensor": None}),
        ({"timestamp": ISO}, {"time": None}),
        ({"Date": DAYS, "Hour": spelt("%H", int)}, {"time": ["Date"]}),
        ({"time": LOCAL, "tz": ["America/Denver", None] * 24}, {"timezone": "UTC"}),
        ({"time": LOCAL, "tz": "Eastern"}, {"timezone": "America/New_York"}),
        ({"time": ISO, "tz": "Eastern"}, {}),
        ({"time": LOCAL, "tz": ["UTC", "n/a"] * 24}, {}),
        ({"time": ISO, "tz": "Europe/Rome"}, {}),
        ({"time": EPOCHS, "tz": "Europe/Rome"}, {}),
        ({"time": LOCAL, "tz": "CET", "utc_offset": 60}, {"timezone": "Europe/Rome"}),
        ({"time": LOCAL, "zone": "north", "offset": -2}, {}),
        ({"time": spelt("%Y%m%d%H", int)}, {"time_format": "epoch_s"}),
        ({"x": with_one(9999, offset=9960)}, {}),
        ({"x": with_one(999, offset=400)}, {}),
        ({"x": with_one(-99, offset=-75)}, {}),
        ({"x": [0.2, 1018.7, -0.1, 1019.3] * 12, "y": [0, 999] * 24}, {}),
        ({"x": [-204.1, 0.3, 20.2, 102.5] * 12, "y": [-200, 0, 20, 100] * 12}, {}),
        ({"x": with_one(9999), "y": with_one(9500)}, {}),
        ({"created_at": "2025-01-01T00:00:00Z"}, {}),
        ({"time": ISO, "unit": ["ug/m3", "µg/m³"] * 24}, {}),
        ({"elapsed_s": list(range(40000, 40048))}, {"time": "elapsed_s"}),
        ({"SecOfDay": list(range(40000, 40048))}, {"time": "SecOfDay"}),
        ({"time": ISO, "sensor": None}, {"sensor": None}),
        ({"time": ISO, "sensor": None, "device": "a"}, {}),
        ({"time": ISO, "sensor": pd.Series([None] * 47 + ["a"], dtype=object)}, {}),
        ({"x": with_one(-9999)}, {"ranges": {"x": [-10000, 100]}}),
        ({"y": with_one(-9999)}, {"missing": -9999}),
    ],
)
def test_what_is_read_rightly_is_left_alone(replay, columns, given):
    assert len(replay(columns, given)) == 48


@pytest.mark.parametrize(
    ("columns", "given"),
    [
        ({"d": DAYS, "h": spelt("%H", int)}, {}),
        ({"d": spelt("%d %b %Y"), "h": spelt("%H%M", int)}, {}),
        ({"d": spelt("%Y%m%d", int), "h": spelt("%H%M%S", int)}, {}),
        ({"d": spelt("%Y-%m-%d", shift=-1), "h": [100 * hour + 100 for hour in spelt("%H", int, -1)]}, {}),
        (
            {"y_": 2026, "j": spelt("%j", int, -1), "h": [100 * hour + 100 for hour in spelt("%H", int, -1)]},
            {"time_format": "%Y %j %H%M"},
        ),
        ({"t": spelt("%Y%m%d%H%M", int)}, {"time_format": "%Y%m%d%H%M"}),
        ({"t": [round(46082 + row / 24, 6) for row in range(48)]}, {"time_format": "spreadsheet_days"}),
        ({"t": LOCAL, "z": "Europe/Rome"}, {}),
        ({"t": LOCAL, "z": "CET"}, {"time_format": "%Y-%m-%d %H:%M %Z"}),
        ({"t": LOCAL, "utc_offset": 1}, {}),
        ({"t": spelt("%Y-%m-%d %H:%M", shift=-6), "z": "CST"}, {"timezone": "America/Chicago"}),
        ({"d": spelt("%m/%d/%Y", shift=-5), "h": spelt("%H%M", int, -5), "z": "-05:00"}, {}),
    ],
)
def test_times_in_parts(replay, columns, given):
    assert replay(columns, given | {"time": list(columns)}) == EPOCHS


@pytest.mark.parametrize(
    "seconds",
    [
        [40000 + row / 10 for row in range(48)],
        [40000.125 + 10 * row + row % 3 / 100 for row in range(48)],
        [40000 + 60 * (row // 2) for row in range(48)],
        list(range(40000, 60000)),
    ],
)
def test_seconds_of_a_day_number_s_size_are_read(replay, seconds):
    assert replay({"time": seconds, "x": np.arange(len(seconds)) / 1e4}) == pytest.approx(seconds, abs=1e-5)


def test_a_short_clock_among_longer_ones_has_minutes(replay):
    minutes = range(0, 48 * 15, 15)
    columns = {"d": "2026-03-01", "h": [100 * (minute // 60) + minute % 60 for minute in minutes]}
    assert replay(columns, {"time": ["d", "h"]}) == [EPOCHS[0] + 60 * minute for minute in minutes]


def test_an_abbreviation_with_several_meanings_is_rejected(replay):
    assert replay({"t": LOCAL, "z": ["CET"] * 47 + ["IST"]}, {"time": ["t", "z"]}) == EPOCHS[:47]


@pytest.mark.parametrize("clocks", [[0.25, 0.5, 0.75] * 16, [row / 4 for row in range(48)], [18.15, 18.3] * 24])
def test_fractional_clocks_stop(replay, clocks):
    with pytest.raises(UsageError, match=r"'d \+ h' holds .* could be a fraction.*input.time_format"):
        replay({"d": DAYS, "h": clocks}, {"time": ["d", "h"]})


@pytest.mark.parametrize("pattern", ["%H.30", "%H.30.00"])
def test_clocks_with_points_are_read(replay, pattern):
    assert replay({"d": DAYS, "h": spelt(pattern)}, {"time": ["d", "h"]}) == [epoch + 1800 for epoch in EPOCHS]


DATES = pd.date_range("2026-03-01", periods=48)


@pytest.mark.parametrize("index", [DATES.to_period("D"), DATES.date, DATES.astype(str)])
def test_an_index_of_times_is_the_time(index):
    assert list(Calibrator().process(pd.DataFrame({"x": X}, index))["time"]) == list(DATES.tz_localize("UTC"))


def test_a_date_that_holds_the_whole_time_beside_a_clock():
    frame = pd.DataFrame({"x": X, "d": pd.DatetimeIndex(HOURS).tz_localize(None), "h": [h.time() for h in HOURS]})
    assert list(Calibrator({"input": {"time": ["d", "h"]}}).process(frame)["time"]) == HOURS


def test_a_wrong_sheet_names_the_others(tmp_path):
    with pd.ExcelWriter(tmp_path / "lab.xlsx") as book:
        pd.DataFrame({"Report": ["none"]}).to_excel(book, sheet_name="Notes", index=False)
        pd.DataFrame({"x": X}).to_excel(book, sheet_name="Data", index=False)
    with pytest.raises(UsageError, match=r"input\.sheet to one of 'Data'") as caught:
        sample_file(str(tmp_path / "lab.xlsx"), Settings(input={"sheet": "Notes"}), None)
    assert "delimiter" not in str(caught.value)


def twice(column, first, second, change=1):
    return {"time": ISO * 2, "y": X + [y + change for y in X], column: [first] * 48 + [second] * 48}


@pytest.mark.parametrize(
    ("references", "pairs", "advice"),
    [
        (twice("kind", "pm10", "pm25"), 0, "'kind'.*reference.where"),
        (twice("POC", 1, 2), 100, "'POC'.*reference.where"),
        (twice("station", "north", "south"), 0, "reference.site to 'station'"),
        (twice("site", None, None), 0, "'site' is empty.*reference.site"),
        ({"time": ISO, "y": with_one(-999)}, 0, "reference.missing"),
        (twice("monitor", "a", "b", change=0), 0, None),
        (twice("stage", "provisional", "validated"), 0, None),
        (twice("what", "NO2", "O3"), 0, "'what'.*history.pairs"),
        (twice("comment", "", "recalculated"), 0, None),
        (twice("source", "AirNow", "AQS"), 0, None),
        (twice("download", "march", "june"), 100, None),
    ],
)
def test_references(replay, references, pairs, advice):
    arguments = {"references": references, "reference": {"stamp": "start"}, "history": {"pairs": pairs}}
    if advice:
        with pytest.raises(UsageError, match=advice):
            replay({"time": ISO}, **arguments)
    else:
        assert len(replay({"time": ISO}, **arguments)) == 48


def test_a_second_sensor_far_down_is_found_before_any_row(tmp_path):
    frame = pd.DataFrame({"time": EPOCHS[0] + np.arange(60_000), "x": 1.5, "device": ["a"] * 59_999 + ["b"]})
    frame.to_csv(tmp_path / "fleet.csv", index=False)
    with pytest.raises(UsageError, match=r"input\.sensor"):
        sample_file(str(tmp_path / "fleet.csv"), Settings(), None)
    calibrator = Calibrator()
    with pytest.raises(UsageError, match=r"input\.sensor"):
        calibrator.process(frame)
    assert not calibrator.calibrations()


def with_a_late_marker(rows=26_000):
    """The marker lies beyond the first batch of a file and of a frame."""
    x = 10 + np.arange(rows) % 7.0
    frame = pd.DataFrame({"time": EPOCHS[0] + 60 * np.arange(rows), "x": x, "y": np.where(x == 10, 21.0, np.nan)})
    frame.loc[rows - 5, "x"] = -9999
    return frame


LONG = {"long": {"name": "variable", "value": "value"}, "x": ["x"]}
FORMS = {
    "csv": (lambda frame, path: frame.to_csv(path, index=False), {}),
    "no times": (lambda frame, path: frame.drop(columns="time").to_csv(path, index=False), {}),
    "json": (lambda frame, path: frame.to_json(path, orient="records", lines=True), {}),
    "parquet": (lambda frame, path: frame.to_parquet(path), {}),
    "long": (lambda frame, path: frame.melt("time").dropna().to_csv(path, index=False), LONG),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_late_marker_stops_a_run_with_a_state_before_its_first_row(tmp_path, form):
    write, given = FORMS[form]
    write(with_a_late_marker(), tmp_path / "rows")
    config = tmp_path / "config.yaml"

    def run(state, status=0):
        return stream_blr("replay", tmp_path / "rows", "--config", config, "--state", tmp_path / state, status=status)

    write_config(config, {"input": given})
    stopped = run("stopped.db", status=2)
    assert "input.missing" in stopped.stderr and not stopped.stdout
    write_config(config, {"input": given | {"missing": [-9999]}})
    again = run("stopped.db").stdout.splitlines()
    assert len(again) == 25_999
    assert again == stream_blr("replay", tmp_path / "rows", "--config", config).stdout.splitlines()


def test_a_late_marker_leaves_a_calibrator_as_it_was():
    frame = with_a_late_marker().drop(columns="y")
    references = pd.DataFrame({"time": EPOCHS, "y": X})
    stopped, clean = (Calibrator({"reference": {"stamp": "start"}}) for _ in range(2))
    for each in (stopped, clean):
        each.process(frame[:600])
    with pytest.raises(UsageError, match=r"input\.missing"):
        stopped.process(frame[600:], references)
    mended = frame[600:].replace(-9999, np.nan)
    pd.testing.assert_frame_equal(stopped.process(mended, references), clean.process(mended, references))
    pd.testing.assert_frame_equal(stopped.rejections, clean.rejections)


@pytest.mark.parametrize("given", [{}, {"date_order": "day_first"}])
def test_fractional_clocks_stop_a_pipe(tmp_path, given):
    write_config(tmp_path / "config.yaml", {"input": given | {"time": ["d", "h"]}})
    rows = pd.DataFrame({"d": DAYS[:12], "h": np.arange(12) / 4 + 10.25, "x": X[:12]}).to_csv(index=False)
    stopped = stream_blr("replay", "-", "--config", tmp_path / "config.yaml", stdin=rows.encode(), status=2)
    assert "'d + h' holds '2026-03-01 10.5'" in stopped.stderr and not stopped.stdout


def test_a_stated_null_survives_the_loader_and_channels(tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text(
        "input: {time: null, sensor: null}\nreference: {stamp: start, site: null}\nchannels: {pm: {x: [pm]}}"
    )
    settings = settings_from(path)
    for each in (settings, *settings.by_channel().values()):
        assert {"time", "sensor"} <= each.input.model_fields_set
        assert "site" in each.reference.model_fields_set
        assert "timezone" not in each.input.model_fields_set


def on_a_topic(events, key=None, delay=0):
    """Count what is noticed when the events come one by one."""
    settings, counts = Settings(), Counter()
    decoder, finder = ReadingDecoder(settings), AmbiguityFinder(settings.input, StopOrWarn(counts), is_stream=True)
    for offset, event in enumerate(events):
        origin = Origin("raw", 0, np.array([offset]), np.array([int(1000 * (EPOCHS[offset] + delay))]), [key])
        fields = decoder.envelope.read([json.dumps(event).encode()])
        finder.note_columns(fields, origin, decoder)
        assert len(decoder.decode(fields, origin, finder).rows) == 1
    return counts


def test_a_key_and_a_timestamp_stand_in_on_a_topic():
    events = [{"x": x, "Time": time, "tags": {"device": name}} for x, time, name in zip(X, ISO, TWO, strict=True)]
    assert on_a_topic(events, key=b"a", delay=2) == {}
    assert on_a_topic(events, delay=86400) == {"unused_time": 1, "unused_sensor": 1}


def test_a_topic_warns_once_of_a_marker_and_goes_on_counting(caplog):
    with caplog.at_level(logging.WARNING):
        assert on_a_topic([{"x": x} for x in [-9999, *X[:9], -9999]]) == {"unlisted_marker": 2}
    assert len(caplog.records) == 1 and "raw: 'x' holds -9999" in caplog.text


def test_every_kind_has_a_series_from_the_start():
    registry = build_registry(Status(), Settings())
    assert [registry.get_sample_value("stream_blr_ambiguities_total", {"kind": kind}) for kind in KINDS] == [0] * 6
