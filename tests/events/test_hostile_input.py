import gc
import json
import math
import tracemalloc
from base64 import b64decode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_blr.events.rejections import REASONS
from tests.support.in_process import Partition, decode


def nested(depth):
    return b'{"x": 1, "junk": ' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}"


CASES = {
    "tombstone": (None, {}, "empty", "no value"),
    "binary junk": (bytes(range(256)), {}, "invalid_json", "UTF-8"),
    "invalid UTF-8": (b'{"sensor": "\xff", "x": 1}', {}, "invalid_json", "UTF-8"),
    "half a surrogate": (b'{"sensor": "\\ud800", "x": 1}', {}, "invalid_json", "UTF-8"),
    "cut short": (b'{"x": [1,', {}, "invalid_json", "not JSON"),
    "a bare number": (b"5", {}, "invalid_json", "object"),
    "a list of numbers": (b"[1, 2]", {}, "invalid_json", "object"),
    "just too deep": (nested(33), {}, "too_deep", "32"),
    "far too deep": (nested(400_000), {}, "too_deep", "32"),
    "oversized": (b'{"x": 1, "junk": "' + b"a" * 2**20 + b'"}', {}, "too_large", "1 MiB"),
    "huge batch": ([{}] * 10_001, {}, "too_large", "10000"),
    "heavy batch": ([{"sensor": n, "x": [1] * 64, "y": 1} for n in range(300)], {}, "too_large", "split"),
    "NaN y": (b'{"x": 1, "y": NaN}', {}, "bad_value", "'y'"),
    "y of 1e308": ({"x": 1, "y": 1e308}, {}, "bad_value", "'y'"),
    "x of 1e200": ({"x": {"raw": 1e200}}, {}, "bad_value", "'x.raw'"),
    "x of 1e999": (b'{"x": [1, 1e999]}', {}, "bad_value", "'x[1]'"),
    "x of 400 digits": (b'{"x": ' + b"9" * 400 + b"}", {}, "bad_value", "'x'"),
    "x of 500,000 digits": (b'{"x": ' + b"9" * 500_000 + b"}", {}, "bad_value", "digits"),
    "a power that overflows": ({"x": 1e60}, {"model": {"degree": 3}}, "bad_value", "'x'"),
    "a boolean": ({"x": True}, {}, "bad_value", "'x'"),
    "underscores": ({"x": "1_0"}, {}, "bad_value", "'x'"),
    "no x": ({"y": 1}, {}, "missing_field", "'x'"),
    "empty x": ({"x": []}, {}, "missing_field", "'x'"),
    "a dropped feature": ({"a": 1}, {"input": {"x": ["a", "b"]}}, "missing_field", "'b'"),
    "a marker in x": ({"x": [1.5, -200.0]}, {"input": {"missing": -200}}, "missing_field", "'x[1]'"),
    "a named sensor field": ({"x": 1}, {"input": {"sensor": "id"}}, "missing_field", "'id'"),
    "a named time field": ({"x": 1}, {"input": {"time": "ts"}}, "missing_field", "'ts'"),
    "a long name": ({"sensor": "é" * 129, "x": 1}, {}, "name_too_long", "'sensor'"),
    "a long feature name": ({"x": {"a" * 257: 1}}, {}, "name_too_long", "'x'"),
    "65 features": ({"x": [1] * 65}, {}, "too_many_features", "64"),
    "257 exact features": ({"x": [1] * 257}, {"model": {"kind": "exact"}}, "too_many_features", "256"),
    "66 after expansion": ({"x": [1] * 33}, {"model": {"degree": 2}}, "too_many_features", "66"),
    "a wordy time": ({"x": 1, "time": "noon"}, {}, "bad_time", "time_format"),
    "a time of 1e300": ({"x": 1, "time": 1e300}, {}, "bad_time", "9999"),
    "a repeated hour": (
        {"x": 1, "time": "2026-10-25 02:30"},
        {"input": {"timezone": "Europe/Rome"}},
        "bad_time",
        "repeated_hour",
    ),
    "impossible humidity": ({"x": {"rh": 101}}, {"input": {"ranges": {"rh": [0, 100]}}}, "out_of_range", "'x.rh'"),
    "impossible y": ({"x": 1, "y": -1}, {"input": {"ranges": {"y": [0, None]}}}, "out_of_range", "'y'"),
    "a misspelt range": ({"x": {"rh": 1}}, {"input": {"ranges": {"hr": [0, 1]}}}, "unknown_feature", "'hr'"),
    "a misspelt product": ({"x": {"a": 1}}, {"model": {"products": [["a", "b"]]}}, "unknown_feature", "'b'"),
    "not base64": ({"payload": "?!"}, {"input": {"base64": "payload"}}, "bad_value", "'payload'"),
}


