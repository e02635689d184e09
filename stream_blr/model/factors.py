"""A covariance held as Σ = U D Uᵀ, with U unit upper triangular and D diagonal.

The factors are packed column by column: column j holds U[0:j, j] and then D[j]. Updates scale D by ratios
of positive numbers, so no variance can turn negative, whatever the units of the features.
"""

import numpy as np

from stream_blr.model.contract import Floats
from stream_blr.model.jit import helper, inlined

# A step that would produce anything larger is refused. The headroom keeps running sums finite.
OVERFLOW = 1e290
SMALLEST_NOISE = 1e-200


@helper
def packed_size(size: int) -> int:
    return size * (size + 1) // 2


@helper
def diagonal_at(column: int) -> int:
    return column * (column + 3) // 2


@inlined
def dot(left: Floats, right: Floats, size: int) -> float:
    """Sum in four lanes, which the processor overlaps, in an order that is the same on every machine."""
    first = second = third = fourth = 0.0
    blocks = size >> 2
    for block in range(blocks):
        i = np.uint64(4 * block)  # Unsigned, so that numba does not test for a negative index.
        first += left[i] * right[i]
        second += left[i + np.uint64(1)] * right[i + np.uint64(1)]
        third += left[i + np.uint64(2)] * right[i + np.uint64(2)]
        fourth += left[i + np.uint64(3)] * right[i + np.uint64(3)]
    for rest in range(4 * blocks, size):
        first += left[np.uint64(rest)] * right[np.uint64(rest)]
    return float((first + second) + (third + fourth))


@inlined
def project(factors: Floats, x: Floats, projection: Floats) -> float:
    """Write f = Uᵀx into `projection`, and return xᵀΣx = Σⱼ Dⱼfⱼ²."""
    variance = 0.0
    for j in range(len(x)):
        column = factors[packed_size(j) :]
        f = x[j] + dot(column, x, j)
        projection[j] = f
        variance += column[j] * f * f
    return variance


@inlined
def condition(mean: Floats, factors: Floats, projection: Floats, error: float, noise: float) -> float:
    """Learn one pair by Bierman's form of the Sherman–Morrison update, and return s.

    k = Σx,  s = σ² + xᵀk,  μ += k·error/s,  Σ −= kkᵀ/s.  `projection` holds Uᵀx before and k after.
    """
    total = noise
    inverse = 1.0 / total
    for j in range(len(mean)):
        column = factors[packed_size(j) :]
        f = projection[j]
        weighted = column[j] * f
        pull = f * inverse
        # sⱼ = sⱼ₋₁ + Dⱼfⱼ²,  Dⱼ ← Dⱼ·sⱼ₋₁/sⱼ
        before = total
        total += weighted * f
        inverse = 1.0 / total
        column[j] *= before * inverse
        # Uᵢⱼ ← Uᵢⱼ − kᵢfⱼ/sⱼ₋₁,  kᵢ ← kᵢ + UᵢⱼDⱼfⱼ
        for i in range(j):
            entry = column[i]
            column[i] = entry - projection[i] * pull
            projection[i] += entry * weighted
        projection[j] = weighted
    for j in range(len(mean)):
        mean[j] += projection[j] * inverse * error
    return total


def diagonal_indices(size: int) -> list[int]:
    return [diagonal_at(column) for column in range(size)]


def square_root(factors: Floats, size: int) -> Floats:
    """Unpack into the matrix R = U√D, for which Σ = RRᵀ."""
    transposed = np.zeros((size, size))
    transposed[np.tril_indices(size)] = factors
    scales = np.sqrt(transposed.diagonal())
    np.fill_diagonal(transposed, 1.0)
    root: Floats = transposed.T * scales
    return root
