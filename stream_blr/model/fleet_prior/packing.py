"""A prior as one row of numbers: its head, then the mean μ, then the factors of H.

Units differ from μ with the covariance τ²H, where H is scaled so that xᵀHx averages 1 over the fleet's pairs.
"""

from stream_blr.model.contract import Floats
from stream_blr.model.factors import packed_size
from stream_blr.model.jit import inlined, part, record_view


class Head:
    noise: float  # σ², the variance of y about a unit's own static fit
    between: float  # τ²
    degrees: float  # how many differences between sites τ² rests on


_HEAD, _head_at = record_view(Head)


def packed_width(columns: int) -> int:
    return _HEAD + columns + packed_size(columns)


@inlined
def head_of(prior: Floats) -> Head:
    return _head_at(prior, 0)


@inlined
def unpack(prior: Floats, columns: int) -> tuple[Floats, Floats]:
    return part(prior, _HEAD, columns), part(prior, _HEAD + columns, packed_size(columns))
