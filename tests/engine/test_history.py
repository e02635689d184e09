"""Revisions and retractions leave the state of a run on the right data."""

import random

import pytest

from stream_blr.engine.exports import prepare_import, stored_calibrations
from stream_blr.engine.state import histories
from stream_blr.engine.state.history import teach
from stream_blr.errors import Failure
from tests.model.test_activity import clean_air_after_dirty
from tests.support import late
from tests.support.in_process import Partition
from tests.support.late import HOUR, START
from tests.support.seeds import seeds

WARM = {
    "warm_start": {"coefficients": {"x": {"value": 1, "std": 0.3}}, "noise_std": 1},
    "drift": {"every": "9d", "gain": 0.1},
}
MODELS = [{}, {"kind": "exact"}, {"kind": "exact", "forgetting": 0.97, "degree": 2}, WARM]


def partition(pairs, model=None, stored=None, **sections):
    """The wait is short, so that it adds nothing to a history of 2 pairs or more."""
    return Partition(
        stored, reference={"stamp": "start", "wait": "1h"}, history={"pairs": pairs}, model=model or {}, **sections
    )


def reference(hour, y):
    return {"site": "s0", "time": START + hour * HOUR, "y": y}


def live(target, values, first=0):
    """`values` has each hour's reference, or None."""
    for hour, y in enumerate(values, first):
        target.feed(*late.readings(1, 1, 2, hour), *[reference(hour, y)] * (y is not None))
    return target


def calibration(target):
    target.checkpoint()
    (found,) = stored_calibrations(target.stored, None, with_state=True)
    return found


def state(target):
    return calibration(target).state, calibration(target).plateaus


def truths(hours):
    return [late.truth(hour) for hour in range(hours)]


def span(first, end):
    return START + first * HOUR, START + end * HOUR


@pytest.mark.parametrize("seed", seeds(8, 24))
def test_any_mix_of_revisions_and_retractions_gives_the_state_of_the_right_data(seed):
    draw, model, hours = random.Random(seed), MODELS[seed % 4], 150
    edited, right, retracted = partition(40, model), [], set()
    for hour in range(hours):
        right.append(late.truth(hour) * draw.choice([1, 1, 1, 0.7]))
        live(edited, right[-1:], hour)
        if draw.random() < 0.15:
            revised = draw.choices(range(max(0, hour - 30), hour + 1), k=draw.randint(1, 9))
            values = [late.truth(each) + draw.gauss(0, 0.1) for each in revised]
            edited.feed(*map(reference, revised, values))
            for each, value in zip(revised, values, strict=True):
                right[each] = value
        if draw.random() < 0.04:
            first = max(0, hour - draw.randrange(25))
            edited.retract("s0", span(first, end := first + draw.randint(1, 12)))
            retracted |= {*range(first, end)}
        if draw.random() < 0.1:
            edited.restart()
    expected = live(partition(0, model), [None if hour in retracted else y for hour, y in enumerate(right)])
    assert edited.outcomes["revised"] > 20
    assert state(edited) == state(expected)


def test_many_revisions_in_a_batch_cost_one_recomputation_and_apply_before_the_next_reading(monkeypatch):
    edited, expected = live(partition(100), [0.7 * y for y in truths(60)]), live(partition(0), truths(60))
    taught, later = [], late.readings(1, 2, 2, 60)
    monkeypatch.setattr(histories, "teach", lambda *given: taught.append(len(given[-1])) or teach(*given))
    found = edited.feed(*map(reference, range(60), truths(60)), *later)
    assert sum(taught) == 59
    assert [each["mean"] for each in found] == [each["mean"] for each in expected.feed(*later)]


@pytest.mark.parametrize(("pairs", "outcome"), [(0, "late"), (9, "late"), (10, "revised")])
def test_exactly_the_latest_pairs_can_be_revised(pairs, outcome):
    target = live(partition(pairs), truths(31))
    before = state(target)
    target.feed(reference(20, 0.0))
    assert target.outcomes[outcome] == 1 and (state(target) == before) == (outcome == "late")


def test_a_retraction_beyond_the_history_changes_nothing():
    target = live(partition(10), truths(31))
    before = dict(target.checkpoint())
    with pytest.raises(Failure, match=r"history\.pairs is 10"):
        target.retract("s0", span(19, 25))
    assert not target.checkpoint() and target.stored == {key: value for key, value in before.items() if value}
    assert target.retract("s0", span(20, 25)) == 5


def test_a_y_in_a_retracted_range_is_predicted_and_not_learned_until_a_reset():
    target = Partition()
    target.retract("default", (10, 20))
    target.restart()
    found = target.feed(*({"time": time, "x": time, "y": 1} for time in (9, 10, 19, 20)))
    assert [(each["n"], each["y"], "retracted" in each["flags"]) for each in found] == [
        (0, 1, False),
        (1, 1, True),
        (1, 1, True),
        (1, 1, False),
    ]
    target.reset("default")
    assert "retracted" not in target.feed({"time": 15, "x": 1, "y": 1})[0]["flags"]


def test_a_pair_writes_a_few_bytes_more_and_the_history_stays_bounded():
    target, written = partition(200), 0
    for hour in range(400):
        for key, value in live(target, [20.0 + hour % 7], hour).checkpoint().items():
            written += len(key) + len(value or b"") if key.startswith((b"pair:", b"history:")) else 0
    assert written / 400 < 150 and 200 <= sum(key.startswith(b"pair:") for key in target.stored) < 232


