"""A seeded mix of kills, freezes, joins and broker restarts while events flow, compared with `replay`."""

import argparse
import itertools
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from kafka.errors import RetriableError

from tests.support.broker import RESTARTABLE_VERSION, Broker
from tests.support.deployment import Deployment
from tests.support.product import fleet_events, wait_for

REPLICAS, PARTITIONS = 3, 6
SESSION_SECONDS = 2
SHARES = {"kill": 0.4, "freeze": 0.3, "join": 0.24, "broker restart": 0.06}


class Verdict(NamedTuple):
    lost: int
    duplicated: int
    differing_predictions: int
    differing_models: int


def compare(expected, found):
    """Each is a pair of predictions and calibrations."""

    def name(prediction):
        return prediction["sensor"], prediction["time"]

    wanted = {name(each): each | {"source": None} for each in expected[0]}
    counts = Counter(map(name, found[0]))
    models = [{}, {}]
    for by_name, calibrations in zip(models, (expected[1], found[1]), strict=True):
        for calibration in calibrations:
            by_name.setdefault(calibration["sensor"], []).append(calibration)
    return Verdict(
        lost=len(wanted.keys() - counts.keys()),
        duplicated=counts.total() - len(counts),
        differing_predictions=sum(wanted.get(name(each)) != each | {"source": None} for each in found[0]),
        differing_models=sum(models[0].get(sensor) != models[1].get(sensor) for sensor in models[0] | models[1]),
    )


class Soak:
    def __init__(self, broker, deployment, seed):
        self._broker, self._deployment, self._draw = broker, deployment, random.Random(seed)
        self._replicas = [deployment.start() for _ in range(REPLICAS)]
        self.faults_with_backlog = 0

    def run(self, events, faults):
        plan = [kind for kind, share in SHARES.items() for _ in range(max(1, round(share * faults)))]
        plan += ["kill"] * (faults - len(plan))
        self._draw.shuffle(plan)
        bounds = [len(events) * step // len(plan) for step in range(len(plan) + 1)]
        for step, (fault, (start, end)) in enumerate(zip(plan, itertools.pairwise(bounds), strict=True)):
            # Every third fault waits for a commit, or a group that never recovered would go unnoticed until the end.
            before = self._committed()
            self._deployment.produce(events[start:end])
            if step % 3 == 0:
                self._wait_until_committed(before + 1)
            time.sleep(self._draw.expovariate(1 / 0.15))
            committed = self._committed()
            self.faults_with_backlog += committed < end
            print(f"{step + 1:4} {fault:15} {end:9,} sent {committed:9,} committed", flush=True)
            self._assert_all_alive()
            getattr(self, "_" + fault.replace(" ", "_"))(self._draw.choice(self._replicas))
        self._wait_until_committed(len(events))
        return Counter(plan)

    def _committed(self):
        with self._deployment.admin() as admin:
            group = self._deployment.group
            offsets = wait_for(lambda: _unless_loading(admin.list_group_offsets, group), "the group's offsets")
        return sum(committed.offset for committed in offsets[group].values())

    def _wait_until_committed(self, count):
        def is_reached():
            self._assert_all_alive()
            time.sleep(0.05)
            return self._committed() >= count

        wait_for(is_reached, f"{count} committed events", seconds=180)

    def _assert_all_alive(self):
        for replica in self._replicas:
            status = replica.process.poll()
            assert status is None, f"a replica exited with status {status}:\n{replica.log[-3000:]}"

    def _replace(self, replica):
        self._replicas.remove(replica)
        self._replicas.append(self._deployment.start())

    def _kill(self, replica):
        replica.kill()
        self._replace(replica)

    def _freeze(self, replica):
        replica.freeze()
        time.sleep(SESSION_SECONDS * self._draw.uniform(0.5, 2.5))
        replica.thaw()

    def _join(self, leaving):
        """A fourth replica joins, and then one leaves in good order."""
        self._replace(leaving)
        self._replicas[-1].wait_for_log("reads .* and writes")
        time.sleep(self._draw.uniform(0, 1.5))
        leaving.wait_for_log("metrics and health")
        leaving.stop()

    def _broker_restart(self, _):
        self._draw.choice([self._broker.kill, self._broker.stop])()
        self._broker.start()


def _unless_loading(ask, *arguments):
    try:
        return ask(*arguments)
    except RetriableError:
        return None


def soak(folder, seed, faults, events, sensors):
    started, fleet = time.monotonic(), fleet_events(events, sensors, seed)
    timeouts = {"session_timeout_seconds": SESSION_SECONDS, "transaction_timeout_seconds": 3}
    with (
        Broker(version=RESTARTABLE_VERSION) as broker,
        closing(Deployment(broker.address, folder, PARTITIONS, kafka=timeouts)) as deployment,
    ):
        run = Soak(broker, deployment, seed)
        done = run.run(fleet, faults)
        deployment.stop()
        crashed = [daemon.log_path for daemon in deployment.daemons if "Traceback" in daemon.log]
        assert not crashed, f"tracebacks in {crashed}"
        verdict = compare(deployment.replay(fleet), (deployment.predictions(), deployment.calibrations()))
        logs = "".join(daemon.log for daemon in deployment.daemons)
    print(
        f"seed {seed}: {events:,} events, {sensors:,} sensors, {REPLICAS} replicas, {time.monotonic() - started:.0f} s"
    )
    print(f"{done.total()} faults, {run.faults_with_backlog} with events outstanding: {dict(done)}")
    print(f"{logs.count(' restored ')} partitions restored, {logs.count('checkpoint')} failed checkpoints logged")
    print(", ".join(f"{count} {name.replace('_', ' ')}" for name, count in verdict._asdict().items()))
    return verdict


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"seed": 1, "faults": 100, "events": 500_000, "sensors": 1000}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = vars(parser.parse_args())
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix="stream-blr-soak-"))
    print(f"The replicas' logs are in {folder}, and are kept if the soak fails.", flush=True)
    if any(soak(folder, **options)):
        return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
