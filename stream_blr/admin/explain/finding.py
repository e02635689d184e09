"""Picks the record that a user asks for, among one sensor's: by its id, by a time, or the latest change.

The records of estimates far outnumber the others, so only the one that is picked is kept in memory.
"""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from stream_blr.errors import Failure, UsageError
from stream_blr.outputs.audit import AuditRecord, OfferedPair, Workings

_EARLIEST = datetime.min.replace(tzinfo=UTC)
# The estimate of a reading with one of these is no guide to those around it.
_OUT_OF_LINE = frozenset({"duplicate", "late", "maintenance", "query", "suspect_time"})
_OUTCOMES_THAT_CHANGE = ("learned", "held_back", "inserted")
# How well a record answers for a time, from worst to best.
_NOT_AT_ALL, _BEFORE, _AT, _AT_IN_LINE = range(4)


class Found(NamedTuple):
    record: AuditRecord  # It holds the equation.
    earlier: list[AuditRecord]  # of its channel, up to and with itself, and without those of estimates
    reading: tuple[datetime, Workings] | None  # the one reading that it is asked about, if that is known
    asked_at: datetime | None = None


def is_change(record: AuditRecord) -> bool:
    """Say whether predictions may name this record, other than the one that it was written for."""
    if record.cause == "pair":
        return record.outcome in _OUTCOMES_THAT_CHANGE
    return record.estimate is None and record.cause != "service"


class _Story:
    """One sensor's records as they are read. A run that was killed may have written some of them twice."""

    def __init__(self) -> None:
        self.records: dict[str, AuditRecord] = {}  # by id, without those of estimates
        self.channels: set[str | None] = set()

    def add(self, record: AuditRecord) -> None:
        self.channels.add(record.channel or None)
        if record.estimate is None:
            self.records.setdefault(record.calibration, record)

    def found(self, record: AuditRecord, count: int, reading: tuple[datetime, Workings] | None = None) -> Found:
        """Pick a record that came when so many had been kept."""
        earlier = [each for each in list(self.records.values())[:count] if each.channel == record.channel]
        if record.estimate and record.time:
            reading = record.time, record.estimate
        return Found(record, earlier, reading)

    def check(self, sensor: str) -> None:
        if not self.channels:
            raise Failure(f"the audit has no record of the sensor {sensor!r}")

    def check_one_channel(self, sensor: str) -> None:
        self.check(sensor)
        if len(self.channels) > 1:
            names = ", ".join(sorted(map(str, self.channels)))
            raise UsageError(f"{sensor!r} has several channels, so name one with --channel: {names}")


def find_by_id(records: Iterable[AuditRecord], sensor: str, name: str) -> Found:
    story = _Story()
    for record in records:
        story.add(record)
        if record.calibration == name:
            return story.found(record, len(story.records))
    story.check(sensor)
    raise Failure(f"the audit has no calibration {name!r} of {sensor!r}. A prediction's `calibration` names its own")


def find_latest(records: Iterable[AuditRecord], sensor: str) -> Found:
    """Pick the last change or, of a sensor that has had none, the last estimate."""
    story, last_estimate = _Story(), None
    for record in records:
        story.add(record)
        last_estimate = record if record.estimate else last_estimate
    story.check_one_channel(sensor)
    if (latest := next(filter(is_change, reversed(story.records.values())), last_estimate)) is None:
        raise Failure(f"{sensor!r} has had neither a calibration nor an estimate")
    return story.found(latest, len(story.records))


def find_at(records: Iterable[AuditRecord], sensor: str, time: datetime) -> Found:
    """Pick what served the reading of this time or, if no record is of that reading, what was last in use before."""
    story, reached = _Story(), _EARLIEST
    best_merit, best = (_BEFORE, _EARLIEST, False), None
    for record in records:
        story.add(record)
        reached = record.time or reached
        reading, count = None, len(story.records)
        if (pair := record.pair) and pair.time == time and pair.predicted_by in story.records:
            # The reading had a y, and its prediction came from a change before it.
            rank = _AT_IN_LINE if _OUT_OF_LINE.isdisjoint(pair.flags) else _AT
            record, reading, count = story.records[pair.predicted_by], _reading_of(pair), count - 1
        else:
            rank = _closeness(record, reached, time)
        # Hindsight comes last, and takes the place of the live estimate.
        merit = rank, reached if rank == _BEFORE else time, record.cause == "hindsight"
        # Of the changes before a time the last counts, and of the readings that share it the first.
        if merit > best_merit or (merit == best_merit and rank == _BEFORE):
            best_merit, best = merit, (record, count, reading)
    story.check_one_channel(sensor)
    if best is None:
        advice = ""
        if any(record.cause == "import" for record in story.records.values()):
            advice = ". Its calibration was imported: give the audit file of the run that learned it, with --audit"
        raise Failure(f"the audit of {sensor!r} holds no equation from before {time.isoformat()}{advice}")
    return story.found(*best)._replace(asked_at=time)


def _reading_of(pair: OfferedPair) -> tuple[datetime, Workings] | None:
    if pair.predicted is None:
        return None
    return pair.time, Workings(pair.terms or {}, pair.predicted, flags=pair.flags)


def _closeness(record: AuditRecord, reached: datetime, time: datetime) -> int:
    """Say how well a record, written when its sensor had reached one time, answers for another."""
    if record.estimate:
        is_in_line = _OUT_OF_LINE.isdisjoint(record.estimate.flags)
        if reached == time:
            return _AT_IN_LINE if is_in_line else _AT
        return _BEFORE if is_in_line and not record.estimate.out_of_order and reached < time else _NOT_AT_ALL
    # A change follows the reading of its time, unless that reading starts the calibration.
    is_in_time = reached < time or (reached == time and record.cause in ("start", "restart"))
    return _BEFORE if is_in_time and is_change(record) else _NOT_AT_ALL
