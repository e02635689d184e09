"""Puts the input in order for routing: as it was produced, with each reference before the reading that needs it.

The router works in rounds. A round starts by asking where the topics end, reads the references up to there, and then
routes readings until no partition is behind. What was read before it started is then due, and goes out whatever
may come later. So it waits only for what is known to be unread, and never for a timer.

Tags are the exception. A producer stores its batches for several partitions one after another, so a reading's tags
appear at different moments. There a round routes only what the round before saw, and rounds are a moment apart.

A partition's marker stays at its first event that has not gone out, so a restart reads again whatever was held.
"""

import time
from typing import NamedTuple

from stream_blr.daemon.routing.merge import Merge
from stream_blr.daemon.routing.references import HeldReferences, first_place
from stream_blr.daemon.source_topic import SourceTopic
from stream_blr.daemon.waiting import WaitingTime
from stream_blr.daemon.wire import Wire
from stream_blr.errors import Unavailable
from stream_blr.events.decoder import Decoded, Decoder, SomeRows
from stream_blr.events.reading_decoder import ReadingDecoder
from stream_blr.events.readings import Events, Readings
from stream_blr.events.rejections import Rejection
from stream_blr.events.tags import Waited
from stream_blr.observe.advice import Advice
from stream_blr.settings.schema import Settings
from stream_blr.transport.kafka.client import Partition
from stream_blr.transport.kafka.columns import Messages
from stream_blr.transport.kafka.session import Restored, Session

# Past either, a partition is not read further until the others have caught up with it.
_HELD_EVENTS, _HELD_BYTES = 5000, 2**22
_SECONDS_BETWEEN_ROUNDS_OF_TAGS = 0.5


class _Round(NamedTuple):
    ends: dict[Partition, int]  # where each partition ended when the round started
    due: dict[int, int]  # how far each input partition was read before `ends` was asked for
    due_references: int  # how many were put to wait before the previous round. Any still unclaimed go out in this one.


