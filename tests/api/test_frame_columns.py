from base64 import b64encode

import numpy as np
import pandas as pd
import pytest

from stream_blr import Calibrator
from stream_blr.errors import UsageError

TIMES = pd.date_range("2026-03-01", periods=8, freq="h", tz="UTC")
CLEAN = pd.DataFrame({"time": TIMES, "sensor": "7", "x": [1.5, 2.5] * 4, "y": [3.1, 5.0, 2.9, 5.2] * 2})
LOCAL = TIMES.tz_localize(None)


def process(frame, **settings):
    return Calibrator({"input": settings}).process(frame).reset_index(drop=True)


@pytest.mark.parametrize(
    ("frame", "settings"),
    [
        (CLEAN.rename(columns=str.title), {}),
        (CLEAN.rename(columns=str.title).set_index(["Sensor", "Time"]), {}),
        (CLEAN.set_index("time").rename_axis("stamp"), {}),
        (CLEAN.assign(sensor=7.0, x=CLEAN.x.astype("float32"), y=CLEAN.y.astype("Float32")), {}),
        (CLEAN.assign(sensor=pd.Categorical([" 7"] * 8), x=["1,5", "2,5"] * 4), {}),
        (CLEAN.assign(x=["1,500", 2.5] * 4), {"decimal": ","}),
        (CLEAN.assign(time=LOCAL.strftime("%d/%m/%Y %H:%M")), {"date_order": "day_first"}),
        (CLEAN.assign(time=LOCAL.to_period("h")), {}),
        (CLEAN.assign(day=LOCAL.normalize(), time=LOCAL.time), {"time": ["day", "time"]}),
        (CLEAN.assign(x=["1,5 µg/m³", "2,5 µg/m³"] * 4), {}),
        (CLEAN.assign(x=["3,0", "5,0"] * 4), {"transform": ".x /= 2"}),
        (CLEAN.assign(time=LOCAL + pd.Timedelta("1h"), tz="Europe/Rome"), {"time": ["time", "tz"]}),
        (CLEAN.assign(time=LOCAL.normalize(), hour=LOCAL.hour * 100), {"time": ["time", "hour"]}),
        (CLEAN.assign(qc="0,0"), {"where": {"qc": 0}}),
        (CLEAN.set_axis(range(4), axis=1), {"columns": list(CLEAN)}),
        (CLEAN.set_axis(["time", "sensor", "x", "x"], axis=1), {"y": "x.1"}),
        (CLEAN, {"columns": list(CLEAN), "batch": "rows"}),
        (CLEAN.assign(x=CLEAN.x * 2), {"transform": ".x /= 2", "decimal": "."}),
        (pd.DataFrame({"rows": [CLEAN.to_dict("records")]}), {"batch": "rows"}),
        (
            pd.DataFrame(
                {"data": [b64encode(row.to_json(date_format="iso").encode()).decode() for _, row in CLEAN.iterrows()]}
            ),
            {"base64": "data"},
        ),
    ],
)
def test_each_form_of_a_frame_gives_the_same_predictions(frame, settings):
    pd.testing.assert_frame_equal(process(frame, **settings), process(CLEAN))


def test_markers_are_no_reading_as_text_or_in_32_bits():
    for y in ["n/a", "-999,9"] * 4, np.full(8, -999.9, np.float32):
        predictions = process(CLEAN.assign(y=y), missing=[-999.9])
        assert len(predictions) == 8 and predictions["y"].isna().all()


@pytest.mark.parametrize(
    ("frame", "settings", "message"),
    [
        (CLEAN.assign(x="1,234"), {}, "input.decimal"),
        (CLEAN.rename(columns={"time": "timestamp"}), {}, "input.time"),
        (CLEAN.assign(sensor=["a", "b"] * 4).rename(columns={"sensor": "sensor_id"}), {}, "input.sensor"),
        (CLEAN.assign(time=LOCAL, timezone="Europe/Rome"), {}, "input.timezone"),
        (CLEAN.set_axis(["time", "sensor", "x", "x"], axis=1), {}, "occurs twice"),
        (CLEAN, {"base64": "data"}, "input.base64"),
        (CLEAN, {"columns": ["a", "b", "c", "x"]}, "input.columns"),
        (CLEAN.assign(time=202603010100), {}, "input.time_format"),
    ],
)
def test_what_is_ambiguous_or_cannot_apply_names_its_setting(frame, settings, message):
    with pytest.raises(UsageError, match=message):
        process(frame, **settings)


def test_transforms_make_several_events_of_a_row_under_its_label():
    calibrator = Calibrator(
        {
            "input": {"transform": '("a", "b") as $unit | {time, sensor: $unit, x: .[$unit]}'},
            "reference": {"stamp": "start", "sites": {"park": ["a"]}, "transform": '{time, site: "park", y: .pm}'},
        }
    )
    wide = pd.DataFrame({"a": CLEAN.x.to_numpy(), "b": [None, *range(7)]}, TIMES)
    predictions = calibrator.process(wide, pd.DataFrame({"pm": CLEAN.y.to_numpy()}, TIMES))
    assert predictions.index.tolist() == predictions["time"].tolist() == TIMES.repeat(2).delete(1).tolist()
    assert calibrator.rejections.index.tolist() == [TIMES[0]]
    assert predictions.groupby("sensor")["n"].max().to_dict() == {"a": 7, "b": 0}


def test_a_row_without_a_time_among_timed_ones_is_rejected():
    calibrator = Calibrator()
    calibrator.process(CLEAN.assign(time=CLEAN.time.where(CLEAN.index != 3)))
    assert calibrator.rejections.index.tolist() == [3]
