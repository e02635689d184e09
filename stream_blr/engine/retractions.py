"""Stretches of time whose pairs are taken back, and are not learned if they come later."""

from collections import Counter

import numpy as np

from stream_blr.engine.fleet import Fleet
from stream_blr.engine.history import History
from stream_blr.engine.journal import Journal
from stream_blr.engine.stored import Imported, Key, Kind, Retracted, Span, key_for, merged
from stream_blr.errors import Failure
from stream_blr.events.readings import PERIOD, READING, RETRACTED, REVISION, Readings
from stream_blr.formats.times import to_iso
from stream_blr.records import Changes, pack, unpack

_RECORD_BYTES = 200


class Retractions:
    """A stage: it marks the readings whose y is retracted, and takes such periods and revisions out."""

    kinds: tuple[Kind, ...] = ("retracted",)

    def __init__(self, history: History, fleet: Fleet, journal: Journal) -> None:
        self.spans: dict[str, list[Span]] = {}
        self._history, self._fleet, self._journal = history, fleet, journal
        self._changed: set[str] = set()
        fleet.on_adoption.append(self._adopt)

    def retract(self, name: str, span: Span) -> int:
        """Returns how many pairs it unlearned. Raises Failure, and changes nothing, if some are beyond reach."""
        if any(start <= span[0] and span[1] <= end for start, end in self.spans.get(name, ())):
            return 0
        if span[0] <= self._history.horizon(name, before=span[1]):
            horizon = self._history.horizon(name)
            raise Failure(
                f"the history of {name!r} holds only its pairs after {to_iso(horizon)}, and the range starts at or "
                f"before that (history.pairs is {self._history.length}). Start it later, or reset the sensor."
            )
        self._add(name, [span])
        count = self._history.remove(name, span)
        if count and not self._fleet.sensors[name].pairs and not self._fleet.starts_ageing(name):
            self._fleet.remove(name)
        return count

    def _adopt(self, name: str, imported: Imported) -> None:
        for span in self.spans.get(name, ()):
            self._history.remove(name, span)
        if imported.retracted:
            self._add(name, imported.retracted)

    def _add(self, name: str, spans: list[Span]) -> None:
        self._journal.put(self.spans, name, merged([*self.spans.get(name, ()), *spans]))
        self._journal.on_commit(self._changed.add, name)

    def takes_whole(self, batch: Readings) -> bool:
        return True

    def process(self, batch: Readings, outcomes: Counter[str]) -> Readings:
        imports = self._fleet.imports
        if not (self.spans or imports):
            return batch
        rows = np.flatnonzero(~np.isnan(batch.y))
        spans = {
            name: found
            for name in set(batch.sensor[rows].tolist())
            if (found := [*self.spans.get(name, ()), *(imports[name].retracted if name in imports else ())])
        }
        if not spans:
            return batch
        is_retracted = np.zeros(len(batch), np.bool_)
        for row, name, time in zip(rows.tolist(), batch.sensor[rows], batch.time[rows].tolist(), strict=True):
            is_retracted[row] = name in spans and any(start <= time < end for start, end in spans[name])
        is_dropped = is_retracted & np.isin(batch.kind, (PERIOD, REVISION))
        outcomes["retracted"] += int(np.count_nonzero(is_dropped))
        return batch.marked(is_retracted & (batch.kind == READING), RETRACTED)[~is_dropped]

    def reset(self, sensor: str) -> None:
        if self.spans.pop(sensor, None):
            self._changed.add(sensor)

    def load(self, key: bytes, parsed: Key, record: bytes) -> bool:
        self.spans[parsed.sensor] = unpack(key, record, Retracted).spans
        return True

    @property
    def state_bytes(self) -> int:
        return _RECORD_BYTES * len(self.spans)

    @property
    def changed_bytes(self) -> int:
        return _RECORD_BYTES * len(self._changed)

    def take_changes(self) -> Changes:
        spans = {key_for("retracted", name): self.spans.get(name) for name in self._changed}
        self._changed = set()
        return {key: pack(key, Retracted(found)) if found else None for key, found in spans.items()}
