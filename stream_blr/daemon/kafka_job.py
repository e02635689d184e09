"""The loop's job on Kafka, for one session: it takes each poll to the engines, and commits what comes of it.

- Each partition that is learned from has an engine. The messages of the other partitions go to the router.
- Each partition that is owned has a buffer, in which its results wait for the next checkpoint.
- A checkpoint commits the buffers, the engines' changes and the positions in one transaction. If it fails, all that is
  in memory is dropped and restored from the state topic, so that each event takes effect exactly once.
"""

import logging
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from itertools import chain

import numpy as np

from stream_blr.daemon.buffer import Buffer
from stream_blr.daemon.checkpoint_size import CheckpointSize
from stream_blr.daemon.control_commands import ControlCommands
from stream_blr.daemon.exchange import Exchange
from stream_blr.daemon.memory import returning_what_is_freed
from stream_blr.daemon.pacing import Pacing
from stream_blr.daemon.routing.routed import decode_routed, decode_waited
from stream_blr.daemon.routing.router import Router
from stream_blr.daemon.turn import Turn
from stream_blr.daemon.waiting import WaitingTime
from stream_blr.daemon.wire import Wire
from stream_blr.engine.engine import Engine
from stream_blr.engine.results import Results
from stream_blr.errors import Unavailable
from stream_blr.events.reading_decoder import ReadingDecoder
from stream_blr.events.readings import NO_EVENTS, Events
from stream_blr.events.tags import Waited
from stream_blr.observe.advice import Advice
from stream_blr.observe.status import Status
from stream_blr.records import Changes
from stream_blr.settings.schema import Settings
from stream_blr.transport.kafka.client import Partition
from stream_blr.transport.kafka.columns import Messages
from stream_blr.transport.kafka.quotas import throttling
from stream_blr.transport.kafka.session import Restored, Session, Throttled

log = logging.getLogger(__name__)

# A partition that waits for the schema registry is tried again after this long, plus a multiple of the time that the
# failed try took. So a registry that hangs cannot take up most of the loop's time.
_SHORTEST_PAUSE_SECONDS, _PAUSE_PER_SECOND_LOST = 1.0, 4
_LEAST_FILL = 1e-9  # stands in for zero in a division


