"""What a first start spends on compiling, beside an earlier release: `python -m tests.benchmarks.first_start`.

Each job runs with default settings and an empty cache of kernels, and then again with the cache that it has filled.
The difference in CPU seconds is the compiling.
"""

import os
import tempfile
from pathlib import Path

from tests.benchmarks.workload import OURS, Bench, cost_at_exit, events, launch
from tests.support import earlier_release
from tests.support.broker import Broker

EARLIER = earlier_release.COMMITS[2]
REPEATS = 2  # The least of them counts, since other work on the machine can only add.
EVENTS = 2000


def replay(bench, name):
    file = bench.folder / "events.jsonl"
    file.write_bytes(b"".join(value + b"\n" for _, value in events(EVENTS, 20)))
    return cost_at_exit(launch([*bench.commands[name], "replay", file]))


def run(bench, name):
    return bench.run(name, EVENTS).discard().cpu_seconds


def cold_and_warm(job, bench, name):
    os.environ["NUMBA_CACHE_DIR"] = tempfile.mkdtemp(dir=bench.folder)
    return job(bench, name), job(bench, name)


def compare(job, bench):
    rounds = [{name: cold_and_warm(job, bench, name) for name in (OURS, EARLIER)} for _ in range(REPEATS)]
    compiling = {}
    for name in (OURS, EARLIER):
        colds, warms = zip(*(each[name] for each in rounds), strict=True)
        compiling[name] = min(colds) - min(warms)
        firsts = ", ".join(f"{seconds:.1f}" for seconds in colds)
        print(f"{job.__name__}, {name}: first starts {firsts} s; warm {min(warms):.2f} s")
    ours, earlier = compiling[OURS], compiling[EARLIER]
    print(f"{job.__name__}: {ours:.1f} s compiling, {ours / earlier:.2f} of {EARLIER}'s {earlier:.1f} s", flush=True)


def main():
    with tempfile.TemporaryDirectory() as folder, Broker() as broker:
        bench = Bench(broker.address, Path(folder))
        bench.commands[EARLIER] = earlier_release.unpack(bench.folder / EARLIER, 2)
        assert bench.commands[EARLIER], f"this checkout lacks the commit {EARLIER}"
        compare(replay, bench)
        compare(run, bench)


if __name__ == "__main__":
    main()
