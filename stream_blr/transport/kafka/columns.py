"""Kafka's messages as columns: `Messages` on their way in, and `Outputs` on their way out.

A column is a list or an array with an entry for each message, so nothing builds an object per message. A key or value
of None is Kafka's null, which differs from empty bytes.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_blr.transport.kafka.packed import Packed

# The only headers that are kept. A schema registry's serializers may name the schema there.
KEY_SCHEMA_HEADER = "__key_schema_id"
VALUE_SCHEMA_HEADER = "__value_schema_id"
# How many of a message's headers are looked through for those two.
MOST_HEADERS = 1000

Column = list[bytes | None]
# A single message to write: its topic, partition, key and value.
Outgoing = tuple[str, int, bytes | None, bytes | None]


@dataclass(frozen=True, eq=False)
class Messages:
    """Messages that were read from one partition, in their order."""

    offsets: NDArray[np.int64]
    timestamps: NDArray[np.int64]  # in milliseconds
    keys: Column
    values: Column
    # Each message's header, or None in place of the column if none of them has it.
    key_schema_ids: Column | None = None
    value_schema_ids: Column | None = None

    def __len__(self) -> int:
        return len(self.values)

    @property
    def value_bytes(self) -> int:
        return sum(map(len, filter(None, self.values)))

    def __getitem__(self, rows: slice) -> "Messages":
        return Messages(
            self.offsets[rows],
            self.timestamps[rows],
            self.keys[rows],
            self.values[rows],
            _unless_all_null(self.key_schema_ids[rows]) if self.key_schema_ids else None,
            _unless_all_null(self.value_schema_ids[rows]) if self.value_schema_ids else None,
        )

    @classmethod
    def of(cls, records: Sequence[Any]) -> "Messages":
        """Build the columns from kafka-python's ConsumerRecords."""

        def column(attribute: str) -> list[Any]:
            return list(map(attrgetter(attribute), records))

        headers = column("headers")
        headers_by_name = list(map(dict, headers)) if any(headers) else []
        return cls(
            _integers(column("offset")),
            _integers(column("timestamp")),
            column("key"),
            column("value"),
            _unless_all_null([each.get(KEY_SCHEMA_HEADER) for each in headers_by_name]),
            _unless_all_null([each.get(VALUE_SCHEMA_HEADER) for each in headers_by_name]),
        )

    @classmethod
    def joined(cls, parts: Sequence["Messages"]) -> "Messages":
        """Return the messages of all the parts, one part after another."""
        if not parts:
            return cls.of([])
        if len(parts) == 1:
            return parts[0]

        def join(name: str) -> Column:
            """Join one column, with nulls for the parts that lack it."""
            return list(chain.from_iterable(getattr(part, name) or [None] * len(part) for part in parts))

        return cls(
            np.concatenate([part.offsets for part in parts]),
            np.concatenate([part.timestamps for part in parts]),
            join("keys"),
            join("values"),
            join("key_schema_ids") if any(part.key_schema_ids for part in parts) else None,
            join("value_schema_ids") if any(part.value_schema_ids for part in parts) else None,
        )


def _unless_all_null(column: Column) -> Column | None:
    """Return the column, or None if it holds nothing but nulls."""
    return column if column.count(None) < len(column) else None


def _integers(numbers: list[Any]) -> NDArray[np.int64]:
    """Return offsets or timestamps as an array."""
    try:
        return np.array(numbers, np.int64)
    except (TypeError, OverflowError):
        # Kafka's oldest format has no timestamps, which become -1. One that overflows wraps round, as it does in Java.
        wrapped = [(-1 if number is None else number) % 2**64 for number in numbers]
        return np.array(wrapped, np.uint64).view(np.int64)


class Outputs(NamedTuple):
    """Messages to write to one topic. Those of a partition are written in their order here."""

    topic: str
    partitions: Sequence[int] | NDArray[np.int64]
    keys: Sequence[bytes | None] | Packed
    values: Sequence[bytes | None] | Packed

    @classmethod
    def of(cls, messages: Iterable[Outgoing]) -> list["Outputs"]:
        """Turn single messages into columns, with one `Outputs` for each run of messages to the same topic."""
        outputs = []
        for topic, run in groupby(messages, itemgetter(0)):
            _, partitions, keys, values = zip(*run, strict=True)
            outputs.append(cls(topic, partitions, keys, values))
        return outputs

    @classmethod
    def to_partition(
        cls, topic: str, number: int, keys: Sequence[bytes | None], values: Sequence[bytes | None]
    ) -> "Outputs":
        """Return messages that all go to the partition with this number."""
        return cls(topic, [number] * len(values), keys, values)

    @classmethod
    def by_topic(cls, parts: Iterable["Outputs"]) -> list["Outputs"]:
        """Join the parts into one `Outputs` for each topic that has any messages."""
        topics: dict[str, list[Outputs]] = {}
        for part in parts:
            if not len(part.partitions) == len(part.keys) == len(part.values):
                raise ValueError(f"the columns for {part.topic} differ in length")
            if part.values:
                topics.setdefault(part.topic, []).append(part)
        joined = []
        for topic, own in topics.items():
            _, partitions, keys, values = zip(*own, strict=True)
            joined.append(cls(topic, np.concatenate(partitions), Packed.joined(keys), Packed.joined(values)))
        return joined
