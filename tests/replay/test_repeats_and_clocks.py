"""What only a whole file or frame shows: rows that repeat earlier ones, and rows that a wrong clock stamped."""

import random
from contextlib import ExitStack
from itertools import pairwise, product

import pandas as pd
import pytest

from stream_blr import Calibrator
from stream_blr.api.calibrator import _runs
from stream_blr.events.ambiguities.finder import AmbiguityFinder
from stream_blr.events.reading_decoder import ReadingDecoder
from stream_blr.replay.order import RowOrder
from stream_blr.settings.loading import settings_from
from tests.support.late import HOUR, START
from tests.support.product import json_lines, stream_blr, write_config, write_events

DAY = 24 * HOUR
SETTINGS = {"input": {"x": ["pm", "rh"]}}
LONG = {"input": SETTINGS["input"] | {"long": {"name": "parameter", "value": "value"}}}
_DRAW = random.Random(0)
CLEAN = pd.DataFrame(
    {
        "time": START + HOUR * step,
        "sensor": sensor,
        "pm": (pm := round(_DRAW.uniform(0, 9), 3)),
        "rh": step % 7,
        "y": round(2 * pm + _DRAW.gauss(0, 0.3), 3),
    }
    for step in range(300)
    for sensor in "ab"
)


def melted(rows):
    return rows.melt(["time", "sensor"], var_name="parameter")


def flagged(predictions, flag):
    return [place for place, flags in enumerate(predictions["flags"]) if flag in flags]


def replay(folder, rows, *arguments, settings=SETTINGS):
    rows.to_csv(folder / "in.csv", index=False)
    write_config(folder / "config.yaml", settings)
    return pd.DataFrame(json_lines(stream_blr("replay", "in.csv", *arguments, cwd=folder).stdout))


def with_clock(steps, stamps):
    """Return the clean rows with other stamps at these steps of sensor a, and the places of those rows."""
    places = [2 * step for step in steps]
    rows = CLEAN.copy()
    rows.loc[places, "time"] = stamps(CLEAN["time"][places].to_numpy())
    return rows, places


def test_overlapping_downloads_are_learned_and_scored_once(tmp_path):
    found = replay(tmp_path, pd.concat([CLEAN[:400], CLEAN[200:]]), "--scores", "twice.json")
    assert flagged(found, "duplicate") == list(range(400, 600))
    clean = replay(tmp_path, CLEAN, "--scores", "once.json")
    assert found["mean"].tolist()[600:] == clean["mean"].tolist()[400:]
    once, twice = (pd.read_json(tmp_path / name, typ="series")["sensors"] for name in ("once.json", "twice.json"))
    assert twice == [pytest.approx(each) for each in once]


@pytest.mark.parametrize(("shape", "settings"), [(pd.DataFrame, SETTINGS), (melted, LONG)], ids=["wide", "long"])
def test_a_download_that_overlaps_the_skipped_rows_of_a_grown_file_is_caught(shape, settings, tmp_path):
    first, second = shape(CLEAN[:400]), shape(CLEAN[200:])
    replay(tmp_path, first, "--state", "s.db", settings=settings)
    found = replay(tmp_path, pd.concat([first, second]), "--state", "s.db", settings=settings)
    assert flagged(found, "duplicate") == list(range(200)) and found["n"].iloc[-1] == 299


def test_a_calibrator_knows_every_row_of_its_earlier_calls():
    calibrator = Calibrator(SETTINGS)
    for start in range(0, 600, 50):
        assert not flagged(calibrator.process(CLEAN[start : start + 50]), "duplicate")
    again = calibrator.process(CLEAN)
    assert flagged(again, "duplicate") == list(range(600)) and set(again["n"]) == {300}


@pytest.mark.parametrize("change", [{"sensor": "c"}, {"y": 1.0}, {"rh": 9}, {"time": START + 1}])
def test_a_row_that_differs_in_anything_is_no_repeat(change):
    assert not flagged(Calibrator(SETTINGS).process(pd.concat([CLEAN, CLEAN[:1].assign(**change)])), "duplicate")


def test_channels_with_equal_values_do_not_repeat_each_other():
    calibrator = Calibrator({"channels": {name: {"x": "pm"} for name in ("one", "two")}})
    assert not flagged(calibrator.process(CLEAN), "duplicate")
    assert len(flagged(calibrator.process(CLEAN), "duplicate")) == 1200


def test_sorted_rows_without_a_time_stay_without_one():
    settings = settings_from(SETTINGS)
    decoder = ReadingDecoder(settings)
    order = RowOrder(settings.input, decoder, AmbiguityFinder(settings.input))
    rows = pd.concat([CLEAN[:3].drop(columns="time"), CLEAN[::-1]])
    *_, run = _runs(rows, settings.input, order, ExitStack(), "frame", 1)
    readings = decoder.decode(*run).rows
    assert order.is_sorted and readings.time[~readings.is_stamped].tolist() == [0, 1, 2]


def test_a_table_that_is_read_twice_keeps_its_first_rows_without_a_time(tmp_path):
    (tmp_path / "rows.csv").write_text("time,x,y\n,1,2\n100,2,4\n,3,6\n200,4,8\n")
    done = stream_blr("replay", "rows.csv", "--state", "state.db", cwd=tmp_path)
    assert [each["y"] for each in json_lines(done.stdout)] == [2, 4, 8]


