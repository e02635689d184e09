"""`model.network` in the engine, on a network whose common error is known."""

import random

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

from stream_blr import Calibrator
from stream_blr.engine.engine import Engine
from stream_blr.engine.state.record_types import StationRecord
from stream_blr.engine.state.stations import MOST_AT_A_SITE, MOST_IN_A_FAMILY, MOST_STATIONS
from stream_blr.events.predictions import NETWORK_TERM, NETWORK_VARIANCE
from stream_blr.records import DamagedRecord, pack, unpack
from stream_blr.settings.schema import Settings
from tests.engine.test_batches import play
from tests.support.in_process import Partition
from tests.support.networks import COLOCATED_HOURS, HOUR, OFF, ON, START, field_rmse, hour_of, network
from tests.support.product import json_lines, stream_blr, write_config, write_events
from tests.support.seeds import seeds

EVENTS = network()
LATE = {"reference": {"stamp": "start", "period_seconds": HOUR}}


def predictions(events, sections=ON):
    return Partition(**sections).feed(*events)


def gain(events, sections=ON, **options):
    """The field unit's RMSE over that without the network."""
    off = sections | {"model": sections["model"] | {"network": False}}
    on, off = (field_rmse(events, predictions(events, each), **options) for each in (sections, off))
    return on / off


def of_field(found):
    return [each | {"source": None} for each in found if each["sensor"] == "field"]


def changed(events, sensors, hours, **changes):
    """Each change is a function of the field's old value."""

    def change(event):
        return event | {name: function(event.get(name)) for name, function in changes.items()}

    return [change(each) if each["sensor"] in sensors and hour_of(each) in hours else each for each in events]


def stations_of(partition):
    partition.checkpoint()
    stored = {key: record for key, record in partition.stored.items() if key.startswith(b"station:")}
    return {key.decode().partition(":")[2]: unpack(key, record, StationRecord) for key, record in stored.items()}


def with_late_references(events, hours_late=2):
    """The same readings without y, and each y as its site's reference some hours after."""
    timed = [(hour_of(each), 1, {name: value for name, value in each.items() if name != "y"}) for each in events]
    for each in events:
        if each.get("y") is not None:
            reference = {"site": each["sensor"], "time": START + hour_of(each) * HOUR, "y": each["y"]}
            timed.append((hour_of(each) + hours_late, 0, reference))
    return [event for *_, event in sorted(timed, key=lambda each: each[:2])]


@pytest.mark.parametrize("kind", ["adaptive", "exact"])
def test_a_field_unit_is_corrected_and_covered(kind):
    sections = ON | {"model": {"network": True, "kind": kind}}
    assert gain(EVENTS, sections) < 0.5
    both = list(zip(EVENTS, predictions(EVENTS, sections), strict=True))[3::4][COLOCATED_HOURS + 1 :]
    assert all("network" in found["flags"] for _, found in both)
    assert np.mean([found["lower"] < each["truth"] < found["upper"] for each, found in both]) > 0.92


def test_late_references_correct_by_the_weight_of_their_age():
    def rmse(hours_late, sections):
        return field_rmse(EVENTS, predictions(with_late_references(EVENTS, hours_late), sections | LATE))

    assert rmse(2, ON) < 0.8 * rmse(2, OFF)
    assert rmse(2, ON) < rmse(12, ON) < 1.05 * rmse(12, OFF)


def test_sites_may_come_from_the_reference_section():
    sites = {name: [name] for name in ("a", "b", "c", "field")}
    placed = {"model": {"network": True}, "reference": LATE["reference"] | {"sites": sites}}
    events = with_late_references(EVENTS)
    assert predictions(events, placed) == predictions(events, ON | LATE)


def test_sites_that_share_nothing_come_to_no_harm():
    assert max(gain(network(seed=seed, shared=0.0)) for seed in range(5)) < 1.03


def test_only_flagged_predictions_and_no_calibration_change():
    on, off = Partition(**ON), Partition(**OFF)
    for with_it, without in zip(on.feed(*EVENTS), off.feed(*EVENTS), strict=True):
        assert (with_it != without) == ("network" in with_it["flags"])
    on.checkpoint(), off.checkpoint()
    assert {key: record for key, record in on.stored.items() if not key.startswith(b"station:")} == off.stored
    assert not stations_of(Partition(on.stored, **OFF))


