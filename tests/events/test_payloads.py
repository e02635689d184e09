import json
import math
import re
from base64 import b64encode
from datetime import datetime
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from stream_blr.admin.sending import keyed_messages
from stream_blr.events.decoder import Origin
from stream_blr.events.reading_decoder import ReadingDecoder
from stream_blr.events.rejections import REASONS
from stream_blr.formats.times import TimeParser
from stream_blr.settings.schema import Settings
from tests.support.in_process import decode, listed
from tests.support.manual import table_keys

DOCS = Path(__file__).parents[2] / "docs"
RECIPES = re.findall(r"## ([^\n]+)\n.*?```json\n(.*?)```.*?```yaml\n(.*?)```", (DOCS / "payloads.md").read_text(), re.S)
MOMENT = 1772359260
IN_ROME = TimeParser(Settings(input={"timezone": "Europe/Rome"}).input, "input")


def only(decoded):
    assert not decoded.rejections, decoded.rejections
    (event,) = listed(decoded.rows)
    return event


@pytest.mark.parametrize(("title", "samples", "settings"), RECIPES, ids=[recipe[0] for recipe in RECIPES])
def test_each_recipe_reads_its_sample_directly_and_after_send(title, samples, settings):
    sections = yaml.safe_load(settings)
    for sample in samples.encode().splitlines():
        decoder = ReadingDecoder(Settings(**sections))
        messages = keyed_messages(decoder, decoder.envelope.read([sample]), Origin.of_rows("file", MOMENT, 1))
        sent = [value for *_, value in messages]
        for value, timestamp in ((sample, 1000 * MOMENT), (sent[-1], 0)):
            event = only(decode(value, key=b"s17", timestamp=timestamp, **sections))
            features = dict(zip(event.layout.names, event.values, strict=True))
            assert (event.sensor, event.time, features) == ("s17", MOMENT, {"pm25": 14.2, "rh": 61.0})


def test_the_docs_have_every_recipe_and_reason():
    assert len(RECIPES) == 6
    assert table_keys((DOCS / "events.md").read_text().split("## Reasons for a rejection")[1]) == set(REASONS)


@pytest.mark.parametrize(
    "time",
    [
        *(MOMENT * 1000**power for power in range(4)),
        float(MOMENT),
        str(MOMENT * 1000),
        "2026-03-01T10:01:00Z",
        "2026-03-01T10:01Z",
        "2026-03-01 10:01:00",
        "2026-03-01t05:01:00-05:00",
    ],
)
def test_times_in_every_unit_and_spelling_agree(time):
    assert only(decode({"time": time, "x": 1})).time == MOMENT


def test_the_sensor_is_the_field_then_the_key_then_default():
    assert only(decode({"sensor": 17, "x": 1}, key=b"key")).sensor == "17"
    assert only(decode({"x": 1}, key=b"key")).sensor == "key"
    assert only(decode({"x": 1})).sensor == "default"


def test_a_literal_name_wins_over_a_path_at_each_level():
    event = {"PM2.5": 1, "PM2": {"5": 2}, "f": {"PM2.5": 3}}
    assert only(decode(event, input={"x": {"a": "PM2.5", "b": "f.PM2.5"}})).values == (1.0, 3.0)


def test_a_y_among_the_features_is_not_one_of_them():
    event = only(decode({"fields": {"raw": 1, "ref": 2}}, input={"x": "fields", "y": "fields.ref"}))
    assert (event.layout.names, event.y) == (("raw",), 2.0)


@pytest.mark.parametrize("y", [None, "", -200, -200.0, "-200", "n/a"])
def test_a_y_that_is_null_or_a_marker_means_predict_only(y):
    assert only(decode({"x": 1, "y": y}, input={"missing": [-200, "n/a"]})).y is None


def test_nan_matters_only_in_a_field_that_is_used():
    assert only(decode(b'{"x": 1, "battery": NaN, "uptime": 1e999}')).values == (1.0,)


def test_where_compares_as_text_or_as_numbers_and_only_counts_the_rest():
    batch = [{"x": 1, "qc": qc, "ok": True} for qc in (0, "0", 0.0, 1, None, [0])]
    decoded = decode(batch, input={"where": {"qc": 0, "ok": True}})
    assert ([event.source.index for event in listed(decoded.rows)], decoded.filtered, decoded.rejections) == (
        [0, 1, 2],
        3,
        [],
    )


