"""Writes the list of `status` as a table for people, or as CSV.

Names come from events, so they may hold anything. In the table each passes through `printable`, and in CSV none may
start a formula. The table is padded here, as rich would take minutes to lay out a large fleet.
"""

import math
from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import BinaryIO

import msgspec
from rich.cells import cell_len

from stream_blr.admin.status import SensorStatus
from stream_blr.admin.tables import spell_age
from stream_blr.engine.visits import REASONS
from stream_blr.events.rejections import brief
from stream_blr.files.csv_writer import CsvWriter
from stream_blr.observe.logs import printable
from stream_blr.outputs.fields import declared_fields

_WIDEST_COLUMN = 60  # A longer name pushes its own row out, and not every row.
_FAR_AHEAD = timedelta(days=365)


def write_csv(rows: list[SensorStatus], stream: BinaryIO) -> None:
    has_channels = any(row.channel for row in rows)
    fields = [field for field in declared_fields(SensorStatus) if has_channels or field.name != "channel"]
    CsvWriter(stream, fields).write(msgspec.to_builtins(rows))


def table_lines(rows: list[SensorStatus]) -> Iterator[str]:
    """Give a summary, and a line for each row."""
    if not rows:
        yield "no sensors are stored"
        return
    yield _summary(rows)
    yield ""
    columns = {"sensor": [printable(row.sensor) for row in rows]}
    if any(row.channel for row in rows):
        columns["channel"] = [printable(row.channel or "-") for row in rows]
    columns["reasons"] = [", ".join(row.reasons) or "-" for row in rows]
    columns["due (UTC)"] = [_minute(row.due) for row in rows]
    columns["last reading"] = [_ago(row.reading_age_seconds, "unknown") for row in rows]
    columns["last reference"] = [_ago(row.reference_age_seconds, "never") for row in rows]
    columns["pairs"] = [f"{row.n:,}" for row in rows]
    padded = [_padded([heading, *cells]) for heading, cells in columns.items()]
    yield from ("  ".join(cells).rstrip() for cells in zip(*padded, strict=True))
    if notes := list(_notes(rows)):
        yield from ("", *notes)


def _notes(rows: list[SensorStatus]) -> Iterator[str]:
    """Explain the due dates that a visit would not mend, those that are rough, and those that are missing."""
    if noisy := [row.sensor for row in rows if row.due and row.last_reference and row.due <= row.last_reference]:
        names = printable(brief(tuple(dict.fromkeys(noisy))))
        yield (
            f"too noisy for output.tolerance even at the last reference: {names}. "
            "More references may not help: raise the tolerance, or try more features"
        )
    if any(row.due and row.as_of and row.due - row.as_of > _FAR_AHEAD for row in rows):
        yield "a due date more than a year away only means not soon: a few other readings can move it by years"
    if any(row.due is None for row in rows):
        yield "a - under due means no output.tolerance, no estimate yet, or a date more than five years away"


def _summary(rows: list[SensorStatus]) -> str:
    """Count sensors, and not rows, since one visit serves all of a sensor's channels."""
    now = max((row.as_of for row in rows if row.as_of), default=None)
    counts = Counter(reason for _, reason in {(row.sensor, reason) for row in rows for reason in row.reasons})
    to_visit, everyone = {row.sensor for row in rows if row.reasons}, {row.sensor for row in rows}
    reasons = ", ".join(f"{counts[reason]:,} {reason}" for reason in REASONS if counts[reason])
    summary = f"as of {_minute(now)} UTC, {len(to_visit):,} of {len(everyone):,} sensor(s) need a visit"
    return f"{summary}: {reasons}" if reasons else summary


def _padded(cells: list[str]) -> list[str]:
    widths = [len(cell) if cell.isascii() else cell_len(cell) for cell in cells]
    widest = min(max(widths), _WIDEST_COLUMN)
    return [cell + " " * (widest - width) for cell, width in zip(cells, widths, strict=True)]


def _minute(time: datetime | None) -> str:
    return time.isoformat(" ", "minutes").removesuffix("+00:00") if time else "-"


def _ago(seconds: float, otherwise: str) -> str:
    return otherwise if math.isnan(seconds) else f"{spell_age(seconds)} ago"
