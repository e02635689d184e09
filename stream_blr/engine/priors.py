"""What partitions tell each other of their families of sensors, and the fleet priors that follow from all of it.

The board on which they post that also shows each partition's stations, for the network.

A `Summary` is sent between replicas, so its shape is a released format.
"""

import heapq
import zlib
from collections.abc import Iterable, Mapping
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta, Struct

from stream_blr.engine.state.stations import Station
from stream_blr.model.contract import Floats
from stream_blr.model.fleet_prior import FleetPrior, derive_prior

_MOST_MEMBERS = 2000  # behind one prior. More would add time and no accuracy.

# The model's terms, and the value of input.family.
FamilyKey = tuple[tuple[str, ...], str | None]


class Member(Struct, array_like=True, gc=False):
    """What one calibrated sensor has seen."""

    sensor: str
    site: str
    pairs: Annotated[float, Meta(ge=0, le=1e20)]
    moments: bytes  # the upper triangle of the mean of wwᵀ, with w = (terms, y), as little-endian float64


class Family(Struct, array_like=True):
    terms: tuple[str, ...]
    name: str | None
    qualified: int  # how many of its sensors have enough pairs; `members` is a sample of them
    members: list[Member]

    def __post_init__(self) -> None:
        size = len(self.terms) + 1
        if any(len(member.moments) != 8 * size * (size + 1) // 2 for member in self.members):
            raise ValueError("a unit's moments do not fit its family")


class Summary(Struct, array_like=True):
    """One partition's families."""

    families: list[Family]


class Prior(NamedTuple):
    numbers: FleetPrior
    qualified: int
    kept: list[Member]
    left_out: list[Member]  # as broken


class NetworkVitals(NamedTuple):
    """How one family's network is faring."""

    sites: int  # that have given a residual lately
    weight: float  # of the signal, in the latest estimate of a unit without a reference


def lot(sensor: str) -> int:
    """Draw a sensor's lot. A sample is those with the lowest, so it does not depend on the order of the sensors."""
    return zlib.crc32(sensor.encode())


class Board:
    """Where all partitions post their summaries of one channel. A replica's partitions share one."""

    def __init__(self, raw: str | None = None) -> None:
        self._raw = raw  # input.raw
        self.priors: dict[FamilyKey, Prior] = {}  # Replaced and never changed, as the metrics thread reads it.
        self._families: dict[int, dict[FamilyKey, Family]] = {}  # by partition
        self.stations: dict[int, Mapping[str, Station]] = {}  # by partition and sensor
        self.networks: dict[str | None, NetworkVitals] = {}  # by family, and likewise replaced and never changed

    def post(self, summaries: dict[int, Summary]) -> None:
        """Take new summaries, by partition, and derive the prior of each family that has changed."""
        changed: set[FamilyKey] = set()
        for partition, summary in summaries.items():
            old = self._families.get(partition, {})
            new = self._families[partition] = {(family.terms, family.name): family for family in summary.families}
            changed |= {key for key in old.keys() | new.keys() if old.get(key) != new.get(key)}
        derived = {
            key: _derive((own[key] for own in self._families.values() if key in own), self._raw) for key in changed
        }
        self.priors = {key: prior for key, prior in (self.priors | derived).items() if prior}


def _derive(parts: Iterable[Family], raw: str | None) -> Prior | None:
    """Derive one family's prior from each partition's part of it. Return None if too few sensors are sound."""
    families = list(parts)
    everyone = (member for family in families for member in family.members)
    if not (members := heapq.nsmallest(_MOST_MEMBERS, everyone, key=lambda member: lot(member.sensor))):
        return None
    _, sites = np.unique(np.array([member.site for member in members], object), return_inverse=True)
    terms = families[0].terms
    counts, moments = np.array([member.pairs for member in members]), _unpack_moments(members, len(terms) + 1)
    raw_column = terms.index(raw) if raw in terms else None
    if (prior := derive_prior(counts, moments, sites, "intercept" in terms[:1], raw_column)) is None:
        return None
    kept = [members[place] for place in np.flatnonzero(prior.is_kept)]
    left_out = [members[place] for place in np.flatnonzero(~prior.is_kept)]
    return Prior(prior, sum(family.qualified for family in families), kept, left_out)


def _unpack_moments(members: list[Member], size: int) -> Floats:
    """Return each member's moments as a whole symmetric matrix."""
    rows, columns = np.triu_indices(size)
    triangles = np.frombuffer(b"".join(member.moments for member in members), "<f8").reshape(len(members), len(rows))
    moments: Floats = np.empty((len(members), size, size))
    moments[:, rows, columns] = moments[:, columns, rows] = triangles
    return moments
