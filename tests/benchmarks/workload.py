"""The events that the pipeline benchmarks use, and how a process's cost is taken."""

import os
import subprocess
import sys
import time
import uuid
from contextlib import closing
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec
import numpy as np
from confluent_kafka import Consumer, Producer, TopicPartition

from tests.support.deployment import Deployment
from tests.support.product import clean_environment

PARTITIONS = 4
# Peers run on one thread too, or idle BLAS threads would be counted against them.
ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "PYTHONWARNINGS": "ignore"}


class Cost(NamedTuple):
    cpu_seconds: float
    peak_bytes: int


def events(count, sensors):
    """Keys and values. The sensors take turns, a minute apart, with three features and a y."""
    draw = np.random.default_rng(0)
    for first in range(0, count, 10_000):
        x = draw.uniform([0, 20, -5], [60, 90, 35], (min(10_000, count - first), 3)).round(2)
        y = (2 + x @ [0.8, -0.05, 0.1] + draw.normal(0, 0.5, len(x))).round(2)
        for number, ((raw, rh, temp), value) in enumerate(zip(x.tolist(), y.tolist(), strict=True), first):
            sensor, moment = f"s{number % sensors}", datetime.fromtimestamp(1_772_000_000 + number // sensors * 60, UTC)
            event = {"sensor": sensor, "time": moment, "x": {"raw": raw, "rh": rh, "temp": temp}, "y": value}
            yield sensor.encode(), msgspec.json.encode(event)


def launch(command):
    return subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=clean_environment(ENVIRONMENT)
    )


def peer(name, *arguments):
    return [sys.executable, "-m", "tests.benchmarks.peers", name, *map(str, arguments)]


def cost_at_exit(process):
    """User and system time of all its threads."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode in (0, -15), f"{process.args} ended with status {process.returncode}"
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))


class Bench:
    """A broker, and input topics that every contender reads in full."""

    def __init__(self, address, folder):
        self.address, self.folder = address, folder
        self._topics = {}

    def deployment(self, source=None):
        """With the default timeouts. Its output topic exists, so that peers can use it too."""
        deployment = Deployment(self.address, self.folder, 0 if source else PARTITIONS)
        timeouts = {"session_timeout_seconds": 15, "transaction_timeout_seconds": 10}
        deployment.configure(kafka={"input_topic": source or deployment.input, **timeouts})
        deployment.create_topic(deployment.output, PARTITIONS)
        return deployment

    def topic(self, count, sensors=1000):
        if (count, sensors) not in self._topics:
            name = self._topics[count, sensors] = self.deployment().input
            producer = Producer({"bootstrap.servers": self.address, "linger.ms": 50})
            for number, (key, value) in enumerate(events(count, sensors)):
                producer.produce(name, value, key)
                if number % 50_000 == 0:
                    producer.flush()
            assert producer.flush(60) == 0
        return self._topics[count, sensors]

    def reader(self, topic):
        options = {"group.id": uuid.uuid4().hex, "isolation.level": "read_committed", "enable.auto.commit": False}
        consumer = Consumer({"bootstrap.servers": self.address, **options})
        consumer.assign([TopicPartition(topic, number, 0) for number in range(PARTITIONS)])
        return closing(consumer)

    def wait_for_output(self, topic, count, process):
        deadline = time.monotonic() + 900
        with self.reader(topic) as reader:
            while count > 0:
                assert process.poll() is None and time.monotonic() < deadline, f"{process.args} did not finish"
                count -= len(reader.consume(10_000, 0.1))

    def run(self, name, count, sensors=1000):
        """The cost of one contender from its start until a read_committed reader has every output."""
        source = self.topic(count, sensors)
        deployment = self.deployment(source)
        if name == "stream-blr":
            daemon = deployment.start()
            process = daemon.process
        else:
            process = launch(peer(name, self.address, source, deployment.output))
        try:
            self.wait_for_output(deployment.output, count, process)
            state_bytes = daemon.metric("state_written_bytes_total") if name == "stream-blr" else 0
        finally:
            process.terminate()
        return Run(cost_at_exit(process), state_bytes, deployment)


class Run(NamedTuple):
    cost: Cost
    state_bytes: float
    deployment: Deployment

    def discard(self):
        with self.deployment.admin() as admin:
            admin.delete_topics([name for name in admin.list_topics() if name.startswith(self.deployment.group)])
        return self
