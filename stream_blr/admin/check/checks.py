"""The checks of the settings, of files and of Kafka.

Each yields its lines as it goes, so that the user sees how far it came if it fails. The lines hold names from events,
which the caller must make printable.
"""

from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from stream_blr.admin.check.rehearsal import rehearse_file, rehearse_kafka
from stream_blr.admin.check.sampling import Sample, sample_file, sample_topic
from stream_blr.admin.check.understanding import explain_sample
from stream_blr.daemon.wire import Wire
from stream_blr.engine.models import check_model_settings
from stream_blr.errors import Failure
from stream_blr.events.ambiguities.ambiguity import refuse
from stream_blr.events.rejections import brief
from stream_blr.settings.fields import ReferenceSettings
from stream_blr.settings.schema import Settings
from stream_blr.transport.kafka import topology
from stream_blr.transport.kafka.cluster import DEFAULT_SIZE_LIMIT, Cluster, Topic
from stream_blr.transport.kafka.log_reader import LogReader

_ROUTING_IN_WORDS = {
    True: "the input goes through the router, which sorts it by sensor",
    False: "the input is learned as it is partitioned, without the router",
    None: "the input will go through the router unless its first events are keyed by sensor",
}


class FileToCheck(NamedTuple):
    path: str
    reference: ReferenceSettings | None  # None for a file of readings


def check_settings(settings: Settings, state_file: Path | None) -> Iterator[str]:
    """Check that a model can be built from the settings, and that they fit the state file if there is one."""
    check_model_settings(settings)
    yield f"the settings are valid; the model is {settings.model.kind}"
    if state_file:
        yield rehearse_file(state_file, settings)


def check_files(files: list[FileToCheck], settings: Settings) -> Iterator[str]:
    """Show how the first events of each file are understood. The readings come before the references."""
    samples = _Samples(settings)
    for path, reference in files:
        sample, notes = sample_file(path, settings, reference)
        yield from (f"{sample.source}: {note}" for note in notes)
        yield from samples.explain(sample)
    yield from samples.conclude()


def check_kafka(settings: Settings) -> Iterator[str]:
    """Check the topics and the stored state, and show how the latest events are understood."""
    topology.check_reference_topic_is_named(settings)
    wire = Wire(settings, refuse)
    samples = _Samples(settings)
    with closing(Cluster(settings.kafka)) as cluster, closing(LogReader(cluster)) as reader:
        yield f"connected to {', '.join(settings.kafka.bootstrap_servers)}"
        sources = topology.find_sources(cluster, settings)
        if awaited := topology.awaited_topic(sources, settings):
            raise Failure(f"the reference topic {awaited} does not exist")
        existing = yield from _check_topics(cluster, list(sources.values()), settings)

        is_routed, sensor_count = rehearse_kafka(cluster, sources, existing, settings)
        yield f"the stored state fits the settings, and holds {sensor_count:,} sensor(s)"
        yield _ROUTING_IN_WORDS[is_routed]

        for role, topic in sources.items():
            # Unless the input is routed, only a key keeps a sensor's events on one partition.
            needs_key = is_routed is False and topic.partition_count > 1
            yield from samples.explain(sample_topic(cluster, reader, wire, topic, role, needs_key, settings))
    yield from samples.conclude()


def _check_topics(cluster: Cluster, sources: list[Topic], settings: Settings) -> Generator[str, None, dict[str, Topic]]:
    """Say which topics exist and which will be created. Return the daemon's own that exist, by name."""
    needed = topology.topics_to_create(settings)
    existing = cluster.describe(*needed, settings.kafka.own_topic("routed"))
    for topic in (*sources, *existing.values()):
        yield f"the topic {topic.name} has {topic.partition_count} partition(s)"
    for name in needed:
        if name not in existing:
            yield f"the topic {name} will be created"
    for name, limit in cluster.size_limits(*existing).items():
        if limit < DEFAULT_SIZE_LIMIT:
            yield f"the topic {name} has max.message.bytes={limit}: a larger record would stop the daemon"
    return existing


class _Samples:
    """Explains the sample of the readings and then any of the references, and judges them together."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._sensors: list[tuple[str, ...]] = []  # of each sample
        self._unusable_sources: list[str] = []

    def explain(self, sample: Sample) -> list[str]:
        """Return the lines that say how a sample is understood."""
        lines, is_usable = explain_sample(sample, self._settings)
        self._sensors.append(tuple(dict.fromkeys(sample.decoded.rows.sensor)))
        if not is_usable:
            self._unusable_sources.append(sample.source)
        return lines

    def conclude(self) -> Iterator[str]:
        """Warn if the readings and the references share no sensor, and fail if a sample was of no use."""
        if len(self._sensors) == 2:
            of_readings, of_references = self._sensors
            if of_readings and set(of_readings).isdisjoint(of_references):
                readings, references = (brief(sensors) or "no sensor" for sensors in self._sensors)
                yield (
                    f"warning: the readings are from {readings} and the references for {references}: "
                    "see reference.sites"
                )
        if self._unusable_sources:
            raise Failure(f"none of the events sampled from {' and '.join(self._unusable_sources)} can be used")
