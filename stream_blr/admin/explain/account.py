"""Sums up a sensor's audit records: which references an equation rests on, and which were set aside.

An `Account` is what `explain --json` writes, so its fields keep their names.
"""

from datetime import datetime

from msgspec import UNSET, Struct, UnsetType, structs

from stream_blr.admin.explain.finding import Found
from stream_blr.outputs.audit import AuditRecord, Coefficient, OfferedPair, Workings

# Why a reference teaches nothing, by the outcome in its record.
REASONS = {
    "held_back": "it contradicted the calibration, so it was held back in case it or its reading was faulty",
    "duplicate": "the sensor had sent this very reading before",
    "late": "it came after its period was learned, or from a unit that had been replaced",
    "hidden": "a backtest withheld it, in order to score the estimate",
    "already_learned": "the imported calibration holds it already",
    "maintenance": "the instrument was out of service",
    "query": "the event only asked what if",
    "retracted": "the references of that time were retracted",
    "revised": "another value for the same time came first, and stands",
    "replaced": "a later value for the same time took its place",
    "withdrawn": "late readings showed that the pair should not have been made",
    "incomplete": "the readings covered too little of its period",
    "expired_period": "it came too long after its readings",
    "unusable": "its values or features did not fit the calibration",
}
# A first start is none, since references may have been set aside before it.
_FRESH_STARTS = ("restart", "reset", "import")
_MAY_COME_AGAIN = ("expired_period", "incomplete", "hidden", "unusable")


class SetAside(Struct):
    pair: OfferedPair
    reason: str
    why: str


class Event(Struct):
    """Something that befell the calibration, other than an ordinary pair."""

    time: datetime | None
    cause: str  # that of its record, or "shift"
    outcome: str | None = None
    reference_time: datetime | None = None  # of the pair that was revised


class Account(Struct, kw_only=True):
    sensor: str
    channel: str | UnsetType | None = UNSET
    calibration: str
    cause: str
    time: datetime | None
    coefficients: dict[str, Coefficient] | None
    bounds: tuple[float | None, float | None] | None
    asked_at: datetime | None
    estimate_time: datetime | None
    estimate: Workings | None
    n: int
    earlier_pairs: int  # of `n`, those that were learned before the audit began, or before an import
    references: list[OfferedPair]
    set_aside: list[SetAside]
    events: list[Event]


class _Ledger:
    """The references of a sensor since its last fresh start."""

    def __init__(self) -> None:
        self.references: dict[datetime, list[OfferedPair]] = {}
        self.set_aside: list[SetAside] = []
        self.events: list[Event] = []
        self._in_dispute: list[SetAside] = []  # those held back since the last pair that was learned

    def add(self, record: AuditRecord) -> None:
        if record.cause == "pair" and record.pair:
            self._add_pair(record.pair, str(record.outcome))
            return
        self.events.append(Event(record.time, record.cause, record.outcome, record.pair.time if record.pair else None))
        if record.span:
            self._retract(*record.span)
        elif record.pair:
            self._revise(record.pair, str(record.outcome))

    def _put_aside(self, pair: OfferedPair, reason: str) -> None:
        self.set_aside.append(SetAside(pair, reason, REASONS.get(reason, reason)))

    def _add_pair(self, pair: OfferedPair, outcome: str) -> None:
        if self.events and self.events[-1].cause == "start":  # A late reference starts it at no reading's time.
            self.events[-1].time = self.events[-1].time or pair.time
        if outcome not in ("learned", "inserted"):
            self._put_aside(pair, outcome)
            self._in_dispute += self.set_aside[-1:] if outcome == "held_back" else []
            return
        self.references.setdefault(pair.time, []).append(pair)
        if "shifted" in pair.flags:
            self.events.append(Event(pair.time, "shift"))
            for each in self._in_dispute:
                each.why = "it was held back when it came, and was then part of the evidence for a shift"
        self._in_dispute = []

    def _retract(self, start: datetime, end: datetime) -> None:
        for each in self.set_aside:
            if each.reason == "held_back" and start <= each.pair.time < end:
                each.reason, each.why = "retracted", REASONS["retracted"]
        for time in [time for time in self.references if start <= time < end]:
            for pair in self.references.pop(time):
                self._put_aside(pair, "retracted")

    def _take_out(self, time: datetime) -> OfferedPair | None:
        """Remove and return the pair that the model was last given for a time, whether or not it believed it."""
        if self.references.get(time):
            return self.references[time].pop()
        held = next((each for each in self.set_aside if (each.reason, each.pair.time) == ("held_back", time)), None)
        if held:
            self.set_aside.remove(held)
        return held.pair if held else None

    def _revise(self, new: OfferedPair, outcome: str) -> None:
        old = self._take_out(new.time)
        if old and outcome != "new_readings":
            self._put_aside(old, "withdrawn" if outcome == "withdrawn" else "replaced")
        if old and outcome == "new_readings":
            new = structs.replace(old, terms=new.terms)
        elif old:
            new = structs.replace(new, terms=old.terms)
        if outcome != "withdrawn":
            self.references.setdefault(new.time, []).append(new)


def account_of(found: Found) -> Account:
    ledger = _Ledger()
    for each in found.earlier:
        if each.cause in _FRESH_STARTS:
            ledger = _Ledger()
        ledger.add(each)
    references = [pair for _, pairs in sorted(ledger.references.items()) for pair in pairs]
    # A reference that found no readings may have been sent again, and used then.
    used = {(pair.time, pair.y) for pair in references}
    set_aside = [
        each
        for each in ledger.set_aside
        if each.reason not in _MAY_COME_AGAIN or (each.pair.time, each.pair.y) not in used
    ]
    held_back = sum(each.reason == "held_back" for each in ledger.set_aside)
    record, (estimate_time, estimate) = found.record, found.reading or (None, None)
    return Account(
        sensor=record.sensor,
        channel=record.channel,
        calibration=record.calibration,
        cause=record.cause,
        time=record.time,
        coefficients=record.coefficients,
        bounds=record.bounds,
        asked_at=found.asked_at,
        estimate_time=estimate_time,
        estimate=estimate,
        n=record.n,
        earlier_pairs=max(record.n - len(references) - held_back, 0),
        references=references,
        set_aside=set_aside,
        events=ledger.events,
    )
