"""The probability of exceeding a threshold: its value, its agreement with the interval, and its way to each output."""

import io
import json

import fastavro
import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError
from scipy import stats

from stream_blr import Calibrator
from stream_blr.engine.engine import Engine
from stream_blr.events.readings import Events
from stream_blr.formats.avro_writer import AvroWriter
from stream_blr.model.tails import half_widths, lightest_weight
from stream_blr.outputs.table import PERIOD_MEANS, PREDICTIONS
from stream_blr.settings.schema import Settings
from tests.benchmarks import accuracy_scoring, accuracy_series, away, reliability
from tests.support.in_process import Partition, decode
from tests.support.networks import HOUR, ON, network
from tests.support.product import stream_blr, write_config

START = 1_771_977_600  # a midnight
THRESHOLDS = [20.0, 5.0, 12.5]


def hourly(hours=96, shown=60):
    random = np.random.default_rng(1)
    x = random.uniform(5, 25, hours)
    y = 2 + 0.8 * x + 2 * random.standard_t(4, hours)
    y[shown:] = np.nan
    return pd.DataFrame({"time": START + HOUR * np.arange(hours), "x": x, "y": y})


def run(frame, sections=None, hindsight=False, **output):
    """The predictions and the daily means."""
    calibrator = Calibrator((sections or {}) | {"output": {"periods": ["1d"], "thresholds": THRESHOLDS} | output})
    return calibrator.process(frame, hindsight=hindsight), calibrator.periods


def matrix(found):
    return np.array(found["exceedance"].dropna().tolist())


def test_the_exact_model_gives_the_textbooks_student_t():
    frame = hourly()
    found, _ = run(frame, {"model": {"kind": "exact"}})
    design = np.column_stack([np.ones(len(frame)), frame["x"]])
    for row in (6, 9, 30, 90):
        pairs = min(row, 60)
        fit, (squares,), *_ = np.linalg.lstsq(design[:pairs], frame["y"][:pairs])
        leverage = design[row] @ np.linalg.solve(design[:pairs].T @ design[:pairs], design[row])
        oracle = stats.t(pairs - 2, design[row] @ fit, np.sqrt(squares / (pairs - 2) * (1 + leverage)))
        assert found["exceedance"][row] == pytest.approx(oracle.sf(THRESHOLDS), rel=1e-5)


def test_known_noise_gives_a_normal_far_into_its_tail():
    thresholds = [*THRESHOLDS, 35]
    for found in run(hourly(), {"model": {"kind": "exact", "noise_variance": 4}}, thresholds=thresholds):
        last = found.iloc[-1]
        oracle = stats.norm(last["mean"], last["std"])
        assert last["exceedance"] == pytest.approx(oracle.sf(thresholds), rel=1e-9, abs=0)


def _newcomer():
    frame = pd.DataFrame(network(150)).drop(columns="truth")
    return frame.assign(y=frame["y"].where(frame["sensor"] != "field"))


CASES = {
    "adaptive": (hourly(), {}, False, None),
    "exact": (hourly(), {"model": {"kind": "exact"}}, False, None),
    "hindsight": (hourly(), {}, True, None),
    "network": (pd.DataFrame(network(150)).drop(columns="truth"), ON, False, "network"),
    "network in hindsight": (pd.DataFrame(network(150)).drop(columns="truth"), ON, True, "network"),
    "fleet prior": (_newcomer(), {"input": {"site": "place"}, "model": {"fleet_prior": True}}, False, "fleet_prior"),
}


@pytest.mark.parametrize("case", CASES)
def test_the_ends_of_any_interval_get_their_share_whatever_the_coverage(case):
    frame, sections, hindsight, flag = CASES[case]
    for coverage in (0.5, 0.99):
        outputs = run(frame, sections, hindsight, coverage=coverage)
        # An early row and a late one, of the predictions and of the means
        chosen = [found.dropna(subset="mean").iloc[[0, -1]] for found in outputs]
        assert flag is None or all(flag in rows["flags"].iloc[-1] for rows in chosen)
        ends = np.concatenate([rows[["lower", "upper"]].to_numpy().ravel() for rows in chosen])
        again = run(frame, sections, hindsight, thresholds=ends.tolist())
        given = np.vstack([matrix(found)[[0, -1]] for found in again])
        tail = (1 - coverage) / 2
        assert np.diag(given.repeat(2, axis=0)) == pytest.approx([1 - tail, tail] * 4, abs=1e-7)


def test_a_mean_has_its_readings_tails_unless_references_come_within_it():
    frame = hourly(240, shown=200)
    found, means = run(frame, coverage=0.5)
    reading_width, widths = ((each["upper"] - each["mean"]) / each["std"] for each in (found, means))
    assert widths.iloc[-1] == pytest.approx(reading_width.iloc[-1]) and widths.iloc[-1] < 0.65
    assert widths.iloc[5] == pytest.approx(stats.norm.ppf(0.75), abs=0.01)


def test_a_stored_half_width_gives_tails_of_that_width():
    assert lightest_weight(0.99, float(stats.t.ppf(0.995, 8) / stats.t.std(8))) == pytest.approx(1 / 8, abs=1e-5)
    assert half_widths(0.95, np.array(lightest_weight(0.95, 1.99))) == pytest.approx(1.99, abs=1e-5)
    assert lightest_weight(0.95, 1.9) == lightest_weight(0.5, 0.6) == 0


def test_bounds_settle_only_the_thresholds_beyond_them():
    thresholds = [9.9, 10, 12, 15, 16]
    free, bounded = (run(hourly(), thresholds=thresholds, bounds=bounds) for bounds in (None, [10, 15]))
    for before, after in zip(map(matrix, free), map(matrix, bounded), strict=True):
        assert (after[:, 1:3] == before[:, 1:3]).all() and (after[:, [0, 3, 4]] == [1, 0, 0]).all()


