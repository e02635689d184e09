"""The table of stations: the units whose residuals correct the others, each with its window.

A partition keeps a bounded number, since a few sites give as good a signal as thousands. The first to come stay, and
one that has fallen silent makes room for the next. Other replicas are sent the same records as are stored.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from msgspec import Struct

from stream_blr.engine.state.record_types import StationRecord, as_bytes
from stream_blr.engine.state.table import Loaded, RecordKind, Table
from stream_blr.model.contract import LARGEST_VALUE, Floats
from stream_blr.model.network.signals import DOUBTED, RESIDUAL, SLOTS, TIME, empty_window
from stream_blr.records import DamagedRecord
from stream_blr.settings.schema import Settings

# The limit at a site keeps a fleet that is being co-located from taking all the places. The last one lets a
# partition's stations travel in one Kafka record.
MOST_AT_A_SITE, MOST_IN_A_FAMILY, MOST_STATIONS = 2, 16, 64
_HOUR = 3600.0
_LATEST_TIME = 1e15  # beyond any stamp that is let in

Group = TypeVar("Group", bound=Hashable)


def slot_seconds(settings: Settings) -> float:
    """Return the length of a slot: an hour, or the reference's period if that is longer."""
    has_periods = settings.reference is not None and settings.reference.stamp != "instant"
    return max(_HOUR, settings.reference.period_seconds) if settings.reference and has_periods else _HOUR


@dataclass(slots=True)
class Station:
    family: str | None
    site: str
    window: Floats
    heard: float  # the latest time of any residual that it has given

    def to_record(self) -> StationRecord:
        filled = self.window[:, self.window[TIME] > -math.inf]
        doubted = filled[DOUBTED].astype(np.uint8).tobytes()
        return StationRecord(
            self.family, self.site, self.heard, as_bytes(filled[TIME]), as_bytes(filled[RESIDUAL]), doubted
        )

    @classmethod
    def of_record(cls, record: StationRecord, slot_length: float) -> "Station":
        """Raise ValueError unless the record is safe to compute with."""
        times, residuals = np.frombuffer(record.times, "<f8"), np.frombuffer(record.residuals, "<f8")
        cells = np.stack([times, residuals, np.frombuffer(record.doubted, np.uint8) > 0])
        if not ((np.abs(times) < _LATEST_TIME).all() and (np.abs(residuals) <= LARGEST_VALUE).all()):
            raise ValueError("a station's numbers are out of range")
        window, cells = empty_window(), cells[:, np.argsort(times)]
        window[:, np.floor(cells[TIME] / slot_length).astype(np.int64) % SLOTS] = cells
        return cls(record.family, record.site, window, record.heard)


class Stations(Table[Station]):
    def __init__(self, slot_length: float) -> None:
        super().__init__(RecordKind("station", StationRecord, size=100 + 17 * SLOTS))
        self.changes = 0  # how often any station has changed
        self._slot_length = slot_length

    def mark(self, kind: str, sensor: str, number: int | None = None) -> None:
        super().mark(kind, sensor, number)
        self.changes += 1

    def to_record(self, entry: Station, kind: str, number: int | None) -> Struct:
        return entry.to_record()

    def load(self, kind: str, records: list[Loaded]) -> list[bytes]:
        stations = {}
        for record in records:
            try:
                stations[record.sensor] = Station.of_record(record.content, self._slot_length)
            except ValueError:
                raise DamagedRecord(record.key, "its numbers are not a station's residuals") from None
        for sensor, station in stations.items():
            self.hold(sensor, station)
        return []

    def next_to_go(self) -> tuple[dict[tuple[str | None, str], str], dict[str | None, str], str | None]:
        """Name the station that has been silent longest at each full site, in each full family, and in a full table."""
        at_sites = self._most_silent(lambda station: (station.family, station.site), MOST_AT_A_SITE)
        in_families = self._most_silent(lambda station: station.family, MOST_IN_A_FAMILY)
        return at_sites, in_families, self._most_silent(lambda _: None, MOST_STATIONS).get(None)

    def _most_silent(self, group_of: Callable[[Station], Group], limit: int) -> dict[Group, str]:
        groups = defaultdict[Group, list[tuple[float, str]]](list)
        for sensor, station in self.entries.items():
            groups[group_of(station)].append((station.heard, sensor))
        return {group: min(members)[1] for group, members in groups.items() if len(members) >= limit}
