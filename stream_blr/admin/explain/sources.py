"""Reads one sensor's audit records, in their order, from a file or from the audit topic."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from pathlib import Path

import msgspec

from stream_blr.errors import Failure, UsageError
from stream_blr.outputs.audit import AuditRecord
from stream_blr.outputs.table import AUDIT
from stream_blr.settings.schema import Settings
from stream_blr.transport.kafka.cluster import Cluster
from stream_blr.transport.kafka.log_reader import LogReader
from stream_blr.transport.kafka.partitioning import partitions_for


class _Heading(msgspec.Struct, gc=False):
    """As much of a record as tells whose it is, and that it is no other kind of output."""

    sensor: str
    cause: str


def records_in_file(path: Path, sensor: str) -> Generator[AuditRecord, None, None]:
    with path.open("rb") as file:
        lines = (line.decode("utf-8-sig", errors="replace") for line in file)
        yield from _decoded(
            ((number, line) for number, line in enumerate(lines, 1) if line.strip()), sensor, f"{path}, line"
        )


def records_on_kafka(settings: Settings, sensor: str) -> Generator[AuditRecord, None, None]:
    """Read the one partition that has the sensor's key. Only what has been committed is seen."""
    name, key = AUDIT.topic(settings), sensor.encode()
    with closing(Cluster(settings.kafka)) as cluster:
        if (topic := cluster.describe(name).get(name)) is None:
            raise Failure(f"there is no topic {name}: run with output.audit, or name a file with --audit")
        (number,) = partitions_for([key], topic.partition_count)
        with closing(LogReader(cluster)) as reader:
            own = (
                (each.offset, each.value or b"") for each in reader.read(topic.partitions[number]) if each.key == key
            )
            yield from _decoded(own, sensor, f"{name}[{number}], offset")


def of_channel(records: Iterable[AuditRecord], channel: str) -> Iterator[AuditRecord]:
    """Give one channel's records. If the sensor has only others, fail and name them."""
    channels = set()
    for record in records:
        channels.add(record.channel or "")
        if record.channel == channel:
            yield record
    if channels and channel not in channels:
        raise UsageError(f"the sensor has no channel {channel!r}. It has: {', '.join(sorted(channels)) or 'none'}")


def _decoded(numbered: Iterable[tuple[int, str | bytes]], sensor: str, where: str) -> Iterator[AuditRecord]:
    heading_of, record_of = msgspec.json.Decoder(_Heading).decode, msgspec.json.Decoder(AuditRecord).decode
    for number, text in numbered:
        try:
            if heading_of(text).sensor == sensor:
                yield record_of(text)
        except ValueError as error:
            advice = "These are the JSON Lines that `replay --audit` writes"
            raise Failure(f"{where} {number} is no audit record ({error}). {advice}") from None