def test_what_was_added_stays_on_the_predictions():
    on, off = (each.engine.process(each._decode(EVENTS)).predictions for each in (Partition(**ON), Partition(**OFF)))
    assert on.added[NETWORK_TERM].any()
    np.testing.assert_array_equal(on.estimates.mean, off.estimates.mean + on.added[NETWORK_TERM])
    added = on.estimates.epistemic_variance - off.estimates.epistemic_variance
    np.testing.assert_array_equal(added, on.added[NETWORK_VARIANCE])


def test_a_local_plume_is_not_hidden_and_does_not_spread():
    def rise(events, sections):
        means = (
            [each["mean"] for each in of_field(predictions(given, sections))[200:210]] for given in (events, EVENTS)
        )
        return np.subtract(*means)

    here = changed(EVENTS, {"field"}, range(200, 210), x=lambda x: x + 15)
    assert rise(here, ON) == pytest.approx(rise(here, OFF), abs=0.01) and rise(here, ON).min() > 10
    there = changed(EVENTS, {"a", "b", "c"}, range(200, 210), x=lambda x: x + 15, y=lambda y: y + 12)
    assert abs(rise(there, ON)).max() < 1


def test_a_sudden_error_at_every_site_is_passed_on_though_each_station_doubts_it():
    smoke = changed(EVENTS, {"a", "b", "c"}, range(200, 202), y=lambda y: y + 40)
    found, clear = predictions(smoke), predictions(EVENTS)
    assert all("outlier" in each["flags"] for each in found[800:803])
    assert 30 < found[803]["mean"] - clear[803]["mean"] < 42


FAULTS = {
    "a spike in y": (range(200, 201), {"y": lambda y: y + 1000}),
    "a spike in x": (range(200, 201), {"x": lambda x: x * 60}),
    "a stuck reference": (range(200, 300), {"y": lambda _: 70.0}),
    "a stuck unit": (range(200, 300), {"x": lambda _: 90.0}),
    "an offset": (range(200, 300), {"y": lambda y: y + 50}),
    "a young unit": (range(200), {"y": lambda _: None}),
}


