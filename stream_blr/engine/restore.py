"""Stored records to an engine, or a clear stop where going on would corrupt a calibration."""

from stream_blr.engine.blueprint import Meaning
from stream_blr.engine.engine import Engine, Hider
from stream_blr.engine.stored import MEANING_KEY, SensorRecord, parse_key
from stream_blr.errors import Failure
from stream_blr.records import DamagedRecord, unpack
from stream_blr.settings.schema import Settings


def restore_engine(settings: Settings, records: dict[bytes, bytes], hider: Hider | None = None) -> Engine:
    """Empties `records` as it goes, so that a large state is not held twice."""
    engine = Engine(settings, hider)
    drops_damaged = "damaged_state" in settings.recovery.accept
    try:
        stored = records.pop(MEANING_KEY, None)
        if records and stored is None:
            raise DamagedRecord(MEANING_KEY, "it is missing")
        engine.stored_meaning = None if stored is None else unpack(MEANING_KEY, stored, Meaning)
    except DamagedRecord:
        if not drops_damaged:
            raise
        engine.discarded.append(MEANING_KEY)
    if records and engine.stored_meaning and (differences := engine.stored_meaning.differences(engine.meaning)):
        if "changed_settings" not in settings.recovery.accept:
            raise Failure(
                f"the stored calibrations were learned with other settings: {'; '.join(differences)}. "
                "Change them back, or set recovery.accept to changed_settings to discard the calibrations."
            )
        engine.discarded += records
        records.clear()
    while records:
        key, record = records.popitem()
        try:
            parsed = parse_key(key)
            if parsed.kind == "sensor":
                engine.fleet.load(parsed.sensor, unpack(key, record, SensorRecord))
            elif stage := next((stage for stage in engine.stages if parsed.kind in stage.kinds), None):
                stage.load(key, parsed, record)
            else:
                engine.discarded.append(key)
        except DamagedRecord:
            if not drops_damaged:
                raise
            engine.discarded.append(key)
    return engine
