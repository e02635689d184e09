"""Gives each reading a number that stands for its stamp, its x and its y, so that a repeat can be recognised cheaply.

Two readings that differ have the same fingerprint about once in 2^64. Fingerprints are stored, so they must be the same
on every machine and in every release.
"""

import hashlib
import zlib

import numpy as np
from numpy.typing import NDArray

from stream_blr.events.readings import Readings
from stream_blr.events.rows import Distinct

Fingerprints = NDArray[np.uint64]

# Any large odd number spreads a bit over those above it. This one is 2^64 over the golden ratio.
_SPREADER = np.uint64(0x9E3779B97F4A7C15)
_HALF_OF_THE_BITS = np.uint64(32)


def fingerprints(readings: Readings) -> Fingerprints:
    """Return each reading's fingerprint. It does not say whose reading it is."""
    found = np.zeros(len(readings), np.uint64)
    y = np.where(np.isnan(readings.y), np.inf, readings.y)  # NaN has many spellings in bits.
    for layout, rows in readings.by_layout():
        own = np.full(len(rows), zlib.crc32("\0".join(layout.names).encode()), np.uint64)
        for values in (readings.stamp[rows], y[rows], *readings.x[rows, : len(layout.names)].T):
            own = mixed_with(own, (values + 0.0).view(np.uint64))  # The sum turns -0.0 into 0.0.
        found[rows] = own
    return found


def mixed_with(prints: Fingerprints, bits: Fingerprints) -> Fingerprints:
    """Return fingerprints that also stand for one more value each."""
    mixed: Fingerprints = prints ^ bits
    for _ in range(2):
        mixed = (mixed ^ (mixed >> _HALF_OF_THE_BITS)) * _SPREADER
    mixed ^= mixed >> _HALF_OF_THE_BITS
    return mixed


def name_hashes(names: Distinct[str]) -> Fingerprints:
    """Return a hash of each row's name. Python's own would differ from run to run."""
    digests = (hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=8).digest() for name in names.values)
    return np.frombuffer(b"".join(digests), "<u8")[names.places]
