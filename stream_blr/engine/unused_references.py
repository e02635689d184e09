"""Tells the user of a reference that teaches nothing, with a rejection that says why and what to do.

A reference may wait for days, so the bytes that it was sent as are not kept. Its rejection holds its sensor, time and
y instead. The time is its pair's: the middle of its period, or the instant of a spot sample.
"""

import msgspec

from stream_blr.engine.batch import Notes
from stream_blr.engine.happenings import unused_pair
from stream_blr.errors import Unusable
from stream_blr.events.readings import Pairs, Source
from stream_blr.events.rejections import Rejection
from stream_blr.formats.times import to_iso

_CAUSES = {
    "expired_reference": "no usable readings came for that time within reference.wait",
    "expired_period": "that time had no usable readings, or it came more than reference.wait after them",
    "incomplete": "the readings cover too little of that time",
    "revised": "another value came first, and stands",
    "retracted": "the references of that time have been retracted",
    "unusable": "the sensor's calibration cannot take its pair",
}


def rejection_of_reference(reason: str, sensor: str, time: float, y: float, source: Source) -> Rejection:
    when, y = to_iso(time), float(y)
    problem = Unusable(reason, f"the reference {y!r} for the time around {when} is not used: {_CAUSES[reason]}")
    return Rejection.of(problem, source, sensor, msgspec.json.encode({"sensor": sensor, "time": when, "y": y}))


def reject_reference(
    notes: Notes, position: float, reason: str, sensor: str, time: float, y: float, source: Source
) -> None:
    """Report a reference at the position of the event that settles its fate. The caller counts the outcome."""
    notes.rejections.append((position, rejection_of_reference(reason, sensor, time, y, source)))
    if notes.is_audited and reason != "expired_reference":  # One that has met no reading is no pair.
        notes.tell_the_audit(unused_pair(position, sensor, reason, time, y, source))


def reject_pairs(notes: Notes, pairs: Pairs, reason: str) -> None:
    """Report the references of pairs or revisions that are dropped, and count them under the same reason."""
    notes.outcomes[reason] += len(pairs)
    columns = (column.tolist() for column in (pairs.position, pairs.sensor, pairs.time, pairs.y))
    for position, sensor, time, y, source in zip(*columns, pairs.sources(), strict=True):
        reject_reference(notes, position, reason, sensor, time, y, source)
