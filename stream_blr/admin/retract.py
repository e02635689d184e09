"""`retract`: unlearns the pairs of a range of time, for one sensor or for all that stood at a site.

It is all or nothing. Every retraction is tried on a copy of its partition first, and none is submitted if the history
of any sensor does not reach back far enough.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stream_blr.admin.deployment import Deployment
from stream_blr.admin.options import time_option
from stream_blr.admin.stores.store import StateStore
from stream_blr.engine.commands import Retract
from stream_blr.engine.engine import Engine
from stream_blr.engine.visits import gather_numbers
from stream_blr.errors import Failure, UsageError
from stream_blr.events.periods import Span
from stream_blr.events.rejections import brief
from stream_blr.formats.times import to_iso
from stream_blr.settings.schema import Settings

_HOW_TO_LIFT = (
    "If that is a mistake, lift it: `stream-blr export` the calibrations, take the range out of `retracted` in the "
    "file, `reset` each such sensor, and `import --replace` the file. Only an earlier backup has the removed pairs"
)


@dataclass(frozen=True)
class RetractPairs:
    since: str  # as the user wrote it; input.timezone applies if it names no zone
    until: str  # the first time that is kept
    sensor: str | None = None  # Either this or the site is given.
    site: str | None = None
    channel: str | None = None  # None means all

    def run(self, deployment: Deployment) -> None:
        """Retract the pairs, and say how many there were."""
        span = self._checked_span(deployment.settings)
        with deployment.open(write=True) as store:
            commands, removed, outrun = self._try_on_copies(store, span)
            if not commands and self.site is None:
                raise Failure(f"the sensor {self.sensor!r} has no stored calibration")
            if not commands:
                raise Failure(f"no sensor is known to have stood at {self.site!r} then")
            store.submit(commands)
        sensors = {command.sensor for command in commands}
        since, until = map(to_iso, span)
        deployment.say(f"removed {removed:,} pair(s) of {len(sensors):,} sensor(s), from {since} until {until}")
        if outrun:
            deployment.say(f"warning: the range reaches past the latest data of {brief(tuple(sorted(outrun)))}")
        elif not removed:
            deployment.say("warning: the range held no pairs, but is retracted all the same")
        if outrun or not removed:
            deployment.say(f"pairs that come later for a time in the range will be refused. {_HOW_TO_LIFT}")

    def _checked_span(self, settings: Settings) -> Span:
        """Check the arguments, and return their range of time in seconds."""
        if (self.sensor is None) == (self.site is None):
            raise UsageError("name either a SENSOR or a --site")
        if self.channel is not None and self.channel not in settings.channels:
            raise UsageError(f"the settings have no channel {self.channel!r}")
        since = time_option("--from", self.since, settings)
        until = time_option("--until", self.until, settings)
        if not since < until:
            raise UsageError("--from must be earlier than --until")
        return since, until

    def _try_on_copies(self, store: StateStore, span: Span) -> tuple[list[Retract], int, set[str]]:
        """Return the retractions to submit, how many pairs they unlearn, and the sensors whose data ends before them.

        Fail if any is refused.
        """
        commands: list[Retract] = []
        removed = 0
        latest: dict[str, float] = {}
        for engine in store.engines():
            for sensor, time in _latest_data(engine):
                latest[sensor] = max(time, latest.get(sensor, time))
            for command in self._commands_for(engine, span):
                commands.append(command)
                try:
                    removed += engine.apply(command)
                except Failure as refusal:
                    raise Failure(f"nothing was retracted, as {refusal}") from None
        outrun = {each.sensor for each in commands if each.span[1] > latest.get(each.sensor, -np.inf)}
        # Every partition knows the sensors of `reference.sites`, and one command reaches all partitions.
        return list(dict.fromkeys(commands)), removed, outrun

    def _commands_for(self, engine: Engine, span: Span) -> Iterator[Retract]:
        """Yield a retraction for each sensor and channel of one partition that the arguments name."""
        for channel, snapshot in engine.snapshots.items():
            if self.channel not in (None, channel):
                continue
            if self.site is not None:
                for sensor, stay in snapshot.stays_at(self.site, span):
                    yield Retract(channel, sensor, stay)
            elif self.sensor is not None and snapshot.knows(self.sensor):
                yield Retract(channel, self.sensor, span)


def _latest_data(engine: Engine) -> Iterator[tuple[str, float]]:
    """Give the time of each sensor's last reading or pair, once for each channel."""
    for snapshot in engine.snapshots.values():
        names, numbers = gather_numbers([snapshot])
        times = np.fmax(numbers["last_reading"], numbers["last_pair_time"])
        yield from zip(names, np.nan_to_num(times, nan=-np.inf).tolist(), strict=True)
