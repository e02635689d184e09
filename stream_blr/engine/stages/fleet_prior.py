"""Looks at the calibrations now and then, and posts what they say of each family for the fleet prior.

A look falls between two events, at a place that the stream alone decides: at each new day, and after a count of events
that grows with the run. So a file's numbers do not depend on its batches.
Readings that are only predicted do not count.
"""

import heapq
import math
from collections.abc import Iterator

import numpy as np

from stream_blr.engine.batch import Batch
from stream_blr.engine.priors import Board, Family, FamilyKey, Member, Summary, lot
from stream_blr.engine.stage import Stage
from stream_blr.engine.state.calibrations import Calibrations
from stream_blr.engine.state.histories import Histories
from stream_blr.engine.state.record_types import as_bytes
from stream_blr.events.flags import ONLY_PREDICTED
from stream_blr.events.periods import Sites
from stream_blr.events.rows import Mask
from stream_blr.model.contract import Floats
from stream_blr.model.fleet_prior import QUALIFYING_PAIRS
from stream_blr.settings.schema import Settings

_DAY = 86400
# Between two looks lie an eighth of the events so far, within these bounds. A look costs time for each sensor, so the
# upper bound rises with their number.
_EVENT_GROWTH, _FEWEST_EVENTS, _MOST_EVENTS, _EVENTS_PER_SENSOR = 1 / 8, 16, 20_000, 4
_PAIR_GROWTH = 0.05  # The families are summarised again when the units of one have this share more pairs.
# A summary travels in one Kafka record, so it holds a sample of each of the largest families.
_SUMMARY_BYTES, _MEMBER_BYTES, _MOST_FAMILIES = 2**17, 60, 64

# For each family, the count of pairs of each sensor that has enough of them.
_Qualified = dict[FamilyKey, dict[str, float]]


class FleetPriorLooks(Stage):
    def __init__(self, settings: Settings, calibrations: Calibrations, histories: Histories, board: Board) -> None:
        self.summary = Summary([])  # as of the last look that found news
        self.partition = 0  # under which the summary is posted
        self._calibrations, self._histories, self._board = calibrations, histories, board
        self._sites = Sites(settings.reference) if settings.reference else None
        self._events = self._events_at_next_look = 0
        self._day = -math.inf
        self._is_due = False
        # How things stood at the last look.
        self._weights: dict[FamilyKey, float] = {}
        self._edits = self._revisions = 0

    def process(self, batch: Batch) -> Iterator[Batch]:
        readings = batch.readings[~batch.readings.flagged(ONLY_PREDICTED)]
        positions = np.append(readings.position, batch.references.position)
        order = np.argsort(positions, kind="stable")
        starts = np.append(positions[order], math.inf)
        days = np.append(readings.time, batch.references.time)[order] // _DAY
        is_reading = order < len(readings)
        if before_any_look := batch.between(-math.inf, starts[0]):
            yield before_any_look
        done = 0
        while done < len(order):
            self._look_if_due(days[done], is_reading[done])
            count = self._events_before_next_look(days[done:], is_reading[done:])
            yield batch.between(starts[done], starts[done + count])
            self._events += count
            done += count

    def _look_if_due(self, day: float, is_reading: bool) -> None:
        """Take a look before the next event, if it is time."""
        if self._events >= self._events_at_next_look or day > self._day:
            most = _MOST_EVENTS + _EVENTS_PER_SENSOR * len(self._calibrations.entries)
            self._events_at_next_look = self._events + int(min(max(_EVENT_GROWTH * self._events, _FEWEST_EVENTS), most))
            self._day, self._is_due = day, True
        # After revisions a look waits for a reading, or each look in a flood of them would relearn whole histories.
        if self._is_due and (is_reading or self._revisions == self._histories.revisions):
            self._histories.catch_up()
            self.look()
            self._is_due, self._revisions = False, self._histories.revisions

    def _events_before_next_look(self, days: Floats, is_reading: Mask) -> int:
        most = self._events_at_next_look - self._events
        prompts_a_look = (days[:most] > self._day) | (self._is_due & is_reading[:most])
        return int(prompts_a_look.argmax()) if prompts_a_look.any() else len(prompts_a_look)

    def look(self) -> None:
        """Post a new summary if the calibrations have changed enough since the last one."""
        qualified = self._qualified()
        weights = {key: float(np.log(list(pairs.values())).sum()) for key, pairs in qualified.items()}
        growths = (abs(weights[key] - self._weights.get(key, 0)) / len(qualified[key]) for key in qualified)
        has_other_families = weights.keys() != self._weights.keys()
        if self._edits != self._calibrations.edits or has_other_families or max(growths, default=0) > _PAIR_GROWTH:
            self._weights, self._edits = weights, self._calibrations.edits
            self.summary = self._summarise(qualified)
            self._board.post({self.partition: self.summary})

    def _qualified(self) -> _Qualified:
        qualified: _Qualified = {}
        for cohort in self._calibrations.cohorts.values():
            pairs = cohort.model.pairs(cohort.states)
            rows = np.flatnonzero((pairs >= QUALIFYING_PAIRS) & cohort.is_owned)
            for sensor, count in zip(cohort.owners[rows].tolist(), pairs[rows].tolist(), strict=True):
                key = cohort.regression.terms, self._calibrations[sensor].family
                qualified.setdefault(key, {})[sensor] = count
        return dict(heapq.nlargest(_MOST_FAMILIES, qualified.items(), key=lambda family: len(family[1])))

    def _summarise(self, qualified: _Qualified) -> Summary:
        room = _SUMMARY_BYTES // max(len(qualified), 1)
        return Summary([self._describe_family(key, list(pairs), room) for key, pairs in qualified.items()])

    def _describe_family(self, key: FamilyKey, sensors: list[str], room: int) -> Family:
        """Describe as large a sample of a family's sensors as fits into `room` bytes."""
        terms, name = key
        upper_triangle = np.triu_indices(len(terms) + 1)
        member_bytes = _MEMBER_BYTES + 8 * len(upper_triangle[0])
        sample = heapq.nsmallest(max(room // member_bytes, 2), sensors, key=lot)
        model = self._calibrations[sample[0]].cohort.model
        states = np.array([self._calibrations[sensor].state for sensor in sample])
        pairs, moments = model.moments(states)
        sites = map(self._site, sample, model.vitals(states).last_pair_time)
        members = map(Member, sample, sites, pairs.tolist(), map(as_bytes, moments[:, *upper_triangle]))
        return Family(terms, name, len(sensors), list(members))

    def _site(self, sensor: str, time: float) -> str:
        """Say where a sensor learned its last pair. One whose site is not known counts as a site of its own."""
        placed_at = self._sites.site_of(sensor, time) if self._sites else None
        return self._calibrations[sensor].site or placed_at or sensor
