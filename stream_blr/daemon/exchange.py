"""Shares the fleet prior and the network's stations between replicas, through the control topic.

A replica sees only the sensors of its own partitions. So it shares a summary of each partition's calibrations, and
derives the priors from everyone's summaries. It shares each partition's stations likewise. The clock only says when
news travels, which decides no more than what the fleet prior and the network add to a prediction.
"""

import time
from contextlib import suppress

import msgspec

from stream_blr.engine.engine import Engine
from stream_blr.engine.priors import Board, Summary
from stream_blr.engine.state.record_types import StationRecord
from stream_blr.engine.state.stations import Station, slot_seconds
from stream_blr.settings.schema import Settings
from stream_blr.transport.kafka.control import ControlLog

# Trades are at least this far apart, and further if they would take more than this share of the loop's time.
_SHORTEST_PAUSE_SECONDS = 0.5
_SHARE_OF_TIME = 0.02
# Stations change with every pair, and are sent whole. Without a limit, fast pairs would flood the control topic.
_STATION_BYTES_PER_SECOND = 100_000


class Exchange:
    def __init__(self, settings: Settings, control: ControlLog, partitions: int) -> None:
        channels = settings.by_channel()
        self.boards = {
            name: Board(own.input.raw) for name, own in channels.items() if own.model.fleet_prior or own.model.network
        }
        self._with_priors = {name for name, own in channels.items() if own.model.fleet_prior}
        self._slot_seconds = {name: slot_seconds(own) for name, own in channels.items() if own.model.network}
        self._control, self._partitions = control, partitions
        self._shared: dict[tuple[str | None, int], Summary] = {}  # the last sent, by channel and partition
        self._has_learned = False  # since the last trade
        self._due = 0.0
        self._station_changes: dict[tuple[str | None, int], int] = {}  # how many there had been at the last sending
        self._stations_due = 0.0
        self._has_station_news = False

    def join(self, number: int, engine: Engine) -> None:
        """Take in the engine of a newly restored partition, whose summaries the next trade shares at once."""
        for channel in engine.post_summaries(number):
            self._shared.pop((channel, number), None)
        for channel in engine.post_stations(number):
            self._station_changes.pop((channel, number), None)
        self._has_learned, self._due = True, 0.0

    def note_checkpoint(self) -> None:
        """Note that state has been committed, so that there may be news to share."""
        self._has_learned = True

    def trade(self, owned: dict[int, Engine]) -> None:
        """Share our partitions' summaries and take in those of the others, if it is time to."""
        started = time.monotonic()
        if not self.boards or started < self._due:
            return
        if self._has_learned and self._partitions > 1:
            self._share(owned)
            self._has_station_news = True
        if self._has_station_news and started >= self._stations_due:
            self._stations_due = started + self._share_stations(owned) / _STATION_BYTES_PER_SECOND
            self._has_station_news = False
        self._has_learned = False
        self._receive(owned)
        self._receive_stations(owned)
        seconds = time.monotonic() - started
        self._due = started + max(_SHORTEST_PAUSE_SECONDS, seconds / _SHARE_OF_TIME)

    def _receive(self, owned: dict[int, Engine]) -> None:
        """Post the summaries that have come for the partitions of other replicas."""
        news: dict[str | None, dict[int, Summary]] = {}
        for (channel, number), content in self._control.summaries.items():
            if channel in self._with_priors and number not in owned and number < self._partitions:
                with suppress(ValueError):  # A later release may write summaries that this one cannot read.
                    news.setdefault(channel, {})[number] = msgspec.msgpack.decode(content, type=Summary)
        self._control.summaries = {}
        for channel, summaries in news.items():
            self.boards[channel].post(summaries)

    def _share(self, owned: dict[int, Engine]) -> None:
        """Send the summaries that have changed since they were last sent."""
        changed = {}
        for number, engine in owned.items():
            # A fresh look, since no further event may come to prompt one.
            for channel, summary in engine.post_summaries(number).items():
                if self._shared.get((channel, number)) is not summary:
                    changed[channel, number] = summary
        if changed:
            self._control.share({key: msgspec.msgpack.encode(summary) for key, summary in changed.items()}, "summary")
            self._shared |= changed

    def _receive_stations(self, owned: dict[int, Engine]) -> None:
        """Post the stations that have come for the partitions of other replicas."""
        for (channel, number), content in self._control.stations.items():
            if channel in self._slot_seconds and number not in owned and number < self._partitions:
                with suppress(ValueError):
                    records = msgspec.msgpack.decode(content, type=dict[str, StationRecord])
                    self.boards[channel].stations[number] = {
                        sensor: Station.of_record(record, self._slot_seconds[channel])
                        for sensor, record in records.items()
                    }
        self._control.stations = {}

    def _share_stations(self, owned: dict[int, Engine]) -> int:
        """Send the stations of each partition in which any has changed, and return how many bytes that took."""
        changed, counts = {}, {}
        for number, engine in owned.items():
            for channel, stations in engine.post_stations(number).items():
                if self._station_changes.get((channel, number)) != stations.changes:
                    records = {sensor: station.to_record() for sensor, station in stations.entries.items()}
                    changed[channel, number] = msgspec.msgpack.encode(records)
                    counts[channel, number] = stations.changes
        if changed:
            self._control.share(changed, "stations")
            self._station_changes |= counts
        return sum(map(len, changed.values()))
