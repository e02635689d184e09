"""The model's steps as the audit takes them: one by one, in Python's own values, since each may become a record."""

import math
from collections.abc import Iterator
from datetime import datetime
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from stream_blr.engine.models import Regressions
from stream_blr.engine.stages.audit.records import fleet_part
from stream_blr.engine.stages.audit.trails import Equation
from stream_blr.events.flags import UNLEARNED, flag_names
from stream_blr.events.predictions import EQUATION, EQUATION_AFTER, NETWORK_TERM, Predictions
from stream_blr.events.readings import Pairs, Readings, Source
from stream_blr.formats.times import to_datetime, to_datetimes
from stream_blr.model.contract import Flag
from stream_blr.outputs.audit import OfferedPair, Workings

_UNLEARNED = int(UNLEARNED)


class Step(NamedTuple):
    position: float
    row: int  # among the batch's readings, or -1 for the pair of a separate reference
    sensor: str
    seconds: float  # its time, as it is published
    time: datetime
    source: Source
    names: tuple[str, ...]  # of the model's terms
    terms: list[float]
    y: float
    y_variance: float
    mean: float  # as it is published
    correction: float
    network: float
    flags: int
    pairs: int
    numbers: bytes  # of the equation behind its estimate
    numbers_after: bytes  # of the standing equation, if it has taught the model

    @property
    def equation(self) -> Equation:
        return Equation(self.names, self.numbers, self.pairs)

    def workings(self) -> Workings:
        """Say how its estimate came about."""
        terms = dict[str, float | None](zip(self.names, self.terms, strict=True))
        fleet = fleet_part(self.equation) if self.flags & Flag.FLEET_PRIOR.value else None
        return Workings(terms, self.mean, self.correction, fleet, self.network, flags=flag_names(self.flags))

    def as_pair(self, predicted_by: str | None) -> OfferedPair:
        """Describe its y, and what that was paired with."""
        terms = dict[str, float | None](zip(self.names, self.terms, strict=True))
        predicted = None if math.isnan(self.mean) else self.mean
        uncertainty = math.sqrt(self.y_variance) or None
        flags = flag_names(self.flags)
        return OfferedPair(self.time, self.y, uncertainty, terms, predicted, predicted_by, flags, self.source)

    @property
    def why_unlearned(self) -> str | None:
        """The name of the flag that kept its y from the model, if one did."""
        reasons = flag_names(self.flags & _UNLEARNED)
        return reasons[-1] if reasons else None


def listed_steps(
    found: Predictions[Readings] | Predictions[Pairs],
    regressions: Regressions,
    limits: tuple[float, float],
) -> Iterator[Step]:
    """Give each row of the predictions, layout by layout."""
    for layout, rows in found.steps.by_layout():
        own, regression = found[rows], regressions(layout.names)
        steps, estimates = own.steps, own.estimates
        is_reading = isinstance(steps, Readings)
        seconds = steps.stamp if isinstance(steps, Readings) else steps.time
        network = own.added.get(NETWORK_TERM, np.zeros(len(rows)))
        numbers = steps.y, steps.y_variance, estimates.mean.clip(*limits), estimates.correction - network, network
        rest: list[Any] = [*numbers, estimates.flags, estimates.pairs, own.added[EQUATION], own.added[EQUATION_AFTER]]
        yield from map(
            Step,
            steps.position.tolist(),
            rows.tolist() if is_reading else repeat(-1),
            steps.sensor.tolist(),
            seconds.tolist(),
            to_datetimes(seconds),
            steps.sources(),
            repeat(regression.terms),
            regression.design(steps).tolist(),
            *(column.tolist() for column in rest),
        )


def time_or_none(seconds: float | None) -> datetime | None:
    return None if seconds is None else to_datetime(seconds)
