"""The layout of an adaptive sensor's state row, and views of its parts. Each view ends where its part does.

A row is the header, the comparison, the static fit, the fields, the inputs, and then the body. The body holds a prior
and the first pairs during warm-up, and afterwards the trial, the bank of members and the pool. Rows are stored as
they are, so any change to the order or the number of fields needs a migration.
"""

from typing import NamedTuple

from stream_blr.model.contract import Floats
from stream_blr.model.factors import packed_size
from stream_blr.model.header import header_size, warm_up_pairs
from stream_blr.model.jit import helper, inlined, part, struct_view

# Member 0 is static, and the others drift. `members.py` has an entry for each in its tables.
MEMBERS = 4
SLOW = 3  # the member that learns from means, where pairs are fast

# The most pairs that a trial keeps, and the longest fault that the first fit looks for. With fewer, a short session of
# checks could not tell a new gain from a new offset.
TRIAL_PAIRS = 5


class Options(NamedTuple):
    """The settings that the kernel needs."""

    intercept: bool
    trust: bool  # No pair is held back.
    fixed_units: int  # Bit j is set if column j is known never to change its unit.


class Comparison:
    """How the bank compares with the static fit: running means, for the estimates b and h of their frozen copies."""

    changes: float  # how many recent ones the calibration rests on; slow drift counts as part of one
    separation: float  # (h − b)²
    error: float  # the square of the static fit's own error
    lead: float  # the most by which the bank's square has lately been smaller
    pairs: float
    agreement: float  # (h − b)(y − b)
    fitted: float  # Unlike the rest, these two are totals: the pairs in the static fit,
    squares: float  # and the sum of their squared residuals.


class Fields:
    """The adaptive model's single numbers."""

    learned: float  # pairs in the bank; 0 during warm-up
    buffered: float  # pairs waiting for the first fit
    prior_noise: float  # σ² of a warm start or a restart; 0 without one
    restarted: float  # 1 if the prior serves only until the first fit. After warm-up, see `SmallSignal` for both.
    noise_pairs: float  # how many pairs the noise scales rest on
    y_variance: float  # the running variance of y
    level_share: float  # γ, the share of the noise that grows with the level
    level_information: float  # how much evidence γ rests on
    mean_absolute_z: float  # This and the next are running means over standardised errors, and show their tails.
    mean_squared_z: float
    audit_factor: float  # κ, by which the audit scales the long-range variance
    audit_weight: float  # how many pairs the audit rests on
    frozen_age: float  # the steps since the frozen copies were made
    frozen_use: float  # how many pairs they have been scored on
    held_steps: float  # the time that has passed in pairs which the bank did not learn
    far_run: float  # a fading count of pairs whose x was far away or out of scale
    outlier_run: float  # a fading count of pairs whose y contradicted the calibration
    y_mean: float  # This and the next are last, as the only fields that may be negative.
    last_error: float  # of the latest pair in dispute


class SmallSignal:
    """After warm-up, these two take the places of `prior_noise` and `restarted`, which only warm-up needs."""

    last_effect: float  # the size of the small features' part in the last estimate; 0 if none was small
    evidence: float  # the log odds that y follows them far more steeply than the calibration says


class Trial:
    """An open test of whether the calibration has changed. Its pairs follow it in the row."""

    pairs: float  # 0 while none is open
    noise: float  # the variance of y about θ when it opened
    hazard: float  # the prior probability of a change just before its first pair
    in_session: float  # 1 if a pause came before that pair


class Head:
    """The single numbers with which each member starts."""

    scale: float  # the noise variance, in units of which the member's covariance is held
    volatility: float  # the variance of its latest errors, over the scale
    audit_error: float  # the mean squared standardised error of its frozen copy
    evidence: float  # the discounted log density of its predictions one pair ahead


class Pool:
    """The pairs that the slow member has yet to learn. The totals of their u follow it in the row."""

    length: float  # the steps in a slow step; 0 counts as 1
    steps: float  # from the last mean learned to the latest pair
    y_covariance: float  # of each y with the one before
    pairs: float
    y_total: float


class Member(NamedTuple):
    """Views of one filter's arrays."""

    frozen: Floats  # a copy of θ, for the audit
    mean: Floats  # of θ and then φ
    covariance: Floats  # the upper triangle, by columns


FIELDS, _fields_at = struct_view(Fields)
_COMPARISON, _comparison_at = struct_view(Comparison)
_, _small_signal_at = struct_view(SmallSignal)
_SMALL_SIGNAL_START = list(Fields.__annotations__).index("prior_noise")
_TRIAL, _trial_at = struct_view(Trial)
_HEAD, _head_at = struct_view(Head)
_POOL, _pool_at = struct_view(Pool)


