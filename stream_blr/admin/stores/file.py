"""The state in a file, where a command is carried out at once and stored in one transaction.

Two rules protect the file from a command that is given with other settings than those it was learned with:

- A reset goes by the records' keys. So it needs no fitting settings, and it also mends a damaged record.
- Records that the settings have no use for are not a command's to delete. The exceptions are those of a sensor that
  gets a fresh start, and a user who has set `recovery.accept`.
"""

from collections.abc import Collection, Iterator, Sequence

from stream_blr.admin.stores.store import Records, StateStore
from stream_blr.engine.commands import Command, Import, Reset, Retract
from stream_blr.engine.engine import Engine
from stream_blr.engine.stored_records import changes_of_resets, is_audited
from stream_blr.records import Changes, EarlierInput, take_markers
from stream_blr.settings.schema import Settings
from stream_blr.transport.local.store import Store


class FileStore(StateStore):
    def __init__(self, file: Store, settings: Settings) -> None:
        self._file = file
        self._settings = settings

    def records(self, only: str | None = None) -> Iterator[Records]:
        yield self._read()

    def engines(self) -> Iterator[Engine]:
        yield Engine(self._settings, self._read())

    def submit(self, commands: Sequence[Command]) -> None:
        resets = [command for command in commands if isinstance(command, Reset)]
        if len(resets) == len(commands):
            self._file.write(changes_of_resets(self._read(), resets))
        else:
            self._file.write(self._apply(commands, resets))

    def earlier_input(self) -> None:
        """A file is learned from no topic."""

    def remember_earlier_input(self, earlier: EarlierInput) -> None:
        """A file has one partition, so no key can move."""

    def _read(self) -> Records:
        """Return the engine's records, without those that say how far the input is read."""
        records = self._file.read()
        take_markers(records)
        return records

    def _apply(self, commands: Sequence[Command], resets: Collection[Reset]) -> Changes:
        """Restore an engine, carry out the commands on it, and return the records that change."""
        # An import is how calibrations move to a renamed channel, so the restore must not stop at the new name.
        has_imports = any(isinstance(command, Import) for command in commands)
        importing = list(self._settings.by_channel()) if has_imports else []
        records = self._read()
        # `replay --audit` needs no setting, so only the state shows that its commands are to be recorded.
        settings = self._settings.with_audit() if is_audited(records) else self._settings
        engine = Engine(settings, records, resets=resets, importing=importing, storage="file")
        if not self._settings.recovery.accept:
            fresh_starts = [command for command in commands if not isinstance(command, Retract)]
            engine.spare_obsolete_records(fresh_starts)
        for command in commands:
            engine.apply(command)
        return engine.take_changes()
