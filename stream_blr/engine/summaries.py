"""What the partitions tell each other of their families, and the priors that follow from all of it."""

import heapq
import zlib
from collections.abc import Iterable
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta, Struct

from stream_blr.model.contract import Floats
from stream_blr.model.fleet_prior import FleetPrior, derive_prior

_MOST_UNITS = 2000  # behind one prior. More would add time and no accuracy

# The design columns, and the value of input.family.
FamilyKey = tuple[tuple[str, ...], str | None]


class Unit(Struct, array_like=True, gc=False):
    sensor: str
    site: str
    pairs: Annotated[float, Meta(ge=0, le=1e20)]
    moments: bytes  # the upper triangle, as little-endian float64


class Family(Struct, array_like=True):
    columns: tuple[str, ...]
    name: str | None
    qualified: int  # of which `units` is a sample
    units: list[Unit]

    def __post_init__(self) -> None:
        if any(len(unit.moments) != 4 * (len(self.columns) + 1) * (len(self.columns) + 2) for unit in self.units):
            raise ValueError("a unit's moments do not fit its family")


class Summary(Struct, array_like=True):
    families: list[Family]


class Prior(NamedTuple):
    numbers: FleetPrior
    qualified: int
    kept: list[Unit]
    left_out: list[Unit]


def draw(sensor: str) -> int:
    """Samples are the lowest draws, so that they do not depend on the order of the sensors."""
    return zlib.crc32(sensor.encode())


class Board:
    """One for each replica and channel. `priors` is replaced and never changed, as the metrics thread reads it."""

    def __init__(self) -> None:
        self.priors: dict[FamilyKey, Prior] = {}
        self._families: dict[int, dict[FamilyKey, Family]] = {}  # by partition

    def post(self, summaries: dict[int, Summary]) -> None:
        changed: set[FamilyKey] = set()
        for partition, summary in summaries.items():
            old = self._families.get(partition, {})
            new = self._families[partition] = {(each.columns, each.name): each for each in summary.families}
            changed |= {key for key in old.keys() | new.keys() if old.get(key) != new.get(key)}
        derived = {key: _derive(key, (each[key] for each in self._families.values() if key in each)) for key in changed}
        self.priors = {key: prior for key, prior in (self.priors | derived).items() if prior}


def _derive(key: FamilyKey, parts: Iterable[Family]) -> Prior | None:
    families, size = list(parts), len(key[0]) + 1
    units = heapq.nsmallest(_MOST_UNITS, (unit for each in families for unit in each.units), lambda u: draw(u.sensor))
    moments: Floats = np.empty((len(units), size, size))
    (rows, columns), packed = np.triu_indices(size), np.frombuffer(b"".join(unit.moments for unit in units), "<f8")
    moments[:, rows, columns] = moments[:, columns, rows] = packed.reshape(len(units), len(rows))
    sites = np.unique(np.array([unit.site for unit in units], object), return_inverse=True)[1]
    if (prior := derive_prior(np.array([unit.pairs for unit in units]), moments, sites)) is None:
        return None
    kept, left_out = ([units[at] for at in np.flatnonzero(mask)] for mask in (prior.is_kept, ~prior.is_kept))
    return Prior(prior, sum(each.qualified for each in families), kept, left_out)
