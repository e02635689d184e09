"""`replay` and `run` against their peers, and the daemon at scale. Name parts to run only those."""

import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from confluent_kafka import Producer
from kafka import KafkaConsumer, TopicPartition

from tests.benchmarks.workload import (
    EARLIER,
    OURS,
    PARTITIONS,
    Bench,
    Load,
    as_parquet,
    cost_at_exit,
    events,
    launch,
    peak_bytes,
    peer,
    write_csv,
)
from tests.support.broker import Broker
from tests.support.product import write_config

REPEATS, HEADLINE_REPEATS = 3, 7
# The cost of a short run is taken off that of a long one, which leaves out start-up and the sensors' warm-up.
SHORT, LONG = 30_000, 330_000
SINGLY = (("batch.num.messages", 1),)


def compare(names, measure, repeats=REPEATS):
    """Each one's microseconds per event. They take turns, to share the noise."""
    runs = {name: [] for name in names}
    for _ in range(repeats):
        for name in names:
            runs[name].append((measure(name, SHORT), measure(name, LONG)))
    costs = {name: [median(column) for column in zip(*pairs, strict=True)] for name, pairs in runs.items()}
    return {name: 1e6 * (long - short) / (LONG - SHORT) for name, (short, long) in costs.items()}


def show(work, costs):
    ours = costs.pop(OURS)
    for name, cost in costs.items():
        print(f"{work}: {ours:.1f} µs an event; {name} {cost:.1f} µs, {cost / ours:.2f}× ours", flush=True)


def replay(bench):
    config = write_config(bench.folder / "csv.yaml", {"input": {"x": ["raw", "rh", "temp"]}})
    for count in (SHORT, LONG):
        lines = [value for _, value in events(count, 1000)]
        (bench.folder / f"{count}.jsonl").write_bytes(b"".join(line + b"\n" for line in lines))
        as_parquet(write_csv(bench.folder / f"{count}.csv", count))

    def measure(suffix, options, name, count):
        file = bench.folder / f"{count}.{suffix}"
        command = [*bench.commands[name], "replay", file, *options] if name in bench.commands else peer(name, file)
        return cost_at_exit(launch(command))

    for suffix, options, others in (
        ("jsonl", [], [EARLIER, "river_file"]),
        ("csv", ["--config", config], [EARLIER, "river_csv"]),
        ("parquet", ["--config", config], ["river_parquet"]),  # The earlier release reads no Parquet.
    ):
        show(f"replay of {suffix}", compare([OURS, *others], partial(measure, suffix, options), HEADLINE_REPEATS))


def compare_runs(bench, names, load, repeats=REPEATS):
    return compare(names, lambda name, count: bench.run(name, count, load).discard().cpu_seconds, repeats)


def run(bench):
    show("run", compare_runs(bench, [OURS, EARLIER, "river_confluent"], Load(), HEADLINE_REPEATS))


def quix(bench):
    """It takes minutes, and is far enough behind for one round to show it."""
    show("run", compare_runs(bench, [OURS, "river_quix"], Load(), repeats=1))


def loads(bench):
    for work, load in {
        "one record a batch": Load(producer=SINGLY),
        "one record a batch, zstd": Load(producer=(*SINGLY, ("compression.type", "zstd"))),
        "a late reference, routed": Load(late_reference=True),
    }.items():
        show(f"run, {work}", compare_runs(bench, [OURS, EARLIER], load))


def router(bench):
    """One replica both routes and learns, so what routing adds is the router's own cost."""
    cases = {"keyed": {}, "routed": {"input": {"repartition": True}}}
    costs = compare(cases, lambda name, count: bench.run(OURS, count, **cases[name]).discard().cpu_seconds)
    added = costs["routed"] - costs["keyed"]
    print(f"the router adds {added:.1f} µs to {costs['keyed']:.1f}: at least {1e6 / added:,.0f} events a core-second")


def latency(bench):
    rounds = [{name: live(bench, name) for name in (OURS, EARLIER)} for _ in range(REPEATS)]
    for name in (OURS, EARLIER):
        p50, p99, busy, idle = np.median([each[name] for each in rounds], axis=0)
        print(f"{name} at 1,000 events/s: p50 {p50:.0f} ms, p99 {p99:.0f} ms, {busy:.1%} of a core; idle {idle:.1%}")


def live(bench, name, rate=1000, seconds=20):
    deployment = bench.deployment()
    daemon = deployment.start(command=bench.commands[name]).wait_until_ready()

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
        idle = cpu_share(lambda: time.sleep(8))
    finally:
        daemon.stop()
    return *1000 * np.percentile(delays[2 * rate :], [50, 99]), busy, idle  # the first seconds open connections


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
        return time.monotonic() - started, peak_bytes(daemon.process)
    finally:
        daemon.stop()


def large(bench, name, count, sensors, title="", **sections):
    """One run, less the start-up of a short one."""
    base = median(bench.run(name, SHORT, **sections).discard().cpu_seconds for _ in range(REPEATS))
    done = bench.run(name, count, Load(sensors), **sections)
    cost = 1e6 * (done.cpu_seconds - base) / (count - SHORT)
    print(f"{name}{title}, {sensors:,} sensors, {count:,} events: {cost:.1f} µs an event,", end=" ")
    print(f"{done.peak_bytes / 1e6:.0f} MB, {done.state_bytes / count:,.0f} state bytes an event", flush=True)
    return done


def restore(bench, deployment, repeats):
    state = f"{deployment.group}-state"
    turns = [(bare_read_seconds(bench.address, state), *restore_seconds(deployment)) for _ in range(repeats)]
    bare, seconds, memory = (median(column) for column in zip(*turns, strict=True))
    print(f"restoring them: {seconds:.1f} s, {seconds / bare:.2f}× a bare read, {memory / 1e6:.0f} MB", flush=True)


def length(bench):
    for count in (LONG, 10 * LONG):
        large(bench, OURS, count, 1000).discard()


def fleet(bench):
    large(bench, EARLIER, 1_500_000, 100_000).discard()
    done = large(bench, OURS, 1_500_000, 100_000)
    restore(bench, done.deployment, REPEATS)
    done.discard()


def million(bench):
    done = large(bench, OURS, 2_000_000, 1_000_000)
    restore(bench, done.deployment, 1)
    done.discard()


def main():
    parts = {part.__name__: part for part in (replay, run, quix, loads, router, latency, length, fleet, million)}
    with tempfile.TemporaryDirectory() as folder, Broker() as broker:
        bench = Bench(broker.address, Path(folder))
        for name in (OURS, EARLIER):
            bench.run(name, SHORT).discard()  # compiles the kernels, and warms the broker up
        for name in sys.argv[1:] or parts:
            parts[name](bench)


if __name__ == "__main__":
    main()