@pytest.mark.parametrize(("value", "sections", "reason", "named"), CASES.values(), ids=CASES)
def test_a_bad_event_is_rejected_by_name_and_changes_no_state(value, sections, reason, named):
    partition = Partition(**sections)
    assert partition.feed(value) == []
    (rejection,) = partition.rejections
    assert rejection["reason"] == reason and named in rejection["message"]
    assert len(json.dumps(rejection)) < 100_000
    assert partition.checkpoint() == {}


def test_the_limits_themselves_are_accepted():
    assert len(Partition().feed(nested(32), {"sensor": "é" * 128, "x": [1] * 64})) == 2


def test_a_rejection_keeps_the_start_of_the_original():
    for size, truncated in ((2**16, False), (2**16 + 1, True)):
        (rejection,) = decode(b"?" * size).rejections
        assert (b64decode(rejection.value_base64), rejection.truncated) == (b"?" * 2**16, truncated)


@pytest.mark.slow
def test_a_flood_of_names_that_only_ask_stays_in_the_budget_and_locks_nobody_out():
    partition = Partition(checkpoint={"max_state_bytes": 20_000})

    def flood(start):
        events = [
            {"sensor": f"n{number}", "x": {f"f{number % 300 + start}": 1.0}} for number in range(start, start + 2000)
        ]
        assert len(partition.feed(*events)) == 2000
        partition.predictions.clear()
        gc.collect()  # This also empties Python's lists of freed tuples, which would pass for growth.
        return tracemalloc.get_traced_memory()[0]

    partition.feed({"x": 1})
    tracemalloc.start()
    try:
        sizes = [flood(start) for start in range(0, 8000, 2000)]
    finally:
        tracemalloc.stop()
    assert sizes[-1] < sizes[1] + 100_000
    assert partition.stored_beside_clocks == [] and sum(map(len, partition.stored.values())) < 20_000
    assert partition.feed({"sensor": "real", "x": 1, "y": 2}, {"sensor": "real", "x": 1})[1]["n"] == 1


def test_a_flood_of_names_that_learn_stops_at_the_budget_and_known_sensors_go_on():
    partition = Partition(checkpoint={"max_state_bytes": 50_000})
    partition.feed(*({"sensor": f"n{number}", "x": 1, "y": 1} for number in range(500)))
    assert set(partition.reasons) == {"state_full"}
    assert 0 < sum(map(len, partition.models.values())) <= 50_000
    assert partition.feed({"sensor": "n0", "x": 1, "y": 1}, {"sensor": "n0", "x": 1})[1]["n"] == 2


LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=6) | st.floats().map(str)
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab."), inner), max_leaves=6
)
TIMES = (
    st.datetimes().map(lambda moment: moment.isoformat())
    | st.datetimes().map(lambda moment: f"{moment.isoformat()}Z")
    | VALUES
)
DOCUMENTS = st.fixed_dictionaries(
    {"x": st.floats() | VALUES}, optional={"sensor": VALUES, "time": TIMES, "y": st.floats() | VALUES}
)


@st.composite
def damaged(draw):
    value = bytearray(json.dumps(draw(DOCUMENTS)).encode())
    value[draw(st.integers(0, len(value) - 1))] = draw(st.integers(0, 255))
    return bytes(value)


@settings(max_examples=250)
@given(
    st.lists(DOCUMENTS | damaged() | st.binary(max_size=20).filter(lambda junk: junk[:1] != b"["), max_size=8),
    st.sampled_from(
        [
            {},
            {"model": {"kind": "exact", "prior_variance": 1, "noise_variance": 1}},
            {"input": {"x": ["x.a", "x.0"], "timezone": "Asia/Tokyo"}},
            {"reference": {"stamp": "end"}},
        ]
    ),
)
def test_fuzzed_events_each_get_one_prediction_or_rejection(events, sections):
    partition = Partition(**sections)
    partition.feed(*events)
    answers = partition.predictions + partition.rejections
    assert sorted(answer["source"]["offset"] for answer in answers) == list(range(len(events)))
    assert set(partition.reasons) <= set(REASONS)
    assert all(each["std"] is None or math.isfinite(each["std"]) for each in partition.predictions)
    partition.restart()
