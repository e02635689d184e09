"""Derives the prior of a family from its units' moments.

A unit's moments M are the mean of wwᵀ over its pairs, with w = (x, y). Its *loss*, the mean squared error under any
coefficients b, is vᵀMv with v = (−b, 1). Sites are what vary, so every median and mean is taken over sites, and a
site's units share its weight.

The prior is the pooled fit, unless the raw value has a lower loss than the fit has at sites that it was not fitted to.
"""

from typing import NamedTuple

import numpy as np

from stream_blr.model.contract import Bools, Floats, Integers
from stream_blr.model.factors import SMALLEST_NOISE, diagonal_indices, packed_size
from stream_blr.model.fleet_prior.packing import head_of, packed_width, unpack
from stream_blr.model.header import LARGEST_SQUARED_Z, WARM_UP_PAIRS, first_estimate_pairs

# A unit contributes from so many pairs on. Without it, the errors of first fits would pass for differences between
# units.
QUALIFYING_PAIRS = 2 * WARM_UP_PAIRS

# The raw value's errors have so many more degrees of freedom than a fit's: none is spent on fitting, and a site shows
# a gain beside its offset. Without it, the interval around a raw value is too wide in a fleet of two or three sites.
RAW_DEGREES = 2

# A unit within this many times the median loss is never too far from the others. Without it, a very uniform family
# would lose sound units to small differences.
BROKEN_LOSS = 9.0

# Nor is a unit that is only as far as this share of sound ones would be. Without it, two or three sites that happened
# to agree would rule out the next.
BROKEN_CHANCE = 1e-3

# The most units that are tried as the consensus. Without it, the cost would grow with the square of the family.
CANDIDATES = 64

# A share of a mean square below this is lost in the moments. Without it, a constant column would be fitted to rounding.
ROUNDING = 1e-14


class FleetPrior(NamedTuple):
    """A family's prior, with the figures that describe it to a user."""

    coefficients: Floats
    spread: Floats  # the standard deviation of each coefficient between the units kept
    noise_std: float
    is_kept: Bools  # for each unit
    sites: int  # of the units kept
    raw_column: int | None  # the column that is used as it stands, in place of the pooled fit
    packed: Floats  # for `Model.step`


def derive_prior(
    counts: Floats, moments: Floats, sites: Integers, intercept: bool = True, raw_column: int | None = None
) -> FleetPrior | None:
    """Return the prior from each unit's count of pairs, moments and site, or None unless two sound units remain.

    Without `raw_column`, any column but the intercept may be the raw value. Neither the order of the units nor the
    numbering of the sites matters.
    """
    if len(counts) < 2:
        return None
    columns, flat = moments.shape[1] - 1, moments.reshape(len(counts), -1)
    # The units are sorted by their own numbers, so that every sum is taken in the same order on every replica.
    order = np.lexsort((counts, moments[:, 0, -1], moments[:, -2, -2], moments[:, -1, -1]))
    is_usable = np.isfinite(flat).all(axis=1) & flat.any(axis=1) & (counts >= first_estimate_pairs(columns))
    units = order[is_usable[order]]
    if len(units) < 2:
        return None
    with np.errstate(all="ignore"):
        fits = _least_squares(moments[units])
        own = _loss(moments[units], fits)
        is_sound = _is_sound(moments[units], fits, own, _renumbered(sites[units]))
        kept = units[is_sound]
        if len(kept) < 2:
            return None
        groups = _renumbered(sites[kept])
        shares = 1 / np.bincount(groups)[groups] / (groups.max() + 1)
        packed, chosen = _pool(moments[kept], own[is_sound], groups, shares, intercept, raw_column)
        # The unbiased weighted variance: Σ w(b − b̄)²/(1 − Σ w²)
        spread = np.sqrt(shares @ (fits[is_sound] - shares @ fits[is_sound]) ** 2 / (1 - shares @ shares))
    if not np.isfinite([*packed, *spread]).all():
        return None
    head, mean = head_of(packed), unpack(packed, columns)[0]
    is_kept = np.isin(np.arange(len(counts)), kept)
    return FleetPrior(mean.copy(), spread, float(np.sqrt(head.noise)), is_kept, int(groups.max()) + 1, chosen, packed)


