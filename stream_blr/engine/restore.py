"""Stored records to an engine, or a clear stop where going on would corrupt a calibration."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from stream_blr.engine.engine import Engine, Hider
from stream_blr.engine.stored import (
    MEANING_KEY,
    PAIR_PREFIX,
    SENSOR_PREFIX,
    Meaning,
    SensorRecord,
    Watch,
    is_from_readings,
    parse_key,
)
from stream_blr.errors import Failure
from stream_blr.records import DamagedRecord, unpack
from stream_blr.settings.schema import Settings


def restore_engine(
    settings: Settings, records: dict[bytes, bytes], hider: Hider | None = None, reset: Collection[str] = ()
) -> Engine:
    """Empties `records` as it goes, so that a large state is not held twice.

    The records of the sensors in `reset` are deleted unread, so that a reset also mends a damaged one.
    """
    engine = Engine(settings, hider)

    @contextmanager
    def reading(key: bytes) -> Iterator[None]:
        try:
            yield
        except DamagedRecord:
            if "damaged_state" not in settings.recovery.accept:
                raise
            engine.discarded.append(key)

    engine.stored_meaning, differences = records.pop(MEANING_KEY, b""), []
    unread = [key for key in records if is_from_readings(key, reset)] if reset else []
    for key in unread:
        del records[key]
    with reading(MEANING_KEY):
        if engine.stored_meaning:
            differences = unpack(MEANING_KEY, engine.stored_meaning, Meaning).differences(engine.meaning)
        elif records:
            raise DamagedRecord(MEANING_KEY, "it is missing")
    if records and differences:
        if "changed_settings" not in settings.recovery.accept:
            raise Failure(
                f"the stored calibrations were learned with other settings: {'; '.join(differences)}. "
                "Change them back, or set recovery.accept to changed_settings to discard the calibrations."
            )
        engine.discarded += records
        records.clear()
    # Sensors come first, since other records belong to them.
    for key in sorted(records, key=lambda key: not key.startswith(SENSOR_PREFIX)):
        with reading(key):
            if not _load(engine, key, records.pop(key)):
                engine.discarded.append(key)
    engine.discarded += engine.history.finish_loading()
    engine.obsolete, discarded = len(engine.discarded), engine.discarded + unread
    engine.discarded = [key for key in discarded if not key.startswith(PAIR_PREFIX)]
    engine.swept = set(discarded).difference(engine.discarded)
    return engine


def _load(engine: Engine, key: bytes, record: bytes) -> bool:
    """Whether the record still has a use."""
    parsed = parse_key(key)
    if parsed.kind == "sensor":
        engine.fleet.load(parsed.sensor, unpack(key, record, SensorRecord))
    elif parsed.kind == "watch" and parsed.sensor in engine.fleet.sensors:
        engine.fleet.load_watch(parsed.sensor, unpack(key, record, Watch))
    else:
        return any(keeper.load(key, parsed, record) for keeper in engine.keepers if parsed.kind in keeper.kinds)
    return True
