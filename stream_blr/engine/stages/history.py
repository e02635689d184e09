"""The two stages that keep the histories: one just before the model, and one just after it.

The first applies revisions, puts pairs that come out of turn in their place, and brings up to date each calibration
that the model is about to use. The second adds the pairs that the model has learned. Both are there only with
`history.pairs` or a reference section.

A pair that comes out of turn is not predicted, since the calibration has already learned what came after it.
Of the revisions, only those that took a learned y back are passed on.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stream_blr.engine.batch import Batch, Notes
from stream_blr.engine.happenings import Happening
from stream_blr.engine.stage import Stage
from stream_blr.engine.state.calibrations import Calibrations
from stream_blr.engine.state.histories import Histories
from stream_blr.engine.state.history import NUMBER
from stream_blr.engine.unused_references import reject_pairs, reject_reference
from stream_blr.events.flags import Mark
from stream_blr.events.readings import Change, Layout, Pairs, Steps
from stream_blr.events.rows import Mask, Objects, Rows, distinct, find_runs
from stream_blr.formats.times import to_datetime
from stream_blr.model.contract import LARGEST_VALUE, Floats
from stream_blr.outputs.audit import Cause, OfferedPair

# For the audit, a history is learned again after each single change. Revising all of a longer one would take too long,
# so those changes are recorded without coefficients, and the estimates after them each have a record of their own.
_MOST_PAIRS_RELEARNED_AT_ONCE = 10_000


def _is_inserted(pairs: Pairs) -> Mask:
    return pairs.flagged(Mark.OUT_OF_TURN) & pairs.teaches


class Revising(Stage):
    def __init__(self, histories: Histories, calibrations: Calibrations) -> None:
        self._histories, self._calibrations = histories, calibrations

    def process(self, batch: Batch) -> Iterator[Batch]:
        for part in self._parts(batch):
            is_inserted = _is_inserted(part.pairs)
            rest = part
            if len(part.revisions) or is_inserted.any():
                takes_back = self._apply_in_order(part, part.pairs[is_inserted])
                rest = replace(part, pairs=part.pairs[~is_inserted], revisions=part.revisions[takes_back])
            for steps in (rest.readings, rest.pairs):
                self._histories.catch_up(steps.sensors.values)
                self._histories.expect_pairs(steps.sensor[steps.teaches].tolist())
            yield rest

    def _parts(self, batch: Batch) -> Iterator[Batch]:
        """A change may be to a pair that comes earlier in this batch, and must not alter earlier predictions."""
        changes: Rows = batch.revisions
        if (is_inserted := _is_inserted(batch.pairs)).any():
            positions = np.append(changes.position, batch.pairs.position[is_inserted])
            sensors = np.append(changes.sensor, batch.pairs.sensor[is_inserted])
            changes = Rows.of(len(positions), position=positions, sensor=sensors)
        return batch.cut_where(changes, follow=[batch.readings, batch.pairs[~is_inserted]])

    def _apply_in_order(self, batch: Batch, insertions: Pairs) -> Mask:
        """Apply the revisions and the insertions, and say which of the revisions took a learned y back."""
        revisions = batch.revisions
        changes = revisions.change.tolist()
        takes_back = np.zeros(len(changes), np.bool_)
        for place in np.argsort(np.append(revisions.position, insertions.position), kind="stable").tolist():
            if place < len(changes):
                takes_back[place] = self._apply(Change(changes[place]), revisions, place, batch.notes)
            else:
                self._apply(Change.INSERT, insertions, place - len(changes), batch.notes)
        return takes_back

    def _apply(self, change: Change, pairs: Pairs, row: int, notes: Notes) -> bool:
        """Apply one change, and say whether it took a learned y back."""
        histories, sensor, time = self._histories, pairs.sensor[row], pairs.time.item(row)
        y, variance = pairs.y.item(row), pairs.y_variance.item(row)
        match change:
            case Change.NEW_Y:
                outcome = histories.revise(sensor, time, y, variance)
                if outcome == "revised" and not histories.revisable_pairs:
                    reject_pairs(notes, pairs[row : row + 1], outcome)
                    return False
                notes.outcomes[outcome] += 1
                if outcome == "late" and (reason := histories.why_unused(sensor, time, y, variance)):
                    (source,) = pairs[row : row + 1].sources()
                    reject_reference(notes, pairs.position.item(row), reason, sensor, time, y, source)
                if outcome == "revised":
                    self._tell_the_audit(notes, pairs, row, "revision", "new_reference")
                return outcome == "revised"
            case Change.NEW_X:
                if (terms := self._terms(pairs, row)) is not None and histories.replace_terms(sensor, time, terms):
                    self._tell_the_audit(notes, pairs, row, "revision", "new_readings", terms)
            case Change.INSERT:
                if (terms := self._terms(pairs, row)) is None:
                    reject_pairs(notes, pairs[row : row + 1], "unusable")
                else:
                    histories.insert(sensor, time, y, variance, terms)
                    notes.outcomes["learned"] += 1
                    self._tell_the_audit(notes, pairs, row, "pair", "inserted", terms)
            case Change.WITHDRAW:
                if histories.withdraw(sensor, time):
                    notes.outcomes["withdrawn"] += 1
                    self._tell_the_audit(notes, pairs, row, "revision", "withdrawn")
                return True
            case Change.DEPARTURE:
                histories.note_departure(sensor)
        return False

    def _tell_the_audit(
        self, notes: Notes, pairs: Pairs, row: int, cause: Cause, outcome: str, terms: Floats | None = None
    ) -> None:
        """Note a change of a history, with the calibration that follows from it."""
        if not notes.is_audited:
            return
        sensor = pairs.sensor[row]
        is_affordable = len(self._histories[sensor]) <= _MOST_PAIRS_RELEARNED_AT_ONCE
        if is_affordable:
            self._histories.catch_up([sensor])
        after = self._calibrations[sensor].frozen()._replace(is_current=is_affordable)
        named = None if terms is None else dict(zip(after.regression.terms, terms.tolist(), strict=True))
        (source,), uncertainty = pairs[row : row + 1].sources(), math.sqrt(pairs.y_variance[row]) or None
        pair = OfferedPair(to_datetime(pairs.time.item(row)), pairs.y.item(row), uncertainty, named, source=source)
        notes.tell_the_audit(Happening(pairs.position.item(row), sensor, cause, outcome, after, pair=pair))

    def _terms(self, pairs: Pairs, row: int) -> Floats | None:
        """Return a row's terms, or None if its sensor's calibration could not learn them."""
        if (calibration := self._calibrations.get(pairs.sensor[row])) is None:
            return None
        count = len(calibration.cohort.regression.terms)
        # x is as wide as the table's widest row, so where there are layouts only they can tell.
        if pairs.layouts:
            fits = pairs.layouts[pairs.layout[row]] == calibration.cohort.layout and count <= pairs.x.shape[1]
        else:
            fits = count == pairs.x.shape[1]
        terms = pairs.x[row, :count]
        return terms if fits and (np.abs(terms) <= LARGEST_VALUE).all() else None


class Recording(Stage):
    def __init__(self, histories: Histories, calibrations: Calibrations) -> None:
        self._histories, self._calibrations = histories, calibrations

    def process(self, batch: Batch) -> Iterator[Batch]:
        learned = [found.steps[found.is_learned] for found in (batch.predictions, batch.pair_predictions)]
        # Within a part a sensor has one layout, so its pairs are all in one of these groups.
        by_layout: dict[Layout, list[tuple[Objects, Floats]]] = {}
        for steps in learned:
            for layout, rows in steps.by_layout():
                by_layout.setdefault(layout, []).append((steps.sensor[rows], self._as_history_rows(steps[rows])))
        for groups in by_layout.values():
            sensors, pairs = map(np.concatenate, zip(*groups, strict=True))
            in_order = np.argsort(pairs[:, NUMBER], kind="stable")
            self._add(sensors[in_order], pairs[in_order])
        yield batch

    def _as_history_rows(self, steps: Steps) -> Floats:
        """Lay out steps of one layout as a history holds them. Until it numbers them, their position stands in."""
        regression = self._calibrations.cohorts[steps.layouts[steps.layout[0]]].regression
        is_mean = np.full(len(steps), steps.is_mean)
        return np.column_stack(
            [steps.position, steps.time, steps.y, steps.y_variance, is_mean, regression.design(steps)]
        )

    def _add(self, sensors: Objects, pairs: Floats) -> None:
        names, places = distinct(sensors.tolist())
        order, starts = find_runs(places)
        for sensor, own_pairs in zip(names, np.split(pairs[order], starts[1:]), strict=True):
            self._histories.add_pairs(sensor, own_pairs)
