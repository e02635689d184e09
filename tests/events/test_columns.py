import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_blr.events.decoder import Decoder
from stream_blr.events.readings import ReadingDecoder
from stream_blr.settings.schema import Settings
from tests.events.test_hostile_input import CASES, DOCUMENTS
from tests.support.in_process import Partition
from tests.support.product import as_bytes

USUAL = [
    ({"sensor": "a", "time": "2026-03-01T10:00:00Z", "x": {"a": 1.5, "b": 2}, "y": 3}, {"missing": -200}),
    ({"x": [1, 2.5], "y": None}, {}),
    ({"sensor": "a", "time": 5, "x": 1.5, "y": 2.5}, {"missing": 0}),
    ({"x": {"a": 1.5, "b": 2.5}}, {"x": ["x.a", "x.b"]}),
]


def assert_both_ways_agree(usual, fields, odd, place, key):
    decoder = ReadingDecoder(Settings(input=fields))
    messages = [(offset, b"key", as_bytes(usual), 1000 * offset) for offset in range(40)]
    messages[place] = (place, key, as_bytes(odd), 7)
    # By repr, which tells 1 from 1.0.
    assert repr(decoder.decode(messages, "t", 0, True)) == repr(Decoder.decode(decoder, messages, "t", 0, True))


@pytest.mark.parametrize(("usual", "fields"), USUAL)
def test_ordinary_runs_take_the_shortcut_and_hostile_events_get_the_same_answer(usual, fields, monkeypatch):
    for odd, *_ in CASES.values():
        assert_both_ways_agree(usual, fields, odd, 20, b"key")
    monkeypatch.delattr(Decoder, "decode")
    assert len(ReadingDecoder(Settings(input=fields)).decode([(0, None, as_bytes(usual), 0)] * 40, "t", 0).events) == 40


@settings(max_examples=300)
@given(
    st.sampled_from(USUAL),
    DOCUMENTS | st.fixed_dictionaries({"x": st.dictionaries(st.sampled_from("abc"), st.sampled_from([-200, 0, 1.5]))}),
    st.sets(st.sampled_from(["sensor", "time", "x", "y"]), max_size=2),
    st.sampled_from([0, 20]),
    st.sampled_from([b"key", b"key", b"\xff", None]),
)
def test_one_odd_event_in_a_run_is_read_as_it_would_be_alone(case, document, changed, place, key):
    usual, fields = case
    assert_both_ways_agree(usual, fields, usual | {name: document.get(name) for name in changed}, place, key)


@pytest.mark.parametrize("name", ["PM2.5 (µg/m³)", 'quote"d', "line\nbreak", ""])
def test_any_feature_name_is_echoed_in_a_long_run(name):
    assert [each["x"] for each in Partition().feed(*[{"x": {name: 1, "b": 2}}] * 40)] == [{name: 1.0, "b": 2.0}] * 40
