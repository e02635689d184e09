"""Adds the network's term to each prediction, and keeps the residuals of the pairs that were learned.

Each family is a network of its own, made of this partition's stations and those that the others have posted. The stage
comes after all learning, so no calibration depends on it. What it adds stays on the predictions, in the columns
`NETWORK_TERM` and `NETWORK_VARIANCE`.

The rows are taken in stretches over which the stations stay the same.
"""

import heapq
import math
from collections.abc import Iterator
from dataclasses import replace
from statistics import median
from typing import NamedTuple

import numpy as np

from stream_blr.engine.batch import Batch
from stream_blr.engine.priors import Board, NetworkVitals, lot
from stream_blr.engine.stage import Stage
from stream_blr.engine.stages.network.rows import NetworkRows
from stream_blr.engine.state.stations import Station, Stations, slot_seconds
from stream_blr.events.periods import Sites, Span
from stream_blr.events.rows import Mask, distinct
from stream_blr.model.contract import Floats, Integers
from stream_blr.model.network.kernel import NetworkSteps, step_network
from stream_blr.model.network.signals import TIME, empty_window
from stream_blr.model.network.weights import OLDEST
from stream_blr.settings.schema import Settings

_MOST_FROM_OTHERS = 32  # of a family's stations on other partitions. More would add time and no accuracy.


class _Places(NamedTuple):
    """Each name's place among the distinct ones of a batch."""

    sensors: dict[str, int]
    families: dict[str | None, int]
    sites: dict[str, int]


