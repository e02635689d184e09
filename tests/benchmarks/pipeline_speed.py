"""`replay` and `run` against their peers, and the daemon at scale. Name parts to run only those."""

import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

import numpy as np
from confluent_kafka import Producer
from kafka import KafkaConsumer, TopicPartition

from tests.benchmarks.workload import PARTITIONS, Bench, cost_at_exit, events, launch, peer
from tests.support.broker import Broker
from tests.support.product import COMMAND

REPEATS = 3
# The cost of a short run is taken off that of a long one, which leaves out start-up and the sensors' warm-up.
SHORT, LONG = 30_000, 330_000

KAFKA_PEERS = {
    "river_kafka_python": "River on kafka-python, no state or transactions",
    "copy_kafka_python": "kafka-python alone, copying in transactions",
    "river_confluent": "River on confluent-kafka, no state or transactions",
    "river_quix": "Quix Streams with River in its state store, exactly-once",
}


def compare(names, measure, repeats=REPEATS):
    """Each one's microseconds per event, and its seconds for the long run. They take turns, to share the noise."""
    runs = {name: [] for name in names}
    for _ in range(repeats):
        for name in names:
            runs[name].append((measure(name, SHORT), measure(name, LONG)))
    costs = {name: [median(column) for column in zip(*pairs, strict=True)] for name, pairs in runs.items()}
    return {name: (1e6 * (long - short) / (LONG - SHORT), long) for name, (short, long) in costs.items()}


def show(work, costs, titles):
    ours, our_total = costs["stream-blr"]
    print(f"\n| `{work}` against | CPU µs per event | Over ours | With start-up |\n|---|---|---|---|")
    for name, title in {"stream-blr": "stream-blr itself", **titles}.items():
        cost, total = costs[name]
        print(f"| {title} | {cost:.1f} | {cost / ours:.2f}× | {total / our_total:.2f}× |", flush=True)


def replay(bench):
    for count in (SHORT, LONG):
        (bench.folder / f"{count}.jsonl").write_bytes(b"".join(value + b"\n" for _, value in events(count, 1000)))

    def measure(name, count):
        file = bench.folder / f"{count}.jsonl"
        return cost_at_exit(
            launch([*COMMAND, "replay", file] if name == "stream-blr" else peer(name, file))
        ).cpu_seconds

    show("replay", compare(["stream-blr", "river_file"], measure, 3 * REPEATS), {"river_file": "River in a plain loop"})


def run(bench):
    costs = compare(["stream-blr", *KAFKA_PEERS], lambda name, count: bench.run(name, count).discard().cost.cpu_seconds)
    show("run", costs, KAFKA_PEERS)


def latency(bench, rate=1000, seconds=20):
    deployment = bench.deployment()
    daemon = deployment.start().wait_until_ready()

    def cpu_share(work):
        started, before = time.monotonic(), daemon.metric("process_cpu_seconds_total")
        work()
        return (daemon.metric("process_cpu_seconds_total") - before) / (time.monotonic() - started)

    values, sent, delays = list(events(rate * seconds, 1000)), {}, []
    producer = Producer({"bootstrap.servers": bench.address, "linger.ms": 1})
    producer.list_topics(deployment.input)

    def feed():
        started, number = time.monotonic(), 0
        with bench.reader(deployment.output) as reader:
            while len(delays) < len(values):
                assert time.monotonic() < started + seconds + 60, "predictions are missing"
                while number < min(len(values), rate * (time.monotonic() - started)):
                    key, value = values[number]
                    sent.setdefault(key, []).append(time.monotonic())
                    producer.produce(deployment.input, value, key)
                    number += 1
                for message in reader.consume(2000, 0.002):
                    delays.append(time.monotonic() - sent[message.key()].pop(0))

    try:
        busy = cpu_share(feed)
        producer.flush(10)
        state = daemon.metric("state_written_bytes_total") / len(values)
        idle = cpu_share(lambda: time.sleep(15))
    finally:
        daemon.stop()
    p50, p99 = 1000 * np.percentile(delays[2 * rate :], [50, 99])  # the first seconds open connections
    print(f"\nAt {rate:,} events/s with checkpoints every 200 ms: p50 {p50:.0f} ms, p99 {p99:.0f} ms,")
    print(f"{busy:.0%} of a core, {state:,.0f} state bytes per event. Idle: {idle:.1%} of a core.", flush=True)


def bare_read_seconds(address, topic):
    options = {"isolation_level": "read_committed", "max_partition_fetch_bytes": 2**22, "metrics_enabled": False}
    started = time.monotonic()
    with closing(KafkaConsumer(bootstrap_servers=address, **options)) as consumer:
        ends = consumer.end_offsets([TopicPartition(topic, number) for number in range(PARTITIONS)])
        consumer.assign(list(ends))
        consumer.seek_to_beginning()
        while any(consumer.position(partition) < end for partition, end in ends.items()):
            consumer.poll(20, max_records=10_000)
        return time.monotonic() - started


def restore_seconds(deployment):
    """From the first contact with Kafka until every partition is ready."""
    daemon = deployment.start()
    try:
        daemon.wait_for_log("reads")
        started = time.monotonic()
        daemon.wait_for(lambda: daemon.log.count("restored") == PARTITIONS, "the restore", 600)
        return time.monotonic() - started, daemon.metric("process_resident_memory_bytes")
    finally:
        daemon.stop()


def scale(bench):
    base = median(bench.run("stream-blr", SHORT).discard().cost.cpu_seconds for _ in range(REPEATS))
    print("\n| Sensors | Events | CPU µs per event | Peak memory, MB | State bytes per event |\n|---|---|---|---|---|")
    for sensors, count, repeats in ((1000, LONG, REPEATS), (1000, 10 * LONG, 1), (100_000, 1_500_000, 1)):
        runs = [bench.run("stream-blr", count, sensors) for _ in range(repeats)]
        cpu, peak, state = (
            median(column) for column in zip(*((*each.cost, each.state_bytes) for each in runs), strict=True)
        )
        cost = 1e6 * (cpu - base) / (count - SHORT)
        print(f"| {sensors:,} | {count:,} | {cost:.1f} | {peak / 1e6:.0f} | {state / count:,.0f} |", flush=True)
    deployment = runs[0].deployment
    turns = [
        (bare_read_seconds(bench.address, f"{deployment.group}-state"), *restore_seconds(deployment))
        for _ in range(REPEATS)
    ]
    bare, restore, memory = (median(column) for column in zip(*turns, strict=True))
    print(f"\nRestoring those 100,000: {restore:.1f} s, {restore / bare:.2f}× a bare read ({bare:.1f} s),")
    print(f"with {memory / 1e6:.0f} MB resident after it.")


def main():
    parts = {part.__name__: part for part in (replay, run, latency, scale)}
    with tempfile.TemporaryDirectory() as folder, Broker() as broker:
        bench = Bench(broker.address, Path(folder))
        bench.run("stream-blr", SHORT).discard()  # compiles the kernels, and warms the broker up
        for name in sys.argv[1:] or parts:
            parts[name](bench)


if __name__ == "__main__":
    main()
