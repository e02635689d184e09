"""How well `status` finds planted faults, and how long it takes for a large fleet."""

import resource
import subprocess
import sys
import time
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np

from stream_blr.engine.engine import Engine
from stream_blr.engine.stages.recent import NotingRecent
from stream_blr.engine.visits import gather_numbers, plan_visits
from stream_blr.observe.fleet_snapshot import take_snapshot
from stream_blr.settings.schema import Settings
from stream_blr.transport.local.store import open_store
from tests.support.product import write_config
from tests.support.visits import DAY, SETTINGS, START, as_events, planted_fleet, real_faults

SENSORS, PAIRS = 100_000, 24


def planted_faults():
    for monthly, seed in product((False, True), range(5)):
        events, faults = planted_fleet(seed=seed, monthly=monthly)
        real = real_faults(faults, (engine := Engine(Settings(**SETTINGS))).process(events).predictions)
        names, numbers = gather_numbers(engine.snapshots.values())
        visits = plan_visits(names, numbers)
        missed = [fault for name, fault in real.items() if not visits.reasons[fault][names.index(name)]]
        is_healthy = np.array([name not in faults for name in names])
        named = {reason: int(holds[is_healthy].sum()) for reason, holds in visits.reasons.items()}
        print("monthly checks" if monthly else "frequent references", end=", ")
        print(f"seed {seed}: missed {missed} of {len(real)}; named {np.sum(visits.gravity[is_healthy] > 0)}", end="")
        print(f" of {is_healthy.sum()} healthy: {named}")


def cost_of_noting():
    """The share of the engine's time that goes on noting each reading for `status`."""
    process, spent = NotingRecent.process, []

    def timed(stage, batch):
        started, parts = time.process_time(), list(process(stage, batch))
        spent.append(time.process_time() - started)
        return iter(parts)

    for settings, size in product(({}, SETTINGS), (5000, 200)):
        draw, engine, shares = np.random.default_rng(0), Engine(Settings(**settings)), []
        for numbers in np.arange(100 * size).reshape(100, size):
            raw, rh = draw.uniform(10, 40, (2, size))
            names, y = [f"s{number}" for number in numbers % 1000], raw + draw.normal(0, 0.5, size)
            events = as_events(names, START + numbers // 1000 * 60, raw, rh, y)
            with patch.object(NotingRecent, "process", timed):
                spent.clear()
                started = time.process_time()
                engine.process(events)
                shares.append(sum(spent) / (time.process_time() - started))
        print(f"noting readings, in batches of {size} with {settings}: {np.median(shares):.1%} of the engine's time")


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
    cost_of_noting()
    with TemporaryDirectory() as scratch:
        large_fleet(Path(scratch))
        time_the_command(Path(scratch))
