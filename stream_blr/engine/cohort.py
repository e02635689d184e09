"""The sensors that share a set of features: one array of states, stepped in one compiled call."""

import math
from collections.abc import Callable, Iterable
from enum import IntFlag
from functools import cache, lru_cache
from itertools import chain, repeat, starmap
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_blr.engine.blueprint import Blueprint
from stream_blr.events.types import Layout, Prediction, Reading
from stream_blr.formats.times import to_datetimes
from stream_blr.model.contract import Estimates, Flag, Floats, Integers

# Says, for each time, whether a backtest withholds the reference.
Hider = Callable[[Floats], NDArray[np.bool_]]


class EngineFlag(IntFlag):
    """Continues the model's flags."""

    ALREADY_LEARNED = 1 << 16
    HIDDEN = 1 << 17
    LATE = 1 << 18


@cache
def flag_names(bits: int) -> tuple[str, ...]:
    return tuple(str(flag.name).lower() for flag in (*Flag, *EngineFlag) if bits & flag)


@lru_cache(64)
def _struct_for(names: tuple[str, ...]) -> type[msgspec.Struct] | None:
    """Gives the same JSON as a dict, and is several times quicker to make."""
    fields = {f"field{place}": name for place, name in enumerate(names)}
    try:
        return msgspec.defstruct("Features", list(fields), rename=fields, gc=False)
    except ValueError:  # a name that JSON must escape
        return None


_WORTH_A_STRUCT = 32
LATEST_COLUMNS = ("time", "mean", "lower", "upper", "epistemic_variance", "aleatoric_variance")


class Cohort:
    def __init__(self, layout: Layout, blueprint: Blueprint, model_name: str, hider: Hider | None) -> None:
        self.layout = layout
        self.blueprint = blueprint
        self._model_name = model_name
        self._hider = hider
        self.states: Floats = np.zeros((0, blueprint.model.width))
        self.latest: Floats = np.zeros((0, len(LATEST_COLUMNS)))  # each row's last prediction, for metrics
        self.learned_until: Floats = np.zeros(0)  # an imported calibration already holds pairs up to here
        self.owners: list[str | None] = []  # None for a free row, and for a prior
        self.changed_rows: set[int] = set()
        self.queued: list[Reading] = []
        self.queued_rows: list[int] = []
        self._free_rows: list[int] = []
        self._prior_rows: dict[str | None, int] = {}

    @property
    def population(self) -> int:
        return len(self.owners) - len(self._free_rows) - len(self._prior_rows)

    def prior_row(self, sensor: str) -> int:
        """A row for predicting before anything is learned. It is never stored."""
        key = sensor if self.blueprint.has_own_start(sensor) else None
        if key not in self._prior_rows:
            self._prior_rows[key] = self.allocate(None, self.blueprint.initial_state(key))
        return self._prior_rows[key]

    def allocate(self, owner: str | None, state: Floats, learned_until: float = -math.inf) -> int:
        if not self._free_rows:
            if len(self.owners) == len(self.states):
                self._grow()
            self._free_rows.append(len(self.owners))
            self.owners.append(None)
        row = self._free_rows.pop()
        self.states[row], self.latest[row], self.learned_until[row] = state, math.nan, learned_until
        self.owners[row] = owner
        return row

    def release(self, row: int) -> None:
        self.owners[row] = None
        self.changed_rows.discard(row)
        self._free_rows.append(row)

    def _grow(self) -> None:
        def grown(old: Floats) -> Floats:
            new = np.zeros((2 * len(old) + 2, *old.shape[1:]))  # pages cost memory only once they are used
            new[: len(old)] = old
            return new

        self.latest, self.learned_until = grown(self.latest), grown(self.learned_until)
        self.states = grown(self.states)

    def step(
        self, rows: Integers, design: Floats, y: Floats, y_variance: Floats, time: Floats
    ) -> tuple[Estimates, int]:
        """The estimates, and how many pairs were learned."""
        has_y = ~np.isnan(y)
        known = has_y & (time <= self.learned_until[rows])
        hidden = has_y & self._hider(time) if self._hider else np.zeros_like(has_y)
        shown = np.where(known | hidden, math.nan, y)
        estimates = self.blueprint.model.step(self.states, rows, design, shown, y_variance, time)
        estimates.flags[known] |= int(EngineFlag.ALREADY_LEARNED)
        estimates.flags[hidden] |= int(EngineFlag.HIDDEN)
        learned = rows[~np.isnan(shown) & (estimates.flags & int(Flag.REFUSED) == 0)]
        self.changed_rows.update(learned.tolist())
        return estimates, len(learned)

    def run_queue(self) -> tuple[list[Prediction], int, list[Reading]]:
        """A prediction for each queued reading, how many pairs were learned, and the readings refused."""
        readings, rows = self.queued, np.array(self.queued_rows, np.int64)
        self.queued, self.queued_rows = [], []
        values, ys, times = (list(map(attrgetter(name), readings)) for name in ("values", "y", "time"))
        x = np.fromiter(chain.from_iterable(values), np.float64).reshape(len(rows), -1)
        design, time = self.blueprint.features.expand(x), np.array(times)
        estimates, learned = self.step(rows, design, np.array(ys, np.float64), np.zeros(len(rows)), time)
        self._remember(rows, time, estimates)
        sensors, sources = map(attrgetter("sensor"), readings), map(attrgetter("source"), readings)
        refused = [readings[at] for at in np.flatnonzero(estimates.flags & int(Flag.REFUSED))]
        return self.predictions(sensors, time, self._echo(values), ys, estimates, sources), learned, refused

    def _remember(self, rows: Integers, time: Floats, estimates: Estimates) -> None:
        columns = np.column_stack([time, *(getattr(estimates, name) for name in LATEST_COLUMNS[1:])])
        trusted = estimates.flags & int(Flag.SUSPECT_TIME | Flag.REFUSED) == 0
        self.latest[rows[trusted]] = columns[trusted]

    def _echo(self, values: list[tuple[float, ...]]) -> Iterable[Any]:
        if self.layout.shape != "object":
            return values if self.layout.shape == "list" else chain.from_iterable(values)
        if len(values) >= _WORTH_A_STRUCT and (kind := _struct_for(self.layout.names)):
            return starmap(kind, values)
        return map(dict, map(zip, repeat(self.layout.names), values))

    def predictions(
        self,
        sensors: Iterable[str],
        times: Floats,
        xs: Iterable[Any],
        ys: Iterable[float | None],
        estimates: Estimates,
        sources: Iterable[Any],
    ) -> list[Prediction]:
        # Column by column, so that no Python code runs per event.
        mean, epistemic, aleatoric, std, lower, upper, age, pairs, flags = (column.tolist() for column in estimates)
        moments = to_datetimes(times)
        identity = repeat(self._model_name), sensors, moments, xs, ys
        numbers = mean, epistemic, aleatoric, std, lower, upper, pairs, age
        return list(map(Prediction, *identity, *numbers, map(flag_names, flags), sources))