def row_width(columns: int) -> int:
    """Return the length of a row, whose body must hold the larger of the two phases."""
    return max(_pair_start(columns, warm_up_pairs(columns)), member_start(columns, MEMBERS) + _POOL + columns)


@helper
def fields_start(columns: int) -> int:
    """Return where `Fields` starts, after the header, the comparison and the static fit."""
    return header_size(columns) + _COMPARISON + 2 * columns + packed_size(columns)


@helper
def _body_start(columns: int) -> int:
    """Return where the body starts, after the fields and the inputs."""
    return fields_start(columns) + FIELDS + 3 * columns


@helper
def _pair_start(columns: int, index: int) -> int:
    """Return where a buffered pair starts. The buffer follows the prior's means and variances."""
    return _body_start(columns) + 2 * columns + index * (columns + 2)


@helper
def trial_size(columns: int) -> int:
    """Return how many numbers the trial takes, with its pairs."""
    return _TRIAL + TRIAL_PAIRS * (columns + 3)


@helper
def member_start(columns: int, member: int) -> int:
    """Return where a member starts. The static one has only θ, and each of the others has θ and φ."""
    static = 2 * columns + packed_size(columns)
    drifting = 3 * columns + packed_size(2 * columns)
    first = _body_start(columns) + trial_size(columns)
    return first + member * _HEAD + (static + (member - 1) * drifting if member else 0)


@inlined
def comparison_of(row: Floats, columns: int) -> Comparison:
    return _comparison_at(row, header_size(columns))


@inlined
def static_fit_of(row: Floats, columns: int) -> Member:
    """Return views of the fit to all pairs. Its coefficients are raw, and its covariance is held as factors."""
    mean = header_size(columns) + _COMPARISON + columns
    factors = part(row, mean + columns, packed_size(columns))
    return Member(part(row, mean - columns, columns), part(row, mean, columns), factors)


@inlined
def trial_of(row: Floats, columns: int) -> Trial:
    return _trial_at(row, _body_start(columns))


@inlined
def trial_pair(row: Floats, columns: int, index: int) -> Floats:
    """Return a view of a pair on trial: x, y, the reference's variance, and its log density if nothing has changed."""
    return part(row, _body_start(columns) + _TRIAL + index * (columns + 3), columns + 3)


@inlined
def fields_of(row: Floats, columns: int) -> Fields:
    return _fields_at(row, fields_start(columns))


@inlined
def small_signal_of(row: Floats, columns: int) -> SmallSignal:
    return _small_signal_at(row, fields_start(columns) + _SMALL_SIGNAL_START)


@inlined
def inputs_of(row: Floats, columns: int) -> tuple[Floats, Floats, Floats]:
    """Return views of each column's fixed origin, running centre and running variance (0 until it has varied)."""
    start = fields_start(columns) + FIELDS
    return part(row, start, columns), part(row, start + columns, columns), part(row, start + 2 * columns, columns)


@inlined
def head_of(row: Floats, columns: int, member: int) -> Head:
    return _head_at(row, member_start(columns, member))


@inlined
def member_of(row: Floats, columns: int, member: int) -> Member:
    frozen, size = member_start(columns, member) + _HEAD, 2 * columns if member else columns
    mean = frozen + columns
    return Member(part(row, frozen, columns), part(row, mean, size), part(row, mean + size, packed_size(size)))


@inlined
def pool_of(row: Floats, columns: int) -> Pool:
    return _pool_at(row, member_start(columns, MEMBERS))


@inlined
def pooled_x_of(row: Floats, columns: int) -> Floats:
    return part(row, member_start(columns, MEMBERS) + _POOL, columns)


@inlined
def slow_step(row: Floats, columns: int) -> float:
    """Return how many steps make a slow step. See `pooling.py`."""
    return float(max(pool_of(row, columns).length, 1.0))


@inlined
def prior_of(row: Floats, columns: int) -> tuple[Floats, Floats]:
    """Return views of each raw coefficient's prior mean and variance, during warm-up. A variance of 0 means none."""
    return part(row, _body_start(columns), columns), part(row, _body_start(columns) + columns, columns)


@inlined
def buffered_pair(row: Floats, columns: int, index: int) -> Floats:
    """Return a view of a pair that is buffered during warm-up: x, then y, then the reference's own variance."""
    return part(row, _pair_start(columns, index), columns + 2)


@helper
def clear(values: Floats) -> None:
    for i in range(len(values)):
        values[i] = 0.0


@helper
def clear_static_fit(row: Floats, columns: int) -> None:
    """Forget the static fit, and its comparison with the bank."""
    clear(part(row, header_size(columns), fields_start(columns) - header_size(columns)))


@helper
def clear_model(row: Floats, columns: int) -> None:
    """Forget everything but the header and the static fit."""
    clear(part(row, fields_start(columns), len(row) - fields_start(columns)))