@pytest.mark.parametrize("spell", [int, str])
def test_where_tells_long_ids_apart_by_their_last_digit(spell):
    wanted = 8944500102198304827
    batch = [{"x": 1, "sim": spell(sim)} for sim in (wanted - 1, wanted, wanted + 1)]
    assert only(decode(batch, input={"where": {"sim": spell(wanted)}})).source.index == 1


def test_a_range_includes_both_its_ends():
    decoded = decode([{"x": x} for x in (-0.1, 0, 100, 100.1)], input={"ranges": {"x": [0, 100]}})
    assert [event.values for event in listed(decoded.rows)] == [(0.0,), (100.0,)]
    assert [rejection.reason for rejection in decoded.rejections] == ["out_of_range"] * 2


def test_one_bad_event_does_not_spoil_its_batch_and_is_kept_alone():
    decoded = decode([{"x": 1}, {"x": "a"}, {"x": 3}])
    assert [event.source.index for event in listed(decoded.rows)] == [0, 2]
    (rejection,) = decoded.rejections
    assert (rejection.source.index, rejection.value_base64) == (
        1,
        b64encode(json.dumps({"x": "a"}, separators=(",", ":")).encode()).decode(),
    )


def test_the_end_of_a_day_may_be_written_as_24_00():
    for time, settings in (("2026-02-28T24:00:00.000Z", {}), ("28.02.2026 24:00", {"time_format": "%d.%m.%Y %H:%M"})):
        assert only(decode({"time": time, "x": 1}, input=settings)).time == MOMENT - 36060
    for time in ("2026-02-28T24:00:01Z", "2026-02-28T24:30", "9999-12-31T24:00"):
        assert decode({"time": time, "x": 1}).rejections[0].reason == "bad_time"


@pytest.mark.parametrize(
    ("held", "y"), [("A3U=", 8.85), ("/Is=", -8.85), ("1234", -26588.24), (8.85, 8.85), (None, None)]
)
def test_a_connect_decimal_takes_its_scale_from_the_schema(held, y):
    decimal = {"field": "y", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
    message = {"schema": {"fields": [{"field": "in", "fields": [decimal]}]}, "payload": {"x": 1, "in": {"y": held}}}
    assert only(decode(message, input={"x": "payload.x", "y": "payload.in.y"})).y == y


@pytest.mark.parametrize(
    ("title", "others"),
    [
        ("ChirpStack 4", [{"deviceInfo": {"devEui": "a1", "deviceName": "s17"}, "batteryLevel": 75}, {"object": None}]),
        ("The Things Stack", [{"join_accept": {}}, {"uplink_message": {"f_port": 0}}]),
    ],
)
def test_a_network_server_s_messages_without_a_reading_are_filtered(title, others):
    _, sample, settings = next(recipe for recipe in RECIPES if recipe[0] == title)
    decoded = decode([*others, json.loads(sample)], **yaml.safe_load(settings))
    assert (only(decoded).sensor, decoded.filtered) == ("s17", len(others))


@given(
    st.lists(st.lists(st.sampled_from("0012345679"), min_size=27, max_size=27), min_size=1, max_size=3),
    st.sampled_from(
        ["20##-0#-1#T1#:##", "####-##-## ##:##:##", "19##-1#-2#T2#:#0:##.###", "2026-03-2#T0#:30:0#.#########"]
    ),
    st.sampled_from(["", "Z", "+0#:#0", "-##:##"]),
)
def test_a_column_of_any_digits_gives_no_time_that_the_text_alone_would_not(digits, clock, zone):
    texts = [(clock + zone).replace("#", "{}").format(*each) for each in digits]
    pairs = zip(texts, IN_ROME.parse_usual(texts).tolist(), strict=True)
    read = {text: seconds for text, seconds in pairs if not math.isnan(seconds)}
    assert read == {text: IN_ROME.parse(text) for text in read}


# The clocks change in none of these months, so no time may be left unread.
@given(
    st.lists(st.datetimes(datetime(2026, 4, 1), datetime(2026, 10, 1)), min_size=1, max_size=3),
    st.sampled_from("T "),
    st.sampled_from(["minutes", "seconds", "milliseconds", "microseconds"]),
    st.sampled_from(["", "Z", "+05:30", "-03:45"]),
)
def test_a_column_of_ordinary_times_is_read_whole_and_as_each_is_alone(moments, separator, precision, zone):
    texts = [moment.isoformat(separator, precision) + zone for moment in moments]
    assert IN_ROME.parse_usual(texts).tolist() == list(map(IN_ROME.parse, texts))
