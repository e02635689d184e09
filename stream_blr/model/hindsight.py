"""Estimates each step of a finished run from the references on both sides of it.

The model reads the same backwards in time, so a second run in that direction gives a second estimate. The two share
the noise and whatever disturbance neither side's references reach. The rest of their errors is independent.
"""

import numpy as np

from stream_blr.model.activity import FIRST_SEEN, MOVES
from stream_blr.model.contract import ACTIVITY_WIDTH, Bools, Estimates, Flag, Floats, Integers, Model
from stream_blr.model.equations import mixed_equations, new_equations
from stream_blr.model.tails import half_widths

# The second run takes so many steps at a time. Without blocks, its temporaries would be as long as the whole input.
_BLOCK_STEPS = 1 << 16

# The share of the fading variance that both sides have in common. The rest is each side's own. Without it, the two
# errors would count as independent, and the interval would be too narrow.
SHARED_DISTURBANCE = 0.5

# These flags stand only if every side that has an estimate raises them. So the first readings of a real episode are
# not implausible, since the second run comes to them from within it.
_OF_BOTH_SIDES = int(Flag.WARMING_UP | Flag.EXTRAPOLATING | Flag.UNVERIFIED | Flag.DISPUTED | Flag.IMPLAUSIBLE)


class SecondRun:
    """Goes back over a finished run. Call `improve` for each of its `blocks`, in their order.

    No y enters its own estimate, or those of its period's readings.
    """

    def __init__(
        self, model: Model, initial: Floats, rows: Integers, time: Floats, is_mean: Bools, is_aside: Bools
    ) -> None:
        """The steps are the first run's, in its order. initial[row] is a blank or warm-start state.

        A step with `is_mean` is the pair of a period, stamped at its middle. A step that `is_aside` has no y, and no
        other estimate depends on it.
        """
        self._model, self._rows, self._time, self._is_mean, self._is_aside = model, rows, time, is_mean, is_aside
        self._states = np.array(initial, float, order="C")
        self._activities = np.zeros((len(initial), ACTIVITY_WIDTH))
        # A warm start ages from the first reading in this direction too.
        self._activities[:, MOVES] = 2
        for is_seen in (is_aside, ~is_aside):  # Steps aside count only for a row that has no others.
            self._activities[rows[is_seen][::-1], FIRST_SEEN] = -time[is_seen][::-1]

    def blocks(self, period_seconds: float) -> list[Integers]:
        """List the places of the steps, block by block."""
        order = _backwards(self._time, self._is_mean, period_seconds)
        return [order[start : start + _BLOCK_STEPS] for start in range(0, len(order), _BLOCK_STEPS)]

    def improve(
        self, steps: Integers, design: Floats, y: Floats, y_variance: Floats, live: Estimates, equations: Floats | None
    ) -> tuple[Estimates, Floats]:
        """Return one block's estimates from both sides, and the share of each that comes from this run.

        `equations`, if given, are those of the `live` estimates, and are overwritten with those of the new ones.
        """
        is_out_of_sequence = self._is_mean[steps] | self._is_aside[steps]
        given = self._rows[steps], design, y, y_variance, -self._time[steps], is_out_of_sequence
        later = None if equations is None else new_equations(len(steps), design.shape[1])
        backward = self._model.step(self._states, self._activities, *given, equations=later)
        combined, later_share = _combine(live, backward, self._model.coverage)
        if equations is not None and later is not None:
            equations[:] = mixed_equations(equations, later, later_share)
        return combined, later_share


def _backwards(time: Floats, is_mean: Bools, period_seconds: float) -> Integers:
    """Return the order of the second run, in which a period's pair must again come after the period's readings."""
    if not is_mean.any():
        return np.arange(len(time))[::-1]
    return np.argsort(time - is_mean * (period_seconds * (0.5 + 1e-6)), kind="stable")[::-1]


def _combine(forward: Estimates, backward: Estimates, coverage: float) -> tuple[Estimates, Floats]:
    """Return the blend where both sides have an estimate, or else the one that there is, and the backward share."""
    has_forward = ~np.isnan(forward.mean)
    has_backward = ~np.isnan(backward.mean + backward.reference_age) & (forward.flags & Flag.REFUSED == 0)
    with np.errstate(all="ignore"):
        both, weight = _blend(forward, backward, coverage)
    one = [np.where(has_backward, *pair) for pair in zip(backward, forward, strict=True)]
    found = Estimates._make(np.where(has_forward & has_backward, *pair) for pair in zip(both, one, strict=True))
    # A side that does not count has every bit set, so that the other side decides.
    forward_flags = np.where(has_forward | ~has_backward, forward.flags, -1)
    backward_flags = np.where(has_backward, backward.flags, -1)
    doubts = forward_flags & backward_flags
    found = found._replace(
        reference_age=np.fmin(forward.reference_age, backward.reference_age),
        pairs=forward.pairs,
        flags=forward.flags & ~_OF_BOTH_SIDES | doubts & _OF_BOTH_SIDES,
    )
    return found, np.where(has_forward & has_backward, weight, has_backward)


def _blend(forward: Estimates, backward: Estimates, coverage: float) -> tuple[Estimates, Floats]:
    """Weight each side by the inverse of the variance that it does not share. Also return the backward weight."""
    shared = SHARED_DISTURBANCE * np.minimum(forward.fading_variance, backward.fading_variance)
    # Both sides doubt a spike for the same reason, so a second opinion makes it no more certain.
    is_spike = forward.flags & backward.flags & Flag.IMPLAUSIBLE > 0
    shared = np.where(is_spike, np.minimum(forward.epistemic_variance, backward.epistemic_variance), shared)
    before, after = forward.epistemic_variance - shared, backward.epistemic_variance - shared
    # What the two disagree by may be a change at any time between the references, unless one is much vaguer.
    vaguer = np.nan_to_num(before / (before + after), nan=0.5)
    change = 4 * vaguer * (1 - vaguer) * (forward.mean - backward.mean) ** 2
    position = np.nan_to_num(forward.reference_age / (forward.reference_age + backward.reference_age), nan=0.5)
    before, after = before + change * position, after + change * (1 - position)
    # w = V₁/(V₁ + V₂),  mean = (1 − w)·mean₁ + w·mean₂,  epistemic = shared + V₁V₂/(V₁ + V₂)
    weight = np.nan_to_num(before / (before + after), nan=0.5)

    def mixed(first: Floats, second: Floats) -> Floats:
        return (1 - weight) * first + weight * second

    mean, epistemic = mixed(forward.mean, backward.mean), shared + weight * after
    aleatoric = mixed(forward.aleatoric_variance, backward.aleatoric_variance)
    std = np.sqrt(epistemic + aleatoric)
    tail_weight = mixed(forward.tail_weight, backward.tail_weight)
    fading_shares = [np.nan_to_num(side.fading_variance / side.epistemic_variance) for side in (forward, backward)]
    reach = std * half_widths(coverage, tail_weight)
    blended = forward._replace(
        mean=mean,
        epistemic_variance=epistemic,
        aleatoric_variance=aleatoric,
        std=std,
        lower=mean - reach,
        upper=mean + reach,
        fading_variance=epistemic * mixed(*fading_shares),
        fading_seconds=mixed(forward.fading_seconds, backward.fading_seconds),
        noise_seconds=mixed(forward.noise_seconds, backward.noise_seconds),
        tail_weight=tail_weight,
    )
    return blended, weight
