"""Each channel is a deployment of its own."""

import random

import pytest

from stream_blr.daemon.routing.merge import Merge
from stream_blr.errors import UsageError
from stream_blr.events.reading_decoder import ReadingDecoder
from stream_blr.events.readings import Events
from stream_blr.settings.loading import settings_from
from tests.support.in_process import Partition, decode_all
from tests.support.late import START
from tests.support.seeds import seeds

SHARED = {"history": {"pairs": 20}, "output": {"periods": ["5m"]}}
REFERENCE = {"stamp": "start", "period_seconds": 60, "y": "value"}
CHANNELS = {
    "pm25": {"x": ["pm", "rh"], "y": "pm_ref", "unit": "µg/m³", "bounds": [0, None], "ranges": {"pm": [None, 28]}},
    "o3": {"x": ["o3"], "model": {"kind": "exact", "degree": 2}, "reference": {"where": {"param": "O3"}}},
    "no2": {"x": "no2", "where": {"mode": "on"}, "reference": {"where": {"param": "NO2"}, "period_seconds": 120}},
}
ALONE = {
    "pm25": {
        "input": {"x": ["pm", "rh"], "y": "pm_ref", "ranges": {"pm": [None, 28]}},
        "output": SHARED["output"] | {"bounds": [0, None]},
    },
    "o3": {
        "input": {"x": ["o3"]},
        "model": {"kind": "exact", "degree": 2},
        "reference": REFERENCE | {"where": {"param": "O3"}},
    },
    "no2": {
        "input": {"x": "no2", "where": {"mode": "on"}},
        "reference": REFERENCE | {"where": {"param": "NO2"}, "period_seconds": 120},
    },
}


def stream(draw):
    for step in range(300):
        now, level = START + 20 * step, draw.uniform(-2, 30)
        for sensor in "ab":
            event = {
                "sensor": sensor,
                "time": now,
                "rh": draw.uniform(20, 90),
                "mode": draw.choice(["on"] * 9 + ["off"]),
            }
            event |= {name: level + draw.gauss(0, 1) if draw.random() < 0.97 else "ERR" for name in ("pm", "o3", "no2")}
            yield event | ({"pm_ref": level} if draw.random() < 0.5 else {})
            for param, length in (("O3", 60), ("NO2", 120)):
                if now % length == 0:
                    yield {
                        "site": sensor,
                        "time": now - length * draw.choice([1, 1, 1, 4]),
                        "param": param,
                        "value": level,
                    }


def of_channel(records, channel):
    return [{k: v for k, v in each.items() if k != "channel"} for each in records if each["channel"] == channel]


@pytest.mark.parametrize("seed", seeds(1, 3))
def test_each_channel_equals_a_run_of_its_own(seed):
    draw = random.Random(seed)
    events, device = list(stream(draw)), Partition(**SHARED, reference=REFERENCE, channels=CHANNELS)
    while device.offset < len(events):
        device.feed(*events[device.offset :][: draw.randint(1, 150)])
        device.restart()
    offsets = [each["source"]["offset"] for each in device.predictions]
    assert offsets == sorted(offsets)
    for name, sections in ALONE.items():
        alone = Partition(**SHARED | sections)
        for event in events:
            if "site" in event and "reference" not in sections:
                alone.offset += 1
            else:
                alone.feed(event)
        alone.checkpoint()
        assert of_channel(device.predictions, name) == alone.predictions and alone.predictions[-1]["n"] > 20
        assert of_channel(device.rejections, name) == alone.rejections != []
        assert of_channel(device.means, name) == alone.means != []
        prefix = f"channel:{name}:".encode()
        assert {
            key.removeprefix(prefix): value for key, value in device.stored.items() if key.startswith(prefix)
        } == alone.stored


def test_a_fault_of_the_whole_message_is_one_rejection_of_no_channel():
    device = Partition(channels={"a": {"x": "p"}, "b": {"x": "q"}})
    found = device.feed(b"{", {"time": "then", "p": 1, "q": 1}, {"p": 1})
    assert [(each["reason"], each["channel"]) for each in device.rejections] == [
        ("invalid_json", None),
        ("bad_time", None),
        ("missing_field", "b"),
    ]
    assert [each["channel"] for each in found] == ["a"]


def test_adding_or_removing_a_channel_leaves_the_others_records():
    a, b, event = {"x": "p", "y": "u"}, {"x": "q", "y": "v"}, {"p": 1, "u": 2, "q": 3, "v": 4}
    stored, counts = {}, []
    for channels in ({"a": a}, {"a": a, "b": b}, {"b": b}, {"a": a, "b": b}):
        device = Partition(stored, channels=channels)
        counts.append({each["channel"]: each["n"] for each in device.feed(event)})
        assert {key.split(b":")[1].decode() for key in device.checkpoint()} == channels.keys()
        stored = device.stored
    assert counts == [{"a": 0}, {"a": 1, "b": 0}, {"b": 1}, {"a": 2, "b": 2}]


def test_a_reading_that_was_routed_for_a_removed_channel_is_rejected():
    before, after = (Partition(channels={name: {"x": "p"} for name in names}) for names in ("ab", "a"))
    results = after.engine.process(Events.of_readings(decode_all(ReadingDecoder(before.settings), [{"p": 1}]).rows))
    assert len(results.predictions) == 1
    assert [(each.reason, each.channel) for each in results.rejections] == [("unknown_channel", "b")]


def test_the_router_never_parts_the_channels_of_an_event():
    settings, merge = Partition(channels={name: {"x": "p"} for name in "abc"}).settings, Merge()
    readings = decode_all(ReadingDecoder(settings), [{"p": 1}] * 5).rows
    merge.add(0, readings, 1000 * readings.offset)
    assert [len(merge.ready([], {0: 5}, most)) for most in (1, 3, 4, 14, 99)] == [3, 3, 6, 15, 15]


@pytest.mark.parametrize(
    ("sections", "complaint"),
    [
        ({"channels": {"a": {}}}, "channels.a.x is required"),
        ({"channels": {"a b": {"x": "p"}}}, "channels must have short names"),
        ({"channels": {"a": {"x": ["p"], "y": "p"}}}, "channels.a: 'p' is both y and a feature"),
        ({"channels": {"a": {"x": "p", "bounds": [2, 1]}}}, r"channels.a.bounds must be \[lowest"),
        ({"channels": {"a": {"x": "p", "model": {"degre": 2}}}}, "did you mean channels.a.model.degree"),
        ({"channels": {"a": {"x": "p", "reference": {"y": "v"}}}}, "needs a reference section"),
        ({"channels": {"a": {"x": "p", "reference": {"topic": "t"}}}, "reference": REFERENCE}, "cannot set topic"),
        ({"channels": {"a": {"x": "p", "y": "v"}}, "reference": REFERENCE}, "none uses the reference"),
        ({"output": {"periods": ["7h"]}}, "output.periods must be durations"),
    ],
)
def test_wrong_settings_are_named(sections, complaint):
    with pytest.raises(UsageError, match=complaint):
        settings_from(sections)
