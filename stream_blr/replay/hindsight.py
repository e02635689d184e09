"""Holds a whole run back, and then gives it out with estimates from the references on both sides of each reading.

Only the numbers that the model needs stay in memory. The rest of each batch waits in a temporary file. The network's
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
from stream_blr.model.contract import Estimates, Floats, blank_estimates
from stream_blr.model.equations import as_bytes_by_row
from stream_blr.model.hindsight import hindsight
from stream_blr.model.network.terms import share_in_hindsight, with_terms
from stream_blr.settings.schema import Settings
from stream_blr.transport.local.batch_file import BatchFile

SomeSteps = TypeVar("SomeSteps", Readings, Pairs)


class _HeldSteps:
    """The steps of one channel and layout, in the order held. A unit is a sensor with one serial number."""

    def __init__(self, settings: Settings, layout: Layout) -> None:
        self._regression = regressions_under(settings)(layout.names)
        self._period_seconds = settings.reference.period_seconds if settings.reference else 0.0
        self._units: dict[tuple[str, str | None], int] = {}
        self._parts: list[list[NDArray[Any]]] = []  # the columns of each batch
        self._estimates = blank_estimates(0)
        self._is_audited = settings.output.audit
        self._equations: Floats | None = None
        self._taken = 0  # how many of the estimates have been given back

    def add(self, found: Predictions[Steps]) -> None:
        """Keep what the model needs to take these steps again, and their live estimates."""
        steps = found.steps
        units, places = distinct(list(zip(steps.sensor.tolist(), steps.serial.tolist(), strict=True)))
        rows = np.array([self._units.setdefault(unit, len(self._units)) for unit in units])[places]
        y = np.where(found.is_learned, steps.y, np.nan)
        is_mean = np.full(len(steps), steps.is_mean)
        given = rows, self._regression.design(steps), y, steps.y_variance, steps.time, is_mean
        self._parts.append([*given, steps.flagged(ONLY_PREDICTED), *found.estimates])
        if self._is_audited:
            equations = np.frombuffer(b"".join(found.added[EQUATION]), "<f8").reshape(len(found), -1)
            self._parts[-1].append(np.column_stack([equations, np.zeros(len(found))]))

    def look_back(self) -> None:
        """Replace the live estimates with those that draw on both sides."""
        # Column by column, so that no more than one is held twice.
        columns = []
        while self._parts[0]:
            columns.append(np.concatenate([part.pop(0) for part in self._parts]))
        self._equations = columns.pop() if self._is_audited else None
        rows, design, y, variance, time, is_mean, is_aside, *live = columns
        self._estimates = Estimates._make(live)
        initial = np.array([self._regression.initial_state(sensor) for sensor, _ in self._units])
        given = rows, design, y, variance, time, is_mean, self._estimates
        hindsight(self._regression.model, initial, *given, self._period_seconds, is_aside, self._equations)

    def take(self, count: int) -> tuple[Estimates, Floats | None]:
        """Return the next estimates and, with the audit, their equations."""
        rows = slice(self._taken, self._taken + count)
        self._taken += count
        equations = None if self._equations is None else self._equations[rows]
        return Estimates._make(column[rows] for column in self._estimates), equations


class Hindsight:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings.by_channel()
        self._held: dict[tuple[str | None, Layout], _HeldSteps] = {}
        self._file = BatchFile[Learned]("hindsight")

    def close(self) -> None:
        self._file.close()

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
            better, equations = self._held[channel, layout].take(len(rows))
            for column, values in zip(estimates, better, strict=True):
                column[rows] = values
            if equations is not None:
                found.added[EQUATION][rows] = as_bytes_by_row(equations[:, :-1])
                found.added[LATER_SHARE][rows] = equations[:, -1]
        if NETWORK_TERM not in held.added:
            return found
        share = share_in_hindsight(estimates)
        term, variance = share * held.added[NETWORK_TERM], share * held.added[NETWORK_VARIANCE]
        # What the network explained of the live variance, the later references may have explained too.
        return found.with_network(term, np.maximum(variance, -share * estimates.fading_variance))