class KafkaJob:
    def __init__(
        self,
        settings: Settings,
        session: Session,
        status: Status,
        advice: Advice,
        checkpoint_size: CheckpointSize,
        wire: Wire,
        resources: ExitStack,
    ) -> None:
        self._settings = settings
        self._session = session
        self._status = status
        self._advice = advice
        self._checkpoint_size = checkpoint_size
        self._decoder, self._wire = ReadingDecoder(settings), wire
        self._paused: dict[Partition, str] = {}  # with the cause of each
        self._engines: dict[Partition, Engine] = {}
        self._router = resources.enter_context(closing(Router(settings, session, advice, wire)))
        self._buffers: defaultdict[Partition, Buffer] = defaultdict(lambda: Buffer(session.topology, advice, wire))
        self._commands = ControlCommands(settings)
        self._exchange = Exchange(settings, session.control, session.topology.state.partition_count)
        status.boards = self._exchange.boards
        self._commands_seen = 0  # the position in the control topic up to which commands are applied
        self._pacing = Pacing()
        self._waiting_time = WaitingTime(settings, session.cluster)
        self._earlier_rebalances = status.rebalances

    def step(self, timeout: float) -> bool:
        """Poll once, and process what has come. Return True, since a topic has no end."""
        # 1. Poll, for no more than the next checkpoint has room for.
        is_throttled = throttling.seconds_until_writable() > 0
        if self._router.is_busy and not is_throttled:
            timeout = 0
        slept, was_idle = self._pacing.sleep(timeout)
        # A count of messages is not enough of a bound: one that is routed holds dozens of events.
        self._session.group.limit_polls(self._checkpoint_size.poll_bytes(self._fill()))
        dropped, restored, fetched = self._session.poll(timeout - slept, self._pacing.poll_size, was_idle)

        # 2. Follow the group and the control topic, so that the engines are up to date before any event.
        self._give_up(dropped)
        # Sharing reads on in the control topic, and a marker counts what has been read as applied.
        # So it must come before the commands are taken.
        if not is_throttled:
            self._exchange.trade(self._engines_by_number())
        self._take_commands()
        for each in restored:
            self._start(each)
        for partition, engine in self._engines.items():
            if engine.has_unpublished_commands:
                self._add_results(partition, engine.process(NO_EVENTS))

        # 3. Learn or route the events.
        if fetched:
            self._process(fetched)
        routed = self._router.release(self._checkpoint_size.room(self._fill()))
        if routed is not None and routed.size:
            # Any of the router's buffers will do, since its partitions come and go together.
            self._buffers[self._session.topology.partitions("input")[0]].add_routed(routed)
        if self._settings.input.long:
            self._let_tags_wait()
        self._show_status()
        return True

    def _let_tags_wait(self) -> None:
        """Tell the engines how long their tags have waited. If those are routed, only the router can know."""
        topology = self._session.topology
        if topology.is_routed:
            if waited := self._router.waited():
                self._buffers[topology.partitions("input")[0]].add_waited(waited)
        elif waited := self._waiting_time.take(list(self._engines), self._session.position):
            for partition in self._engines:
                self._release_tags(partition, waited)

    def _release_tags(self, partition: Partition, waited: Waited) -> None:
        engine = self._engines[partition]
        if self._settings.input.long:  # The setting may have gone since the router wrote.
            self._add_results(partition, engine.publish(engine.release_tags(waited)))

    def _engines_by_number(self) -> dict[int, Engine]:
        return {partition.number: engine for partition, engine in self._engines.items()}

    def _give_up(self, partitions: set[Partition]) -> None:
        """Drop all that is held for these partitions. Their next owner goes on from the last checkpoint."""
        self._router.give_up(partitions)
        for partition in partitions:
            self._buffers.pop(partition, None)
            self._paused.pop(partition, None)
            if self._engines.pop(partition, None):
                self._waiting_time.start_over()
                log.info("gave up %s", partition)

    def _take_commands(self) -> None:
        """Apply the commands that have come since the last call, such as a reset, to every engine."""
        control = self._session.control
        if control.position > self._commands_seen:
            commands = control.commands_from(self._commands_seen)
            self._commands.note(commands)
            for engine in self._engines.values():
                self._commands.apply(engine, commands)
            self._commands_seen = control.position

    def _start(self, restored: Restored) -> None:
        """Begin work on a partition whose stored records have been read."""
        partition, records, applied, *_ = restored
        self._status.restores += 1
        if not self._session.topology.learns_from(partition.topic):
            self._router.start(restored)
            log.info("routing %s", partition)
            return
        with returning_what_is_freed():
            engine = self._commands.restore(records, self._session.control, applied, self._exchange.boards)
        self._engines[partition] = engine
        self._waiting_time.start_over()
        if obsolete := engine.obsolete_records:
            log.warning("discarded %d stored records of %s that no longer apply", obsolete, partition)
        self._exchange.join(partition.number, engine)
        sensors = [name for snapshot in engine.snapshots.values() for name in snapshot.calibrated_sensors()]
        self._warn_if_split(partition, sensors)
        self._pacing.start_small()
        log.info("restored %s with %d sensors", partition, engine.sensor_count)

    def _process(self, fetched: dict[Partition, Messages]) -> None:
        """Work through one poll, and pace the next by what this one came to."""
        session = self._session
        fill_before = self._fill()
        turn = Turn(session, self._wire)
        for partition, messages in fetched.items():
            started = time.monotonic()
            try:
                self._take(partition, turn.take(partition, messages))
            except Unavailable as problem:  # from the schema registry, before any message has had an effect
                seconds_lost = len(fetched) * (time.monotonic() - started)
                self._pause(partition, int(messages.offsets[0]), str(problem), seconds_lost)

        taken = sum(map(len, fetched.values()))
        if not session.restoring:
            self._pacing.plan_sleep(taken, session.unread, session.topology.is_routed)
        filled = max(self._fill() - fill_before, _LEAST_FILL) / self._checkpoint_size.share
        self._pacing.resize(taken, filled, turn.postponed)

    def _take(self, partition: Partition, messages: Messages) -> None:
        """Give a partition's messages to its engine, or to the router if it has none."""
        if not messages:
            return
        buffer = self._buffers[partition]
        if partition in self._engines:
            self._learn(partition, messages, buffer)
        else:
            buffer.add_unused(*self._router.take(partition, messages))
        self._paused.pop(partition, None)
        buffer.timestamps.append(messages.timestamps)

    def _learn(self, partition: Partition, messages: Messages, buffer: Buffer) -> None:
        """Give messages to their engine. Among routed ones, some may say that time has passed."""
        is_routed, engine = self._session.topology.is_routed, self._engines[partition]
        start = 0
        for row, waited in enumerate(map(decode_waited, messages.values) if is_routed else ()):
            if waited:
                if start < row:
                    self._add_results(partition, engine.process(self._decode(partition, messages[start:row], buffer)))
                self._release_tags(partition, waited)
                start = row + 1
        if rest := messages[start:] if start else messages:
            self._add_results(partition, engine.process(self._decode(partition, rest, buffer)))
        self._waiting_time.note_tags()

    def _add_results(self, partition: Partition, results: Results) -> None:
        self._buffers[partition].add_results(results, self._settings.kafka.group_id)
        self._warn_if_split(partition, results.new_sensors)

    def _decode(self, partition: Partition, messages: Messages, buffer: Buffer) -> Events:
        """Return the events of a partition that is learned from. Those that are of no use go to its buffer."""
        topology = self._session.topology
        if topology.is_routed:
            skips_damaged = "damaged_state" in self._settings.recovery.accept
            numbered = zip(messages.offsets.tolist(), messages.values, strict=True)
            events, skipped = decode_routed(numbered, str(partition), skips_damaged)
            buffer.add_unused([], skipped)
            return events
        # Without a key, a sensor's events could lie on any of the partitions.
        needs_key = topology.sources["input"].partition_count > 1
        decoded = self._wire.input.decode(self._decoder, partition, messages, needs_key)
        buffer.add_unused(decoded.rejections, decoded.filtered)
        return Events.of_readings(decoded.rows)

    def _pause(self, partition: Partition, offset: int, cause: str, seconds_lost: float) -> None:
        """Have a partition read again from this offset, after a pause. The other partitions go on."""
        if self._paused.get(partition) != cause:
            log.warning("%s; %s waits for it", cause, partition)
        self._paused[partition] = cause
        self._session.put_back(partition, offset, _SHORTEST_PAUSE_SECONDS + _PAUSE_PER_SECOND_LOST * seconds_lost)

    def _warn_if_split(self, partition: Partition, sensors: list[str]) -> None:
        """Warn of those of a partition's sensors that also have a calibration on another of our partitions."""
        if not sensors:
            return
        for other, engine in self._engines.items():
            if other != partition:
                shared = (name for each in engine.snapshots.values() for name in filter(each.has_calibration, sensors))
                self._advice.note_split(shared, other.number, partition.number)

    def _show_status(self) -> None:
        """Bring what the metrics and the health checks see up to date."""
        status, session = self._status, self._session
        status.beat()
        status.engines = self._engines_by_number()
        status.restoring = session.restoring
        status.rebalances = self._earlier_rebalances + session.group.rebalances
        status.not_ready = self._why_not_ready()
        if session.group.member:
            status.lag = session.lag()

    def _why_not_ready(self) -> str | None:
        if self._session.restoring:
            return "restoring"
        if not self._session.group.member:
            return "joining the group"
        return next((f"waiting: {cause}" for cause in self._paused.values()), None)

    def _uncommitted_bytes(self) -> int:
        outputs = sum(buffer.size for buffer in self._buffers.values())
        return outputs + sum(engine.changed_bytes for engine in self._engines.values())

    def _fill(self) -> float:
        """Return the share of the largest checkpoint that the uncommitted work takes up."""
        events = sum(buffer.events for buffer in self._buffers.values())
        return self._checkpoint_size.fill(events, self._uncommitted_bytes())

    @property
    def has_uncommitted(self) -> bool:
        return self._session.has_moved or self._fill() > 0

    @property
    def cannot_wait(self) -> bool:
        return self._checkpoint_size.room(self._fill()) <= 0 or self._session.has_new_partitions

    def checkpoint(self) -> None:
        """Commit the results, the state and the positions together, unless a rebalance or a quota is in the way."""
        if not self._session.group.member:
            return  # The buffers wait out the rebalance, or go with their partitions.
        if throttling.seconds_until_writable():
            return  # A transaction that began now would spend its timeout waiting.
        started = time.monotonic()
        self._pacing.next_checkpoint = started + self._settings.checkpoint.interval_seconds
        buffers = list(self._buffers.values())
        size = self._uncommitted_bytes()
        changes = {partition: engine.take_changes(may_lag=True) for partition, engine in self._engines.items()}
        try:
            self._session.commit(chain(*(buffer.outputs for buffer in buffers)), changes)
        except Unavailable as problem:
            self._status.checkpoint_failures += 1
            written = ", ".join(map(str, self._buffers)) or "the state"
            self._checkpoint_size.note_failure(size, f"{written}: {problem}")
            if not isinstance(problem, Throttled):
                raise
            log.warning("%s; restoring, and going on with smaller ones", problem)
            self._session.start_over()
            return
        seconds = time.monotonic() - started
        self._checkpoint_size.note_success(size, seconds + throttling.seconds_until_writable())
        self._buffers.clear()
        if any(changes.values()):
            self._exchange.note_checkpoint()
        self._count_checkpoint(buffers, changes, seconds)

    def _count_checkpoint(self, buffers: list[Buffer], changes: dict[Partition, Changes], seconds: float) -> None:
        """Add a committed checkpoint to the metrics. Events are counted only here, so none is counted twice."""
        status, now = self._status, time.time()
        status.last_checkpoint = now
        state_bytes = sum(len(key) + len(record or b"") for own in changes.values() for key, record in own.items())
        status.state_bytes_written += state_bytes
        status.checkpoint_seconds.observe([seconds])
        status.checkpoint_bytes.observe([state_bytes + sum(buffer.size for buffer in buffers)])
        for buffer in buffers:
            status.committed.add(buffer.tally)
            for timestamps in buffer.timestamps:
                status.latency_seconds.observe(np.maximum(0, now - timestamps / 1000))
        status.lag = self._session.lag()
