"""Asks the cluster about topics and offsets, and creates the topics that are missing.

Nothing is remembered: each call asks again. A topic that exists is never changed.
"""

import logging
import time
from typing import NamedTuple

from stream_blr.errors import Failure, Unavailable
from stream_blr.settings.kafka import KafkaSettings
from stream_blr.transport.kafka import client
from stream_blr.transport.kafka.client import Partition, attempt
from stream_blr.transport.kafka.topic_ids import NO_ID

log = logging.getLogger(__name__)

# What a topic's max.message.bytes is taken to be if it cannot be read. Kafka's default is just above this.
DEFAULT_SIZE_LIMIT = 2**20
# How long a broker may take to learn of a new topic.
_PATIENCE_SECONDS = 5
_TXN_OFFSET_COMMIT = 28
# InitProducerId, AddPartitionsToTxn, AddOffsetsToTxn, EndTxn and TxnOffsetCommit, by their keys in Kafka's protocol.
_TRANSACTION_REQUESTS = {22, 24, 25, 26, _TXN_OFFSET_COMMIT}


class Topic(NamedTuple):
    name: str
    id: str  # NO_ID if the broker gives none
    partition_count: int

    @property
    def partitions(self) -> list[Partition]:
        return [Partition(self.name, number) for number in range(self.partition_count)]


class Cluster:
    def __init__(self, settings: KafkaSettings) -> None:
        self.settings = settings
        self._admin = client.open_admin(settings)

    def close(self) -> None:
        client.close(self._admin)

    def describe(self, *names: str) -> dict[str, Topic]:
        """Return those of the named topics that exist, by name."""
        with attempt("look up the topics"):
            return {
                topic["name"]: Topic(topic["name"], str(topic.get("topic_id") or NO_ID), len(topic["partitions"]))
                for topic in self._admin.describe_topics(list(names))
                if not client.topic_is_absent(topic["name"], topic["error_code"])
            }

    def ensure(self, name: str, partitions: int, configs: dict[str, str] | None = None) -> Topic:
        """Return the topic. If it is missing, first create it as given, with the cluster's default replication."""
        if topic := self.describe(name).get(name):
            return topic
        with attempt(f"create the topic {name}"):
            self._create(name, partitions, configs or {})
            self._admin.wait_for_topics([name])
        # Brokers learn of a new topic one by one.
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            if topic := self.describe(name).get(name):
                return topic
            if time.monotonic() > deadline:
                raise Unavailable(f"the new topic {name} is not ready yet")
            time.sleep(0.1)

    def _create(self, name: str, partitions: int, configs: dict[str, str]) -> None:
        """Create a topic. If the broker refuses its settings, as managed ones may, try with only its cleanup.policy."""
        wanted = {name: {"num_partitions": partitions, "configs": configs}}
        (outcome,) = self._admin.create_topics(wanted, raise_errors=False)["topics"]
        if not client.refuses_settings(outcome["error_code"]):
            client.topic_is_absent(name, outcome["error_code"])  # raises for any other trouble
            return
        reason = outcome.get("error_message") or "no reason"
        essential = configs.keys() & {"cleanup.policy"}
        if essential == configs.keys():
            how = "".join(f" with {key}={value}" for key, value in configs.items())
            raise Failure(f"the broker refuses to create the topic {name} ({reason}): create it by hand{how}")
        log.info("the broker refuses the settings of %s (%s), so it gets the cluster's own", name, reason)
        self._create(name, partitions, {key: configs[key] for key in essential})

    def check_fences(self) -> None:
        """Refuse a cluster that offers no transactions, or none that keep a replaced replica from committing."""
        offered = self._admin.api_versions()
        if not _TRANSACTION_REQUESTS.issubset(offered):
            raise Failure(client.NO_TRANSACTIONS)
        # Only from version 3 does a transaction's offset commit say which generation of the group it is from.
        _, newest_version = offered[_TXN_OFFSET_COMMIT]
        if newest_version < 3:
            raise Failure("the brokers are older than Kafka 2.5, and could let a replaced replica commit: upgrade them")

    def _config(self, topic: str, name: str) -> str | None:
        """Return one setting of a topic, or None if the broker does not give it.

        The client hides the error code, so None may mean a missing permission or a broker that lags.
        """
        with attempt(f"read the configuration of {topic}"):
            found = self._admin.describe_configs(client.topic_config_query(topic), config_filter="all")
        entry = found["topic"][topic].get(name)
        return str(entry["value"]) if entry else None

    def cleanup_policy(self, name: str) -> str:
        """Return a topic's cleanup.policy. Wait a little for a broker that has yet to learn of the topic."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            if policy := self._config(name, "cleanup.policy"):
                return policy
            time.sleep(0.2)
        raise Failure(f"cannot read the configuration of {name}: the permission (ACL) DescribeConfigs is missing")

    def size_limits(self, *names: str) -> dict[str, int]:
        """Return each topic's max.message.bytes, or the default if that is withheld, as it may be from `send`."""
        return {name: int(self._config(name, "max.message.bytes") or DEFAULT_SIZE_LIMIT) for name in names}

    def start_offsets(self, partitions: list[Partition]) -> dict[Partition, int]:
        """Return the first offset that retention has left in each partition."""
        return self._offsets(partitions, at_end=False)

    def end_offsets(self, partitions: list[Partition]) -> dict[Partition, int]:
        """Return each partition's end, beyond open transactions. A reader that gets there has seen how they ended."""
        return self._offsets(partitions, at_end=True)

    def readable_ends(self, partitions: list[Partition]) -> dict[Partition, int]:
        """Return how far a reader can get in each partition now, which is up to its first open transaction."""
        return self._offsets(partitions, at_end=True, is_committed=True)

    def _offsets(self, partitions: list[Partition], at_end: bool, is_committed: bool = False) -> dict[Partition, int]:
        with attempt(f"look up the offsets of {partitions[0].topic}"):
            query = client.offset_query(partitions, at_end)
            isolation = client.isolation(is_committed)
            found = self._admin.list_partition_offsets(query, isolation_level=isolation, timeout_ms=10_000)
        return {partition: found[partition].offset for partition in partitions}

    def group_offset(self, partition: Partition) -> int | None:
        """Return the offset that the group has committed for a partition, or None if it has none."""
        group, deadline = self.settings.group_id, time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                with attempt("look up the group's offsets"):
                    found = self._admin.list_group_offsets({group: [partition.native]})[group].get(partition)
                return int(found.offset) if found and found.offset >= 0 else None
            except Unavailable:  # A new cluster makes its topic of offsets only when it is first asked.
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.1)
