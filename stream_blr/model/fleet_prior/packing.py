"""Lays a fleet prior out as one row of numbers for the kernels: its head, then the mean μ, then the factors of H.

Units differ from μ with the covariance τ²H, where H is scaled so that xᵀHx averages 1 over the family's pairs.
"""

from stream_blr.model.contract import Floats
from stream_blr.model.factors import packed_size
from stream_blr.model.jit import inlined, part, struct_view


class Head:
    """The single numbers with which a packed prior starts."""

    noise: float  # σ², the variance of y about a unit's own static fit
    between: float  # τ²
    degrees: float  # how many differences between sites τ² rests on
    level: float  # the mean square of the prior's estimate over the family's pairs, plus σ²


_HEAD, _head_at = struct_view(Head)


def packed_width(columns: int) -> int:
    """Return the length of a packed prior."""
    return _HEAD + columns + packed_size(columns)


@inlined
def head_of(prior: Floats) -> Head:
    """Return a view of a packed prior's `Head`."""
    return _head_at(prior, 0)


@inlined
def unpack(prior: Floats, columns: int) -> tuple[Floats, Floats]:
    """Return views of a packed prior's mean μ, and of the factors of H."""
    return part(prior, _HEAD, columns), part(prior, _HEAD + columns, packed_size(columns))
