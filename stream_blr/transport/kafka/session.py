"""One unbroken stay in the consumer group: the daemon polls it for messages, and commits its results through it.

The rules:

1. No message of a partition is handed out before that partition's state is restored.
2. A commit stores the outputs, the changed state and each partition's marker, all or nothing. The marker says how
   far the partition is read.
3. A failure ends the session, and the next one restores from scratch. So nothing uncommitted outlives a failure.
4. A quota is no failure. While writes are throttled the session stays in the group and hands out no messages, and if
   throttling breaks a checkpoint, the partitions are restored within the session.

A partition is either learned from or routed. A routed one is only passed on, keyed by sensor, to another topic, by the
router, which holds some events back to put them in order.
"""

import math
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import chain, islice, starmap
from typing import NamedTuple

from stream_blr.errors import Unavailable
from stream_blr.records import Changes, pack
from stream_blr.settings.schema import Settings
from stream_blr.transport.kafka import topology
from stream_blr.transport.kafka.client import Partition
from stream_blr.transport.kafka.cluster import Cluster
from stream_blr.transport.kafka.columns import Messages, Outputs
from stream_blr.transport.kafka.control import ControlLog
from stream_blr.transport.kafka.group import Group, Polled
from stream_blr.transport.kafka.log_reader import LogReader
from stream_blr.transport.kafka.markers import Marker, Place, applied_commands, marker_key, resume_point
from stream_blr.transport.kafka.publish import Transactions
from stream_blr.transport.kafka.quotas import throttling
from stream_blr.transport.kafka.restorer import Restorer, Stored, state_partition

_TOPIC_CHECK_SECONDS = 2.0
# How long a poll that has no input to hand out waits for stored records instead.
_RESTORE_POLL_SECONDS = 0.02


class Throttled(Unavailable):
    """A checkpoint failed while a quota held it up. The session can go on after `start_over`."""


class Restored(NamedTuple):
    """A partition whose messages will be handed out from now on, with the state to go on from."""

    partition: Partition
    records: dict[bytes, bytes]  # the engine's stored records, by key
    applied_commands: int | None  # the offset in the control topic up to which they reflect the commands
    first: Place  # the events before this one are done
    rejected_until: int  # the rejections of messages before this offset are published


class Arrivals(NamedTuple):
    """What one poll brings. The caller must act on the fields in their order."""

    dropped: set[Partition]  # whatever is held in memory for these is void
    restored: list[Restored]
    messages: dict[Partition, Messages]


@dataclass
class _Progress:
    """How far the work on one owned partition has got."""

    position: int  # the offset of the next message to hand out
    committed: Marker | None  # the marker that is stored
    first: Place  # where the restore left off
    rejected_until: int  # as it was restored
    paused_until: float = 0.0  # on the monotonic clock, and 0 if there is no pause
    held: Place | None = None  # the first event that was handed out and is not done
    is_full: bool = False  # whether the router holds as many of its events as it can


# A gateway may open with messages that name no sensor, so the choice of routing goes by so many of a partition.
_KEYS_LOOKED_AT = 200

# Says whether messages have their sensors' names as their keys. Only the caller can read them.
KeyCheck = Callable[[Partition, Messages], bool]


