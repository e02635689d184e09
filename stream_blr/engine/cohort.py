"""The sensors that share a set of features: one array of states, stepped in one compiled call."""

import math
from collections.abc import Callable

import numpy as np

from stream_blr.engine.blueprint import Blueprint
from stream_blr.events.predictions import EngineFlag
from stream_blr.events.readings import LATE, PERIOD, Layout, Mask, Readings
from stream_blr.model.contract import WATCH_WIDTH, Estimates, Flag, Floats, Integers

LATEST_COLUMNS = ("time", "mean", "lower", "upper", "epistemic_variance", "aleatoric_variance")
SCORED_COLUMNS = ("scored_prediction", "scored_lower", "scored_upper", "scored_reference")


def latest_columns(time: Floats, estimates: Estimates) -> Floats:
    return np.column_stack([time, *(getattr(estimates, name) for name in LATEST_COLUMNS[1:])])


class Cohort:
    def __init__(self, layout: Layout, blueprint: Blueprint) -> None:
        self.layout = layout
        self.blueprint = blueprint
        self.states: Floats = np.zeros((0, blueprint.model.width))
        self.watches: Floats = np.zeros((0, WATCH_WIDTH))
        self.latest: Floats = np.zeros((0, len(LATEST_COLUMNS)))  # each row's last prediction, for metrics
        self.scored: Floats = np.zeros((0, len(SCORED_COLUMNS)))  # and its last that met a reference
        self.learned_until: Floats = np.zeros(0)  # an imported calibration already holds pairs up to here
        self.owners: list[str | None] = []  # None for a free row, and for a prior
        self.changed_rows: set[int] = set()
        self.changed_watches: set[int] = set()
        self._is_owned: Mask = np.zeros(0, np.bool_)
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

    def allocate(self, owner: str | None, state: Floats) -> int:
        self.fill(row := self.claim(owner), state)
        return row

    def claim(self, owner: str | None) -> int:
        """A row, which has yet to be filled."""
        if not self._free_rows:
            self.reserve(1)
            self._free_rows.append(len(self.owners))
            self.owners.append(None)
        row = self._free_rows.pop()
        self.owners[row], self._is_owned[row] = owner, owner is not None
        return row

    def fill(self, rows: int | Integers, states: Floats, learned_until: float | Floats = -math.inf) -> None:
        self.states[rows], self.watches[rows], self.learned_until[rows] = states, 0.0, learned_until
        self.latest[rows] = self.scored[rows] = math.nan

    def release(self, row: int) -> None:
        self.owners[row] = None
        self.changed_rows.discard(row)
        self.changed_watches.discard(row)
        self._free_rows.append(row)

    def reserve(self, more: int) -> None:
        if (wanted := len(self.owners) + more) <= len(self.states):
            return
        for name in ("latest", "scored", "learned_until", "_is_owned", "watches", "states"):
            old = getattr(self, name)[: len(self.owners)]
            new = np.zeros((2 * wanted, *old.shape[1:]), old.dtype)  # pages cost memory only once they are used
            new[: len(old)] = old
            setattr(self, name, new)

    def saved(self, rows: Integers, is_offered: Mask) -> Callable[[], None]:
        """What takes back any steps on these rows."""
        read, offered = np.unique(rows), np.unique(rows[is_offered])
        states, watches, latest = self.states[offered], self.watches[read], self.latest[read]
        scored = self.scored[offered]

        def restore() -> None:
            self.states[offered], self.watches[read], self.latest[read] = states, watches, latest
            self.scored[offered] = scored

        return restore

    def step(
        self, rows: Integers, steps: Readings, is_offered: Mask, is_hidden: Mask, priors: tuple[Floats, Integers] | None
    ) -> Estimates:
        """Predicts each step from its row, and then learns its y if that is offered, new and not hidden."""
        design, is_period = self.blueprint.design(steps), steps.kind == PERIOD
        is_known = is_offered & (steps.time <= self.learned_until[rows])
        is_shown = is_offered & ~is_known & ~is_hidden
        y = np.where(is_shown, steps.y, math.nan)
        # A prior's row serves many sensors, and a straggler is not the next in its sensor's run.
        is_unwatched = is_period | ~self._is_owned[rows] | (steps.kind == LATE)
        given = design, y, steps.y_variance, steps.time, is_unwatched
        estimates = self.blueprint.model.step(self.states, self.watches, rows, *given, *(priors or (None, None)))
        self.changed_watches.update(rows[self._is_owned[rows]].tolist())
        estimates.flags[is_known] |= int(EngineFlag.ALREADY_LEARNED)
        estimates.flags[is_offered & is_hidden] |= int(EngineFlag.HIDDEN)
        self.changed_rows.update(rows[is_period | is_shown & (estimates.flags & int(Flag.REFUSED) == 0)].tolist())
        is_trusted = ~is_period & (estimates.flags & int(Flag.SUSPECT_TIME | Flag.REFUSED) == 0)
        self.latest[rows[is_trusted]] = latest_columns(steps.time, estimates)[is_trusted]
        is_scored = is_shown & ~np.isnan(estimates.mean)
        self.scored[rows[is_scored]] = np.column_stack([estimates.mean, estimates.lower, estimates.upper, y])[is_scored]
        return estimates