@pytest.mark.parametrize("kind", ["adaptive", "exact"])
@pytest.mark.parametrize("stations", ["ab", "abc"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_station_does_not_spread_its_fault(fault, stations, kind):
    hours, changes = FAULTS[fault]
    events = changed(network(stations=stations), {"a"}, hours, **changes)
    sections = ON | {"model": {"network": True, "kind": kind}}
    assert gain(events, sections, since=200) < {"ab": 1.05, "abc": 0.65}[stations]


def test_one_other_site_corrects_nothing_however_many_units_it_has():
    assert gain(changed(EVENTS, {"a", "b", "c"}, range(300), place=lambda _: "park")) == 1


def test_a_unit_is_not_corrected_by_its_own_site():
    beside_a = changed(EVENTS, {"field"}, range(COLOCATED_HOURS, 300), place=lambda _: "at a")
    last_differs = changed(beside_a, {"a"}, [299], y=lambda y: y + 1)
    assert of_field(predictions(last_differs)) == of_field(predictions(beside_a)) and gain(beside_a) < 0.5


def test_units_without_a_site_or_a_pair_of_their_own_are_corrected():
    assert gain(changed(EVENTS, {"field"}, range(300), place=lambda _: None)) < 0.5
    never_checked = changed(EVENTS, {"field"}, range(300), y=lambda _: None)
    assert gain(never_checked, ON | {"model": {"network": True, "fleet_prior": True}}) < 0.5
    assert not any("network" in each["flags"] for each in of_field(predictions(never_checked)))


def test_a_unit_with_a_fresh_reference_is_not_corrected_twice():
    found = predictions(EVENTS)
    # The first station of each hour has heard from its own reference as lately as from any other.
    assert not any("network" in each["flags"] for each in found[::4])
    checked = [each | {"y": each["truth"]} for each in EVENTS]
    assert gain(checked) < 0.7


def test_families_and_channels_are_networks_of_their_own():
    others = network(stations="def", field="other", seed=1, make="B")
    sections = ON | {"input": {"site": "place", "family": "make"}}
    mixed = sorted(others + EVENTS, key=hour_of)
    assert of_field(predictions(mixed, sections)) == of_field(predictions(EVENTS))

    both = [each | {"x2": other["x"], "y2": other.get("y")} for each, other in zip(EVENTS, others, strict=True)]
    found = predictions(both, ON | {"channels": {"one": {"x": "x", "y": "y"}, "two": {"x": "x2", "y": "y2"}}})
    for channel, events in (("one", EVENTS), ("two", others)):
        alone = [each["mean"] for each in predictions(events)]
        assert [each["mean"] for each in found if each["channel"] == channel] == alone


def test_nothing_is_used_that_is_stamped_later_though_it_came_first():
    def stations_ahead(events):
        return sorted(events, key=lambda each: hour_of(each) + 20 * (each["sensor"] == "field"))

    later = changed(EVENTS, {"a", "b", "c"}, range(201, 300), y=lambda y: y + 2)
    first, second = (of_field(predictions(stations_ahead(events))) for events in (EVENTS, later))
    assert first[:201] == second[:201] == of_field(predictions(EVENTS))[:201] and first[201] != second[201]
    # The same holds within an hour.
    early = changed(EVENTS, {"field"}, range(300), time=lambda time: time + 60)
    late = changed(early, {"a", "b", "c"}, range(300), time=lambda time: time + 120)
    assert predictions(changed(late, {"a", "b", "c"}, [299], y=lambda y: y + 2))[-1] == predictions(late)[-1]


def test_stations_that_fall_silent_stop_correcting():
    found = of_field(predictions([each for each in EVENTS if each["sensor"] == "field" or hour_of(each) < 200]))
    assert "network" in found[200]["flags"] and not any("network" in each["flags"] for each in found[224:])


def test_a_frame_that_is_sorted_by_sensor_gives_the_same_numbers():
    frame = pd.DataFrame(EVENTS).drop(columns="truth")
    by_sensor = Calibrator(ON).process(frame.sort_values("sensor", kind="stable"))
    pd.testing.assert_frame_equal(by_sensor.sort_index(), Calibrator(ON).process(frame), check_like=True)


def test_hidden_references_correct_nothing(tmp_path):
    write_config(tmp_path / "config.yaml", ON)

    def means(events):
        write_events(tmp_path / "in.jsonl", ({name: each[name] for name in each if name != "truth"} for each in events))
        found = json_lines(stream_blr("replay", "in.jsonl", "--windows", "200h/400h", cwd=tmp_path).stdout)
        assert any("network" in each["flags"] for each in found)
        return [each["mean"] for each in found]

    assert means(changed(EVENTS, {"a", "b", "c"}, range(200, 300), y=lambda y: y + 2)) == means(EVENTS)


def test_hindsight_and_period_means_keep_the_correction():
    frame, output = pd.DataFrame(EVENTS).drop(columns="truth"), {"output": {"periods": ["1d"]}}
    on, off = Calibrator(ON | output), Calibrator(OFF | output)
    found, without = (each.process(frame, hindsight=True) for each in (on, off))
    assert field_rmse(EVENTS, found.to_dict("records")) < 0.55 * field_rmse(EVENTS, without.to_dict("records"))
    truth = (
        pd.DataFrame(EVENTS).query("sensor == 'field'").groupby(lambda row: EVENTS[row]["time"] // 86400).truth.mean()
    )
    errors = [(each.periods.query("sensor == 'field'")["mean"].to_numpy() - truth)[6:-1] for each in (on, off)]
    assert np.linalg.norm(errors[0]) < 0.55 * np.linalg.norm(errors[1])


def test_a_retraction_a_revision_and_a_reset_take_residuals_back():
    def hours(sensor):
        return {int(time - START) // HOUR for time in np.frombuffer(stations_of(partition)[sensor].times)}

    partition = Partition(**ON, **LATE, history={"pairs": 100})
    events = with_late_references(EVENTS)
    partition.feed(*events)
    before = hours("a")
    partition.retract("a", (START + 280 * HOUR, START + 283 * HOUR))
    repeated = next(each for each in events if each.get("site") == "a" and hour_of(each) == 240)
    partition.feed(repeated, *({"site": "a", "time": START + hour * HOUR, "y": 20} for hour in (250, 295)))
    assert before - hours("a") == {250, 280, 281, 282, 295}
    partition.reset("b")
    assert "b" not in stations_of(partition)


def test_a_station_whose_clock_ran_ahead_keeps_nothing_from_that_time():
    station = next(each["sensor"] for each in EVENTS if each["sensor"] != "field")
    partition = Partition(**ON)
    partition.feed(*changed(EVENTS, [station], range(100, 110), time=lambda time: time + 365 * 24 * HOUR))
    stored, last_time = stations_of(partition)[station], EVENTS[-1]["time"]
    assert stored.heard == np.frombuffer(stored.times).max() == last_time


def test_a_restart_changes_nothing():
    partition = Partition(**ON)
    for start in range(0, len(EVENTS), 173):
        partition.feed(*EVENTS[start : start + 173])
        partition.restart()
    assert partition.predictions == predictions(EVENTS)


@pytest.mark.parametrize("damage", [{"times": b"123"}, {"doubted": b""}, {"residuals": np.array([np.nan]).tobytes()}])
def test_a_damaged_station_stops_the_restore(damage):
    partition = Partition(**ON)
    partition.feed(*EVENTS[:4]), partition.checkpoint()
    sound = {"times": np.ones(1).tobytes(), "residuals": np.ones(1).tobytes(), "doubted": b"\0"}

    def restore(parts):
        record = pack(b"station:a", StationRecord(None, "park", 1.0, **parts))
        Engine(partition.settings, partition.stored | {b"station:a": record})

    restore(sound)
    with pytest.raises(DamagedRecord, match="station:a"):
        restore(sound | damage)


def test_the_stations_are_bounded_and_silent_ones_give_way():
    events = network(100, stations=[f"s{number:03}" for number in range(200)])
    partition = Partition(**ON)
    partition.feed(*(each for each in events if each["sensor"] >= "s016" or hour_of(each) < 50))
    assert sorted(stations_of(partition)) == [f"s{number:03}" for number in range(16, 16 + MOST_IN_A_FAMILY)]
    for label, most in (("place", 7 * MOST_AT_A_SITE), ("make", MOST_STATIONS)):
        partition = Partition(**ON | {"input": {"site": "place", "family": "make"}})
        partition.feed(*(each | {label: str(number % 201 % 7)} for number, each in enumerate(events[:6030])))
        assert len(stations_of(partition)) == most


@pytest.mark.parametrize("seed", seeds(1, 4))
def test_results_do_not_depend_on_where_batches_end(seed):
    """Stations move, change family, fall silent, crowd a site, and have their references revised."""
    draw = random.Random(seed)
    events = network(130, stations="abcde", seed=seed)
    events = changed(events, {"c", "d", "e"}, range(130), place=lambda _: "park")
    events = changed(events, {"c"}, range(50, 130), y=lambda _: None)
    events = changed(events, {"b"}, range(60, 80), **{draw.choice(["place", "make"]): lambda _: "other"})
    events = changed(events, {"a"}, draw.sample(range(130), 30), place=lambda _: None, time=lambda time: time + 600)
    sections = {"model": {"network": True, "fleet_prior": seed == 0}, "input": {"site": "place", "family": "make"}}
    sections |= {"history": {"pairs": 50}, "output": {"periods": ["1d"]}}
    if seed % 2:
        events, sections = with_late_references(events), sections | LATE
        events.insert(900, {"site": "a", "time": START + 70 * HOUR, "y": 15})
    events.insert(600, ("retract", "d", (START + 40 * HOUR, START + 100 * HOUR)))
    events.insert(400, ("reset", "a"))
    singly = play(sections, events, lambda: True)
    assert sum("network" in each["flags"] for each in singly[0]) > 10
    assert play(sections, events, lambda: draw.random() < 0.05) == singly == play(sections, events, lambda: False)


def test_the_network_needs_sites():
    for sections in ({"model": {"network": True}}, {"channels": {"a": {"x": "x", "model": {"network": True}}}}):
        with pytest.raises(ValidationError, match=r"model\.network needs input\.site"):
            Settings(**sections)
