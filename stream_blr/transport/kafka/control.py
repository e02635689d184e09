"""The control topic: facts about the deployment, and commands, which every replica reads.

It has one partition, so all replicas see the same order. It is compacted, and holds stored records under these keys:

    state-topic                     the state topic's id and size, which show if it has been recreated
    earlier-input                   the topic that imported calibrations were learned from
    routing:<uuid>                  a proposal to route the input, or not to. The first one stands
    summary:<partition>:<channel>   what one partition's sensors contribute to the fleet prior
    stations:<partition>:<channel>  the recent residuals of one partition's stations, for the network
    reset:<sensor>                  a command, like `import` and `retract`: see `CommandRecord.key`

Other keys are passed over, since a later release may have written them. Nothing here is written in a transaction,
because an open one would hold up every reader of commands.
"""

import re
import uuid
from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

from msgspec import Struct

from stream_blr.records import DamagedRecord, EarlierInput, pack, unpack
from stream_blr.transport.kafka.client import Partition
from stream_blr.transport.kafka.cluster import Cluster, Topic
from stream_blr.transport.kafka.log_reader import LogReader
from stream_blr.transport.kafka.publish import Outgoing, Publisher

_STATE_TOPIC_KEY = b"state-topic"
_EARLIER_INPUT_KEY = b"earlier-input"
_COMMAND_KINDS = ("reset", "import", "retract")
_PUBLISHED_AT_ONCE = 200


class _Routing(Struct):
    routed: bool


class _StateTopic(Struct):
    id: str
    partition_count: int | None = None


class _Summary(Struct):
    content: bytes


class CommandRecord(Struct):
    """A command as it is stored: a reset, unless it carries a calibration to import or a span of time to retract."""

    calibration: bytes | None = None
    replace: bool = False  # whether an import takes the place of a calibration that exists
    retract: tuple[float, float] | None = None
    channel: str | None = None

    @property
    def kind(self) -> str:
        if self.calibration:
            return "import"
        if self.retract:
            return "retract"
        return "reset"

    def key(self, sensor: str) -> bytes:
        """Return the key to store this command under, which is `<kind>[@<channel>][@<uuid>]:<sensor>`.

        Only a retraction has the uuid. So compaction keeps a sensor's last reset, its last import and every retraction.
        """
        parts = [self.kind]
        if self.channel:
            parts.append(self.channel)
        if self.retract:
            parts.append(uuid.uuid4().hex)
        return f"{'@'.join(parts)}:{sensor}".encode()


class LoggedCommand(NamedTuple):
    """A command that was read from the control topic."""

    offset: int
    sensor: str
    command_record: CommandRecord


class ControlLog:
    """What the control topic said at the last `refresh`, and the ways to add to it."""

    def __init__(self, cluster: Cluster, topic: Topic) -> None:
        self.topic = topic
        self.routed: bool | None = None  # whether the input is routed, and None until that is decided
        self.state_topic: _StateTopic | None = None
        self.earlier_input: EarlierInput | None = None
        # The fleet prior's summaries, by channel and partition. Whoever uses them empties this.
        self.summaries: dict[tuple[str | None, int], bytes] = {}
        self.stations: dict[tuple[str | None, int], bytes] = {}  # the same for the network
        self._publisher: Publisher | None = None  # opened by the first write
        self._commands: dict[bytes, LoggedCommand] = {}
        self.damage: list[DamagedRecord] = []
        self._cluster = cluster
        self._partition = Partition(topic.name, 0)
        self._reader = LogReader(cluster)

    def close(self) -> None:
        self._reader.close()
        if self._publisher:
            self._publisher.close()

    @property
    def position(self) -> int:
        """The offset up to which the topic has been read."""
        return self._reader.positions.get(self._partition, 0)

    def commands_from(self, offset: int) -> list[LoggedCommand]:
        """Return the commands at or after this offset, in their order."""
        return sorted(command for command in self._commands.values() if command.offset >= offset)

    def refresh(self) -> None:
        """Read on to the topic's end. A damaged record is noted in `damage`, and passed over."""
        was_read_before = self._partition in self._reader.positions
        if was_read_before and not self._reader.has_grown(self._partition):
            return
        for entry in self._reader.read(self._partition, self.position):
            try:
                self._take(entry.offset, entry.key or b"", entry.value)
            except DamagedRecord as damage:
                self.damage.append(damage)

    def check_undamaged(self, accepted: Collection[str]) -> None:
        """Stop at a damaged record, unless `recovery.accept` lets it pass."""
        if self.damage and "damaged_state" not in accepted:
            raise self.damage[0]

    def _take(self, offset: int, key: bytes, value: bytes | None) -> None:
        """Take in one message of the topic, according to its key."""
        kind, _, subject = key.decode(errors="replace").partition(":")
        if value is None:
            self._commands.pop(key, None)
        elif key == _STATE_TOPIC_KEY:
            self.state_topic = unpack(key, value, _StateTopic)
        elif key == _EARLIER_INPUT_KEY:
            self.earlier_input = unpack(key, value, EarlierInput)
        elif kind == "routing":
            if self.routed is None:
                self.routed = unpack(key, value, _Routing).routed
        elif kind in ("summary", "stations"):
            if found := re.fullmatch(r"(\d+):(.*)", subject):
                number, channel = found.groups()
                content = unpack(key, value, _Summary).content
                shared = self.summaries if kind == "summary" else self.stations
                shared[channel or None, int(number)] = content
        elif kind.partition("@")[0] in _COMMAND_KINDS:
            self._commands[key] = LoggedCommand(offset, subject, unpack(key, value, CommandRecord))

    def decide_routing(self, routed: bool) -> None:
        """Propose whether the input is routed. Afterwards `self.routed` has the decision, which may be the opposite.

        Replicas may propose at once, and the first in the log wins. Each has its own key, so compaction keeps it.
        """
        self._append([(f"routing:{uuid.uuid4()}".encode(), _Routing(routed))])

    def remember_state_topic(self, topic: Topic) -> None:
        """Store which state topic the deployment uses, so that a later start notices if it has changed."""
        self._append([(_STATE_TOPIC_KEY, _StateTopic(topic.id, topic.partition_count))])

    def remember_earlier_input(self, earlier: EarlierInput) -> None:
        """Store which topic the imported calibrations were learned from."""
        self._append([(_EARLIER_INPUT_KEY, earlier)])

    def issue(self, command_records: Iterable[tuple[str, CommandRecord]]) -> None:
        """Write commands, each with its sensor, for the replicas to carry out."""
        self._append((command_record.key(sensor), command_record) for sensor, command_record in command_records)

    def share(self, summaries: dict[tuple[str | None, int], bytes], kind: Literal["summary", "stations"]) -> None:
        """Write the fleet prior's summaries or the stations, by channel and partition, for the other replicas."""
        self._append(
            (f"{kind}:{number}:{channel or ''}".encode(), _Summary(content))
            for (channel, number), content in summaries.items()
        )

    def _append(self, entries: Iterable[tuple[bytes, Struct]]) -> None:
        """Write records under their keys, and then read the topic to its end."""
        messages: list[Outgoing] = [(self.topic.name, 0, key, pack(key, content)) for key, content in entries]
        if self._publisher is None:
            self._publisher = Publisher(self._cluster, self.topic.name)
        for start in range(0, len(messages), _PUBLISHED_AT_ONCE):
            self._publisher.publish(messages[start : start + _PUBLISHED_AT_ONCE])
        self.refresh()