class Router:
    def __init__(self, settings: Settings, session: Session, advice: Advice, wire: Wire) -> None:
        self._settings, self._session, topology = settings, session, session.topology
        self._decoder, self._advice = ReadingDecoder(settings), advice
        self._wire = wire
        self._inputs, self._reference_partitions = topology.partitions("input"), topology.partitions("reference")
        self._spaces_rounds = settings.input.long is not None and len(self._inputs) > 1
        self._waiting_time = WaitingTime(settings, session.cluster)
        self._begin()

    def _begin(self) -> None:
        """Start with no partitions, and with nothing held."""
        self.is_busy = False  # whether it has more to release without reading
        self._started: dict[Partition, Restored] = {}
        self._merge = Merge()
        self._event_bytes: dict[Partition, float] = {}  # the mean size of an event, in the last poll
        section = self._settings.reference
        self._references = HeldReferences(self._settings, section) if section else None
        self._round: _Round | None = None
        self._references_before_round = 0  # how many had been put to wait when the last round started
        self._last_ends: dict[Partition, int] = {}
        self._next_round_at = 0.0

    def close(self) -> None:
        if self._references:
            self._references.waiting.close()

    def start(self, restored: Restored) -> None:
        """Take on a partition. Nothing is released until the router has them all."""
        self._started[restored.partition] = restored
        self._waiting_time.start_over()

    def give_up(self, partitions: set[Partition]) -> None:
        """Drop all that is held, if these are the router's partitions. It cannot go on with only some of them."""
        if partitions.isdisjoint(self._started):
            return
        if not partitions >= self._started.keys():
            raise Unavailable("the group took some of the router's partitions")
        self.close()
        self._begin()

    def take(self, partition: Partition, messages: Messages) -> tuple[list[Rejection], int]:
        """Hold the events of some messages. Return the rejections and the count filtered, less those told before."""
        if self._references and partition in self._reference_partitions:
            references, rejections, filtered = self._decode(
                self._wire.reference, self._references.decoder, partition, messages
            )
            self._advice.note_references(references)
            self._references.add(references)
        else:
            readings, rejections, filtered = self._decode(self._wire.input, self._decoder, partition, messages)
            timestamps = messages.timestamps[messages.offsets.searchsorted(readings.offset)]
            self._merge.add(partition.number, readings, timestamps)
            self._event_bytes[partition] = messages.value_bytes / max(1, len(readings))
        return rejections, filtered

    def _decode(
        self, source: SourceTopic, decoder: Decoder[SomeRows], partition: Partition, messages: Messages
    ) -> Decoded[SomeRows]:
        """Decode messages, leaving out the events and rejections that went out before a restart."""
        started = self._started[partition]
        read_before = int(messages.offsets.searchsorted(started.rejected_until))
        old = source.decode(decoder, partition, messages[:read_before])
        new = source.decode(decoder, partition, messages[read_before:])
        rows = decoder.table.joined([old.rows, new.rows])
        # A restart can resume in the middle of a message that holds several events.
        first_offset, first_index = started.first
        is_still_to_go = (rows.offset > first_offset) | (rows.index >= first_index)
        return Decoded(rows[is_still_to_go], new.rejections, new.filtered)

    def release(self, most: int) -> Events | None:
        """Return about `most` events to route, which must be in the next checkpoint, or None if none can go yet."""
        released = self._advance(most) if most > 0 and self._has_all_partitions else None
        if released is not None and len(released.readings):
            self._waiting_time.note_tags()
        self.is_busy = released is not None
        for partition in self._started:
            self._hold_marker(partition)
        return released

    @property
    def _has_all_partitions(self) -> bool:
        return len(self._started) == len(self._inputs) + len(self._reference_partitions)

    def waited(self) -> Waited | None:
        """Return the time that has passed for the tags that are routed so far, if the engines are due to hear of it."""

        def routed_until(partition: Partition) -> int:
            held = self._merge.held(partition.number)
            return int(held.offset[0]) if held else self._session.position(partition)

        return self._waiting_time.take(self._inputs, routed_until) if self._has_all_partitions else None

    def _hold_marker(self, partition: Partition) -> None:
        """Tell the session the partition's first event that has not gone out, and whether to stop reading it."""
        if self._references and partition in self._reference_partitions:
            first = self._references.first(partition.number)
            self._session.hold(partition, first, is_full=bool(self._references.not_yet_waiting))
        elif held := self._merge.held(partition.number):
            is_full = len(held) > _HELD_EVENTS or len(held) * self._event_bytes[partition] > _HELD_BYTES
            self._session.hold(partition, first_place(held), is_full)
        else:
            self._session.hold(partition, None, is_full=False)

    def _advance(self, most: int) -> Events | None:
        """Take the round's next step, and return its events, even if none. Return None if more must be read first."""
        # 1. References that were just read are put to wait for their periods.
        references = self._references
        if references and references.not_yet_waiting:
            return Events.of_references(references.put_to_wait(most))
        if references and not references.waiting.size:
            # With none waiting, following each sensor's period would be wasted work.
            references.schedule.current.clear()
            references = None
        if not (self._merge or references):
            self._round = None
            return None

        # 2. No reading goes out before the round's references are all read.
        if self._round is None:
            if time.monotonic() < self._next_round_at:
                return None
            self._round = self._start_round(references)
        behind = [partition for partition, end in self._round.ends.items() if self._session.position(partition) < end]
        if any(partition in self._reference_partitions for partition in behind):
            return None

        # 3. The readings go out, with the references that they need.
        due = self._round.due
        readings = self._merge.ready([partition.number for partition in behind], due, most, self._spaces_rounds)
        if len(readings):
            return self._release_readings(readings, references, most)
        if self._spaces_rounds:
            is_due_unread = any(self._session.position(each) < due[each.number] for each in self._inputs)
            if is_due_unread or self._merge.has_due(due):
                return None
        elif behind:
            return None

        # 4. References that no reading has asked for in a whole round go out too, and the round is over.
        if references and (unclaimed := references.waiting.take_oldest(self._round.due_references, most)):
            return Events.of_references(references.schedule.as_table(unclaimed))
        self._round = None
        return Events.of_readings(Readings.of(0))

    def _start_round(self, references: HeldReferences | None) -> _Round:
        due = {partition.number: self._session.position(partition) for partition in self._inputs}
        ends = self._session.cluster.readable_ends(list(self._started))
        if self._spaces_rounds:
            due = {partition.number: self._last_ends.get(partition, 0) for partition in self._inputs}
            self._last_ends, self._next_round_at = ends, time.monotonic() + _SECONDS_BETWEEN_ROUNDS_OF_TAGS
        started = _Round(ends, due, self._references_before_round)
        self._references_before_round = references.waiting.added if references else 0
        return started

    def _release_readings(self, readings: Readings, references: HeldReferences | None, most: int) -> Events:
        """Return these readings with their references, or else the overdue references that must go before them."""
        if references is None:
            self._merge.remove(readings)
            return Events.of_readings(readings)
        overdue = references.overdue(readings, most)
        if len(overdue):
            return Events.of_references(overdue)
        self._merge.remove(readings)
        return references.schedule.interleave(readings)
