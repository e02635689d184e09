"""The topics of a deployment: which there are, and how a session waits for them, creates them and checks them.

- The input and reference topics are the user's. They are waited for, and never created.
- The state, control and routed topics are our own, and so is a topic for each row of `outputs/table.py` that is on.
  They are created when missing, and never altered.
- Partition N of the state topic holds what was learned from partition N of the topic that is learned from. So anything
  that could part a sensor from its calibration, or let retention delete one, stops the start.
"""

import logging
from dataclasses import dataclass, field
from typing import Literal

from stream_blr.errors import Failure, Unavailable, UsageError
from stream_blr.outputs.table import enabled_outputs
from stream_blr.settings.schema import Settings
from stream_blr.transport.kafka.client import Partition
from stream_blr.transport.kafka.cluster import Cluster, Topic
from stream_blr.transport.kafka.control import ControlLog
from stream_blr.transport.kafka.topic_ids import is_known, was_recreated

log = logging.getLogger(__name__)

# What a topic that is read is for. The routed topic holds the input again, keyed by sensor.
Role = Literal["input", "reference", "routed"]

# The active segment is never compacted, so small ones keep a restore short.
_COMPACTED = {
    "cleanup.policy": "compact",
    "segment.bytes": str(32 * 2**20),
    "segment.ms": "600000",
    "min.cleanable.dirty.ratio": "0.3",
}
_NOT_COMPACTED = {"cleanup.policy": "delete"}
_KEPT_FOR_GOOD = _NOT_COMPACTED | {"retention.ms": "-1"}
MOVE_TO_A_NEW_GROUP = "run `stream-blr export`, then `stream-blr import` with a new kafka.group_id"


# The id of a topic that a start would create. It is unlike any that was stored.
TO_BE_CREATED = "to be created"


class Rearranged(Exception):
    """The topics have changed in a harmless way, such as by one more to read, which takes a new session."""


@dataclass(frozen=True)
class Topology:
    """The topics as one session found them. A change to those that it reads ends the session."""

    sources: dict[Role, Topic]
    state: Topic
    control: Topic
    outputs: dict[str, Topic] = field(default_factory=dict)  # by the name of their output
    size_limits: dict[str, int] = field(default_factory=dict)  # the largest message that each written topic takes
    awaited: str | None = None  # a reference topic that does not exist yet

    def partitions(self, role: Role) -> list[Partition]:
        """Return the partitions of the topic in this role, or none if there is no such topic."""
        return self.sources[role].partitions if role in self.sources else []

    @property
    def is_routed(self) -> bool:
        return "routed" in self.sources

    def role(self, topic: str) -> Role:
        """Say what a topic that is read is for."""
        return next(role for role, source in self.sources.items() if source.name == topic)

    def learns_from(self, topic: str) -> bool:
        """Say whether a topic's events go to an engine. Those of the other topics go to the router."""
        return self.role(topic) == ("routed" if self.is_routed else "input")

    def check_unchanged(self, cluster: Cluster) -> None:
        """Raise Unavailable or Rearranged if the topics are no longer as the session found them.

        Fetches and sends go by name, so they would carry on unawares over a recreated or widened topic.
        """
        checked = (*self.sources.values(), self.state, self.control)
        names = [topic.name for topic in checked]
        if self.awaited:
            names.append(self.awaited)
        found = cluster.describe(*names)
        if self.awaited in found:
            raise Rearranged(f"the reference topic {self.awaited} now exists")
        for topic in checked:
            now = found.get(topic.name)
            if now is None or now.partition_count != topic.partition_count or was_recreated(topic.id, now.id):
                raise Unavailable(f"the topic {topic.name} was deleted, recreated or given more partitions")
            if is_known(now.id) and not is_known(topic.id):
                raise Rearranged(f"the brokers have given the topic {topic.name} an id")


def topics_to_create(settings: Settings) -> list[str]:
    """Name the topics that every start creates if they are missing. The routed topic depends on the input too."""
    outputs = [output.topic(settings) for output in enabled_outputs(settings)]
    return [*outputs, settings.kafka.own_topic("state"), settings.kafka.own_topic("control")]


def check_compacted(cluster: Cluster, topic: Topic) -> None:
    """Stop unless the topic keeps the last message of each key for good."""
    if (policy := cluster.cleanup_policy(topic.name)) != "compact":
        raise Failure(
            f"the topic {topic.name} has cleanup.policy={policy}, so retention would delete calibrations: "
            "set its cleanup.policy to compact"
        )


def check_not_compacted(cluster: Cluster, topic: Topic) -> None:
    """Stop if the topic would drop a message for a later one with the same key."""
    if "compact" in cluster.cleanup_policy(topic.name):
        raise Failure(f"the topic {topic.name} is compacted, which would lose events: set cleanup.policy=delete")


def check_state_partitions(state: Topic, learned_from: Topic) -> None:
    """Stop unless the state topic has a partition for each that is learned from."""
    if state.partition_count != learned_from.partition_count:
        raise Failure(
            f"the topic {learned_from.name} has {learned_from.partition_count} partitions and {state.name} has "
            f"{state.partition_count}, so sensors would be parted from their calibrations. If nothing is learned "
            f"yet, delete {state.name}; otherwise {MOVE_TO_A_NEW_GROUP}."
        )


def ensure_control_topic(cluster: Cluster) -> Topic:
    """Return the control topic, which is created if it is missing."""
    topic = cluster.ensure(cluster.settings.own_topic("control"), 1, _COMPACTED)
    check_compacted(cluster, topic)
    return topic