def _renumbered(sites: Integers) -> Integers:
    """Return the sites numbered from 0, in the order of their first appearance."""
    _, first, places = np.unique(sites, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[places]


def _spectrum(moments: Floats) -> tuple[Floats, Floats, Floats]:
    """Return each column's root mean square, and the eigenvalues and vectors of the moments of x in those units."""
    squares = np.einsum("...ii->...i", moments)[..., :-1]
    scales = np.sqrt(np.where(squares > 0, squares, 1.0))
    scaled = moments[..., :-1, :-1] / scales[..., np.newaxis] / scales[..., np.newaxis, :]
    values, vectors = np.linalg.eigh(np.clip(np.nan_to_num(scaled), -1.0, 1.0))
    return scales, values, vectors


def _least_squares(moments: Floats) -> Floats:
    """Return b = Mₓₓ⁻¹Mₓᵧ. Directions in which x never varied get nothing."""
    scales, values, vectors = _spectrum(moments)
    along = np.einsum("...ij,...i->...j", vectors, moments[..., :-1, -1] / scales)
    fits: Floats = np.einsum("...ij,...j->...i", vectors, np.where(values > ROUNDING, along / values, 0.0)) / scales
    return fits


def _loss(moments: Floats, coefficients: Floats) -> Floats:
    """Return vᵀMv with v = (−b, 1), and never less than the rounding in M."""
    v = np.concatenate([-coefficients, np.ones_like(coefficients[..., :1])], axis=-1)
    loss = np.einsum("...i,...ij,...j->...", v, moments, v)
    floored: Floats = np.maximum(np.where(np.isnan(loss), np.inf, loss), ROUNDING * moments[..., -1, -1])
    return floored


def _median(values: Floats, weights: Floats) -> float:
    """Return the weighted median, or the upper of two middle values: half the sites cannot outvote the rest."""
    order = np.argsort(values, kind="stable")
    reached = np.cumsum(weights[order])
    return float(values[order[np.searchsorted(reached, reached[-1] / 2 * (1 + 1e-9))]])


def _is_sound(moments: Floats, fits: Floats, own: Floats, sites: Integers) -> Bools:
    """Say which units are neither far noisier than most, nor far from the fit that suits most sites best.

    `own` is each unit's loss under its own fit.
    """
    from scipy.special import ndtri, stdtrit

    units = len(sites)
    weights = 1 / np.bincount(sites)[sites]
    # The consensus is the fit with the least median loss, among candidates that are spread evenly by weight.
    middles = np.linspace(0, 1, 2 * CANDIDATES + 1)[1::2] * weights.sum()
    candidates = np.unique(np.searchsorted(np.cumsum(weights), middles)) if units > CANDIDATES else np.arange(units)
    medians = [_median(_loss(moments, fits[unit]), weights) for unit in candidates]
    loss = _loss(moments, fits[candidates[np.argmin(medians)]])
    # The median distance among few sites says little of how far a sound one may lie.
    degrees = int(sites.max()) or units - 1
    reach = (stdtrit(degrees, 1 - BROKEN_CHANCE / 2) / ndtri(0.75)) ** 2
    limit = max(BROKEN_LOSS * _median(loss, weights), reach * _median(loss - own, weights))
    return (loss <= limit) & (own <= LARGEST_SQUARED_Z * _median(own, weights)) & np.isfinite(loss)


def _pool(
    moments: Floats, own: Floats, sites: Integers, shares: Floats, intercept: bool, raw_column: int | None
) -> tuple[Floats, int | None]:
    """Return the packed prior, and the column that it uses as it stands, if any. `shares` are the units' weights."""
    columns = moments.shape[1] - 1
    is_one_site = not sites.any()
    groups = np.arange(len(sites)) if is_one_site else sites
    weighted = np.zeros((groups.max() + 1, *moments.shape[1:]))
    np.add.at(weighted, groups, shares[:, np.newaxis, np.newaxis] * moments)
    pooled = weighted.sum(axis=0)

    # Cross-validation: Σₛ (the loss at site s of the other sites' fit). A column as it stands is fitted to nothing, so
    # its loss needs none.
    loss = _loss(weighted, _least_squares(pooled - weighted)).sum()
    candidates = range(intercept, columns) if raw_column is None else [raw_column]
    raw_losses = _loss(pooled, np.eye(columns))
    better = [column for column in candidates if raw_losses[column] < loss and pooled[column, column] > 0]
    chosen = min(better, key=raw_losses.__getitem__, default=None)

    packed = np.empty(packed_width(columns))
    head, (mean, factors) = head_of(packed), unpack(packed, columns)
    head.degrees = len(weighted) - 1
    if chosen is None:
        mean[:], factors[:] = _least_squares(pooled), _inverse_factors(pooled)
    else:
        loss = raw_losses[chosen]
        mean[:], factors[:] = np.eye(columns)[chosen], _offset_and_gain_factors(pooled, intercept, chosen)
        head.degrees += RAW_DEGREES
    head.noise = max(float(shares @ own), SMALLEST_NOISE)
    head.between = max(loss - head.noise, 0.0)
    if is_one_site:  # How sites differ is unseen. It is taken to be no less than one site's passing disturbance.
        head.between = max(head.between, head.noise / 2 / (1 + 2 / head.degrees) ** 2)
    head.level = max(mean @ pooled[:-1, :-1] @ mean, 0.0) + head.noise
    return packed, chosen


def _offset_and_gain_factors(moments: Floats, intercept: bool, raw_column: int) -> Floats:
    """Return H, as UDUᵀ, for units that differ from their raw value by an offset and a gain of equal effect.

    The raw value rests on no other feature, so a site with another climate is no reason to widen its interval.
    """
    columns = len(moments) - 1
    varying = np.array([0, raw_column] if intercept else [raw_column])
    factors = np.zeros(packed_size(columns))
    factors[np.array(diagonal_indices(columns))[varying]] = 1 / (len(varying) * moments[varying, varying])
    return factors


def _inverse_factors(moments: Floats) -> Floats:
    """Return H = M⁻¹/d over the d columns of x, as UDUᵀ. With M = RᵀR and R upper triangular, U√D is R⁻¹/√d."""
    scales, values, vectors = _spectrum(moments)
    root = np.linalg.inv(np.linalg.qr((vectors * np.sqrt(np.maximum(values, ROUNDING))).T, "r"))
    root /= scales[:, np.newaxis]
    unit = root / root.diagonal()
    np.fill_diagonal(unit, root.diagonal() ** 2 / len(root))
    return unit.T[np.tril_indices(len(root))]
