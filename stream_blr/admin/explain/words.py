"""Puts an `Account` into plain words. Long lists are cut to their latest entries, and the JSON has them all."""

import math
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from stream_blr.admin.explain.account import Account, Event, SetAside
from stream_blr.observe.logs import printable
from stream_blr.outputs.audit import Coefficient, OfferedPair, Workings

_LATEST_SHOWN = 5

_EVENTS = {
    ("start", None): "the calibration began",
    ("restart", "new_serial"): "it began again, since the unit had another serial number",
    ("restart", "new_features"): "it began again, since the readings had other features",
    ("reset", None): "it was reset",
    ("import", None): "it was imported",
    ("service", None): "the instrument was serviced",
    ("shift", None): "the references proved a shift of the sensor, so the earlier ones count for less",
    ("revision", "new_reference"): "a reference was revised",
    ("revision", "new_readings"): "late readings changed a pair",
    ("revision", "withdrawn"): "a pair was withdrawn",
    ("revision", "retracted"): "references were retracted",
}


def in_words(account: Account) -> str:
    channel = f", channel {account.channel}" if account.channel else ""
    paragraphs = [
        [f"{account.sensor}{channel}: calibration {account.calibration}"],
        _equation(account),
        _workings(account),
        _references(account),
        _set_aside(account.set_aside),
        _events(account.events),
    ]
    return "\n\n".join(filter(None, ("\n".join(map(printable, lines)) for lines in paragraphs))) + "\n"


def _equation(account: Account) -> Iterator[str]:
    if account.coefficients is None:
        yield "There is no equation: the sensor has too few references for an estimate, or has just been reset."
        return
    yield f"{_occasion(account)} the equation was"
    yield f"  y = {_sum({term: each.value for term, each in account.coefficients.items()})}"
    if account.estimate is None:
        yield "Put in the x of a prediction that names this calibration, and you get its published value."


def _occasion(account: Account) -> str:
    asked, reading = account.asked_at, account.estimate_time
    if asked and reading and asked != reading:
        return f"The last reading up to {_when(asked)} is that of {_when(reading)}. For that one,"
    if reading:
        return f"For the reading of {_when(reading)},"
    if asked:
        since = f", after the last change at {_when(account.time)}" if account.time else ""
        return f"At {_when(asked)}{since},"
    return f"After the reading of {_when(account.time)}," if account.time else "At first,"


def _workings(account: Account) -> Iterator[str]:
    """Show the coefficients and, if a reading is known, how they make its value."""
    coefficients, estimate = account.coefficients or {}, account.estimate
    headings = ["term", "coefficient", "uncertainty (1 std)"]
    rows = [[term, _number(each.value, 7), _number(each.std, 2)] for term, each in coefficients.items()]
    if estimate is None:
        yield from _table(headings, rows) if rows else ()
        return
    products = [_product(each, estimate.terms.get(term)) for term, each in coefficients.items()]
    for row, product in zip(rows, products, strict=True):
        row += [_number(estimate.terms.get(row[0]), 7), _number(product, 7)]
    if estimate.network:
        rows.append(["network", "", "", "", _number(estimate.network, 7)])
    rows.append(["published value", "", "", "", _number(estimate.mean, 7)])
    yield from _table([*headings, "reading", "adds"], rows)
    yield from _parts(estimate, account.bounds)


def _product(coefficient: Coefficient, term: float | None) -> float:
    return math.nan if coefficient.value is None or term is None else coefficient.value * term


def _parts(estimate: Workings, bounds: tuple[float | None, float | None] | None) -> Iterator[str]:
    """Say what has moved an estimate from the sensor's own lasting calibration."""
    if estimate.fleet:
        yield f"{estimate.fleet.share:.0%} of the equation is the fleet prior, which similar sensors have taught:"
        yield f"  y = {_sum(estimate.fleet.coefficients)}"
    if estimate.later_share:
        yield f"With hindsight, {estimate.later_share:.0%} of the equation comes from the references after the reading."
    elif estimate.correction:
        yield f"Of the value, {estimate.correction:+.3g} is a correction from the latest references, which fades."
    if estimate.network:
        yield f"The network adds {estimate.network:+.3g}, for the errors that units at other sites had at the time."
    if bounds and estimate.mean in bounds:
        yield "The sum was beyond output.bounds, so the bound was published."
    if estimate.flags:
        yield f"Flags: {', '.join(estimate.flags)}."


def _references(account: Account) -> Iterator[str]:
    if references := account.references:
        first, last = _when(references[0].time), _when(references[-1].time)
        yield f"It rests on {_count(len(references), 'reference')}, from {first} to {last}. The latest:"
        rows = [
            [_when(each.time), _number(each.y, 5), _number(each.predicted, 5), _x(each)] for each in _latest(references)
        ]
        yield from _table(["time", "reference", "we expected", "readings"], rows)
    elif not account.earlier_pairs:
        yield "It rests on no reference of this sensor's own."
    if account.earlier_pairs:
        yield f"It rests on {_count(account.earlier_pairs, 'pair')} from before an import, or before these records."


def _set_aside(set_aside: list[SetAside]) -> Iterator[str]:
    yield f"{_count(len(set_aside), 'reference')} set aside:" if set_aside else "No reference was set aside."
    by_why: dict[str, list[OfferedPair]] = {}
    for each in set_aside:
        by_why.setdefault(each.why, []).append(each.pair)
    for why, pairs in by_why.items():
        yield f"  {len(pairs):,} because {why}" + (". The latest:" if len(pairs) > _LATEST_SHOWN else ":")
        for pair in _latest(pairs):
            expected = "" if pair.predicted is None else f", where we expected {_number(pair.predicted, 5)}"
            yield f"    {_when(pair.time)}  {_number(pair.y, 5)}{expected}"


def _events(events: list[Event]) -> Iterator[str]:
    if events:
        yield "What happened:" if len(events) <= _LATEST_SHOWN else f"The latest of {len(events):,} events:"
    for event in events[-_LATEST_SHOWN:]:
        when = _when(event.time) if event.time else "before any reading"
        which = f": that of {_when(event.reference_time)}" if event.reference_time else ""
        yield f"  {when}  {_EVENTS.get((event.cause, event.outcome), event.cause)}{which}"


def _latest(pairs: list[OfferedPair]) -> list[OfferedPair]:
    return pairs[-_LATEST_SHOWN:]


def _x(pair: OfferedPair) -> str:
    return ", ".join(f"{term} {_number(value, 5)}" for term, value in (pair.terms or {}).items() if term != "intercept")


def _sum(values: Mapping[str, float | None]) -> str:
    """Write coefficients as the right side of an equation, such as 1.5 + 0.52 × raw - 0.08 × rh."""
    products = [_number(value, 7) + ("" if term == "intercept" else f" × {term}") for term, value in values.items()]
    signed = (f"- {each[1:]}" if each.startswith("-") else f"+ {each}" for each in products[1:])
    return " ".join([products[0], *signed])


def _table(headings: list[str], rows: Sequence[list[str]]) -> Iterator[str]:
    """Line up cells under their headings: the first column to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    for first, *others in (headings, *rows):
        yield "  " + "  ".join([first.ljust(widths[0]), *map(str.rjust, others, widths[1:])]).rstrip()


def _number(value: float | None, digits: int) -> str:
    return "-" if value is None else f"{value:.{digits}g}"


def _count(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'' if number == 1 else 's'}"


def _when(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S} UTC"
