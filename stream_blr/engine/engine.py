"""One partition's learner: a batch passes the stages, is planned, and is run in one compiled call per layout.

The results are those of taking the events one at a time. A reading that is rejected leaves no trace in any stage.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count, filterfalse
from typing import Protocol

import numpy as np

from stream_blr.engine.cohort import Cohort, latest_columns
from stream_blr.engine.fleet import Fleet
from stream_blr.engine.join import Join
from stream_blr.engine.journal import Journal
from stream_blr.engine.plan import Plan
from stream_blr.engine.stored import MEANING_KEY, Imported, Key, Kind, Meaning
from stream_blr.errors import Unusable
from stream_blr.events.predictions import EngineFlag, Predictions
from stream_blr.events.readings import APART, LATE, PERIOD, REFERENCE, Mask, Readings
from stream_blr.events.rejections import Rejection
from stream_blr.model.contract import Estimates, Flag, Floats, Integers, blank_estimates
from stream_blr.records import Changes, pack
from stream_blr.settings.schema import Settings

# Says, for each time, whether a backtest withholds the reference.
Hider = Callable[[Floats], Mask]

_WATCHED_UNCALIBRATED = 1000
_OVERFLOW = Unusable("bad_value", "x or y is too far beyond this sensor's scale to compute with")
_UNLEARNED = Flag.REFUSED | EngineFlag.ALREADY_LEARNED | EngineFlag.HIDDEN | EngineFlag.LATE


class Stage(Protocol):
    """It keeps the readings in order, passes by those marked APART, and notes its changes in the journal."""

    kinds: tuple[Kind, ...]  # of its records
    state_bytes: int

    def takes_whole(self, batch: Readings) -> bool: ...

    def process(self, batch: Readings, outcomes: Counter[str]) -> Readings: ...

    def reset(self, sensor: str) -> None: ...

    def load(self, key: bytes, parsed: Key, record: bytes) -> None: ...

    @property
    def changed_bytes(self) -> int: ...

    def take_changes(self) -> Changes: ...


@dataclass(frozen=True)
class Results:
    predictions: Predictions
    # What was predicted for each period's mean before its reference was learned. These are not published.
    periods: Predictions
    rejections: list[Rejection]
    new_sensors: list[str]
    references: int
    outcomes: Counter[str]  # of periods and references

    @property
    def learned(self) -> int:
        return int(np.count_nonzero(~np.isnan(self.predictions.readings.y) & ~self.predictions.flagged(_UNLEARNED)))

    def __add__(self, later: "Results") -> "Results":
        return Results(*(mine + theirs for mine, theirs in zip(vars(self).values(), vars(later).values(), strict=True)))


class Engine:
    def __init__(self, settings: Settings, hider: Hider | None = None) -> None:
        self._journal, self._hider = Journal(), hider
        self.fleet = Fleet(settings, self._journal)
        budget = settings.checkpoint.max_state_bytes
        self.join = Join(settings.reference, budget, self.fleet, self._journal) if settings.reference else None
        self.stages: list[Stage] = [self.join] if self.join else []
        self.meaning = Meaning.of(settings)
        self.stored_meaning = b""  # its record. One of an older format is rewritten, so that older releases stop at it
        self.discarded: list[bytes] = []  # keys to delete at the next checkpoint
        self.obsolete = 0  # how many records the restore had no use for

    def process(self, batch: Readings) -> Results:
        is_whole = len(batch) < 2 or all(stage.takes_whole(batch) for stage in self.stages)
        if not is_whole or (results := self._settle(batch)) is None:
            self._journal.undo()
            return self.process(batch[: len(batch) // 2]) + self.process(batch[len(batch) // 2 :])
        self._journal.commit()
        self.fleet.drop_empty_cohorts()
        self._watch_uncalibrated(results.predictions)
        return results

    def _settle(self, batch: Readings) -> Results | None:
        """Runs a batch so that the stages have only taken in readings that fit. None if it must be halved for that."""
        first, misfits = self._attempt(batch)
        if not (self.stages and len(misfits)):
            return first
        if len(batch) > 1 and any(each.reason == _OVERFLOW.reason for each in first.rejections):
            return None  # it may be the pair that the reading completed which made it overflow
        self._journal.undo()
        second, again = self._attempt(batch.marked(misfits, APART))
        if len(batch) > 1:  # whether one fits can depend on those before it
            return second if np.array_equal(again, misfits) else None
        if first.rejections and not second.rejections:  # it fits only while its own pair is not learned
            self._journal.undo()
            return replace(second, predictions=first.predictions, rejections=first.rejections, new_sensors=[])
        return second

    def _attempt(self, batch: Readings) -> tuple[Results, Integers]:
        """Also gives the rows of the batch that are no readings of their sensor: rejected, or another unit's."""
        steps, outcomes = batch, Counter[str]()
        for stage in self.stages:
            steps = stage.process(steps, outcomes)
        steps = steps[steps.kind != REFERENCE]
        plan = Plan(self.fleet, self._journal, steps)
        estimates = blank_estimates(len(steps))
        for stretch in plan.stretches():
            self._run(plan, steps, np.flatnonzero(plan.rows[stretch] >= 0) + stretch.start, estimates)
        estimates.flags[plan.is_aside] |= int(EngineFlag.LATE)
        found, is_period = Predictions(steps, estimates), steps.kind == PERIOD
        is_rejected = ~is_period & ((plan.rows < 0) | found.flagged(Flag.REFUSED))
        rejected = steps[is_rejected]
        problems = (plan.problems.get(at, _OVERFLOW) for at in np.flatnonzero(is_rejected).tolist())
        rejections = list(map(Rejection.of, problems, rejected.sources(), rejected.sensor, rejected.originals()))
        periods = found[is_period & (plan.rows >= 0)]
        outcomes += _outcomes(periods, int(np.count_nonzero(is_period)))
        readings = np.flatnonzero(batch.kind != REFERENCE)
        is_misfit = is_rejected | plan.is_aside & (steps.kind != LATE)
        predictions, references = found[~is_period & ~is_rejected], len(batch) - len(readings)
        results = Results(predictions, periods, rejections, plan.new_sensors, references, outcomes)
        return results, readings[is_misfit[~is_period]]

    def _run(self, plan: Plan, steps: Readings, places: Integers, estimates: Estimates) -> None:
        is_offered, is_hidden = ~np.isnan(steps.y[places]) & ~plan.is_aside[places], np.zeros(len(places), np.bool_)
        if self._hider and len(places):
            is_hidden = self._hider(steps.time[places])

        def step(cohort: Cohort, part: Integers) -> None:
            at = places[part]
            found = cohort.step(plan.rows[at], steps[at], is_offered[part], is_hidden[part])
            for column, values in zip(estimates, found, strict=True):
                column[at] = values

        layouts = steps.layout[places]
        for layout in np.flatnonzero(np.bincount(layouts)):
            cohort, part = self.fleet.cohorts[steps.layouts[layout]], np.flatnonzero(layouts == layout)
            rows = plan.rows[places[part]]
            if self.stages:
                self._journal.note(cohort.saved(rows, is_offered[part]))
            if (is_period := steps.kind[places[part]] == PERIOD).any():
                # Each sensor runs up to its last period first, so that its state before that can be kept.
                last = np.zeros(len(cohort.owners), np.int64)
                last[rows[is_period]] = part[is_period]
                is_early = part < last[rows]
                step(cohort, part[is_early])
                self._keep_states(cohort, np.unique(rows[is_period]))
                part = part[~is_early]
            step(cohort, part)

    def _keep_states(self, cohort: Cohort, rows: Integers) -> None:
        for row in rows.tolist():
            sensor = self.fleet.sensors[str(cohort.owners[row])]
            self._journal.note(setattr, sensor, "state_before_period", sensor.state_before_period)
            sensor.state_before_period = cohort.states[row].copy()

    def _watch_uncalibrated(self, predictions: Predictions) -> None:
        watched, last = self.fleet.uncalibrated, dict(zip(predictions.readings.sensor.tolist(), count()))
        if names := list(filterfalse(self.fleet.sensors.__contains__, last)):
            columns = latest_columns(predictions.readings.time, predictions.estimates)
            for name in names:
                if name in watched or len(watched) < _WATCHED_UNCALIBRATED:
                    watched[name] = columns[last[name]].copy()

    def adopt(self, name: str, imported: Imported) -> None:
        self.fleet.adopt(name, imported)
        self._journal.commit()

    def reset(self, name: str) -> None:
        self.fleet.remove(name)
        for stage in self.stages:
            stage.reset(name)
        self._journal.commit()

    @property
    def state_bytes(self) -> int:
        return self.fleet.state_bytes + sum(stage.state_bytes for stage in self.stages)

    @property
    def changed_bytes(self) -> int:
        """About how much `take_changes` would return."""
        return self.fleet.changed_bytes + sum(stage.changed_bytes for stage in self.stages) + len(self.discarded)

    def take_changes(self) -> Changes:
        """The records that differ from the last time this was called."""
        changes: Changes = dict.fromkeys(self.discarded)
        self.discarded = []
        changes |= self.fleet.take_changes()
        for stage in self.stages:
            changes |= stage.take_changes()
        if changes and self.stored_meaning != (meaning := pack(MEANING_KEY, self.meaning)):
            changes[MEANING_KEY] = self.stored_meaning = meaning
        return changes


def _outcomes(periods: Predictions, offered: int) -> Counter[str]:
    shown = periods[~periods.flagged(EngineFlag.HIDDEN)]
    late = int(np.count_nonzero(shown.flagged(EngineFlag.ALREADY_LEARNED)))
    learned = int(np.count_nonzero(~shown.flagged(_UNLEARNED)))
    return Counter(learned=learned, late=late, unusable=offered - len(periods) + len(shown) - late - learned)