class Session:
    def __init__(self, settings: Settings, resources: ExitStack, is_keyed_by_sensor: KeyCheck) -> None:
        """Connect, create or check the topics, and ask to join the group. Closing `resources` ends the session."""
        self._settings, self._is_keyed_by_sensor = settings, is_keyed_by_sensor
        self.cluster = resources.enter_context(closing(Cluster(settings.kafka)))
        sources = topology.find_sources(self.cluster, settings)
        # This comes before any restore, because it ends whatever transaction the last session left open.
        self._transactions = resources.enter_context(closing(Transactions(settings.kafka)))

        control_topic = topology.ensure_control_topic(self.cluster)
        self.control = resources.enter_context(closing(ControlLog(self.cluster, control_topic)))
        self._read_control()
        self.topology = topology.prepare(self.cluster, self.control, sources, settings)
        self._transactions.allow(self.topology.size_limits)

        reader = resources.enter_context(closing(LogReader(self.cluster, is_bulk=True)))
        self._restorer = Restorer(reader, self.topology)
        source_names = [topic.name for topic in self.topology.sources.values()]
        self.group = resources.enter_context(closing(Group(settings.kafka, source_names)))
        # The partitions that are assigned and restored.
        self._owned: dict[Partition, _Progress] = {}
        self._next_topic_check = 0.0
        # Whether a partition has started from another marker than the stored one, which calls for a commit at once.
        self.has_new_partitions = False

    @property
    def restoring(self) -> int:
        """How many assigned partitions are still waiting for their state."""
        return len(self._restorer.waiting)

    def poll(self, timeout: float, max_messages: int, after_a_rest: bool = False) -> Arrivals:
        """Follow any rebalance, go on with the restores, and return the next messages of the restored partitions.

        `after_a_rest` says that the caller has slept since its last poll, so what the client has fetched is old.
        """
        self._pause_or_resume()
        polled = self.group.poll(0 if self.restoring else timeout, max_messages, after_a_rest)
        messages = polled.records
        self._follow_rebalance(polled)

        if self.group.member or messages:
            # This follows the poll, so that a command takes effect before any event that was produced after it.
            self._read_control()
            self._settle_routing(messages)
        restored = []
        if self.group.member:
            completed = self._restorer.poll(0 if messages else _RESTORE_POLL_SECONDS)
            restored = [self._start(stored) for stored in completed]
        # The topics are also checked while joining, when the client would wait out an outage without a word.
        if time.monotonic() > self._next_topic_check:
            self._check_topics()

        for partition, found in messages.items():
            self._owned[partition].position = int(found.offsets[-1]) + 1
        if self.group.member and (self.topology.is_routed or not messages):
            self._follow_positions()
        return Arrivals(polled.revoked, restored, messages)

    def _follow_rebalance(self, polled: Polled) -> None:
        """Forget the partitions that were revoked, and begin to restore those that were assigned."""
        for partition in polled.revoked:
            self._owned.pop(partition, None)
            self._restorer.cancel(partition)
        to_restore = polled.assigned
        if polled.missed_a_generation:
            # Another replica may have owned any partition meanwhile, so the restores under way start again.
            self._check_nobody_else_committed()
            to_restore = to_restore | self._restorer.waiting
        self._restorer.begin(to_restore)

    def _pause_or_resume(self) -> None:
        """Pause every partition while its results could not be written, and resume those whose pause is over."""
        for partition, progress in self._owned.items():
            if throttling.seconds_until_writable():
                progress.paused_until = max(progress.paused_until, throttling.writes_end)
                self.group.set_paused(partition, True)
            elif 0 < progress.paused_until < time.monotonic():
                progress.paused_until = 0.0
                self.group.set_paused(partition, progress.is_full)

    def start_over(self) -> None:
        """Drop all that is not committed: the next poll gives up every partition, and begins to restore it."""
        # This comes before any restore, because it ends the transaction that failed.
        self._transactions.reopen()
        self.group.start_over(self._owned.keys() | self._restorer.waiting)
        self._owned.clear()
        self.has_new_partitions = False

    def _read_control(self) -> None:
        self.control.refresh()
        self.control.check_undamaged(self._settings.recovery.accept)

    def _settle_routing(self, messages: dict[Partition, Messages]) -> None:
        """Decide at the first messages whether the input must be routed, and end the session if it now must be."""
        if self.control.routed is None and messages:
            is_keyed = all(starmap(self._is_keyed_by_sensor, self._first_messages(messages)))
            self.control.decide_routing(not is_keyed)
        if self.control.routed and not self.topology.is_routed:
            raise topology.Rearranged(f"the router sorts the input into {self._settings.kafka.own_topic('routed')}")

    def _first_messages(self, polled: dict[Partition, Messages]) -> list[tuple[Partition, Messages]]:
        """List the first messages that the group reads in each input partition that has any."""
        if self._settings.kafka.start_from == "latest":
            return [(partition, messages[:_KEYS_LOOKED_AT]) for partition, messages in polled.items()]
        # Every partition is looked at, because it is chance which of them answered the poll first.
        found: list[tuple[Partition, Messages]] = []
        with closing(LogReader(self.cluster)) as reader:
            for partition, end in self.cluster.readable_ends(self.topology.partitions("input")).items():
                found += (
                    (partition, each[:_KEYS_LOOKED_AT]) for each in islice(reader.read_columns(partition, end=end), 1)
                )
                reader.cancel(partition)
        return found

    def _check_nobody_else_committed(self) -> None:
        """Raise Unavailable if the group's offset for an owned partition is not the one that this replica knows."""
        for partition, progress in self._owned.items():
            ours = progress.committed.group_offset if progress.committed else None
            if self.group.committed(partition) not in (None, ours):
                raise Unavailable(f"another replica worked on {partition} during a rebalance")

    def _check_topics(self) -> None:
        self.topology.check_unchanged(self.cluster)
        self._next_topic_check = time.monotonic() + _TOPIC_CHECK_SECONDS

    def _start(self, stored: Stored) -> Restored:
        """Start to read a partition whose state has been read back, from where that state left off."""
        partition = stored.partition
        marker, position, is_at_marker = resume_point(
            partition, stored.marker, self.cluster, self.topology, self._settings
        )
        self.group.start(partition, position)
        if marker and is_at_marker:
            first = Place(position, marker.event)
            rejected_until = marker.rejected_until
        else:
            first = Place(position)
            rejected_until = 0
        self._owned[partition] = _Progress(position, marker, first, rejected_until)
        self.has_new_partitions |= marker != self._marker(partition)
        applied = applied_commands(marker, self.topology.control.id)
        return Restored(partition, stored.records, applied, first, rejected_until)

    def position(self, partition: Partition) -> int:
        """Return the offset of the partition's next message to be handed out."""
        return self._owned[partition].position

    def hold(self, partition: Partition, first: Place | None, is_full: bool) -> None:
        """Keep the partition's marker at `first`, an event that is not done yet, and stop reading while it `is_full`.

        With None, all that was handed out is done.
        """
        progress = self._owned[partition]
        progress.held = first
        progress.is_full = is_full
        self.group.set_paused(partition, is_full or progress.paused_until > 0)

    def put_back(self, partition: Partition, offset: int, seconds: float) -> None:
        """Have the messages from this offset on handed out again, after a pause of `seconds`."""
        progress = self._owned[partition]
        progress.position = offset
        progress.paused_until = time.monotonic() + seconds
        self.group.set_paused(partition, True)
        self.group.seek(partition, offset)

    def _follow_positions(self) -> None:
        """Move each position on to the client's own.

        An input that is written in transactions has offsets that mark their ends. Those are never handed out.
        """
        for partition, progress in self._owned.items():
            progress.position = max(progress.position, self.group.position(partition) or 0)

    def _marker(self, partition: Partition) -> Marker:
        """Return the marker that a commit would store for this partition now."""
        progress = self._owned[partition]
        source = self.topology.sources[self.topology.role(partition.topic)]
        # A restore may begin inside a message, and the marker never goes back before that event.
        not_done = max(progress.first, progress.held or Place(progress.position))
        rejected_until = max(progress.position, progress.rejected_until)
        return Marker(
            topic=source.name,
            topic_id=source.id,
            position=not_done.offset,
            control_topic_id=self.topology.control.id,
            control_position=self.control.position,
            event=not_done.event,
            # It matters only if a restore would read those messages again.
            rejected_until=rejected_until if rejected_until > not_done.offset else 0,
        )

    @property
    def has_moved(self) -> bool:
        """Whether any partition's marker has moved since it was last committed."""
        return any(progress.committed != self._marker(partition) for partition, progress in self._owned.items())

    @property
    def unread(self) -> float:
        """How many messages are not handed out yet, as of the last fetch. It is infinite until each end is known."""
        ends = {partition: self.group.end(partition) for partition in self._owned}
        return sum(math.inf if end is None else end - self.position(partition) for partition, end in ends.items())

    def lag(self) -> dict[tuple[str, int], int]:
        """Return how many messages of each partition no checkpoint covers yet, as of the last fetch."""
        lags: dict[tuple[str, int], int] = {}
        for partition, progress in self._owned.items():
            end = self.group.end(partition)
            if end is not None:
                covered = progress.committed.position if progress.committed else progress.position
                lags[partition] = max(0, end - covered)
        return lags

    def commit(self, outputs: Iterable[Outputs], changes: dict[Partition, Changes]) -> None:
        """Publish the outputs and store the changed records, with the markers, in one transaction.

        They must hold the effect of every message that was handed out and is not held. The group must be stable.
        """
        self._check_topics()
        self._follow_positions()
        markers = self._markers_to_commit(changes)
        state = [
            self._state_messages(partition, changes.get(partition, {}), marker) for partition, marker in markers.items()
        ]
        positions = {partition: marker.group_offset for partition, marker in markers.items()}
        started = time.monotonic()
        try:
            self._transactions.commit(chain(outputs, state), positions, self.group.member)
        except Unavailable as problem:
            if throttling.writes_end > started:
                raise Throttled(f"a quota held up a checkpoint ({problem})") from None
            raise
        for partition, marker in markers.items():
            self._owned[partition].committed = marker
        self.has_new_partitions = False

    def _markers_to_commit(self, changes: dict[Partition, Changes]) -> dict[Partition, Marker]:
        """Return the markers of the partitions that have moved or have changed records, or else those of all."""
        markers = {partition: self._marker(partition) for partition in self._owned}
        changed = {
            partition: marker
            for partition, marker in markers.items()
            if changes.get(partition) or marker != self._owned[partition].committed
        }
        # The router can send references while no marker moves. The broker fences only a transaction with an offset.
        return changed or markers

    def _state_messages(self, partition: Partition, changes: Changes, marker: Marker) -> Outputs:
        """Return what a checkpoint writes to the state topic for one partition: its changes, then its marker."""
        topic, number = state_partition(self.topology, partition)
        key = marker_key(self.topology.role(partition.topic), partition.number)
        return Outputs.to_partition(topic, number, [*changes, key], [*changes.values(), pack(key, marker)])
