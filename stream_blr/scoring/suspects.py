"""Finds the few held-out references that make up most of a verdict's squared error, such as a mistyped lab result.

Such a reference adds about the same to every method's error, and so makes them all look alike. One counts only by
the error of the method that came closest to it, so a failure of ours alone is never set aside.
"""

from typing import NamedTuple

import numpy as np

from stream_blr.model.contract import Floats, Integers
from stream_blr.scoring.trial import HeldOutRows

_MOST_REFERENCES = 5  # One that serves several sensors counts once.
_LARGEST_SHARE = 0.1  # of the held-out pairs
_TIMES_THE_USUAL_ERROR = 5
_KEPT = 1000
_NEGLIGIBLE = 1e-9  # An error below this share of the reference is rounding.
_ROW = np.dtype([("number", int), ("sensor", int), ("time", float), ("y", float), ("least", float), ("ours", float)])


class Suspect(NamedTuple):
    sensor: str
    time: float
    y: float


class SuspectSearch:
    """Keeps the pairs that all methods missed by most, with their squared errors. Pairs are numbered as they come."""

    def __init__(self, rivals: list[str]) -> None:
        self._methods = ["calibrated", *rivals]
        self._worst = np.zeros(0, _ROW)
        self._count = 0
        self._other_squares = 0.0  # ours, of the pairs that are not kept

    def add(self, rows: HeldOutRows) -> None:
        new = np.zeros(len(rows.y), _ROW)
        new["number"], new["sensor"] = self._count + np.arange(len(new)), rows.sensors
        new["time"], new["y"] = rows.time, rows.y
        with np.errstate(all="ignore"):
            squares = [(rows.values[name] - rows.y) ** 2 for name in self._methods]
        new["least"], new["ours"] = np.fmin.reduce(squares), squares[0]
        self._count += len(new)
        both = np.concatenate([self._worst, new])
        order = np.argsort(-both["least"], kind="stable")
        self._worst = both[order[:_KEPT]]
        self._other_squares += float(both["ours"][order[_KEPT:]].sum())

    def found(self, sensors: list[str]) -> tuple[list[Suspect], Integers]:
        """Return the suspects, worst first, and their pairs' numbers."""
        worst = self._worst
        # What is left of our squared error without the first so many. A subtraction would lose it beside a wild one.
        left: Floats = self._other_squares + np.append(np.cumsum(worst["ours"][::-1])[::-1], 0.0)
        references, count = set[tuple[float, float]](), 0
        candidates = worst[["time", "y", "least"]][: int(_LARGEST_SHARE * self._count)].tolist()
        for size, (time, y, least) in enumerate(candidates, 1):
            references.add((time, y))
            if len(references) > _MOST_REFERENCES:
                break
            usual = max(left[size] / (self._count - size), (_NEGLIGIBLE * y) ** 2)
            if least > _TIMES_THE_USUAL_ERROR**2 * usual and left[size] < left[0] / 2:
                count = size
        chosen = worst[["sensor", "time", "y"]][:count].tolist()
        return [Suspect(sensors[place], time, y) for place, time, y in chosen], worst["number"][:count]
