"""The keys of the engine's stored records: `KIND:SENSOR` or `KIND:NUMBER:SENSOR`, after `channel:NAME:` if any.

They are part of a released format. A sensor's name comes last, so it may hold any character.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from stream_blr.records import DamagedRecord

MEANING_KEY = b"meaning"
_CHANNEL_PREFIX = b"channel:"


class _Kind(NamedTuple):
    is_numbered: bool = False
    outlives_a_reset: bool = False
    is_learned: bool = True  # whether it rests on the settings that give the state its meaning
    outlives_other_settings: bool = False  # whether it stays when what was learned under them is discarded
    is_written: bool = True  # If not, it is of an earlier format, and is turned into other records when it is read.


# Every kind that a release has stored, whatever the settings. Any other key is damage.
KINDS = {
    "sensor": _Kind(),
    "watch": _Kind(),
    "clock": _Kind(is_learned=False),
    "had": _Kind(is_numbered=True, is_learned=False),
    "tags": _Kind(is_learned=False, outlives_other_settings=True),
    "tag-clock": _Kind(is_learned=False),
    "tag-time": _Kind(is_learned=False),
    "fleet-time": _Kind(is_learned=False),
    "timeline": _Kind(),
    "readings": _Kind(is_numbered=True),
    "waiting": _Kind(is_numbered=True, outlives_a_reset=True),
    "history": _Kind(),
    "pair": _Kind(is_numbered=True),
    "retracted": _Kind(),
    "past": _Kind(is_learned=False),
    "past-block": _Kind(is_numbered=True, is_learned=False),
    "past-time": _Kind(is_learned=False),
    "station": _Kind(),
    "service": _Kind(is_learned=False, outlives_other_settings=True),
    "audit": _Kind(is_learned=False, outlives_a_reset=True, outlives_other_settings=True),
    "means": _Kind(outlives_a_reset=True),
    "mean-period": _Kind(is_numbered=True, outlives_a_reset=True),
    "join": _Kind(is_written=False),
    "period": _Kind(is_numbered=True, is_written=False),
    "reference": _Kind(is_numbered=True, outlives_a_reset=True, is_written=False),
    "mean": _Kind(is_numbered=True, outlives_a_reset=True, is_written=False),
}


def kind_named(name: str) -> _Kind:
    """Look up a kind. Where several tables have one, each adds an @ and what tells it from the others."""
    return KINDS[name.partition("@")[0]]


class Key(NamedTuple):
    kind: str
    number: int  # 0 for a kind that has none
    sensor: str


def key_for(kind: str, sensor: str, number: int | None = None) -> bytes:
    return (f"{kind}:{sensor}" if number is None else f"{kind}:{number}:{sensor}").encode()


def parse_key(key: bytes) -> Key:
    """Take a key apart, or raise DamagedRecord."""
    try:
        kind, rest = key.decode().split(":", 1)
        if not kind_named(kind).is_numbered:
            return Key(kind, 0, rest)
        number, sensor = rest.split(":", 1)
        return Key(kind, int(number), sensor)
    except (KeyError, ValueError):
        raise DamagedRecord(key, "its key is unknown") from None


def is_removed_by_reset(key: bytes, sensors: Collection[str]) -> bool:
    """Say whether a reset of these sensors removes this record."""
    try:
        parsed = parse_key(key)
    except DamagedRecord:
        return False
    return parsed.sensor in sensors and not kind_named(parsed.kind).outlives_a_reset


def holds_something_learned(keys: Iterable[bytes]) -> bool:
    """Say whether any of one channel's records rests on its settings. Sensors that are only predicted leave none."""
    unlearned = tuple(f"{name}:".encode() for name, kind in KINDS.items() if not kind.is_learned)
    return any(key != MEANING_KEY and not key.startswith(unlearned) for key in keys)


def channel_prefix(channel: str | None) -> bytes:
    return b"%b%b:" % (_CHANNEL_PREFIX, channel.encode()) if channel else b""


def split_channels(records: dict[bytes, bytes]) -> dict[str | None, dict[bytes, bytes]]:
    """Move each channel's records into a dict of its own, without their prefix. The others stay where they are."""
    channels: dict[str | None, dict[bytes, bytes]] = {None: records}
    for key in [key for key in records if key.startswith(_CHANNEL_PREFIX)]:
        name, _, own = key.removeprefix(_CHANNEL_PREFIX).partition(b":")
        channels.setdefault(name.decode(errors="replace"), {})[own] = records.pop(key)
    return channels


def outlives_other_settings(key: bytes) -> bool:
    """Say whether a record holds what devices will not say again, in a form that any settings can read."""
    kind = KINDS.get(key.partition(b":")[0].decode(errors="replace"))
    return kind is not None and kind.outlives_other_settings
