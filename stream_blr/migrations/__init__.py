"""Turns the state rows and activities that earlier releases stored into today's.

A migration is frozen, like the format that it reads. It has its own copy of every offset and constant, uses plain
numpy, and imports nothing from `stream_blr.model`. A change to the model therefore cannot change how old state is read.

A row's format is known by its length. To change the layout, leave the steps as they are, add one, and call it last in
`migrate_row`. tests/migrations/test_layout.py fails on any such change, and should then be pointed at the new layout.
"""

from stream_blr.migrations.format_1_export import format_1_values as format_1_values
from stream_blr.migrations.format_1_rows import is_format_1 as is_format_1
from stream_blr.migrations.format_1_rows import migrate_format_1_row
from stream_blr.migrations.format_2_activities import migrate_activity as migrate_activity
from stream_blr.migrations.format_2_activities import migrate_plateaus as migrate_plateaus
from stream_blr.migrations.format_2_layout import Floats
from stream_blr.migrations.format_2_rows import is_format_2, migrate_format_2_row


def migrate_row(kind: str, columns: int, row: Floats) -> Floats:
    """Return today's row for one of an earlier format. Raise ValueError if it has the length of none."""
    if not is_format_2(kind, columns, row):
        row = migrate_format_1_row(kind, columns, row)
    return migrate_format_2_row(kind, columns, row)
