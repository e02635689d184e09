"""How well `status` finds planted faults, how true its due dates are, and how long it takes for a large fleet."""

import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from stream_blr.engine.engine import Engine
from stream_blr.engine.visits import gather_numbers, plan_visits
from stream_blr.observe.fleet_snapshot import take_snapshot
from stream_blr.settings.schema import Settings
from stream_blr.transport.local.store import open_store
from tests.support.product import write_config
from tests.support.visits import DAY, SETTINGS, START, as_events, planted_fleet, real_faults

SENSORS, PAIRS = 100_000, 24


def planted_faults():
    for seed in range(5):
        events, faults = planted_fleet(seed=seed)
        real = real_faults(faults, (engine := Engine(Settings(**SETTINGS))).process(events).predictions)
        names, numbers = gather_numbers(engine.snapshots.values())
        visits = plan_visits(names, numbers)
        missed = [fault for name, fault in real.items() if not visits.reasons[fault][names.index(name)]]
        is_healthy = np.array([name not in faults for name in names])
        named = {reason: int(holds[is_healthy].sum()) for reason, holds in visits.reasons.items()}
        print(f"seed {seed}: missed {missed} of {len(real)}; named {np.sum(visits.gravity[is_healthy] > 0)}", end="")
        print(f" of {is_healthy.sum()} healthy: {named}")


def large_fleet(folder):
    draw, names = np.random.default_rng(0), [f"s{number}" for number in range(SENSORS)]
    engine, drift = Engine(Settings(**SETTINGS)), np.zeros(SENSORS)
    for day in range(PAIRS):
        raw, rh = draw.uniform(10, 40, (2, SENSORS))
        drift += draw.normal(0, 0.3, SENSORS)
        times = np.full(SENSORS, START + day * DAY)
        engine.process(as_events(names, times, raw, rh, raw + drift + draw.normal(0, 0.5, SENSORS)))
    with open_store(folder / "state.db", create=True) as store:
        store.write(engine.take_changes())
    started = time.process_time()
    due = take_snapshot(engine.snapshots.values()).visits.due
    print(f"a scrape's snapshot: {time.process_time() - started:.1f} s of CPU, {np.isfinite(due).sum():,} due dates")


def time_the_command(folder):
    config = write_config(folder / "config.yaml", SETTINGS)
    for form in ("table", "csv", "json"):
        command = ["status", "--state", folder / "state.db", "--config", config, "--format", form]
        before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
        subprocess.run([sys.executable, "-m", "stream_blr", *command], stdout=subprocess.DEVNULL, check=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        print(f"status of {SENSORS:,} as {form}: {cpu:.1f} s of CPU, {time.monotonic() - started:.1f} s in all")


if __name__ == "__main__":
    planted_faults()
    with TemporaryDirectory() as scratch:
        large_fleet(Path(scratch))
        time_the_command(Path(scratch))
