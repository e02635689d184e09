"""Where the adaptive model keeps things: in a sensor's state row, and in the workspace of one call.

A row is the ledger, the fields below, the inputs' origin, centre and variance, and then the body. The body
holds the first pairs during warm-up, and the bank of members afterwards.
"""

import numpy as np

from stream_blr.model.contract import Floats
from stream_blr.model.factors import packed_size
from stream_blr.model.jit import helper, inlined, view
from stream_blr.model.ledger import ledger_size, warm_up_pairs

MEMBERS = 4  # Member 0 is static, and the others drift.

LEARNED = 0  # pairs in the bank; 0 during warm-up
BUFFERED = 1  # pairs waiting for the first fit
PRIOR_NOISE = 2  # σ² of a warm start or a restart; 0 without one
RESTARTED = 3  # 1 if the prior serves only until the first fit
NOISE_PAIRS = 4  # how many pairs the noise scales rest on
Y_VARIANCE = 5
LEVEL_SHARE = 6
LEVEL_INFORMATION = 7
ABSOLUTE_SURPRISE = 8
SQUARED_SURPRISE = 9
AUDIT_FACTOR = 10
AUDIT_WEIGHT = 11
FROZEN_AGE = 12  # in steps
FROZEN_USE = 13
HELD_STEPS = 14  # the time that has passed in pairs which the bank did not learn
FAR_RUN = 15
OUTLIER_RUN = 16
RECENT_SHIFTS = 17
Y_MEAN = 18  # Last, as the only field that may be negative.
FIELDS = 19

# The head of a member. Its frozen coefficients, its mean and its covariance follow.
SCALE = 0
VOLATILITY = 1
AUDIT_ERROR = 2
EVIDENCE = 3
MEMBER_FIELDS = 4

# Rows of the workspace with an entry per column,
OFFSETS = 0  # u = x − origin, followed by the standardised z
LOADINGS = 1
PROJECTION = 2
FIT_MEAN = 3
FIT_ORIGIN = 4
FIT_VARIANCE = 5
FIT_FACTORS = 6
# with an entry per buffered pair,
KEPT = 7
SORTED = 8
# and with an entry per member. Variances are in units of the member's scale.
MEANS = 9
STATE_VARIANCES = 10
SLOW_VARIANCES = 11
DECAYS = 12
SHORT_WEIGHTS = 13
LONG_WEIGHTS = 14
FROZEN_MEANS = 15
GAINS = 16  # one row for each member


def new_workspace(columns: int) -> Floats:
    return np.empty((GAINS + MEMBERS, max(packed_size(columns), 2 * columns, warm_up_pairs(columns))))


def row_width(columns: int) -> int:
    buffer = 2 * columns + warm_up_pairs(columns) * (columns + 2)
    return _body_start(columns) + max(buffer, _member_start(MEMBERS, columns))


@helper
def _body_start(columns: int) -> int:
    return ledger_size(columns) + FIELDS + 3 * columns


@helper
def _member_width(columns: int, size: int) -> int:
    return MEMBER_FIELDS + columns + size + packed_size(size)


@helper
def _member_start(member: int, columns: int) -> int:
    if member == 0:
        return 0
    return _member_width(columns, columns) + (member - 1) * _member_width(columns, 2 * columns)


@view
def fields_of(row: Floats, columns: int) -> Floats:
    return row[ledger_size(columns) :]


@view
def body_of(row: Floats, columns: int) -> Floats:
    return row[_body_start(columns) :]


@inlined
def inputs_of(row: Floats, columns: int) -> tuple[Floats, Floats, Floats]:
    """Return each column's fixed origin, running centre and running variance (0 until it has varied)."""
    inputs = row[ledger_size(columns) + FIELDS :]
    return inputs, inputs[columns:], inputs[2 * columns :]


@view
def head_of(row: Floats, columns: int, member: int) -> Floats:
    return row[_body_start(columns) + _member_start(member, columns) :]


@inlined
def member_of(row: Floats, columns: int, member: int) -> tuple[Floats, Floats, Floats]:
    """Return the frozen θ, the mean of θ and then φ, and their covariance's upper triangle by columns."""
    frozen = head_of(row, columns, member)[MEMBER_FIELDS:]
    size = 2 * columns if member else columns
    return frozen, frozen[columns : columns + size], frozen[columns + size :]


@helper
def prior_of(row: Floats, columns: int) -> tuple[Floats, Floats]:
    """During warm-up: the prior mean and variance of each raw coefficient. A variance of 0 means none."""
    body = body_of(row, columns)
    return body, body[columns:]


@view
def buffered_pair(row: Floats, columns: int, index: int) -> Floats:
    """During warm-up: x, then y, then the reference's own variance."""
    return body_of(row, columns)[2 * columns + index * (columns + 2) :]
