"""Holds a whole run back, and then gives it out with estimates from the references on both sides of each reading.

Only the units and the times stay in memory, to order the steps by. All else waits in temporary files. The network's
terms are taken out of the live estimates, and put back in as far as the later references have not made them needless.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from stream_blr.engine.engine import Learned
from stream_blr.engine.models import regressions_under
from stream_blr.events.flags import ONLY_PREDICTED
from stream_blr.events.predictions import EQUATION, LATER_SHARE, NETWORK_TERM, NETWORK_VARIANCE, Predictions
from stream_blr.events.readings import Layout, Pairs, Readings, Steps
from stream_blr.events.rows import distinct
from stream_blr.model.contract import Estimates, blank_estimates
from stream_blr.model.equations import as_bytes_by_row, new_equations
from stream_blr.model.hindsight import SecondRun
from stream_blr.model.network.terms import share_in_hindsight, with_terms
from stream_blr.settings.schema import Settings
from stream_blr.transport.local.batch_file import BatchFile
from stream_blr.transport.local.record_file import RecordFile, Records

SomeSteps = TypeVar("SomeSteps", Readings, Pairs)


class _HeldSteps:
    """The steps of one channel and layout, in the order held. A unit is a sensor with one serial number."""

    def __init__(self, settings: Settings, layout: Layout) -> None:
        self._regression = regressions_under(settings)(layout.names)
        self._period_seconds = settings.reference.period_seconds if settings.reference else 0.0
        self._units: dict[tuple[str, str | None], int] = {}
        self._parts: list[list[NDArray[Any]]] = []  # for each batch, the columns by which its steps are ordered
        self._is_audited = settings.output.audit
        self._record = _record_type(len(self._regression.terms), self._is_audited)
        self._file = RecordFile(self._record, "hindsight")
        self._taken = 0  # how many of the estimates have been given back

    def close(self) -> None:
        self._file.close()

    def add(self, found: Predictions[Steps]) -> None:
        """Keep what the model needs to take these steps again, and their live estimates."""
        steps = found.steps
        units, places = distinct(list(zip(steps.sensor.tolist(), steps.serial.tolist(), strict=True)))
        rows = np.array([self._units.setdefault(unit, len(self._units)) for unit in units])[places]
        self._parts.append([rows, steps.time, np.full(len(steps), steps.is_mean), steps.flagged(ONLY_PREDICTED)])
        records = np.zeros(len(steps), self._record)
        records["design"], records["y_variance"] = self._regression.design(steps), steps.y_variance
        records["y"] = np.where(found.is_learned, steps.y, np.nan)
        _put_estimates(records, found.estimates)
        if self._is_audited:
            records[EQUATION] = np.frombuffer(b"".join(found.added[EQUATION]), "<f8").reshape(len(found), -1)
        self._file.add(records)

    def look_back(self) -> None:
        """Replace the live estimates with those that draw on both sides."""
        initial = np.array([self._regression.initial_state(sensor) for sensor, _ in self._units])
        run = SecondRun(self._regression.model, initial, *map(np.concatenate, zip(*self._parts, strict=True)))
        self._parts = []
        for steps in run.blocks(self._period_seconds):
            with self._file.changing(steps) as records:
                given = records["design"], records["y"], records["y_variance"], _estimates_in(records)
                better, later_share = run.improve(steps, *given, records[EQUATION] if self._is_audited else None)
                _put_estimates(records, better)
                if self._is_audited:
                    records[LATER_SHARE] = later_share

    def take(self, count: int) -> Records:
        """Return the next records."""
        self._taken += count
        return self._file.read(self._taken - count, count)


def _record_type(terms: int, is_audited: bool) -> np.dtype[Any]:
    fields: list[Any] = [("design", float, (terms,)), ("y", float), ("y_variance", float)]
    fields += [(name, column.dtype) for name, column in blank_estimates(0)._asdict().items()]
    if is_audited:
        fields += [(EQUATION, float, new_equations(0, terms).shape[1:]), (LATER_SHARE, float)]
    return np.dtype(fields)


def _estimates_in(records: Records) -> Estimates:
    return Estimates._make(records[name] for name in Estimates._fields)


def _put_estimates(records: Records, estimates: Estimates) -> None:
    for name, values in estimates._asdict().items():
        records[name] = values


class Hindsight:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings.by_channel()
        self._held: dict[tuple[str | None, Layout], _HeldSteps] = {}
        self._file = BatchFile[Learned]("hindsight")

    def close(self) -> None:
        self._file.close()
        for steps in self._held.values():
            steps.close()

    def hold(self, learned: Learned) -> None:
        """Keep one batch's results until the end of the run."""
        without_estimates = {}
        for channel, results in learned.items():
            self._hold_estimates(channel, results.predictions)
            self._hold_estimates(channel, results.pair_predictions)
            predictions, pairs, none = results.predictions, results.pair_predictions, blank_estimates(0)
            without_estimates[channel] = replace(
                results,
                predictions=replace(predictions, steps=predictions.steps.without_originals(), estimates=none),
                pair_predictions=replace(pairs, estimates=none),
            )
        self._file.add(without_estimates)

    def _hold_estimates(self, channel: str | None, found: Predictions[Steps]) -> None:
        if NETWORK_TERM in found.added:
            term, variance = found.added[NETWORK_TERM], found.added[NETWORK_VARIANCE]
            found = replace(found, estimates=with_terms(found.estimates, -term, -variance))
        for layout, rows in found.steps.by_layout():
            if (channel, layout) not in self._held:
                self._held[channel, layout] = _HeldSteps(self._settings[channel], layout)
            self._held[channel, layout].add(found[rows])

    def release(self) -> Iterator[Learned]:
        """Give every batch back, with the better estimates."""
        for steps in self._held.values():
            steps.look_back()
        for learned in self._file:
            yield {
                channel: replace(
                    results,
                    predictions=self._with_estimates(channel, results.predictions),
                    pair_predictions=self._with_estimates(channel, results.pair_predictions),
                )
                for channel, results in learned.items()
            }

    def _with_estimates(self, channel: str | None, held: Predictions[SomeSteps]) -> Predictions[SomeSteps]:
        """Give held predictions their estimates again. Batches must come in the order in which they were held."""
        estimates = blank_estimates(len(held))
        found = replace(held, estimates=estimates)
        if EQUATION in held.added:
            found = found.with_field(LATER_SHARE, np.zeros(len(held)))
        for layout, rows in held.steps.by_layout():
            records = self._held[channel, layout].take(len(rows))
            for column, values in zip(estimates, _estimates_in(records), strict=True):
                column[rows] = values
            if EQUATION in held.added:
                found.added[EQUATION][rows] = as_bytes_by_row(records[EQUATION])
                found.added[LATER_SHARE][rows] = records[LATER_SHARE]
        if NETWORK_TERM not in held.added:
            return found
        share = share_in_hindsight(estimates)
        term, variance = share * held.added[NETWORK_TERM], share * held.added[NETWORK_VARIANCE]
        # What the network explained of the live variance, the later references may have explained too.
        return found.with_network(term, np.maximum(variance, -share * estimates.fading_variance))
