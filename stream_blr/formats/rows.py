"""A run of a file's data rows. `raw` is each row as the file has it, whatever the settings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_blr.errors import Unusable
from stream_blr.formats.fields import Fields
from stream_blr.formats.json import Envelope
from stream_blr.formats.times import to_datetime

_encode = msgspec.json.Encoder().encode


@dataclass(frozen=True)
class Messages:
    payloads: Sequence[bytes] = ()
    raw: Sequence[bytes] = ()

    def __len__(self) -> int:
        return len(self.raw)

    def __getitem__(self, part: slice) -> "Messages":
        return Messages(self.payloads[part], self.raw[part])

    def message(self, row: int) -> bytes:
        return self.payloads[row]

    def fields(self, envelope: Envelope) -> Fields:
        return envelope.read(self.payloads)


@dataclass(frozen=True, eq=False)
class Table:
    columns: dict[str, Sequence[Any]]  # by field, as the settings spell it; None where a cell holds nothing
    raw: Sequence[bytes]
    problems: dict[int, str] = field(default_factory=dict)  # by row; the cells of these rows mean nothing
    # The first time field in seconds since the epoch, with NaN where the text in `columns` stands.
    seconds: dict[str, NDArray[np.float64]] = field(default_factory=dict)
    seal: Callable[[bytes], bytes] = bytes  # wraps a row's JSON as the settings expect a message

    def __len__(self) -> int:
        return len(self.raw)

    def __getitem__(self, part: slice) -> Self:
        rows = range(len(self))[part]
        return replace(
            self,
            columns={name: column[part] for name, column in self.columns.items()},
            raw=self.raw[part],
            problems={rows.index(row): problem for row, problem in self.problems.items() if row in rows},
            seconds={name: column[part] for name, column in self.seconds.items()},
        )

    def message(self, row: int) -> bytes:
        """The row as a topic would carry it. One with a problem goes as it is."""
        if row in self.problems:
            return self.raw[row]
        event = {name: column[row] for name, column in self.columns.items()}
        for name, column in self.seconds.items():
            if (seconds := column.item(row)) == seconds:
                event[name] = to_datetime(seconds)
        return self.seal(_encode(event))

    def fields(self, envelope: Envelope) -> Fields:
        rows, problems = np.arange(len(self)), {row: Unusable("bad_row", why) for row, why in self.problems.items()}

        def column(name: str) -> list[Any]:
            return list(self.columns.get(name) or [None] * len(rows))

        return Fields(column, rows, 0 * rows, self.message, problems, (), next(iter(self.seconds.values()), None))


Rows = Messages | Table