def test_thresholds_change_nothing_else_and_are_absent_without_the_setting():
    for off, on in zip(run(hourly(), thresholds=[]), run(hourly()), strict=True):
        pd.testing.assert_frame_equal(off, on.drop(columns="exceedance"))
    assert "exceedance" not in Partition().feed({"x": 1})[0]


def test_a_revised_mean_has_new_probabilities_also_after_a_restart():
    partition = Partition(output={"periods": ["1d"], "thresholds": [14]})
    events = json.loads(hourly(100).to_json(orient="records"))
    partition.feed(*events[:80], *events[90:])
    partition.restart()
    partition.feed(
        *(each | {"x": 24 + each["x"] / 25} for each in events[80:90]), events[-1] | {"time": START + 100 * HOUR}
    )
    first, *_, revised = (mean for mean in partition.means if mean["start"].startswith("2026-02-28"))
    assert revised["revision"] > 0 and revised["exceedance"][0] > max(first["exceedance"][0], 0.9)


CHANNELS = {
    "channels": {
        "shared": {"x": "x", "y": "y"},
        "own": {"x": "x", "y": "y", "thresholds": 12.5},
        "none": {"x": "x", "y": "y", "thresholds": []},
    },
    "output": {"periods": ["1d"], "thresholds": THRESHOLDS},
}


def assert_by_channel(rows):
    """The rows are in the order published."""
    last = {row["channel"]: row.get("exceedance") for row in rows}
    assert len(last["shared"]) == 3 and last["own"] == last["shared"][2:] and last["none"] is None
    assert all(row["exceedance"] is None for row in rows if pd.isna(row["mean"]) and row["channel"] != "none")


def test_channels_in_json_and_frames():
    partition, calibrator = Partition(**CHANNELS), Calibrator(CHANNELS)
    partition.feed(*json.loads(hourly().to_json(orient="records")))
    frames = calibrator.process(hourly()), calibrator.periods
    for rows in (partition.predictions, partition.means, *(frame.to_dict("records") for frame in frames)):
        assert_by_channel(rows)
    assert not any("exceedance" in row for row in partition.predictions + partition.means if row["channel"] == "none")


@pytest.mark.parametrize("output", [PREDICTIONS, PERIOD_MEANS], ids=lambda output: output.name)
def test_channels_in_avro(output):
    settings = Settings(**CHANNELS)
    readings = decode(json.loads(hourly().to_json(orient="records")), **CHANNELS).rows
    rows, schema = (
        Engine(settings).process(Events.of_readings(readings)).rows_of(output, "m"),
        output.avro_schema(settings),
    )
    bodies = AvroWriter(schema, output.schema_fields(settings), b"").encode(rows)
    parsed = fastavro.parse_schema(json.loads(schema))
    assert_by_channel([fastavro.schemaless_reader(io.BytesIO(body), parsed) for body in bodies])
    assert "exceedance" not in output.avro_schema(Settings())


def test_csv_has_a_column_of_numbers_for_each_threshold_of_any_channel(tmp_path):
    sections = CHANNELS | {"channels": CHANNELS["channels"] | {"own": {"x": "x", "y": "y", "thresholds": [12.5, -1]}}}
    write_config(tmp_path / "config.yaml", sections)
    hourly().to_csv(tmp_path / "in.csv", index=False)
    written = stream_blr("replay", "in.csv", "--format", "csv", "--periods", "means.csv", cwd=tmp_path).stdout
    names = ["exceedance_-1", "exceedance_5", "exceedance_12.5", "exceedance_20"]
    expected = run(hourly(), thresholds=[-1, 5, 12.5, 20])
    for source, frame in zip((io.StringIO(written), tmp_path / "means.csv"), expected, strict=True):
        table = pd.read_csv(source)
        assert list(table)[-4:] == names and table.loc[table["mean"].isna(), names].isna().all(axis=None)
        for channel, has in {"shared": [0, 1, 1, 1], "own": [1, 0, 1, 0], "none": [0, 0, 0, 0]}.items():
            cells = table[table["channel"] == channel].dropna(subset="mean")[names].to_numpy()
            assert cells == pytest.approx(np.where(has, matrix(frame), np.nan), nan_ok=True)


@pytest.mark.parametrize("thresholds", [["high"], [float("nan")], [float("inf")], list(range(33))])
def test_the_list_is_checked(thresholds):
    with pytest.raises(ValidationError, match="thresholds"):
        Settings(output={"thresholds": thresholds})


def reliability_of(group, schedule):
    """The pooled tally of the hours, and that of the days."""
    tallies = [reliability.tallies_of(series, schedule) for series in group]
    return [reliability.pooled(each) for each in zip(*tallies, strict=True)]


FIRST_RUN = accuracy_scoring.first_run(accuracy_scoring.windows)


def test_simulated_hours_exceed_about_as_often_as_they_are_given():
    hours, _ = reliability_of([accuracy_series.simulated("correlated noise", seed) for seed in range(4)], FIRST_RUN)
    assert hours.worst_gap <= reliability.ALLOWED and hours.given.min() > 500


def test_hours_and_days_of_uci_and_denver_exceed_about_as_often_as_they_are_given():
    for tally in reliability_of(accuracy_series.main_series(), FIRST_RUN):
        assert tally.worst_gap <= reliability.ALLOWED and tally.given.min() > 100


@pytest.mark.slow
def test_hours_and_days_of_all_public_sets_exceed_about_as_often_as_they_are_given():
    group = [series.means(HOUR) for group in away.public_sets().values() for series in group]
    for tally in reliability_of(group, accuracy_scoring.windows):
        assert tally.worst_gap <= reliability.ALLOWED and tally.given.min() > 2000
