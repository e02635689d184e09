"""Revising a whole history costs work in proportion to its length, and no checkpoint on the way loses a revision."""

import pytest

from stream_blr.model.exact import ExactModel
from tests.engine.test_history import partition, reference, state
from tests.support import late

EXACT = {"kind": "exact"}


def learned(hours, scale, model=EXACT):
    target = partition(hours, model)
    for first in range(0, hours, 500):
        values = [reference(hour, scale * late.truth(hour)) for hour in range(first, first + 500)]
        target.feed(*values, *late.readings(1, 500, 1, first))
    target.feed(*late.readings(1, 1, 1, hours))
    return target


def revise(target, hours, between_batches):
    for first in range(0, hours, 1000):
        target.feed(*(reference(hour, late.truth(hour)) for hour in range(first, first + 1000)))
        between_batches()


@pytest.mark.parametrize(("checkpoints", "fleet_prior"), [(False, False), (True, False), (False, True)])
@pytest.mark.slow
def test_the_pairs_that_are_learned_again_grow_no_faster_than_the_history(checkpoints, fleet_prior, monkeypatch):
    hours, steps, step = 24_000, [], ExactModel.step
    target = learned(hours, 0.7, EXACT | {"fleet_prior": fleet_prior})
    monkeypatch.setattr(ExactModel, "step", lambda *given: steps.append(len(given[3])) or step(*given))
    revise(target, hours, lambda: checkpoints and target.engine.take_changes(may_lag=True))
    target.checkpoint()
    assert target.outcomes["revised"] == hours
    assert hours <= sum(steps) <= (9 if checkpoints else 1) * hours


@pytest.mark.slow
def test_a_crash_in_a_flood_of_revisions_loses_none_that_was_committed():
    target = learned(10_000, 0.7)
    target.checkpoint()
    revise(target, 1000, lambda: None)
    changes = target.engine.take_changes(may_lag=True)
    assert b"sensor:s0" not in changes, "the state was to stay behind its pairs"
    restored = partition(10_000, EXACT, stored=target.stored | changes)
    target.stored |= changes
    assert state(restored) == state(target) != state(learned(10_000, 0.7))
