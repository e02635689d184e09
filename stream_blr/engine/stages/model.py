"""Predicts each reading and pair, and then learns its y, in one compiled call for each set of features.

It takes the readings and pairs out of the batch, and puts in their predictions. If a step's numbers would overflow,
the kernel learns nothing from it and says so with a flag. Such a reading has no prediction, and is reported with the
rejections, as is the reference of such a pair.

A duplicate is predicted like any reading, but is no news of its sensor, and its old time is no fault of the clock.
Maintenance and queries are predicted in a run of their own, on copies of the states, and so leave no trace.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stream_blr.engine.batch import Batch, Notes
from stream_blr.engine.happenings import unused_pair
from stream_blr.engine.priors import Board
from stream_blr.engine.stage import Stage
from stream_blr.engine.state.calibrations import Calibrations
from stream_blr.engine.state.cohort import Cohort, latest_columns
from stream_blr.engine.state.recent_pairs import as_recent_pairs
from stream_blr.engine.unused_references import reject_pairs
from stream_blr.errors import Unusable
from stream_blr.events.flags import ONLY_PREDICTED, EngineFlag
from stream_blr.events.predictions import EQUATION, EQUATION_AFTER, Predictions
from stream_blr.events.readings import Layout, Pairs, Readings, Steps
from stream_blr.events.rows import Mask, Objects, Selection, distinct
from stream_blr.model.contract import Estimates, Flag, Floats, Integers, blank_estimates
from stream_blr.model.equations import as_bytes_by_row, step_with_equations

_OVERFLOW = Unusable("bad_value", "x or y is too far beyond this sensor's scale to compute with")

# More states than these do not fit the processor's cache, so each sensor then takes all its steps in one go.
_ROWS_IN_THE_CACHE = 256


class _Work(NamedTuple):
    """Readings and pairs of one layout together, as the kernel takes them."""

    position: Floats
    place: Integers  # among the batch's readings, followed by its pairs
    state_row: Integers
    design: Floats
    y: Floats  # NaN unless it is to be learned
    y_variance: Floats
    time: Floats
    is_pair: Mask
    is_late: Mask
    is_duplicate: Mask
    is_only_predicted: Mask
    family: Objects

    @classmethod
    def of(cls, steps: Steps, places: Integers, cohort: Cohort) -> "_Work":
        y = np.where(steps.teaches, steps.y, np.nan)
        is_pair, is_late = np.full(len(steps), steps.is_mean), steps.flagged(EngineFlag.LATE)
        design = cohort.regression.design(steps)
        return cls(
            steps.position,
            places,
            steps.state_row,
            design,
            y,
            steps.y_variance,
            steps.time,
            is_pair,
            is_late,
            steps.flagged(EngineFlag.DUPLICATE),
            steps.flagged(ONLY_PREDICTED),
            steps.family,
        )

    @classmethod
    def merged(cls, parts: list["_Work"]) -> "_Work":
        if len(parts) == 1:
            return parts[0]
        joined = cls._make(map(np.concatenate, zip(*parts, strict=True)))
        return joined.select(np.argsort(joined.position, kind="stable"))

    def select(self, rows: Selection) -> "_Work":
        return _Work._make(column[rows] for column in self)


class _Found(NamedTuple):
    """What the model gives for some steps. Only for the audit are there added columns, with the equations."""

    estimates: Estimates
    added: dict[str, Objects]

    def select(self, rows: Selection) -> "_Found":
        estimates = Estimates._make(column[rows] for column in self.estimates)
        return _Found(estimates, {name: column[rows] for name, column in self.added.items()})

    def put(self, places: Integers, part: "_Found") -> None:
        for column, values in zip(self.estimates, part.estimates, strict=True):
            column[places] = values
        for name, added in self.added.items():
            added[places] = part.added[name]


class Learning(Stage):
    def __init__(self, calibrations: Calibrations, board: Board, is_audited: bool) -> None:
        self._calibrations, self._board, self._is_audited = calibrations, board, is_audited

    def process(self, batch: Batch) -> Iterator[Batch]:
        # A late reading is predicted from the state before its sensor's last pair, so that pair must be learned first.
        is_late = batch.readings.flagged(EngineFlag.LATE)
        for part in batch.cut_where(batch.readings[is_late], follow=[batch.pairs]) if is_late.any() else [batch]:
            yield self._learn(part)

    def _learn(self, batch: Batch) -> Batch:
        readings, pairs = batch.readings, batch.pairs
        size = len(readings) + len(pairs)
        added = {name: np.empty(size, object) for name in (EQUATION, EQUATION_AFTER) if self._is_audited}
        found = _Found(blank_estimates(size), added)
        for layout, work in self._work_by_layout(readings, pairs).items():
            self._run(self._calibrations.cohorts[layout], _Work.merged(work), found)
        found.estimates.flags[:] |= np.append(readings.flags, pairs.flags)
        predictions = Predictions(readings, *found.select(slice(len(readings))))
        pair_predictions = Predictions(pairs, *found.select(slice(len(readings), None)))

        if (overflowed := predictions.flagged(Flag.REFUSED)).any():
            _reject_overflows(readings[overflowed], batch.notes)
            predictions = predictions[~overflowed]
        if len(pairs):
            _report(pair_predictions, batch.notes)
        return Batch(batch.notes, revisions=batch.revisions, predictions=predictions, pair_predictions=pair_predictions)

    def _work_by_layout(self, readings: Readings, pairs: Pairs) -> dict[Layout, list[_Work]]:
        work: dict[Layout, list[_Work]] = {}
        for steps, first_place in ((readings, 0), (pairs, len(readings))):
            for layout, rows in steps.by_layout():
                own = steps if len(rows) == len(steps) else steps[rows]
                work.setdefault(layout, []).append(
                    _Work.of(own, first_place + rows, self._calibrations.cohorts[layout])
                )
        return work

    def _run(self, cohort: Cohort, work: _Work, into: _Found) -> None:
        """Step one cohort through its work, and write what it estimates into its places."""
        borrowed_rows: list[int] = []
        if work.is_late.any():
            work, borrowed_rows = self._on_earlier_states(cohort, work)
        if work.is_pair.any():
            # Each sensor runs up to its last pair first, so that its state before that pair can be kept.
            last_pair = np.zeros(cohort.size, np.int64)
            last_pair[work.state_row[work.is_pair]] = np.flatnonzero(work.is_pair)
            is_early = np.arange(len(work.place)) < last_pair[work.state_row]
            self._step(cohort, work.select(is_early), into)
            for sensor in cohort.owners[np.unique(work.state_row[work.is_pair])]:
                calibration = self._calibrations.edit(sensor)
                calibration.state_before_period = calibration.state.copy()
            work = work.select(~is_early)
        self._step(cohort, work, into)
        for row in borrowed_rows:
            cohort.release(row)

    def _on_earlier_states(self, cohort: Cohort, work: _Work) -> tuple[_Work, list[int]]:
        """Move each late reading to a copy of its sensor's state from before the last pair. Also return those rows."""
        state_rows, copies = work.state_row.copy(), dict[str, int]()
        for step in np.flatnonzero(work.is_late & cohort.is_owned[state_rows]).tolist():
            sensor = cohort.owners[state_rows[step]]
            if (earlier := self._calibrations[sensor].state_before_period) is not None:
                if sensor not in copies:
                    copies[sensor] = cohort.add(None, earlier)
                state_rows[step] = copies[sensor]
        return work._replace(state_row=state_rows), list(copies.values())

    def _step(self, cohort: Cohort, work: _Work, into: _Found) -> None:
        if work.is_only_predicted.any():
            self._predict_on_copies(cohort, work, into)
            work = work.select(~work.is_only_predicted)
        if cohort.size > _ROWS_IN_THE_CACHE:
            work = work.select(np.argsort(work.state_row, kind="stable"))
        is_owned = cohort.is_owned[work.state_row]
        part = self._call_model(cohort, work, cohort.states, cohort.activities, work.state_row)
        found = part.estimates
        found.flags[work.is_duplicate] &= ~int(Flag.SUSPECT_TIME)
        into.put(work.place, part)
        has_learned = ~np.isnan(work.y) & (found.flags & int(Flag.REFUSED) == 0)
        _keep_for_storing(cohort, work, found, has_learned)
        self._calibrations.mark_stepped(cohort, work.state_row[is_owned])
        _keep_for_metrics(cohort, work, found)

    def _predict_on_copies(self, cohort: Cohort, work: _Work, into: _Found) -> None:
        """Estimate the steps that are only predicted. The copies also take their sensors' other steps, to keep up."""
        work = work.select(np.isin(work.state_row, work.state_row[work.is_only_predicted]))
        copied, rows = np.unique(work.state_row, return_inverse=True)
        found = self._call_model(cohort, work, cohort.states[copied], cohort.activities[copied], rows)
        # These two would speak of the sensor's own readings, and of its clock.
        found.estimates.flags[:] &= ~int(Flag.STUCK | Flag.SUSPECT_TIME)
        into.put(work.place[work.is_only_predicted], found.select(work.is_only_predicted))

    def _call_model(self, cohort: Cohort, work: _Work, states: Floats, activities: Floats, rows: Integers) -> _Found:
        # Only a sensor's next reading says whether its x stands still. A prior's row serves many sensors.
        is_out_of_sequence = work.is_pair | work.is_late | work.is_duplicate | work.is_only_predicted
        is_out_of_sequence |= ~cohort.is_owned[work.state_row]
        steps = rows, work.design, work.y, work.y_variance, work.time, is_out_of_sequence
        priors = self._fleet_priors(cohort, work.family)
        if not self._is_audited:
            return _Found(cohort.model.step(states, activities, *steps, *priors), {})
        estimates, used, after = step_with_equations(cohort.model, states, activities, *steps, *priors)
        return _Found(estimates, {EQUATION: as_bytes_by_row(used), EQUATION_AFTER: as_bytes_by_row(after)})

    def _fleet_priors(self, cohort: Cohort, families: Objects) -> tuple[Floats | None, Integers | None]:
        """Return the priors of these families, packed, and each step's place among them, or -1."""
        if not self._board.priors:
            return None, None
        names, places = distinct(families.tolist())
        priors = [self._board.priors.get((cohort.regression.terms, name)) for name in names]
        has_prior = np.array([prior is not None for prior in priors], np.bool_)
        prior_places = np.where(has_prior, has_prior.cumsum() - 1, -1)
        return np.array([prior.numbers.packed for prior in priors if prior]), prior_places[places]


