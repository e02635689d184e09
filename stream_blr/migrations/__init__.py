"""Turns the state rows and activities that earlier releases stored into today's.

A migration is frozen, like the format that it reads. It has its own copy of every offset and constant, uses plain
numpy, and imports nothing from `stream_blr.model`. A change to the model therefore cannot change how old state is read.

Only the rows of format 1 are migrated: those of format 2 are today's, and format 3 stores the same. To change a row's
layout, leave these files as they are, add a step from format 2 to the new layout, and call it after `migrate_row`.
tests/migrations/test_layout.py fails on any such change, and should then be pointed at the new layout.
"""

from stream_blr.migrations.format_1_export import format_1_values as format_1_values
from stream_blr.migrations.format_1_rows import migrate_row as migrate_row
from stream_blr.migrations.format_2_activities import migrate_activity as migrate_activity
