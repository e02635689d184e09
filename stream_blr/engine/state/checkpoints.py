"""Turns one channel's tables into stored records, and stored records back into tables.

This is the only code that does either, whichever stages there are. A restore stops with a clear message where going
on would corrupt a calibration, unless `recovery.accept` names the cause.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import islice
from typing import Any

from stream_blr.engine.state.keys import (
    MEANING_KEY,
    holds_something_learned,
    is_removed_by_reset,
    outlives_other_settings,
    parse_key,
)
from stream_blr.engine.state.meaning import Meaning
from stream_blr.engine.state.table import Loaded, Table
from stream_blr.errors import Failure
from stream_blr.records import Changes, DamagedRecord, pack, unpack
from stream_blr.settings.schema import Settings

_LOADED_AT_ONCE = 500
# The histories of a large fleet have more pairs than one checkpoint could delete, so those go a share at a time.
_PAIRS_DELETED_AT_ONCE = 10_000


class Checkpoints:
    def __init__(self, tables: Sequence[Table[Any]], settings: Settings, channel: str | None) -> None:
        """The tables are restored in the order given, so each comes after any that it belongs to."""
        self.obsolete = 0  # how many stored records the restore had no use for
        self._tables, self._channel = tables, channel
        self._accepted = settings.recovery.accept
        self._meaning = Meaning.of(settings)
        self._stored_meaning = b""
        self._names: dict[str, str] = {}  # during a restore, so that a sensor's tables share one copy of its name
        self._to_delete: list[bytes] = []
        self._pairs_to_delete: set[bytes] = set()

    def restore(self, records: dict[bytes, bytes], reset: Collection[str]) -> None:
        """Fill the tables. `records` is emptied on the way, so that a large state is not held twice.

        The records of the sensors in `reset` are deleted unread, so that a reset also mends a damaged one.
        """
        self._stored_meaning = records.pop(MEANING_KEY, b"")
        unread = [key for key in records if is_removed_by_reset(key, reset)] if reset else []
        for key in unread:
            del records[key]
        self._check_meaning(records)
        self._load(records)
        self._names = {}
        self.obsolete = len(self._to_delete)
        unwanted = self._to_delete + unread
        self._to_delete = [key for key in unwanted if not key.startswith(b"pair:")]
        self._pairs_to_delete = set(unwanted).difference(self._to_delete)

    def _check_meaning(self, records: dict[bytes, bytes]) -> None:
        """Stop if the records were learned under other settings, or discard them all if that is accepted."""
        differences = []
        try:
            if self._stored_meaning:
                differences = unpack(MEANING_KEY, self._stored_meaning, Meaning).differences(self._meaning)
            elif records:
                raise DamagedRecord(MEANING_KEY, "it is missing")
        except DamagedRecord as damage:
            self._drop_if_accepted(MEANING_KEY, damage)
        if not (records and differences):
            return
        if holds_something_learned(records) and "changed_settings" not in self._accepted:
            whose = f" of the channel {self._channel!r}" if self._channel else ""
            raise Failure(
                f"the stored calibrations{whose} were learned with other settings: {'; '.join(differences)}. "
                "Change them back, or set recovery.accept to changed_settings to discard the calibrations."
            )
        for key in [key for key in records if not outlives_other_settings(key)]:
            self._to_delete.append(key)
            del records[key]

    def _load(self, records: dict[bytes, bytes]) -> None:
        keys_by_kind = defaultdict[bytes, list[bytes]](list)
        for key in records:
            keys_by_kind[key.partition(b":")[0]].append(key)
        for table in self._tables:
            for kind in table.kinds:
                keys = [key for key in keys_by_kind[kind.encode()] if key in records]
                for start in range(0, len(keys), _LOADED_AT_ONCE):
                    self._load_chunk(table, kind, keys[start : start + _LOADED_AT_ONCE], records)
            self._to_delete += table.finish_loading()
        # What is left belongs to stages that are turned off, unless its key is damaged.
        for key in records:
            try:
                parse_key(key)
                self._to_delete.append(key)
            except DamagedRecord as damage:
                self._drop_if_accepted(key, damage)
        records.clear()

    def _load_chunk(self, table: Table[Any], kind: str, keys: list[bytes], records: dict[bytes, bytes]) -> None:
        """Load records of one kind together. If any is damaged, load them one at a time to find which."""
        try:
            self._load_together(table, kind, keys, records)
        except DamagedRecord:
            for key in keys:
                try:
                    self._load_together(table, kind, [key], records)
                except DamagedRecord as damage:
                    self._drop_if_accepted(key, damage)
                    del records[key]

    def _load_together(self, table: Table[Any], kind: str, keys: list[bytes], records: dict[bytes, bytes]) -> None:
        content = table.kinds[kind].content
        loaded = [
            Loaded(key, self._names.setdefault(sensor, sensor), number, unpack(key, records[key], content))
            for key, (_, number, sensor) in zip(keys, map(parse_key, keys), strict=True)
            if table.takes(kind, number)
        ]
        self._to_delete += table.load(kind, loaded)
        for record in loaded:
            del records[record.key]

    def _drop_if_accepted(self, key: bytes, damage: DamagedRecord) -> None:
        """Have a damaged record deleted if `recovery.accept` allows that, and otherwise stop."""
        if "damaged_state" not in self._accepted:
            raise damage
        self._to_delete.append(key)

    def spare_obsolete_records(self, except_of: Collection[str]) -> None:
        """Leave stored what these settings have no use for, apart from what a reset of some sensors would remove."""
        unwanted = (*self._to_delete, *self._pairs_to_delete)
        self._to_delete = [key for key in unwanted if is_removed_by_reset(key, except_of)]
        self._pairs_to_delete = set()

    @property
    def changed_bytes(self) -> int:
        """About how much `take_changes` would return."""
        deletions = len(self._to_delete) + min(len(self._pairs_to_delete), _PAIRS_DELETED_AT_ONCE)
        return sum(table.changed_bytes for table in self._tables) + deletions

    def take_changes(self, with_meaning: bool) -> Changes:
        """Return the records that differ from the last call, and with them the meaning if that is not stored yet."""
        changes: Changes = dict.fromkeys([*self._to_delete, *islice(self._pairs_to_delete, _PAIRS_DELETED_AT_ONCE)])
        self._to_delete = []
        for table in self._tables:
            changes |= table.take_changes()
        if self._pairs_to_delete:
            self._pairs_to_delete.difference_update(changes)
        # A meaning of an older format is rewritten too, so that older releases stop at it.
        if (changes or with_meaning) and self._stored_meaning != (meaning := pack(MEANING_KEY, self._meaning)):
            changes[MEANING_KEY] = self._stored_meaning = meaning
        return changes
