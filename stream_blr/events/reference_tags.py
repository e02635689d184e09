"""Reads references in the long format, where the tag that `reference.y` names is a reference.

Its uncertainty is a field of the same row, or another tag with the same site and time. On a topic the two tags must
share a message, so nothing has to wait. A file's rows of one site and time are never in two runs.
"""

from typing import Any

from stream_blr.errors import Unusable
from stream_blr.events.row_checks import RowChecks
from stream_blr.events.tags import TagReader
from stream_blr.formats.fields import Fields
from stream_blr.model.contract import Floats


def one_row_for_each(
    tags: TagReader, used: list[str], checks: RowChecks, fields: Fields, sites: list[Any], time: Floats
) -> Fields:
    """Give the first row of each reference the values of the `used` fields, and close its other rows.

    A row that gives a quantity a second, different value is rejected, and the first value stands.
    """
    quantities = tags.quantities(fields)
    events = tags.as_events(fields, quantities)
    columns = {field: list(events.column(field)) for field in used}
    messages = fields.message.tolist() if fields.messages else [0] * len(sites)
    first_rows: dict[tuple[int, str, float], int] = {}
    for row in (checks.is_open & quantities.astype(bool)).nonzero()[0].tolist():
        first, quantity = first_rows.setdefault((messages[row], sites[row], time[row]), row), quantities[row]
        if first == row:
            continue
        column = columns[quantity]
        if column[first] is None:
            column[first] = column[row]
        elif column[row] not in (None, column[first]):
            message = f"an earlier row has another value of {quantity!r} for this time: choose one with reference.where"
            checks.reject([row], Unusable("bad_row", message))
        checks.is_open[row] = False
    return fields._replace(column=lambda field: columns[field] if field in columns else fields.column(field))
