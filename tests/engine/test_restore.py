import struct
from contextlib import suppress

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_blr.engine.state.record_types import ActivityRecord, SensorRecord
from stream_blr.errors import Failure
from stream_blr.records import FORMAT, DamagedRecord, pack, unpack
from tests.support.in_process import Partition
from tests.support.product import fleet_events

KEY = b"sensor:s0"
NAMED = {"x": {"raw": "x.raw", "rh": "x.rh"}}


def learned(**sections):
    partition = Partition(**sections)
    partition.feed(*fleet_events(100, sensors=2))
    partition.checkpoint()
    return partition.stored


@pytest.fixture(scope="module")
def stored():
    return learned(input=NAMED)


@pytest.mark.parametrize(
    ("sections", "named"),
    [
        ({"model": {"kind": "exact"}}, "model.kind was 'adaptive' and is now 'exact'"),
        ({"model": {"degree": 2}}, "model.degree"),
        ({"model": {"intercept": False}}, "model.intercept"),
        ({"input": {"x": {"raw": "x.raw"}}}, "input.x"),
        ({"input": {**NAMED, "y": "no2"}}, "input.y"),
    ],
)
def test_settings_that_change_the_meaning_stop_until_accepted(stored, sections, named):
    sections = {"input": NAMED} | sections
    with pytest.raises(Failure, match="changed_settings") as stop:
        Partition(stored, **sections)
    assert named in str(stop.value)
    accepted = Partition(stored, recovery={"accept": ["changed_settings"]}, **sections)
    assert accepted.models == {}
    assert Partition(accepted.stored, **sections).feed(*fleet_events(1))[0]["n"] == 0


def test_harmless_settings_just_work(stored):
    moved = {"x": {"rh": "humidity", "raw": "value"}, "missing": [-1]}
    partition = Partition(stored, input=moved, output={"coverage": 0.5}, reference={"stamp": "end"})
    assert partition.feed({"sensor": "s0", "value": 1, "humidity": 50})[0]["n"] > 20


def test_a_newer_format_is_never_dropped(stored):
    newer = stored | {KEY: stored[KEY][:4] + struct.pack("<H", FORMAT + 1) + stored[KEY][6:]}
    with pytest.raises(Failure, match="newer stream-blr"):
        Partition(newer, input=NAMED, recovery={"accept": ["damaged_state"]})


def test_a_damaged_record_stops_until_accepted_and_then_costs_only_its_sensor(stored):
    swapped = stored | {KEY: stored[b"sensor:s1"]}
    with pytest.raises(DamagedRecord, match=r"sensor:s0.*damaged_state"):
        Partition(swapped, input=NAMED)
    assert list(Partition(swapped, input=NAMED, recovery={"accept": ["damaged_state"]}).models) == [b"sensor:s1"]


@given(data=st.data())
def test_any_flipped_bit_or_cut_is_noticed(stored, data):
    key = data.draw(st.sampled_from(sorted(stored)))
    record, at = bytearray(stored[key]), data.draw(st.integers(0, len(stored[key]) - 1))
    record[at] ^= 1 << data.draw(st.integers(0, 7))
    for broken in (bytes(record), stored[key][:at]):
        with pytest.raises(Failure):
            Partition(stored | {key: broken}, input=NAMED)


ANYTHING = st.recursive(
    st.none()
    | st.integers(-5, 2**40)
    | st.floats()
    | st.binary(max_size=16)
    | st.sampled_from(["object", "list", "raw"]),
    lambda inner: st.lists(inner, max_size=5),
    max_leaves=10,
)


@settings(max_examples=200)
@given(
    key=st.sampled_from([KEY, b"join:s0", b"period:1:s0", b"reference:1:s0", b"meaning", b"period:x", b"\xff"]),
    body=ANYTHING,
)
def test_a_wrong_body_under_a_right_checksum_never_crashes(stored, key, body):
    with suppress(DamagedRecord):
        partition = Partition(stored | {key: pack(key, body)}, input=NAMED, reference={"stamp": "end"})
        assert len(partition.feed(*fleet_events(5))) == 5


@pytest.mark.parametrize("kind", ["exact", "adaptive"])
def test_wrong_numbers_under_a_right_checksum_are_refused_or_harmless(kind):
    stored = learned(model={"kind": kind})
    record = unpack(KEY, stored[KEY], SensorRecord)
    state, refused = np.frombuffer(record.state), 0
    events = fleet_events(3, sensors=1, start=100)
    for place in range(len(state)):
        for value in (np.nan, -1.0, 1e300):
            changed = state.copy()
            changed[place] = value
            forged = pack(KEY, msgspec.structs.replace(record, state=changed.tobytes()))
            try:
                partition = Partition(stored | {KEY: forged}, model={"kind": kind})
            except DamagedRecord:
                refused += 1
                continue
            assert not np.isnan(value)
            assert len(partition.feed(*events)) + len(partition.rejections) == 3
    assert refused > len(state)


@pytest.mark.parametrize("change", [-24, 3, 8])
def test_recent_readings_of_another_length_are_refused(stored, change):
    record = unpack(b"watch:s0", stored[b"watch:s0"], ActivityRecord)
    record.recent = record.recent[:change] if change < 0 else record.recent + bytes(change)
    with pytest.raises(DamagedRecord, match="wrong length"):
        Partition(stored | {b"watch:s0": pack(b"watch:s0", record)}, input=NAMED)
