"""Stored calibrations, as `inspect`, `export`, `import` and `reset` reach them: in a file or in Kafka."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Protocol

from stream_blr.daemon.orders import import_order, read_import
from stream_blr.engine.portable import Calibration, Describer, stored_calibrations
from stream_blr.engine.restore import restore_engine
from stream_blr.engine.stored import Imported, Meaning, is_from_readings, key_for
from stream_blr.records import DamagedRecord, EarlierInput, take_markers, unpack
from stream_blr.settings.schema import Settings
from stream_blr.transport.kafka.cluster import Cluster
from stream_blr.transport.kafka.control import Command, ControlLog, Order
from stream_blr.transport.kafka.log_reader import LogReader, keep_latest
from stream_blr.transport.kafka.markers import Marker, applied_commands, marker_key
from stream_blr.transport.kafka.topology import ensure_control_topic
from stream_blr.transport.local.store import Store, open_store


class Calibrations(Protocol):
    def read(self, only: str | None = None, with_state: bool = False) -> Iterator[Calibration | DamagedRecord]: ...

    def reset(self, sensor: str) -> None: ...

    def add(self, imports: dict[str, Imported], replace: bool, earlier: EarlierInput | None) -> None: ...

    def input(self) -> EarlierInput | None: ...


class _InFile:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._settings = settings

    def read(self, only: str | None = None, with_state: bool = False) -> Iterator[Calibration | DamagedRecord]:
        return stored_calibrations(self._store.read(), only, with_state)

    def reset(self, sensor: str) -> None:
        # By key, so that it needs no settings and also mends a damaged record.
        self._store.write(dict.fromkeys(key for key in self._store.read() if is_from_readings(key, {sensor})))

    def add(self, imports: dict[str, Imported], replace: bool, earlier: EarlierInput | None) -> None:
        records = self._store.read()
        take_markers(records)
        engine = restore_engine(self._settings, records)
        for sensor, imported in imports.items():
            engine.adopt(sensor, imported)
        self._store.write(engine.take_changes())

    def input(self) -> None:
        return None


class _InKafka:
    """Reads outside the group, and writes only commands: the replicas alone change the state."""

    def __init__(self, cluster: Cluster, settings: Settings) -> None:
        self._cluster = cluster
        self._meaning = Meaning.of(settings)
        self._settings = settings

    def read(self, only: str | None = None, with_state: bool = False) -> Iterator[Calibration | DamagedRecord]:
        names = [self._cluster.settings.own_topic(role) for role in ("state", "control")]
        state, control = map(self._cluster.describe(*names).get, names)
        commands: list[Command] = []
        if control:
            with closing(ControlLog(self._cluster, control)) as log:
                log.refresh()
                commands = [command for command in log.commands_from(0) if only in (None, command.sensor)]
        waiting = {command.sensor: command for command in commands}
        with closing(LogReader(self._cluster)) as reader:
            for partition in state.partitions if state else ():
                records = keep_latest({}, reader.read(partition))
                applied = _applied_commands(records, partition.number, control.id if control else "")
                # What a replica has yet to carry out is shown as done.
                for offset, sensor, order in commands:
                    if offset >= applied and (order.calibration is None or order.replace):
                        records.pop(key_for("sensor", sensor), None)
                waiting = {sensor: each for sensor, each in waiting.items() if key_for("sensor", sensor) not in records}
                yield from stored_calibrations(records, only, with_state)
        describer = Describer(self._meaning.model)
        for sensor, command in waiting.items():
            if (imported := read_import(command)) and not imported.meaning.differences(self._meaning):
                yield describer.describe(sensor, imported.record, imported.watch, with_state)

    def reset(self, sensor: str) -> None:
        with self._control() as control:
            control.issue({sensor: Order()})

    def add(self, imports: dict[str, Imported], replace: bool, earlier: EarlierInput | None) -> None:
        with self._control() as control:
            if earlier:
                control.remember_earlier_input(earlier)
            control.issue({sensor: import_order(sensor, imported, replace) for sensor, imported in imports.items()})

    def input(self) -> EarlierInput | None:
        name = self._settings.kafka.own_topic("control")
        if (topic := self._cluster.describe(name).get(name)) is None:
            return None
        with closing(ControlLog(self._cluster, topic)) as control:
            control.refresh()
        if control.state_topic is None:  # no replica has run since the import
            return control.earlier_input
        partitions = None if control.routed else control.state_topic.partition_count
        return EarlierInput(self._settings.kafka.input_topic, partitions)

    def _control(self) -> closing[ControlLog]:
        return closing(ControlLog(self._cluster, ensure_control_topic(self._cluster)))


def _applied_commands(records: dict[bytes, bytes], number: int, control_topic_id: str) -> int:
    for key in (marker_key("routed", number), marker_key("input", number)):
        if key in records:
            try:
                return applied_commands(unpack(key, records[key], Marker), control_topic_id)
            except DamagedRecord:
                break
    return applied_commands(None, control_topic_id)


@contextmanager
def open_calibrations(
    settings: Settings, state: Path | None, *, create: bool = False, write: bool = False
) -> Iterator[Calibrations]:
    with ExitStack() as stack:
        if state:
            yield _InFile(stack.enter_context(open_store(state, create=create, write=write)), settings)
        else:
            yield _InKafka(stack.enter_context(closing(Cluster(settings.kafka))), settings)
