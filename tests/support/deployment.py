"""A group with topics of its own on a real broker, and `replay` as its oracle."""

import json
import uuid
from contextlib import closing

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition

from tests.support.product import (
    Daemon,
    as_bytes,
    by_sensor,
    json_lines,
    stream_blr,
    wait_for,
    write_config,
    write_events,
)


class Deployment:
    def __init__(self, address, folder, partitions=1, **sections):
        self.address, self.folder = address, folder
        self.group = f"t{uuid.uuid4().hex[:10]}"
        self.input, self.output = f"{self.group}-in", f"{self.group}-out"
        self.daemons, self.next_timestamp = [], 0
        self.settings = {
            "kafka": {
                "bootstrap_servers": address,
                "group_id": self.group,
                "input_topic": self.input,
                "output_topic": self.output,
                "session_timeout_seconds": 3,
                "transaction_timeout_seconds": 3,
            },
            "metrics": {"port": 0},
        }
        self.config = folder / f"{self.group}.yaml"
        self.configure(**sections)
        if partitions:
            self.create_topic(self.input, partitions)

    def configure(self, **sections):
        for name, values in sections.items():
            self.settings[name] = self.settings.get(name, {}) | values
        write_config(self.config, self.settings)

    def admin(self):
        return closing(KafkaAdminClient(bootstrap_servers=self.address))

    def create_topic(self, name, partitions, configs=None):
        with self.admin() as admin:
            admin.create_topics(
                {name: {"num_partitions": partitions, "configs": configs or {}}}, wait_for_metadata=True
            )

    def producer(self, **options):
        return closing(
            KafkaProducer(bootstrap_servers=self.address, **{"batch_size": 2**17, "linger_ms": 20} | options)
        )

    def produce(self, events, topic=None, keyed=True, **options):
        with self.producer(**options) as producer:
            sent = []
            for event in events:
                key = (
                    (event.get("sensor", "default") if isinstance(event, dict) else "junk").encode() if keyed else None
                )
                sent.append(producer.send(topic or self.input, as_bytes(event), key))
            for result in sent:
                result.get(60)

    def start(self, env=None, **options):
        self.daemons.append(Daemon(self.config, self.folder / f"{self.group}-{len(self.daemons)}.log", env, **options))
        return self.daemons[-1]

    def command(self, *arguments, **options):
        return stream_blr(*arguments, "--config", self.config, **options)

    def records(self, topic):
        """All that a read_committed reader can see now."""
        options = {
            "isolation_level": "read_committed",
            "fetch_max_wait_ms": 50,
            "allow_auto_create_topics": False,
        }
        with closing(KafkaConsumer(bootstrap_servers=self.address, **options)) as consumer:
            partitions = [TopicPartition(topic, number) for number in consumer.partitions_for_topic(topic)]
            if not partitions:
                return []
            consumer.assign(partitions)
            consumer.seek_to_beginning()
            ends, records = consumer.end_offsets(partitions), []
            while any(consumer.position(partition) < end for partition, end in ends.items()):
                records += (r for found in consumer.poll(100, max_records=20_000).values() for r in found)
            return records

    def wait_until_settled(self, topic):
        """A killed replica's open transaction hides what follows it from readers, until the broker aborts it."""

        def ends(isolation):
            with closing(KafkaConsumer(bootstrap_servers=self.address, isolation_level=isolation)) as consumer:
                return consumer.end_offsets([TopicPartition(topic, n) for n in consumer.partitions_for_topic(topic)])

        wait_for(lambda: ends("read_committed") == ends("read_uncommitted"), f"the open transactions on {topic} to end")

    def predictions(self):
        return [json.loads(record.value) for record in self.records(self.output)]

    def rejections(self):
        return [json.loads(record.value) for record in self.records(f"{self.group}-rejected")]

    def audit_records(self):
        return [json.loads(record.value) for record in self.records(f"{self.group}-audit")]

    def wait_for_predictions(self, count, seconds=120):
        def logs():
            return f"{count} predictions:\n" + "\n---\n".join(daemon.log[-2000:] for daemon in self.daemons)

        def enough():
            is_running = any(daemon.process.poll() is None for daemon in self.daemons)
            reached = len(self.records(self.output)) >= count
            assert reached or is_running, f"every daemon exited before {logs()}"
            return reached

        wait_for(enough, logs, seconds)

    def calibrations(self, *arguments):
        return json.loads(self.command("export", *arguments).stdout)["calibrations"]

    def replay(self, events):
        """The predictions and calibrations of an undisturbed run."""
        name = self.folder / uuid.uuid4().hex
        file, state = write_events(name.with_suffix(".jsonl"), events), name.with_suffix(".db")
        return json_lines(self.command("replay", file, "--state", state).stdout), self.calibrations("--state", state)

    def assert_equals_replay(self, events):
        """Waits for the daemons to finish, and stops them, so that a late duplicate would show too."""
        predictions, calibrations = self.replay(events)
        self.wait_for_predictions(len(predictions))
        self.stop()
        self.wait_until_settled(self.output)
        assert by_sensor(self.predictions()) == by_sensor(predictions)
        assert self.calibrations() == calibrations

    def stop(self):
        for daemon in self.daemons:
            if daemon.process.poll() is None:
                daemon.wait_for_log("metrics and health")  # by then it handles signals
                daemon.stop()

    def close(self):
        for daemon in self.daemons:
            daemon.kill()