def check_reference_topic_is_named(settings: Settings) -> None:
    """Refuse a reference section without a topic, which serves only for files."""
    if settings.reference and not settings.reference.topic:
        raise UsageError("the settings have a reference section, so `run` needs reference.topic")


def find_sources(cluster: Cluster, settings: Settings) -> dict[Role, Topic]:
    """Return the input topic, and the reference topic if it exists. Raise Unavailable without the input topic."""
    cluster.check_fences()
    names: dict[Role, str] = {"input": settings.kafka.input_topic}
    if settings.reference and settings.reference.topic:
        names["reference"] = settings.reference.topic
    found = cluster.describe(*names.values())
    if names["input"] not in found:
        raise Unavailable(f"the input topic {names['input']} does not exist")
    return {role: found[name] for role, name in names.items() if name in found}


def awaited_topic(sources: dict[Role, Topic], settings: Settings) -> str | None:
    """Name the reference topic if the settings have one and the cluster does not."""
    if settings.reference and "reference" not in sources:
        return settings.reference.topic
    return None


def prepare(cluster: Cluster, control: ControlLog, sources: dict[Role, Topic], settings: Settings) -> Topology:
    """Create the topics that are missing, check them all, and note in the control topic what must not change."""
    kafka, input_partitions = settings.kafka, sources["input"].partition_count
    state = cluster.ensure(kafka.own_topic("state"), input_partitions, _COMPACTED)
    check_compacted(cluster, state)

    if control.routed is None:
        proposal = routing(control, sources, settings)
        if proposal is not None:
            control.decide_routing(proposal)
    # This asks again, since another replica's decision may have come first.
    if routing(control, sources, settings):
        routed = cluster.ensure(kafka.own_topic("routed"), state.partition_count, _NOT_COMPACTED)
        check_not_compacted(cluster, routed)
        sources = sources | {"routed": routed}
    check_state_partitions(state, sources.get("routed", sources["input"]))
    if not is_the_known_state_topic(control, state, settings):
        control.remember_state_topic(state)

    outputs = _ensure_output_topics(cluster, input_partitions, settings)
    awaited = awaited_topic(sources, settings)
    if awaited:
        log.info("the reference topic %s does not exist yet; readings are predicted, and wait for it", awaited)
    written = [state, *outputs.values()]
    if "routed" in sources:
        written.append(sources["routed"])
    size_limits = cluster.size_limits(*(topic.name for topic in written))
    return Topology(sources, state, control.topic, outputs, size_limits, awaited)


def _ensure_output_topics(cluster: Cluster, input_partitions: int, settings: Settings) -> dict[str, Topic]:
    """Return the topic of each output that is on. A compacted one may be what the user wants, so it only warns."""
    topics = {}
    for output in enabled_outputs(settings):
        config = _KEPT_FOR_GOOD if output.is_kept_for_good else _NOT_COMPACTED
        topics[output.name] = cluster.ensure(output.topic(settings), output.partitions or input_partitions, config)
    for topic in topics.values():
        if "compact" in cluster.cleanup_policy(topic.name):
            log.warning("the topic %s is compacted, so it will keep only each sensor's last record", topic.name)
    return topics


def is_the_known_state_topic(control: ControlLog, state: Topic, settings: Settings) -> bool:
    """Say whether the control topic already describes this state topic. Stop if it describes another one."""
    known = control.state_topic
    if known is None or was_recreated(known.id, state.id):
        if known and "lost_state" not in settings.recovery.accept:
            raise Failure(
                f"the state topic {state.name} was recreated, so the calibrations are lost. Set recovery.accept to "
                "lost_state to go on without them, or use a new kafka.group_id to learn from the start."
            )
        return False
    if known.partition_count not in (None, state.partition_count):
        raise Failure(
            f"the state topic {state.name} went from {known.partition_count} to {state.partition_count} partitions, "
            f"so sensors would be parted from their calibrations: {MOVE_TO_A_NEW_GROUP}."
        )
    # Brokers that are upgraded give the topic an id. Once that is stored, a recreation shows.
    return is_known(known.id) or not is_known(state.id)


def routing(control: ControlLog | None, sources: dict[Role, Topic], settings: Settings) -> bool | None:
    """Say whether the input is routed, or return None if its first event must decide that.

    The decision is stored, and stands for the life of the group. Settings that ask for the opposite raise Failure.
    """
    stored = control.routed if control else None
    earlier = control.earlier_input if control else None
    has_reference_topic = settings.reference and settings.reference.topic
    wanted = True if has_reference_topic else settings.input.repartition
    topic = sources["input"]
    if stored is None and earlier and earlier.has_moved_keys(topic.name, topic.partition_count):
        if wanted is not False:
            return True
        log.warning(
            "the keys of %s have moved between partitions, and input.repartition is false: "
            "a sensor whose events are read from two of them gets two models",
            topic.name,
        )
    if wanted == "auto":
        if stored is None and topic.partition_count == 1:
            return False  # One partition keeps every sensor's events in order, whatever their keys.
        if stored is None and settings.input.long:
            return True  # One message cannot show that a sensor's other tags have the same key.
        return stored
    if stored not in (None, wanted):
        raise Failure(
            f"this group {'uses' if stored else 'does not use'} the router, and input.repartition or "
            f"reference.topic now asks for the opposite. Change it back, or {MOVE_TO_A_NEW_GROUP}."
        )
    return wanted
