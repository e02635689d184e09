"""What can be done to a partition's stored records without restoring an engine from them.

These functions go by the keys alone. So they need no settings and work on damaged records, and code outside the engine
need not know how a key is made.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from stream_blr.engine.commands import Reset
from stream_blr.engine.state.keys import channel_prefix, is_removed_by_reset, key_for, split_channels
from stream_blr.records import Changes


def changes_of_resets(records: Mapping[bytes, bytes], resets: Iterable[Reset]) -> Changes:
    """Return the deletions that carry out these resets."""
    sensors_by_channel = defaultdict[str | None, set[str]](set)
    for reset in resets:
        sensors_by_channel[reset.channel].add(reset.sensor)
    return {
        channel_prefix(channel) + key: None
        for channel, own_records in split_channels(dict(records)).items()
        for key in own_records
        if is_removed_by_reset(key, sensors_by_channel[channel])
    }


def has_calibration(records: Mapping[bytes, bytes], channel: str | None, sensor: str) -> bool:
    """Say whether the records hold a calibration of this sensor, sound or damaged."""
    return _calibration_key(channel, sensor) in records


def is_heard(records: Mapping[bytes, bytes], channel: str | None, sensor: str) -> bool:
    """Say whether this sensor has lately sent readings, and so is on the visit list even without a calibration."""
    return channel_prefix(channel) + key_for("clock", sensor) in records


def hide_calibration(records: dict[bytes, bytes], channel: str | None, sensor: str) -> None:
    """Take a sensor's calibration and clock out of records that are only to be described. Its other records stay."""
    records.pop(_calibration_key(channel, sensor), None)
    records.pop(channel_prefix(channel) + key_for("clock", sensor), None)


def _calibration_key(channel: str | None, sensor: str) -> bytes:
    return channel_prefix(channel) + key_for("sensor", sensor)


def is_audited(records: Mapping[bytes, bytes]) -> bool:
    """Say whether the run that stored these records kept an audit."""
    trail = key_for("audit", "")
    return any(key.startswith(trail) for own in split_channels(dict(records)).values() for key in own)
