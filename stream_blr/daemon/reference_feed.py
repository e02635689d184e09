"""A reference file, in any order and of any size, handed to the engine as each period ends."""

import sqlite3
from collections.abc import Iterable, Iterator

from stream_blr.engine.join import Join
from stream_blr.events.types import Event, Reading, Reference


class ReferenceFeed:
    def __init__(self, join: Join) -> None:
        self._join = join
        self._current = {sensor: track.head.open.number for sensor, track in join.tracks.items() if track.head.open}
        self._table = sqlite3.connect("")  # a temporary file, which SQLite deletes
        self._table.execute("CREATE TABLE refs (sensor TEXT, period INTEGER, y REAL, variance REAL)")
        self._table.execute("CREATE INDEX by_period ON refs (sensor, period)")

    def close(self) -> None:
        self._table.close()

    def add(self, events: Iterable[Event]) -> None:
        references = (event for event in events if isinstance(event, Reference))
        rows = ((each.sensor, self._join.grid.nearest(each.start), each.y, each.variance) for each in references)
        self._table.executemany("INSERT INTO refs VALUES (?, ?, ?, ?)", rows)

    def for_waiting_periods(self) -> list[Event]:
        """For the periods that an earlier run left without a reference."""
        waiting = [(sensor, period) for sensor, track in self._join.tracks.items() for period in track.periods]
        return [reference for sensor, period in sorted(waiting) for reference in self._take(sensor, period)]

    def interleave(self, events: Iterable[Event]) -> Iterator[Event]:
        for event in events:
            if isinstance(event, Reading):
                period = self._join.grid.containing(event.time)
                if period != (before := self._current.setdefault(event.sensor, period)):
                    self._current[event.sensor] = period
                    yield from self._take(event.sensor, before)
            yield event

    def remaining(self) -> Iterator[Event]:
        """Those that a later run with the same state could still use."""
        for sensor, current in sorted(self._current.items()):
            query = "SELECT DISTINCT period FROM refs WHERE sensor = ? AND period >= ? ORDER BY period LIMIT ?"
            for (period,) in self._table.execute(query, (sensor, current, self._join.capacity)).fetchall():
                yield from self._take(sensor, period)

    def _take(self, sensor: str, period: int) -> list[Reference]:
        where = "FROM refs WHERE sensor = ? AND period = ?"
        rows = self._table.execute(f"SELECT y, variance {where} ORDER BY rowid", (sensor, period)).fetchall()
        self._table.execute(f"DELETE {where}", (sensor, period))
        return [Reference(sensor, self._join.grid.start(period), y, variance) for y, variance in rows]
