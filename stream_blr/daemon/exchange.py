"""Shares the fleet prior between replicas, through the control topic.

A replica sees only the sensors of its own partitions. So it shares a summary of each partition's calibrations, and
derives the priors from everyone's summaries. The clock only says when news travels, which can change no prediction
but those that are flagged `fleet_prior`.
"""

import time
from contextlib import suppress

import msgspec

from stream_blr.engine.engine import Engine
from stream_blr.engine.priors import Board, Summary
from stream_blr.settings.schema import Settings
from stream_blr.transport.kafka.control import ControlLog

# Trades are at least this far apart, and further if they would take more than this share of the loop's time.
_SHORTEST_PAUSE_SECONDS = 0.5
_SHARE_OF_TIME = 0.02


class Exchange:
    def __init__(self, settings: Settings, control: ControlLog, partitions: int) -> None:
        self.boards = {
            channel: Board(own.input.raw) for channel, own in settings.by_channel().items() if own.model.fleet_prior
        }
        self._control, self._partitions = control, partitions
        self._shared: dict[tuple[str | None, int], Summary] = {}  # the last sent, by channel and partition
        self._has_learned = False  # since the last trade
        self._due = 0.0

    def join(self, number: int, engine: Engine) -> None:
        """Take in the engine of a newly restored partition, whose summaries the next trade shares at once."""
        for channel in engine.post_summaries(number):
            self._shared.pop((channel, number), None)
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
        self._has_learned = False
        self._receive(owned)
        seconds = time.monotonic() - started
        self._due = started + max(_SHORTEST_PAUSE_SECONDS, seconds / _SHARE_OF_TIME)

    def _receive(self, owned: dict[int, Engine]) -> None:
        """Post the summaries that have come for the partitions of other replicas."""
        news: dict[str | None, dict[int, Summary]] = {}
        for (channel, number), content in self._control.summaries.items():
            if channel in self.boards and number not in owned and number < self._partitions:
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
            self._control.share({key: msgspec.msgpack.encode(summary) for key, summary in changed.items()})
            self._shared |= changed
