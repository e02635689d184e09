"""`status`: lists every sensor, worst first, with its reasons for a visit. It changes nothing.

`engine/visits.py` decides. Here the channels' verdicts become one list of rows.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import compress, repeat
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import UNSET, Struct

from stream_blr.admin.deployment import Deployment
from stream_blr.admin.listing import check_channel_is_set
from stream_blr.admin.options import time_option
from stream_blr.engine.copies import Copies, restore_copies
from stream_blr.engine.visits import REASONS, Visits, fleet_now, gather_numbers, plan_visits, sort_keys
from stream_blr.errors import Failure, UsageError
from stream_blr.formats.times import to_datetime, to_datetimes
from stream_blr.model.contract import Floats
from stream_blr.outputs import fields
from stream_blr.settings.schema import Settings

TimeOrNone = Annotated[datetime | None, fields.TIME]


class SensorStatus(Struct, gc=False):
    """One row of the list. This is the layout of its JSON and its CSV."""

    sensor: fields.Text
    reasons: fields.Flags
    due: TimeOrNone
    last_reading: TimeOrNone
    last_reference: TimeOrNone
    reading_age_seconds: fields.Number
    reference_age_seconds: fields.Number
    n: fields.Count
    as_of: TimeOrNone
    channel: fields.Channel = UNSET


class StatusList(NamedTuple):
    rows: list[SensorStatus]  # worst first
    has_damage: bool

    def fail_if_damaged(self) -> None:
        if self.has_damage:
            raise Failure("damaged records were left out, so the list may be wrong for their sensors")


@dataclass(frozen=True)
class ListStatus:
    channel: str | None = None  # None means all
    at: str | None = None  # a time as the user wrote it, or "now". None means the fleet's time.

    def run(self, deployment: Deployment) -> StatusList:
        """Return the list. The caller shows it, and then calls `fail_if_damaged`."""
        settings = deployment.settings
        at = self._time(settings)
        with deployment.open() as store:
            copies = restore_copies(store.records(), settings)
        if self.channel not in copies.snapshots:
            check_channel_is_set(self.channel, settings)
        channels = sorted((name for name in copies.snapshots if self.channel in (None, name)), key=str)
        _explain(copies, channels, settings, deployment.say)

        rows: list[SensorStatus] = []
        keys = [np.zeros((3, 0))]
        for channel in channels:
            names, numbers = gather_numbers(copies.snapshots[channel])
            if at is not None and self.at != "now" and at < (reached := fleet_now(numbers)):
                raise UsageError(f"--at cannot look back: the state has reached {to_datetime(reached).isoformat()}")
            visits = plan_visits(names, numbers, at)
            rows += _rows(names, numbers["pairs"], visits, channel)
            keys.append(np.array([*sort_keys(visits.gravity, visits.due, visits.last_reference)])[:, visits.order])
        in_order = [rows[place] for place in np.lexsort(np.hstack(keys)).tolist()]
        return StatusList(in_order, bool(copies.damage))

    def _time(self, settings: Settings) -> float | None:
        if self.at == "now":
            return datetime.now().astimezone().timestamp()
        return None if self.at is None else time_option("--at", self.at, settings)


def _explain(copies: Copies, channels: list[str | None], settings: Settings, say: Callable[[str], None]) -> None:
    """Say what the list cannot tell, and why."""
    for damage in copies.damage:
        say(f"stream-blr: {damage}")
    for channel in channels:
        own, where = settings.by_channel().get(channel, settings), f"channel {channel}: " if channel else ""
        if channel in copies.unfitting:
            say(f"{where}the state was learned with other settings. Give them with --config, as due dates rest on them")
        if own.output.tolerance is None:
            say(f"{where}set output.tolerance to get due dates, and the reasons overdue and out_of_tolerance")
        elif own.input.raw is None:
            say(f"{where}output.tolerance gives only due dates here: out_of_tolerance also needs input.raw")


def _rows(names: list[str], pairs: Floats, visits: Visits, channel: str | None) -> Iterator[SensorStatus]:
    """Make one channel's rows, in the order of the visits."""
    order = visits.order
    holds = np.column_stack(list(visits.reasons.values()))[order].tolist()
    last_reading, last_reference = visits.last_reading[order], visits.last_reference[order]
    return map(
        SensorStatus,
        map(names.__getitem__, order.tolist()),
        map(tuple, map(compress, repeat(REASONS), holds)),
        _times(visits.due[order]),
        _times(last_reading),
        _times(last_reference),
        np.maximum(visits.now - last_reading, 0).round(6).tolist(),
        np.maximum(visits.now - last_reference, 0).round(6).tolist(),
        pairs[order].astype(np.int64).tolist(),
        repeat(_times(np.array([visits.now]))[0]),
        repeat(channel or UNSET),
    )


def _times(seconds: Floats) -> list[datetime | None]:
    """Turn seconds into times, with None for one that is not known or never comes."""
    times = to_datetimes(np.nan_to_num(seconds, posinf=0.0))
    return [time if math.isfinite(each) else None for time, each in zip(times, seconds.tolist(), strict=True)]
