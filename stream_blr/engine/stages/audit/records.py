"""Words audit records: gives each its id, and turns an equation's numbers into named coefficients.

An id is a hash of what the record says, and of the id before it. So the same events give the same ids, in a file or on
any number of partitions, and no id can ever name two different equations, even after state is lost.
"""

import math
import struct
from collections.abc import Iterable
from datetime import datetime
from hashlib import blake2b
from typing import Any

import msgspec
import numpy as np

from stream_blr.engine.happenings import FrozenCalibration
from stream_blr.engine.models import Regression
from stream_blr.engine.stages.audit.trails import Equation
from stream_blr.model.equations import as_bytes_by_row, equations_of
from stream_blr.outputs.audit import AuditRecord, Cause, Coefficient, FleetPart, OfferedPair, Workings

_encode = msgspec.msgpack.Encoder().encode


def standing_equations(calibrations: Iterable[FrozenCalibration]) -> list[Equation]:
    """Work out the standing equation of each calibration, with one call of the model for all that are alike."""
    listed, alike = list(calibrations), dict[Regression, list[int]]()
    for place, calibration in enumerate(listed):
        alike.setdefault(calibration.regression, []).append(place)
    found = {}
    for regression, places in alike.items():
        states = np.array([listed[place].state for place in places])
        equations = as_bytes_by_row(equations_of(regression.model, states, len(regression.terms)))
        for place, numbers, pairs in zip(places, equations, regression.model.pairs(states).tolist(), strict=True):
            found[place] = Equation(regression.terms, numbers if listed[place].is_current else b"", int(pairs))
    return [found[place] for place in range(len(listed))]


def _numbers(equation: Equation) -> tuple[float, ...]:
    return struct.unpack(f"<{len(equation.numbers) // 8}d", equation.numbers)


def _coefficients(equation: Equation | None) -> dict[str, Coefficient] | None:
    """Name an equation's coefficients, or return None if it gives no estimate."""
    if equation is None or not equation.numbers or math.isnan((numbers := _numbers(equation))[0]):
        return None
    return dict(zip(equation.terms, map(Coefficient, numbers, numbers[len(equation.terms) :]), strict=False))


def fleet_part(equation: Equation) -> FleetPart | None:
    """Return the fleet prior's part of an equation, if it has one."""
    *numbers, share = _numbers(equation)
    if math.isnan(share):
        return None
    return FleetPart(share, dict(zip(equation.terms, numbers[2 * len(equation.terms) :], strict=True)))


class Recorder:
    """Collects one channel's records. `bounds` are those of `output.bounds`."""

    def __init__(self, bounds: tuple[float | None, float | None] | None) -> None:
        self._bounds = bounds
        self._records: list[AuditRecord] = []

    def add(
        self,
        sensor: str,
        previous: str | None,
        time: datetime | None,
        cause: Cause,
        equation: Equation | None,
        *,
        outcome: str | None = None,
        pair: OfferedPair | None = None,
        estimate: Workings | None = None,
        span: tuple[datetime, datetime] | None = None,
        told_apart_by: Any = None,
    ) -> str:
        """Add a record and return its id. Of its pair, only the time and y enter the id, since sources differ."""
        content = sensor, previous, time, cause, equation, outcome, pair and (pair.time, pair.y), estimate, span
        # The letter keeps a spreadsheet from reading an id as a number.
        name = "c" + blake2b(_encode((content, self._bounds, told_apart_by)), digest_size=8).hexdigest()
        coefficients, pairs = _coefficients(equation), equation.pairs if equation else 0
        self._records.append(
            AuditRecord(
                sensor, name, previous, time, cause, outcome, coefficients, pairs, pair, estimate, span, self._bounds
            )
        )
        return name

    def take(self) -> list[AuditRecord]:
        """Return the records that have been added since the last call."""
        records, self._records = self._records, []
        return records