def _keep_for_storing(cohort: Cohort, work: _Work, found: Estimates, has_learned: Mask) -> None:
    """Keep the pairs that can be stored in place of their sensors' states."""
    # Until a sensor has had a reference, what it learns may also depend on when it was first heard.
    is_kept = has_learned & ~np.isnan(found.reference_age) & (len(cohort.recent_pairs) > 0)
    cohort.is_outdated[work.state_row[has_learned & ~is_kept]] = True
    if is_kept.any():
        pairs = as_recent_pairs(work.time, work.y, work.y_variance, work.design)
        cohort.add_recent_pairs(work.state_row[is_kept], pairs[is_kept])


def _keep_for_metrics(cohort: Cohort, work: _Work, found: Estimates) -> None:
    is_current = ~(work.is_pair | work.is_duplicate) & (found.flags & int(Flag.SUSPECT_TIME | Flag.REFUSED) == 0)
    cohort.latest[work.state_row[is_current]] = latest_columns(work.time, found)[is_current]
    is_scored = ~np.isnan(work.y + found.mean)
    scored = np.column_stack([found.mean, found.lower, found.upper, work.y, work.time])
    cohort.scored[work.state_row[is_scored]] = scored[is_scored]


def _reject_overflows(readings: Readings, notes: Notes) -> None:
    notes.reject(readings, [_OVERFLOW] * len(readings))
    if notes.is_audited:
        offered = readings[~np.isnan(readings.y)]
        for row, source in enumerate(offered.sources()):
            given = offered.time.item(row), offered.y.item(row), source
            notes.tell_the_audit(unused_pair(offered.position.item(row), offered.sensor[row], "unusable", *given))


def _report(pairs: Predictions[Pairs], notes: Notes) -> None:
    """Count what became of the pairs, leaving out those that a backtest hid, and reject those that were refused."""
    is_shown = ~pairs.flagged(EngineFlag.HIDDEN)
    is_imported = is_shown & pairs.flagged(EngineFlag.ALREADY_LEARNED)
    notes.outcomes.update(learned=int(np.count_nonzero(pairs.is_learned)), late=int(np.count_nonzero(is_imported)))
    if (is_refused := is_shown & ~is_imported & ~pairs.is_learned).any():
        reject_pairs(notes, pairs.steps[is_refused], "unusable")
