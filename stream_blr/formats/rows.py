"""A run of a file's data rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from stream_blr.errors import Unusable
from stream_blr.formats.fields import Fields
from stream_blr.formats.json import Envelope, dump
from stream_blr.formats.timeline import Timeline


@dataclass(frozen=True, eq=False)
class Rows:
    raw: Sequence[bytes] = ()  # as the file has them, whatever the settings
    lines: Sequence[int] = ()
    # A table's, by field as the settings spell it, with None for an empty cell. Without any, each row is JSON.
    columns: dict[str, Sequence[Any]] = field(default_factory=dict)
    problems: dict[int, str] = field(default_factory=dict)  # by row; the cells of these rows mean nothing
    timeline: Timeline | None = None  # for times that the event decoder could not read by itself

    def __len__(self) -> int:
        return len(self.raw)

    def __getitem__(self, part: slice) -> Self:
        rows = range(len(self))[part]
        columns = {name: column[part] for name, column in self.columns.items()}
        problems = {rows.index(row): problem for row, problem in self.problems.items() if row in rows}
        return replace(self, raw=self.raw[part], lines=self.lines[part], columns=columns, problems=problems)

    def fields(self, envelope: Envelope) -> Fields:
        def original(row: int) -> bytes:
            event = {name: column[row] for name, column in self.columns.items()}
            return self.raw[row] if row in self.problems else envelope.seal(dump(event))

        problems = {row: Unusable("bad_row", why) for row, why in self.problems.items()}
        fields = (
            Fields.of_columns(len(self), self.columns, original, problems) if self.columns else envelope.read(self.raw)
        )
        return self.timeline.place(fields, self.lines, envelope) if self.timeline else fields
