"""Resets, imports and retractions on their way through the control topic, and as a partition applies them.

Every replica reads every command, and each partition applies it exactly once: the checkpoint that stores its effect
also stores how far the control topic is read.

An import cannot know which partition its sensor is on. So it stays on offer to all of them, and a partition takes it
when the sensor turns up there without a calibration.
"""

import logging
from collections.abc import Mapping

from stream_blr.engine.commands import Command, Import, Reset, Retract
from stream_blr.engine.engine import Engine
from stream_blr.engine.priors import Board
from stream_blr.engine.state.meaning import Meaning
from stream_blr.engine.state.record_types import Imported
from stream_blr.errors import Failure
from stream_blr.records import pack, unpack
from stream_blr.settings.schema import Settings
from stream_blr.transport.kafka.control import CommandRecord, ControlLog, LoggedCommand

log = logging.getLogger(__name__)


def as_command_record(command: Command) -> CommandRecord:
    """Put a command into the form in which the control topic holds it."""
    match command:
        case Import(channel, sensor, imported, replace):
            return CommandRecord(pack(sensor.encode(), imported), replace, channel=channel)
        case Retract(channel, _, span):
            return CommandRecord(retract=span, channel=channel)
    return CommandRecord(channel=command.channel)


def _as_command(entry: LoggedCommand) -> Command:
    """Turn an entry of the control topic back into the command that it stands for."""
    _, sensor, record = entry
    if record.calibration:
        imported = unpack(sensor.encode(), record.calibration, Imported)
        return Import(record.channel, sensor, imported, record.replace)
    if record.retract:
        return Retract(record.channel, sensor, record.retract)
    return Reset(record.channel, sensor)


class ControlCommands:
    """What one replica knows of the commands. A reader outside the group turns `is_logged` off, to stay silent."""

    def __init__(self, settings: Settings, is_logged: bool = True) -> None:
        self._settings, self._is_logged = settings, is_logged
        self._meanings = {channel: Meaning.of(own) for channel, own in settings.by_channel().items()}
        # The imports on offer to all partitions, by channel and sensor. A reset withdraws its sensor's.
        self.imports: dict[str | None, dict[str, Imported]] = {channel: {} for channel in self._meanings}

    def note(self, entries: list[LoggedCommand]) -> None:
        """Keep the imports on offer up to date with newly read commands."""
        for command in map(_as_command, entries):
            if isinstance(command, Retract):
                continue
            offered = self.imports.setdefault(command.channel, {})
            offered.pop(command.sensor, None)
            if isinstance(command, Reset):
                continue
            # An import for a channel that the settings lack is kept, so that a restore can notice the renaming.
            meaning = self._meanings.get(command.channel)
            if meaning and command.imported.meaning.differences(meaning):
                message = "the import of %r is ignored, as it was made for other settings"
                self._log(logging.WARNING, message, command.sensor)
            else:
                offered[command.sensor] = command.imported

    def restore(
        self,
        records: dict[bytes, bytes],
        control_log: ControlLog,
        applied: int | None,
        boards: Mapping[str | None, Board] | None = None,
    ) -> Engine:
        """Restore a partition, and carry out its pending commands.

        `applied` is the offset of the first command that it has not carried out, or None if the partition is new.
        """
        entries = control_log.commands_from(applied or 0)
        if applied is None:
            entries = _standing_retractions(entries)
        resets = [Reset(record.channel, sensor) for _, sensor, record in entries if record.kind == "reset"]
        engine = Engine(self._settings, records, resets=resets, imports=self.imports, boards=boards, storage="topic")
        self.apply(engine, entries)
        return engine

    def apply(self, engine: Engine, entries: list[LoggedCommand]) -> None:
        """Carry out commands on one partition. Those for a channel that the settings lack are passed over."""
        for _, sensor, record in entries:
            snapshot = engine.snapshots.get(record.channel)
            if snapshot is None:
                continue
            had_calibration = snapshot.has_calibration(sensor)
            if record.retract:
                self._retract(engine, Retract(record.channel, sensor, record.retract))
            elif record.calibration is None:
                engine.apply(Reset(record.channel, sensor))
                if had_calibration:
                    self._log(logging.INFO, "reset the sensor %r", sensor)
            elif had_calibration:  # Any other partition takes the import if it ever sees the sensor.
                self._replace(engine, sensor, record)

    def _retract(self, engine: Engine, command: Retract) -> None:
        """Carry out a retraction. One that the history no longer reaches is logged, and does not stop the daemon."""
        try:
            if count := engine.apply(command):
                self._log(logging.INFO, "retracted %d pairs of %r", count, command.sensor)
        except Failure as refusal:
            self._log(logging.WARNING, "a retraction is refused, as %s", refusal)

    def _replace(self, engine: Engine, sensor: str, record: CommandRecord) -> None:
        """Give an import to a sensor that has a calibration, if the import says so and is still on offer."""
        if not record.replace:
            message = "the import of %r is ignored, as it has a calibration: import with --replace"
            self._log(logging.WARNING, message, sensor)
        elif imported := self.imports[record.channel].get(sensor):
            engine.apply(Import(record.channel, sensor, imported, replace=True))
            self._log(logging.INFO, "replaced the calibration of %r", sensor)

    def _log(self, level: int, message: str, *values: object) -> None:
        if self._is_logged:
            log.log(level, message, *values)


def _standing_retractions(entries: list[LoggedCommand]) -> list[LoggedCommand]:
    """Pick what a new partition needs: the retractions that no later reset has lifted. Old resets would do it harm."""
    last_resets = {(record.channel, sensor): offset for offset, sensor, record in entries if record.kind == "reset"}
    standing = []
    for entry in entries:
        offset, sensor, record = entry
        if record.retract and offset > last_resets.get((record.channel, sensor), -1):
            standing.append(entry)
    return standing
