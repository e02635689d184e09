"""A file in batches that start at one row and grow, so that state can be looked at between them."""

from stream_blr.transport.local.files import BadRow, RowFile

# A batch is this share of the rows before it, which gives a short file as many looks as a chart needs.
_GROWTH = 0.005


class PacedRows(RowFile):
    _rows_given = 0
    _held: list[bytes | BadRow] | None = None

    def read(self, timeout: float) -> list[bytes | BadRow] | None:
        if not (rows := self._held or super().read(timeout)):
            return rows
        size = max(1, int(_GROWTH * self._rows_given))
        batch, self._held = rows[:size], rows[size:]
        self._rows_given += len(batch)
        return batch