class Network(Stage):
    def __init__(self, settings: Settings, board: Board) -> None:
        self._slot_seconds = slot_seconds(settings)
        self._silence = OLDEST * self._slot_seconds  # after which a station gives way to another
        self.stations = Stations(self._slot_seconds)
        self.tables = [self.stations]
        self._board, self._partition = board, 0
        self._placings = Sites(settings.reference) if settings.reference else None
        self._adapts = settings.model.kind == "adaptive"

    def post(self, partition: int) -> None:
        """Let the other partitions that share the board see these stations from now on."""
        self._partition = partition
        self._board.stations[partition] = self.stations.entries

    def retract(self, sensor: str, span: Span) -> None:
        """Drop the residuals of a stretch of time whose references are taken back."""
        if sensor in self.stations:
            times = self.stations.edit(sensor).window[TIME]
            times[(span[0] <= times) & (times < span[1])] = -math.inf

    def process(self, batch: Batch) -> Iterator[Batch]:
        rows = NetworkRows(batch, self._placings)
        names = rows.sensors.values, rows.families.values, rows.sites.values
        places = _Places._make({name: place for place, name in enumerate(each)} for each in names)
        found = np.zeros((2, len(rows)))
        start = weighed = 0  # Rows before `weighed` have made their change to the stations.
        while start < len(rows):
            is_own = self._is_of_a_station(rows, places)
            may_join = ~is_own & ~np.isnan(rows.columns.residual) & (rows.columns.time > self._openings(rows, places))
            changes_stations = may_join | (is_own & rows.columns.is_clock_put_right)
            changes_stations[:weighed] = False
            end = int(changes_stations.argmax()) if changes_stations.any() else len(rows)
            if end > start:
                self._correct(rows, places, np.arange(start, end), is_own, found)
            if end < len(rows) and may_join[end]:
                self._offer_a_place(rows, end)
            elif end < len(rows):
                self._put_clock_right(rows.columns.sensor[end], rows.columns.time.item(end))
            start, weighed = end, end + 1
        readings, pairs = batch.predictions, batch.pair_predictions
        yield replace(
            batch,
            predictions=readings.with_network(*found[:, : len(readings)]),
            pair_predictions=pairs.with_network(*found[:, len(readings) : len(readings) + len(pairs)]),
        )

    def _put_clock_right(self, sensor: str, time: float) -> None:
        """Drop what a station has stamped later than this true time. It would keep the true residuals out."""
        self.retract(sensor, (time, math.inf))
        station = self.stations.edit(sensor)
        station.heard = min(station.heard, time)

    # Who is a station.

    def _is_of_a_station(self, rows: NetworkRows, places: _Places) -> Mask:
        """Say which rows are from a station that has not moved to another site or family."""
        families, sites = np.full((2, len(places.sensors)), -2)  # A station's label that no row has is -1.
        for sensor, station in self.stations.entries.items():
            if (place := places.sensors.get(sensor)) is not None:
                families[place] = places.families.get(station.family, -1)
                sites[place] = places.sites.get(station.site, -1)
        family, site = families[rows.sensors.places], sites[rows.sensors.places]
        has_stayed = (family == rows.families.places) & ((site == rows.sites.places) | ~rows.has_site)
        is_own: Mask = has_stayed | (rows.columns.is_revision & (family > -2))
        return is_own

    def _openings(self, rows: NetworkRows, places: _Places) -> Floats:
        """Return for each row the time after which its unit could have a place, if no station were heard again."""

        def opening(sensor: str | None) -> float:
            return -math.inf if sensor is None else self.stations[sensor].heard + self._silence

        at_sites, in_families, overall = self.stations.next_to_go()
        by_family = np.array([opening(in_families.get(family, overall)) for family in places.families])
        openings: Floats = by_family[rows.families.places]
        for (family, site), sensor in at_sites.items():
            if family in places.families and site in places.sites:
                is_there = (rows.families.places == places.families[family]) & (rows.sites.places == places.sites[site])
                openings[is_there] = opening(sensor)
        return openings

    def _offer_a_place(self, rows: NetworkRows, row: int) -> None:
        """Make this row's unit a station, if there is room or a silent one can give way."""
        sensor, family, time = rows.columns.sensor[row], rows.columns.family[row], rows.columns.time.item(row)
        site = rows.sites.values[rows.sites.places[row]]
        at_sites, in_families, overall = self.stations.next_to_go()
        if (rival := at_sites.get((family, site), in_families.get(family, overall))) is not None:
            if time <= self.stations[rival].heard + self._silence:
                return
            self.stations.remove(rival)
        self.stations.put(sensor, Station(family, site, empty_window(), time))

    # The networks.

    def _correct(self, rows: NetworkRows, places: _Places, stretch: Integers, is_own: Mask, found: Floats) -> None:
        """Take a stretch of rows through their networks, and write each one's term and variance into `found`."""
        members = self._members()
        family_places = rows.families.places[stretch]
        for family, stations in members.items():
            numbers = np.full(len(places.sensors), -1)
            own = {sensor: station for sensor, station in stations if self.stations.get(sensor) is station}
            for number, sensor in enumerate(own):
                if sensor in places.sensors:
                    numbers[places.sensors[sensor]] = number
            station_numbers = np.where(is_own[stretch], numbers[rows.sensors.places[stretch]], -1)
            # A revision names no family, and belongs to that of its station.
            is_member = (family_places == places.families.get(family, -1)) | (station_numbers >= 0)
            if is_member.any():
                chosen, others = stretch[is_member], [station for _, station in stations[len(own) :]]
                terms = self._step(family, own, others, rows, places, chosen, station_numbers[is_member])
                found[:, rows.places[chosen]] = terms
        self._board.networks = {family: each for family, each in self._board.networks.items() if family in members}

    def _members(self) -> dict[str | None, list[tuple[str, Station]]]:
        """List each family's stations: this partition's, and then a sample of the others that prefers the active."""
        members: dict[str | None, list[tuple[str, Station]]] = {}
        for sensor, station in sorted(self.stations.entries.items()):
            members.setdefault(station.family, []).append((sensor, station))
        others: dict[str | None, list[tuple[str, Station]]] = {}
        for partition, stations in sorted(self._board.stations.items()):
            for sensor, station in stations.items() if partition != self._partition else ():
                others.setdefault(station.family, []).append((sensor, station))
        for family, listed in others.items():
            active = median(station.heard for _, station in listed) - self._silence  # One wrong clock cannot move it.
            sample = heapq.nsmallest(_MOST_FROM_OTHERS, listed, key=lambda each: (each[1].heard < active, lot(each[0])))
            members.setdefault(family, []).extend(sample)
        return members

    def _step(
        self,
        family: str | None,
        own: dict[str, Station],
        others: list[Station],
        rows: NetworkRows,
        places: _Places,
        chosen: Integers,
        numbers: Integers,
    ) -> tuple[Floats, Floats]:
        """Take rows through one network, and return their terms and variances. `numbers` has their places in `own`."""
        stations, columns = [*own.values(), *others], rows.columns
        sites = distinct([station.site for station in stations])
        site_numbers = np.full(len(places.sites), -1)
        for number, site in enumerate(sites.values):
            if site in places.sites:
                site_numbers[places.sites[site]] = number
        has_residual = ~np.isnan(columns.residual[chosen])
        steps = NetworkSteps(
            columns.time[chosen],
            np.where(numbers >= 0, sites.places[numbers], site_numbers[rows.sites.places[chosen]]),
            columns.until[chosen],
            columns.last_pair[chosen],
            columns.fading_seconds[chosen],
            columns.epistemic_variance[chosen],
            np.where(has_residual | columns.is_revision[chosen], numbers, -1),
            columns.residual[chosen],
            columns.is_doubted[chosen],
        )
        windows = np.array([station.window for station in stations])
        found = step_network(windows, sites.places, steps, self._slot_seconds, self._adapts)

        heard = np.full(len(stations), -math.inf)
        np.maximum.at(heard, numbers[has_residual & (numbers >= 0)], steps.time[has_residual & (numbers >= 0)])
        sensors = list(own)
        for number in np.unique(steps.station[steps.station >= 0]).tolist():
            station = self.stations.edit(sensors[number])
            station.window[:], station.heard = windows[number], max(station.heard, heard.item(number))
        if (counts := ~columns.is_only_predicted[chosen]).any():
            counted = NetworkSteps._make(column[counts] for column in steps)
            self._note_vitals(family, stations, counted, found.weight[counts])
        return found.term, found.variance

    def _note_vitals(self, family: str | None, stations: list[Station], steps: NetworkSteps, weights: Floats) -> None:
        """Leave on the board what the metrics show. A station's own weight says little, as it is seldom corrected."""
        now = steps.time.item(-1)
        sites = len({station.site for station in stations if station.heard >= now - self._silence})
        in_the_field = np.flatnonzero(~np.isnan(steps.until) & ~(steps.last_pair >= steps.time - self._silence))
        before = self._board.networks.get(family, NetworkVitals(0, 0.0))
        weight = weights.item(in_the_field[-1]) if len(in_the_field) else before.weight
        self._board.networks = self._board.networks | {family: NetworkVitals(sites, weight)}
