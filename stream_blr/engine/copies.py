"""Restores just enough of stored state to judge its sensors, for `status` and the ages in `inspect`.

Histories, periods and the like are left out, so this is quick. It also works under settings other than those that the
calibrations were learned with, since those that matter are stored beside them.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from stream_blr.engine.engine import Engine
from stream_blr.engine.priors import Board
from stream_blr.engine.snapshot import Snapshot
from stream_blr.engine.state.keys import MEANING_KEY, split_channels
from stream_blr.engine.state.meaning import Meaning
from stream_blr.records import DamagedRecord, pack, unpack
from stream_blr.settings.schema import RecoverySettings, Settings

_NEEDED = (b"sensor:", b"watch:", b"clock:", b"fleet-time:")


class Copies(NamedTuple):
    snapshots: dict[str | None, list[Snapshot]]  # by channel, with one for each partition that has sensors
    damage: list[DamagedRecord]  # the first in each partition and channel. All damaged records are left out.
    unfitting: set[str | None]  # the channels that were learned with other settings


def restore_copies(partitions: Iterable[Mapping[bytes, bytes]], settings: Settings, forecasts: bool = True) -> Copies:
    """Restore every stored channel of every partition. Without `forecasts`, no sensor is given a due date."""
    copies, by_channel = Copies(defaultdict(list), [], set()), settings.by_channel()
    boards: dict[str | None, Board] = {}
    for number, records in enumerate(partitions):
        for channel, stored in split_channels(dict(records)).items():
            needed = {key: record for key, record in stored.items() if key.startswith(_NEEDED)}
            if not needed:
                continue
            own = by_channel.get(channel) or Settings(output=settings.output)
            try:
                meaning = unpack(MEANING_KEY, stored.get(MEANING_KEY, b""), Meaning)
            except DamagedRecord as damage:
                copies.damage.append(damage)
                continue
            if meaning.differences(Meaning.of(own)):
                copies.unfitting.add(channel)
                own = _fitted(own, meaning)
            if not forecasts:
                own = own.model_copy(update={"output": own.output.model_copy(update={"tolerance": None})})
            needed[MEANING_KEY] = pack(MEANING_KEY, Meaning.of(own))
            engine = _restore(own, needed, boards.setdefault(channel, Board(own.input.raw)), copies.damage)
            if own.output.tolerance:
                engine.post_summaries(number)  # A young sensor's interval rests on the fleet prior too.
            copies.snapshots[channel].append(engine.snapshots[None])
    return copies


def _fitted(settings: Settings, meaning: Meaning) -> Settings:
    """Return settings with the model that was stored, and the output that is asked for now."""
    sections: dict[str, Any] = {"model": meaning.model_section, "output": settings.output}
    if meaning.has_services:
        sections["input"] = {"mode": {"serviced": ["serviced"]}}
    return Settings(**sections)


def _restore(settings: Settings, records: dict[bytes, bytes], board: Board, damage: list[DamagedRecord]) -> Engine:
    """Restore one channel. If a record is damaged, note that in `damage`, and restore the sound ones."""

    def accepting(recovery: RecoverySettings) -> Engine:
        return Engine(settings.model_copy(update={"recovery": recovery}), dict(records), boards={None: board})

    try:
        return accepting(RecoverySettings())
    except DamagedRecord as first:
        damage.append(first)
        return accepting(RecoverySettings(accept=["damaged_state"]))