WRONG_CLOCKS = {
    "1970": (range(100, 103), lambda times: times - times[0] + 7),
    "stuck at 0": (range(100, 110), lambda times: times * 0),
    "1970 at the start": (range(5), lambda times: times - times[0] + 7),
    "2106 at the end": (range(295, 300), lambda times: times - times[0] + 2**32 - DAY),
    "3 days ahead": (range(100, 124), lambda times: times + 3 * DAY),
    "3 days behind": (range(100, 124), lambda times: times - 3 * DAY),
    "30 days ahead": (range(100, 200), lambda times: times + 30 * DAY),
    "one row 30 days behind": (range(100, 101), lambda times: times - 30 * DAY),
    "one row 3 days ahead": (range(100, 101), lambda times: times + 3 * DAY),
    "catching up in leaps": (range(100, 103), lambda times: times - [12 * DAY, 10 * DAY, 6 * DAY]),
    "twice 30 days ahead": ([*range(100, 110), *range(130, 140)], lambda times: times + 30 * DAY),
    "a dozen dates": (range(100, 112), lambda times: times + [DAY * (20 + 37 * each % 101) for each in range(12)]),
}


# In the long format, the rows of one stamp are one reading.
@pytest.mark.parametrize(
    ("clock", "arrangement"),
    [each for each in product(WRONG_CLOCKS, ["in order", "newest first", "long"]) if each != ("stuck at 0", "long")],
)
def test_rows_of_a_wrong_clock_are_flagged_and_learned_in_their_place(clock, arrangement):
    rows, places = with_clock(*WRONG_CLOCKS[clock])
    if arrangement == "long":
        found = Calibrator(LONG).process(melted(rows))
    else:
        found = Calibrator(SETTINGS).process(rows if arrangement == "in order" else rows[::-1]).sort_index()
    assert flagged(found, "suspect_time") == places
    assert found["n"].tolist() == [place // 2 for place in range(600)]
    assert found["time"].tolist() == pd.to_datetime(rows["time"], unit="s", utc=True).tolist()


@pytest.mark.parametrize("clock", ["1970", "1970 at the start", "3 days ahead"])
@pytest.mark.parametrize("step", [1, -1], ids=["in order", "newest first"])
def test_a_wrong_clock_shifts_no_window(clock, step, tmp_path):
    rows, places = with_clock(*WRONG_CLOCKS[clock])
    found = replay(tmp_path, rows[::step], "--windows", "7h/17h")[::step]
    assert flagged(found, "suspect_time") == places
    assert flagged(found, "hidden") == [place for place in range(600) if place // 2 % 17 >= 7]


def test_wrong_rows_are_found_in_batches_and_beyond_the_first_run_of_a_file(tmp_path):
    events = [{"time": START + 60 * step, "x": step % 5, "pad": "." * 500} for step in range(6000)]
    for step in range(5003, 5011):
        events[step]["time"] = step
    batches = [{"rows": events[start : start + 10]} for start in range(0, 6000, 10)]
    write_config(tmp_path / "config.yaml", {"input": {"batch": "rows"}})
    done = stream_blr("replay", write_events(tmp_path / "in.jsonl", batches), cwd=tmp_path)
    assert flagged(pd.DataFrame(json_lines(done.stdout)), "suspect_time") == list(range(5003, 5011))


def test_an_absurd_start_is_found_in_a_frame_whose_dates_only_rise():
    rows, _ = with_clock(*WRONG_CLOCKS["1970 at the start"])
    rows = rows[::2].assign(time=pd.to_datetime(rows["time"], unit="s", utc=True))
    assert flagged(Calibrator(SETTINGS).process(rows), "suspect_time") == list(range(5))


def test_an_absurd_row_is_found_among_shuffled_ones():
    rows = CLEAN.assign(sensor="a", time=START + HOUR * CLEAN.index).sample(frac=1, random_state=0)
    rows.iloc[500, 0] = 7
    assert flagged(Calibrator(SETTINGS).process(rows), "suspect_time") == [500]


@pytest.mark.parametrize("seed", range(20))
def test_rows_that_are_only_out_of_order_have_no_wrong_clock(seed):
    draw = random.Random(seed)
    rows = CLEAN.sample(frac=draw.choice([1, 0.9, 0.5]), random_state=seed).sort_index()
    cuts = [0, *sorted(draw.sample(range(1, len(rows)), draw.choice([2, 5, 20, len(rows) - 1]))), len(rows)]
    overlap = draw.choice([0, 0, 30])
    blocks = [rows[start : end + overlap] for start, end in pairwise(cuts)]
    draw.shuffle(blocks)
    assert not flagged(Calibrator(SETTINGS).process(pd.concat(blocks)), "suspect_time")


def test_a_late_block_that_happens_to_stand_in_an_outage_of_its_length_has_no_wrong_clock():
    rows = pd.concat([CLEAN[:100], CLEAN[140:400], CLEAN[100:140], CLEAN[440:]])
    assert not flagged(Calibrator(SETTINGS).process(rows), "suspect_time")


def test_the_early_years_of_a_long_record_are_not_absurd():
    months = pd.DataFrame({"time": pd.date_range("1975-01-01", "2020-01-01", freq="MS", tz="UTC"), "x": 1.0})
    assert not flagged(Calibrator().process(months), "suspect_time")


def test_repeats_and_wrong_clocks_are_in_no_agreement():
    def agreement(rows):
        calibrator = Calibrator({"input": SETTINGS["input"] | {"site": "site"}})
        calibrator.process(rows.assign(site="park"))
        return calibrator.scores()["agreement"]

    # Without a y the odd rows teach nothing, so leaving them out changes no other estimate.
    rows, places = with_clock(*WRONG_CLOCKS["3 days ahead"])
    rows.loc[places, "y"] = None
    (expected,), (found,) = agreement(rows.drop(places)), agreement(pd.concat([rows, rows[500::2]]))
    assert found["periods"] == expected["periods"] and found["raw"] == pytest.approx(expected["raw"])
