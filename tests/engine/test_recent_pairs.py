"""Storing a sensor's latest pairs in place of its state writes less, and changes no number."""

import random
from contextlib import suppress

import msgspec
import pytest

from stream_blr.engine.exports import stored_calibrations
from stream_blr.engine.state.record_types import ActivityRecord
from stream_blr.errors import Failure
from stream_blr.records import DamagedRecord, pack, unpack
from tests.support.in_process import Partition
from tests.support.product import fleet_events
from tests.support.streams import random_stream

ACCEPTING = {"recovery": {"accept": ["damaged_state"]}}


def exported(partition):
    partition.checkpoint()
    found = stored_calibrations(partition.stored, None, with_state=True)
    return sorted(map(msgspec.json.encode, found))


def with_recent_pairs(partition):
    watches = {key: record for key, record in partition.stored.items() if key.startswith(b"watch:")}
    return [key for key, record in watches.items() if unpack(key, record, ActivityRecord).recent_pairs]


@pytest.mark.parametrize("seed", range(12))
def test_restarts_at_any_moment_give_the_results_of_whole_states(seed):
    (sections, stream), draw = random_stream(seed, count=200), random.Random(seed)
    whole, lean = Partition(**sections), Partition(storage="topic", **sections)
    channel = next(iter(whole.settings.by_channel()))
    while stream:
        size, restarts = draw.randint(1, 8), draw.random() < 0.2
        part, stream = stream[:size], stream[size:]
        for partition in (whole, lean):
            partition.feed(*(each for each in part if not isinstance(each, tuple)))
            for command in (each for each in part if isinstance(each, tuple) and each[0] != "import"):
                with suppress(Failure):
                    getattr(partition, command[0])(*command[1:], channel)
            partition.restart() if restarts else partition.checkpoint()
    assert lean.predictions == whole.predictions
    assert exported(lean) == exported(whole)


def learned_singly(storage, count=100, **sections):
    """One sensor with three features, and a checkpoint after each pair. Also gives the bytes that those wrote."""
    partition, written = Partition(storage=storage, **sections), 0
    for number, event in enumerate(fleet_events(count, sensors=1)):
        partition.feed(event | {"x": event["x"] | {"temp": number % 9}, "y": event.get("y", 10)})
        written += sum(len(record) for key, record in partition.checkpoint().items() if key.endswith(b":s0"))
    return partition, written / count


def test_a_pair_writes_under_half_of_what_a_state_takes():
    partition, per_pair = learned_singly("topic")
    assert with_recent_pairs(partition) and per_pair < 1290 < learned_singly(None)[1] / 2


@pytest.mark.parametrize(
    "then",
    [
        {"output": {"coverage": 0.5}, "model": {"trust_reference": True, "drift": {"every": "1m", "offset": 1}}},
        {"model": {"kind": "exact", "forgetting": 0.9}},
    ],
)
def test_pairs_are_learned_under_the_settings_of_their_own_run(then):
    now = {"model": {"kind": then["model"].get("kind", "adaptive")}}
    (whole, _), (lean, _) = (learned_singly(each, count=26, **then) for each in (None, "topic"))
    assert with_recent_pairs(lean) and exported(lean) == exported(whole)
    whole, lean = (Partition(each.stored, **now) for each in (whole, lean))
    reading = {"sensor": "s0", "time": 1_772_000_100, "x": {"raw": 9, "rh": 50, "temp": 3}}
    assert lean.feed(reading) == whole.feed(reading)
    assert lean.models == whole.models and not with_recent_pairs(lean)


@pytest.mark.parametrize("numbers", [b"short", b"\xff" * 56])
def test_damaged_pairs_stop_a_restore_and_a_second_attempt_learns_the_others_once(numbers):
    partition = Partition(storage="topic")
    for event in fleet_events(40, sensors=3):
        partition.feed(event | ({"x": 1.5} if event["sensor"] == "s0" else {}))
        partition.checkpoint()
    *sound, key = with_recent_pairs(partition)
    watch = unpack(key, partition.stored[key], ActivityRecord)
    watch.recent_pairs.numbers = numbers
    stored = partition.stored | {key: pack(key, watch)}
    with pytest.raises(DamagedRecord, match="recent pairs"):
        Partition(stored)
    before, after = (each.engine.snapshots[None] for each in (partition, Partition(stored, **ACCEPTING)))
    assert sound and all(before.progress(name[6:].decode()) == after.progress(name[6:].decode()) for name in sound)


def test_a_service_just_after_a_restart_keeps_the_recent_pairs():
    found = []
    for storage in (None, "topic"):
        partition, _ = learned_singly(storage, count=26, input={"mode": {"serviced": ["cleaned"]}})
        partition.restart()
        partition.feed({"sensor": "s0", "time": 1_772_000_100, "state": "cleaned"})
        partition.restart()
        found.append(exported(partition))
    assert found[0] == found[1]


def test_half_of_a_checkpoint_gives_a_state_that_the_sensor_has_had():
    (before, _), (after, _) = (learned_singly("topic", count) for count in (28, 29))
    assert with_recent_pairs(before) and not with_recent_pairs(after)
    torn = before.stored | {b"sensor:s0": after.stored[b"sensor:s0"]}
    assert next(stored_calibrations(torn, None, False)).n == 29
    assert Partition(torn).engine.snapshots[None].progress("s0").pairs == 29
