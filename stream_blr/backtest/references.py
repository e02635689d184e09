"""A file of references, in any order and of any size."""

import math
from collections.abc import Iterator

from stream_blr.engine.channels import Channels
from stream_blr.engine.feed import ReferenceFeed, series_name
from stream_blr.events.decoder import Decoded, Origin
from stream_blr.events.readings import Readings
from stream_blr.events.reference_decoder import ReferenceDecoder
from stream_blr.formats.fields import Fields
from stream_blr.settings.fields import ReferenceSettings
from stream_blr.settings.schema import Settings
from stream_blr.transport.local.shelf import Reference, Shelf

_AT_ONCE = 20_000


class References(ReferenceFeed):
    def __init__(self, settings: Settings, section: ReferenceSettings, channels: Channels) -> None:
        self.decoder, self._shelf = ReferenceDecoder(section), Shelf()
        self._joins = {name: engine.join for name, engine in channels.engines.items() if engine.join}
        super().__init__(settings, self._shelf.take)
        for channel, join in self._joins.items():
            tracks = ((series_name(channel, sensor), track.head.open) for sensor, track in join.tracks.items())
            self.current |= {name: period.number for name, period in tracks if period}

    def close(self) -> None:
        self._shelf.close()

    def add(self, fields: Fields, origin: Origin) -> Decoded:
        decoded, count = self.decoder.decode(fields, origin), max(1, _AT_ONCE // self.decoder.most_sensors)
        for start in range(0, len(decoded.readings), count):
            self._shelf.add(self.rows(self.decoder.fan_out(decoded.readings[start : start + count])))
        return decoded

    def for_earlier_periods(self) -> Iterator[Readings]:
        """Revisions of what an earlier run learned, and those for the periods that it left without a reference."""
        taken: list[Reference] = []
        for channel, join in self._joins.items():
            last = join.last_periods()
            for sensor in sorted(last.keys() | join.tracks.keys()):
                name, waiting = (
                    series_name(channel, sensor),
                    join.tracks[sensor].periods if sensor in join.tracks else (),
                )
                taken += self._shelf.take(name, -math.inf, last[sensor]) if sensor in last else ()
                taken += (each for period in sorted(waiting) for each in self._shelf.take(name, period, period))
                if len(taken) >= _AT_ONCE:
                    yield self.batch(taken)
                    taken = []
        yield self.batch(taken)

    def remaining(self) -> Readings:
        """Those that a later run with the same state could still use."""
        most, current = max(join.capacity for join in self._joins.values()), sorted(self.current.items())
        return self.batch([each for name, period in current for each in self._shelf.take(name, period, math.inf, most)])