def test_history_counts_against_the_budget():
    reasons = []
    for pairs in (0, 10_000):
        target = Partition(history={"pairs": pairs}, checkpoint={"max_state_bytes": 100_000})
        target.feed({"x": 1, "y": 1})
        reasons.append(target.reasons)
    assert reasons == [[], ["state_full"]]


def test_it_can_be_turned_on_resized_and_turned_off():
    target, values = partition(0), truths(200)
    for stage, pairs in enumerate((50, 5, 0, 30)):
        live(target, values[40 * stage :][:40], 40 * stage).checkpoint()
        target = partition(pairs, stored=target.stored)
        target.checkpoint()
        assert any(key.startswith((b"pair:", b"history:")) for key in target.stored)
        without_references = Partition(target.stored, history={"pairs": pairs})
        without_references.checkpoint()
        assert any(key.startswith((b"pair:", b"history:")) for key in without_references.stored) == (pairs > 0)
    live(target, values[160:], 160).feed(reference(190, 3.0))
    assert state(target) == state(live(partition(0), [*values[:190], 3.0, *values[191:]]))


def test_a_history_that_lost_a_pair_is_dropped_and_the_calibration_kept():
    target = live(partition(50), truths(30))
    before = state(target)
    del target.stored[b"pair:7:s0"]
    target = partition(50, stored=target.stored)
    target.feed(reference(20, 0.0))
    assert target.outcomes == {"late": 1} and state(target) == before
    assert not any(key.startswith(b"pair:") for key in target.stored)


def test_history_and_retractions_go_through_an_export():
    values, first, second = truths(80), live(partition(30), truths(80)), partition(30)
    first.retract("s0", span(70, 72))
    second.imports[None] |= {"s0": prepare_import(calibration(first), second.settings)}
    second.feed(reference(60, 3.0), reference(70, 3.0))
    assert second.outcomes == {"revised": 1, "retracted": 1}
    values[60], values[70:72] = 3.0, [None, None]
    assert state(second) == state(live(partition(0), values))
    edited = calibration(first)
    del edited.history.pairs[0]
    with pytest.raises(Failure, match="history does not lead"):
        prepare_import(edited, second.settings)


def test_a_stray_stamp_that_has_left_the_history_refuses_no_other_range():
    target = Partition(history={"pairs": 50})
    target.feed(*({"time": START + HOUR * (10**4 if n == 5 else n), "x": n % 7, "y": n % 7 + n % 2} for n in range(70)))
    assert target.retract("default", span(60, 65)) == 5
    with pytest.raises(Failure):
        target.retract("default", span(10**4, 10**4 + 1))


def test_a_pair_at_the_limits_of_what_is_accepted_is_restored():
    target = Partition(reference={"stamp": "start", "uncertainty": "u"}, history={"pairs": 50})
    for hour in range(30):
        target.feed(*late.readings(1, 1, 2, hour), reference(hour, late.truth(hour)) | {"u": 1e50 * (hour == 20)})
    target.restart()
    assert target.retract("s0", span(20, 21)) == 1


@pytest.mark.parametrize("cut", [40, 41])
def test_a_new_unit_does_not_inherit_the_site_of_the_old(cut):
    old = [{"time": n, "x": n % 7, "y": n % 7 + n % 2, "serial": "A", "at": "lab"} for n in range(40)]
    events, target = (
        [*old, {"time": 40, "x": 1, "serial": "B", "at": "field"}],
        Partition(input={"serial": "serial", "site": "at"}),
    )
    target.feed(*events[:cut])
    target.feed(*events[cut:], {"time": 41, "x": 1, "serial": "B", "at": "roof"})
    assert calibration(target).site == "field"


def test_a_reset_takes_the_history_with_it():
    target = live(partition(50), truths(30))
    target.checkpoint()
    target.reset("s0")
    target.checkpoint()
    assert not any(key.startswith((b"pair:", b"history:")) for key in target.stored)


def test_more_pairs_than_one_checkpoint_deletes_are_all_deleted_in_the_end():
    target = Partition(model={"kind": "exact"}, history={"pairs": 12_000})
    target.feed(*({"time": time, "x": time % 7, "y": time % 5} for time in range(12_000)))
    target.checkpoint()
    target = Partition(target.stored, model={"kind": "exact"})
    left = [sum(key.startswith(b"pair:") for key in target.stored) for _ in range(2) if target.checkpoint()]
    assert left == [2000, 0]


def test_an_import_holds_its_last_pair_and_not_the_next():
    source, target = Partition(), Partition()
    events = [{"time": START + step, "x": step % 7, "y": step % 7 + step % 2} for step in range(30)]
    source.feed(*events[:20])
    target.imports[None]["default"] = prepare_import(calibration(source), target.settings)
    assert ["already_learned" in each["flags"] for each in target.feed(*events[18:22])] == [True, True, False, False]


@pytest.mark.parametrize("features", [1, 2])
def test_a_retraction_does_not_clear_a_sensor_that_died_before_its_history_began(features):
    design, y = clean_air_after_dirty()
    design[1200:, 1] = 0.0
    events = [
        {"sensor": "s", "time": START + hour * HOUR, "x": [raw, hour % 7][:features], "y": value}
        for hour, (raw, value) in enumerate(zip(design[:, 1].tolist(), y.tolist(), strict=True))
    ]
    target = Partition(history={"pairs": 100})
    target.feed(*events[:1450])
    target.retract("s", span(1440, 1441))
    after = target.feed(*events[1450:])
    assert after[0]["n"] == 1449 and all("stuck" in each["flags"] for each in after)
