"""The events that the pipeline benchmarks use, and how a process's cost is taken."""

import csv
import os
import re
import subprocess
import sys
import time
import uuid
from collections.abc import Callable
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import product
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow.csv
import pyarrow.parquet
from confluent_kafka import Consumer, Producer, TopicPartition

from tests.support import earlier_release
from tests.support.deployment import Deployment
from tests.support.product import COMMAND, clean_environment

PARTITIONS, START = 4, 1_772_000_000
OURS, EARLIER = "stream-blr", earlier_release.COMMITS[2]
# Peers run on one thread too, or idle BLAS threads would be counted against them.
ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "PYTHONWARNINGS": "ignore"}


def events(count, sensors, has_y=True):
    """Keys and values. The sensors take turns, a minute apart, with three features and a y."""
    draw = np.random.default_rng(0)
    for first in range(0, count, 10_000):
        x = draw.uniform([0, 20, -5], [60, 90, 35], (min(10_000, count - first), 3)).round(2)
        y = (2 + x @ [0.8, -0.05, 0.1] + draw.normal(0, 0.5, len(x))).round(2)
        for number, ((raw, rh, temp), value) in enumerate(zip(x.tolist(), y.tolist(), strict=True), first):
            sensor, moment = f"s{number % sensors}", datetime.fromtimestamp(START + number // sensors * 60, UTC)
            event = {"sensor": sensor, "time": moment, "x": {"raw": raw, "rh": rh, "temp": temp}}
            yield sensor.encode(), msgspec.json.encode(event | {"y": value} if has_y else event)


TAG_SETTINGS = {"x": ["raw", "rh"], "long": {"name": "tag", "value": "value", "within": 0.1}}


def tags_of(count, sensors):
    """So many tags. Each three are the two features and the y of one reading, and each has a stamp of its own."""
    for number, (_, value) in enumerate(events(count // 3, sensors)):
        event = msgspec.json.decode(value)
        first = datetime.fromisoformat(event["time"]) + timedelta(microseconds=3 * (number % sensors))
        values = {"raw": event["x"]["raw"], "rh": event["x"]["rh"], "y": event["y"]}
        for step, (name, value) in enumerate(values.items()):
            time = (first + timedelta(microseconds=step)).isoformat(timespec="microseconds").replace("+00:00", "Z")
            yield {"sensor": event["sensor"], "time": time, "tag": name, "value": value}


def write_csv(path, count):
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(("sensor", "time", "raw", "rh", "temp", "y"))
        decoded = (msgspec.json.decode(value) for _, value in events(count, 1000))
        writer.writerows((e["sensor"], e["time"], *e["x"].values(), e["y"]) for e in decoded)
    return path


def as_parquet(csv_file):
    """The same table beside it, with times as timestamps and numbers as doubles."""
    path = csv_file.with_suffix(".parquet")
    pyarrow.parquet.write_table(pyarrow.csv.read_csv(csv_file), path)
    return path


def launch(command):
    return subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=clean_environment(ENVIRONMENT)
    )


def peer(name, *arguments):
    return [sys.executable, "-m", "tests.benchmarks.peers", name, *map(str, arguments)]


def cost_at_exit(process):
    """Seconds of user and system time, in all its threads."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode in (0, -15), f"{process.args} ended with status {process.returncode}"
    return usage.ru_utime + usage.ru_stime


def peak_bytes(process):
    """The figure that comes with its exit would count the memory of its parent."""
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])


class Load(NamedTuple):
    """What the input topic holds, and the settings that go with it."""

    sensors: int = 1000
    producer: tuple = ()  # librdkafka's options
    late_reference: bool = False
    as_tags: bool = False
    encode: Callable | None = None  # from an event to its value, for another format than JSON


def hourly_references(count, sensors):
    hours = range(START // 3600, (START + count // sensors * 60) // 3600 + 1)
    for hour, number in product(hours, range(sensors)):
        yield f"s{number}".encode(), msgspec.json.encode({"time": 3600 * hour, "y": 20 + hour % 7})


class Bench:
    """A broker, and input topics that every contender reads in full."""

    def __init__(self, address, folder):
        self.address, self.folder = address, folder
        self.commands = {OURS: COMMAND, EARLIER: earlier_release.unpack(folder / "earlier", 2)}
        self._topics = {}

    def deployment(self, source=None):
        """With the default timeouts. Its output topic exists, so that peers can use it too."""
        deployment = Deployment(self.address, self.folder, 0 if source else PARTITIONS)
        timeouts = {"session_timeout_seconds": 15, "transaction_timeout_seconds": 10}
        deployment.configure(kafka={"input_topic": source or deployment.input, **timeouts})
        deployment.create_topic(deployment.output, PARTITIONS)
        return deployment

    def fill(self, records, options=()):
        name = self.deployment().input
        producer = Producer({"bootstrap.servers": self.address, "linger.ms": 50, **dict(options)})
        for number, (key, value) in enumerate(records):
            producer.produce(name, value, key)
            if number % 50_000 == 0:
                producer.flush()
        assert producer.flush(300) == 0
        return name

    def topics(self, count, load):
        """The input topic, and the settings that name the reference topic."""
        if (count, load) not in self._topics:
            records, settings = events(count, load.sensors, has_y=not load.late_reference), {}
            if load.as_tags:
                records = ((tag["sensor"].encode(), msgspec.json.encode(tag)) for tag in tags_of(count, load.sensors))
            if load.encode:
                records = ((key, load.encode(msgspec.json.decode(value))) for key, value in records)
            if load.late_reference:
                settings["reference"] = {"topic": self.fill(hourly_references(count, load.sensors)), "stamp": "start"}
            self._topics[count, load] = self.fill(records, load.producer), settings
        return self._topics[count, load]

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

    def run(self, name, count, load=Load(), **sections):  # noqa: B008
        """The cost of one contender from its start until a read_committed reader has every output."""
        source, settings = self.topics(count, load)
        deployment = self.deployment(source)
        deployment.configure(**settings, **sections)
        daemon = deployment.start(command=self.commands[name]) if name in self.commands else None
        process = daemon.process if daemon else launch(peer(name, self.address, source, deployment.output))
        try:
            self.wait_for_output(deployment.output, count // 3 if load.as_tags else count, process)
            state_bytes = daemon.metric("state_written_bytes_total") if daemon else 0
            peak = peak_bytes(process)
        finally:
            process.terminate()
        return Run(cost_at_exit(process), peak, state_bytes, deployment)


class Run(NamedTuple):
    cpu_seconds: float
    peak_bytes: int
    state_bytes: float
    deployment: Deployment

    def discard(self):
        with self.deployment.admin() as admin:
            admin.delete_topics([name for name in admin.list_topics() if name.startswith(self.deployment.group)])
        return self
