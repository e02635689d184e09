"""What passes from stage to stage: one channel's rows, in one shared order, and what has come of them so far."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from heapq import heappop, heappush
from itertools import pairwise
from operator import itemgetter

import numpy as np
from msgspec import Struct

from stream_blr.engine.happenings import Happening
from stream_blr.errors import Unusable
from stream_blr.events.predictions import Predictions
from stream_blr.events.readings import Pairs, Readings, References, Revisions
from stream_blr.events.rejections import Rejection
from stream_blr.events.rows import Rows
from stream_blr.model.contract import Floats
from stream_blr.outputs.table import Output


@dataclass
class Notes:
    """What stages report beside the rows. All parts of a batch write to the same notes."""

    rejections: list[tuple[float, Rejection]] = field(default_factory=list)  # each with its position
    new_sensors: list[str] = field(default_factory=list)
    outcomes: Counter[str] = field(default_factory=Counter)  # of periods and references
    emitted: dict[str, list[Struct]] = field(default_factory=dict)  # by the name of their output
    lapses: list[Readings] = field(default_factory=list)  # in order: see `stages/lapses.py`
    is_audited: bool = False  # If not, no stage spends time on happenings.
    _happenings: list[tuple[float, int, Happening]] = field(default_factory=list)  # a heap
    _told: int = 0

    def tell_the_audit(self, happening: Happening) -> None:
        self._told += 1
        heappush(self._happenings, (happening.position, self._told, happening))

    def take_happenings(self, until: float) -> list[Happening]:
        """Remove and return those up to and at a position, in order."""
        taken = []
        while self._happenings and self._happenings[0][0] <= until:
            taken.append(heappop(self._happenings)[-1])
        return taken

    def emit(self, output: Output, rows: Iterable[Struct]) -> None:
        """Publish rows of an output other than the predictions and the rejections. The pipeline adds their channel."""
        self.emitted.setdefault(output.name, []).extend(rows)

    def reject(self, readings: Readings, problems: list[Unusable]) -> None:
        """Report readings that get no prediction, each with its problem."""
        rejections = map(Rejection.of, problems, readings.sources(), readings.sensor, readings.originals())
        self.rejections += zip(readings.position.tolist(), rejections, strict=True)

    def rejections_in_order(self) -> list[Rejection]:
        """Return the rejections by position. Those that share one stay in the order in which they were made."""
        return [rejection for _, rejection in sorted(self.rejections, key=itemgetter(0))]


@dataclass(frozen=True, eq=False)
class Batch:
    notes: Notes
    # What goes down to the model. The join turns the references into pairs and revisions.
    readings: Readings = field(default=Readings.of(0))
    references: References = field(default=References.of(0))
    pairs: Pairs = field(default=Pairs.of(0))
    revisions: Revisions = field(default=Revisions.of(0))
    # What the model makes of the readings and the pairs, which it takes out of the batch.
    predictions: Predictions[Readings] = field(default=Predictions.blank(Readings.of(0)))
    pair_predictions: Predictions[Pairs] = field(default=Predictions.blank(Pairs.of(0)))

    @cached_property
    def positions(self) -> Floats:
        """The positions of all rows that have yet to reach the model, in order."""
        tables = self.readings, self.references, self.pairs, self.revisions
        return np.sort(np.concatenate([table.position for table in tables]), kind="stable")

    def __len__(self) -> int:
        on_the_way = len(self.readings) + len(self.references) + len(self.pairs) + len(self.revisions)
        return on_the_way + len(self.predictions) + len(self.pair_predictions)

    def between(self, start: float, end: float) -> "Batch":
        """Return the part from one position up to another. Only a batch on its way to the model can be cut."""
        return replace(
            self,
            readings=self.readings.between(start, end),
            references=self.references.between(start, end),
            pairs=self.pairs.between(start, end),
            revisions=self.revisions.between(start, end),
        )

    def part(self, first: int, count: int) -> "Batch":
        """Return up to `count` rows, counted over all tables, after leaving out the `first` ones."""
        if first == 0 and count >= len(self):
            return self
        end = self.positions[first + count] if first + count < len(self) else math.inf
        return self.between(self.positions[first], end)

    def cut_where(self, rows: Rows, follow: list[Rows]) -> Iterator["Batch"]:
        """Cut the batch so that in no part does one of `rows` follow a row of its own sensor in the other tables.

        Where they share a position, the one of `rows` counts as the earlier.
        """
        if not len(rows) or not any(map(len, follow)):
            yield self
            return
        sensors = set(rows.sensors.values)
        merged = [
            (position, table is not rows, sensor)
            for table in (rows, *follow)
            for position, sensor in zip(table.position.tolist(), table.sensor.tolist(), strict=True)
            if sensor in sensors
        ]
        cuts, seen_in_part = [], set[str]()
        for position, is_of_others, sensor in sorted(merged):
            if is_of_others:
                seen_in_part.add(sensor)
            elif sensor in seen_in_part:
                cuts.append(position)
                seen_in_part.clear()
        for start, end in pairwise([-math.inf, *cuts, math.inf]):
            yield self.between(start, end)
