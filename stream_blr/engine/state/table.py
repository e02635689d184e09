"""The one kind of table in which stages keep their state. It knows which of its stored records have changed.

A table has an entry for each sensor. In the simplest case an entry is a `msgspec.Struct`, and is stored as one record
under the key `KIND:SENSOR`. Then a stage needs nothing but `table[sensor]`, `put`, `edit` and `remove`.

An entry that is large, or is held in another form than it is stored in, is spread over several records, which may be
numbered: `KIND:NUMBER:SENSOR`. Such a table overrides `records_of`, `to_record` and `load`, and calls `mark` for each
record that changes, so that a checkpoint writes those alone.
"""

from collections.abc import Iterable
from itertools import repeat
from typing import Any, Generic, NamedTuple, TypeVar, cast

from msgspec import Struct

from stream_blr.engine.state.keys import key_for, kind_named
from stream_blr.records import Changes, pack

Entry = TypeVar("Entry")

# A sensor, and the record's number if records of its kind have one.
_RecordId = tuple[str, int | None]


class RecordKind(NamedTuple):
    name: str  # with which its keys start
    content: type[Struct]
    size: int  # roughly, in bytes, so that a checkpoint can be sized before it is written


class Loaded(NamedTuple):
    """A stored record on its way back into a table."""

    key: bytes
    sensor: str
    number: int
    content: Any


class Table(Generic[Entry]):
    def __init__(self, *kinds: RecordKind, belongs_to: "Table[Any] | None" = None) -> None:
        """Kinds are restored in the order given. With `belongs_to`, a sensor's entry goes with its entry there."""
        assert all(kind_named(kind.name) for kind in kinds), "every kind of record must be listed in keys.py"
        self.kinds = {kind.name: kind for kind in kinds}
        self.entries: dict[str, Entry] = {}  # For reading only. A plain dict, since stages look up every sensor in it.
        self.state_bytes = 0  # what the entries count against checkpoint.max_state_bytes
        self._main_kind = kinds[0]
        # Dicts serve as sets that keep their order, in which a large table is read several times faster.
        self._changed: dict[str, dict[_RecordId, None]] = {name: {} for name in self.kinds}
        self._never_stored: dict[str, set[_RecordId]] = {name: set() for name in self.kinds}
        self._dependents: list[Table[Any]] = []
        if belongs_to is not None:
            belongs_to._dependents.append(self)

    def __contains__(self, sensor: str) -> bool:
        return sensor in self.entries

    def __getitem__(self, sensor: str) -> Entry:
        return self.entries[sensor]

    def get(self, sensor: str) -> Entry | None:
        return self.entries.get(sensor)

    def put(self, sensor: str, entry: Entry) -> Entry:
        """Give a sensor this entry, in place of any that it has."""
        if sensor in self.entries:
            self.remove(sensor)
        self.hold(sensor, entry)
        for kind, number in self.records_of(entry):
            self.mark(kind, sensor, number)
        return entry

    def edit(self, sensor: str) -> Entry:
        """Return a sensor's entry for changing in place. Its main record is written at the next checkpoint."""
        self.mark(self._main_kind.name, sensor)
        return self.entries[sensor]

    def remove(self, sensor: str) -> None:
        """Drop a sensor's entry, if it has one. Its records are deleted at the next checkpoint."""
        if (entry := self.entries.pop(sensor, None)) is None:
            return
        self.state_bytes -= self.size_of(entry)
        for kind, number in self.records_of(entry):
            self.mark(kind, sensor, number)
        for table in self._dependents:
            table.remove(sensor)

    def forget(self, sensor: str) -> None:
        """Drop a sensor's entry because of a reset, unless `keys.py` says that its kind outlives one."""
        if not kind_named(self._main_kind.name).outlives_a_reset:
            self.remove(sensor)

    def hold(self, sensor: str, entry: Entry) -> Entry:
        """Take in a sensor's first entry without marking any record, as when it has just been restored."""
        self.entries[sensor] = entry
        self.state_bytes += self.size_of(entry)
        return entry

    def mark(self, kind: str, sensor: str, number: int | None = None) -> None:
        """Note that a record has changed or gone."""
        self._changed[kind][sensor, number] = None

    def mark_sensors(self, kind: str, sensors: Iterable[str], number: int | None = None) -> None:
        """Note that this record has changed for each of many sensors."""
        self._changed[kind] |= dict.fromkeys(zip(sensors, repeat(number)))

    def mark_added(self, kind: str, sensor: str, numbers: Iterable[int]) -> None:
        """Note new records. One that `mark_removed` takes back before the next checkpoint costs no write at all."""
        changed = self._changed[kind]
        added = [record for record in zip(repeat(sensor), numbers) if record not in changed]
        changed |= dict.fromkeys(added)
        self._never_stored[kind].update(added)

    def mark_removed(self, kind: str, sensor: str, numbers: Iterable[int]) -> None:
        """Note records that are gone."""
        changed, never_stored = self._changed[kind], self._never_stored[kind]
        for record in zip(repeat(sensor), numbers):
            if record in never_stored:
                never_stored.remove(record)
                del changed[record]
            else:
                changed[record] = None

    def changed_sensors(self, kind: str) -> list[str]:
        """List the sensor of each record of this kind that has changed or gone."""
        return [sensor for sensor, _ in self._changed[kind]]

    @property
    def changed_bytes(self) -> int:
        """About how much `take_changes` would return."""
        return sum(len(changed) * self.kinds[kind].size for kind, changed in self._changed.items())

    def take_changes(self) -> Changes:
        """Return the records that have changed since the last call, with None for one that is gone."""
        changes: Changes = {}
        find, to_record = self.entries.get, self.to_record
        for kind, changed in self._changed.items():
            for sensor, number in changed:
                entry, key = find(sensor), key_for(kind, sensor, number)
                content = None if entry is None else to_record(entry, kind, number)
                changes[key] = None if content is None else pack(key, content)
        self.drop_changes()
        return changes

    def drop_changes(self) -> None:
        """Forget which records have changed, as a run that stores nothing must now and then."""
        for kind in self.kinds:
            self._changed[kind].clear()
            self._never_stored[kind].clear()

    # What follows describes an entry that is its own record. Other tables override it.

    def size_of(self, entry: Entry) -> int:
        """Say how many bytes an entry counts against the budget."""
        return self._main_kind.size

    def records_of(self, entry: Entry) -> Iterable[tuple[str, int | None]]:
        """List the kind and the number of each record in which an entry is stored."""
        return [(self._main_kind.name, None)]

    def to_record(self, entry: Entry, kind: str, number: int | None) -> Struct | None:
        """Return the content of one of an entry's records, or None if the entry has no such record."""
        return cast(Struct, entry)

    def takes(self, kind: str, number: int) -> bool:
        """Say whether a stored record with this number is this table's, where several tables share a kind."""
        return True

    def load(self, kind: str, records: list[Loaded]) -> list[bytes]:
        """Restore records of one kind, and return the keys of those that are of no use under the present settings.

        If any is damaged, raise DamagedRecord and restore none. They are then offered again, one at a time.
        """
        for record in records:
            self.hold(record.sensor, record.content)
        return []

    def finish_loading(self) -> list[bytes]:
        """Check the entries once all records are in, and return the keys of any more that are of no use."""
        return []
