"""Restores the stored state as a start would, so that `check` refuses what a start would refuse.

It calls the code that a start calls, and writes nothing. A topic that a start would create gets a stand-in.
"""

from contextlib import ExitStack, closing
from pathlib import Path

from stream_blr.daemon.control_commands import ControlCommands
from stream_blr.engine.engine import Engine
from stream_blr.records import take_markers
from stream_blr.settings.schema import Settings
from stream_blr.transport.kafka import topology
from stream_blr.transport.kafka.cluster import Cluster, Topic
from stream_blr.transport.kafka.control import ControlLog
from stream_blr.transport.kafka.log_reader import LogReader, keep_latest
from stream_blr.transport.kafka.markers import applied_commands, marker_key, resume_point
from stream_blr.transport.kafka.publish import check_transactions
from stream_blr.transport.kafka.restorer import state_partition
from stream_blr.transport.kafka.topology import TO_BE_CREATED, Role, Topology
from stream_blr.transport.local.store import open_store


def rehearse_file(path: Path, settings: Settings) -> str:
    """Restore a state file, and say what it holds."""
    if not path.exists():
        return f"the state file {path} will be created"
    with open_store(path) as store:
        records = store.read()
    take_markers(records)
    return f"{path} fits the settings, and holds {Engine(settings, records).sensor_count:,} sensor(s)"


def rehearse_kafka(
    cluster: Cluster, sources: dict[Role, Topic], existing: dict[str, Topic], settings: Settings
) -> tuple[bool | None, int]:
    """Restore every partition. `existing` has the daemon's own topics that exist, by name.

    Return whether the input is routed, which is None if that is not decided yet, and the number of sensors.
    """
    check_transactions(settings.kafka)
    with ExitStack() as stack:
        control = None
        if control_topic := existing.get(settings.kafka.own_topic("control")):
            topology.check_compacted(cluster, control_topic)
            control = stack.enter_context(closing(ControlLog(cluster, control_topic)))
            control.refresh()
            control.check_undamaged(settings.recovery.accept)
        is_routed = topology.routing(control, sources, settings)
        topics = _topics_of_a_start(cluster, sources, existing, bool(is_routed), settings)
        if control:
            # This fails if the state topic has been lost. Its answer matters only to a real start.
            topology.is_the_known_state_topic(control, topics.state, settings)
        return is_routed, _restore_partitions(cluster, topics, control, settings)


def _topics_of_a_start(
    cluster: Cluster, sources: dict[Role, Topic], existing: dict[str, Topic], is_routed: bool, settings: Settings
) -> Topology:
    """Check the topics that exist, and put stand-ins where a start would create one."""

    def topic(name: str, partitions: int = 1) -> Topic:
        return existing.get(name, Topic(name, TO_BE_CREATED, partitions))

    kafka = settings.kafka
    state = topic(kafka.own_topic("state"), sources["input"].partition_count)
    if state.name in existing:
        topology.check_compacted(cluster, state)
    if is_routed:
        sources = sources | {"routed": topic(kafka.own_topic("routed"), state.partition_count)}
        if sources["routed"].name in existing:
            topology.check_not_compacted(cluster, sources["routed"])
    topology.check_state_partitions(state, sources.get("routed", sources["input"]))
    return Topology(sources, state, topic(kafka.own_topic("control")))


def _restore_partitions(cluster: Cluster, topics: Topology, control: ControlLog | None, settings: Settings) -> int:
    """Find where each partition would resume, and restore those that learn. Return how many sensors they hold."""
    commands = ControlCommands(settings, is_logged=False)
    commands.note(control.commands_from(0) if control else [])
    consumed = [partition for role in topics.sources for partition in topics.partitions(role)]
    sensor_count = 0
    with closing(LogReader(cluster)) as reader:
        for state in topics.state.partitions:
            records = {} if topics.state.id == TO_BE_CREATED else keep_latest({}, reader.read(state))
            markers = take_markers(records)
            for partition in consumed:
                if state_partition(topics, partition) != state:
                    continue
                stored_marker = markers.get(marker_key(topics.role(partition.topic), partition.number))
                marker, *_ = resume_point(partition, stored_marker, cluster, topics, settings)
                if topics.learns_from(partition.topic):
                    applied = applied_commands(marker, topics.control.id)
                    engine = commands.restore(records, control, applied) if control else Engine(settings, records)
                    sensor_count += engine.sensor_count
    return sensor_count
