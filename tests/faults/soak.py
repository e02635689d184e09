"""A seeded mix of kills, freezes, joins, broker restarts, resets and imports, compared with `replay`."""

import argparse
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

from kafka import OffsetSpec, TopicPartition
from kafka.errors import RetriableError

from tests.faults.workloads import PARTITIONS, WORKLOADS
from tests.support.audit import is_explained, records_by_id
from tests.support.broker import RESTARTABLE_VERSION, Broker
from tests.support.deployment import Deployment
from tests.support.product import wait_for

REPLICAS = 3
SESSION_SECONDS = 2
SHARES = {"kill": 0.4, "freeze": 0.3, "join": 0.24, "broker restart": 0.06}


class Verdict(NamedTuple):
    lost: int
    duplicated: int
    rejected: int
    differing_predictions: int
    differing_models: int
    lost_means: int = 0
    duplicated_means: int = 0
    differing_means: int = 0
    unexplained_predictions: int = 0
    duplicated_audit_records: int = 0


def _numbered(predictions):
    """By sensor, time, and how many with both came before it: a reading that is sent twice is predicted twice."""
    seen, numbered = Counter(), {}
    for each in predictions:
        name = each["sensor"], each["time"]
        numbered[*name, seen[name]] = each | {"source": None}
        seen[name] += 1
    return numbered


def compare(expected, found, rejections=()):
    """Each is a pair of predictions and calibrations."""
    wanted, given = _numbered(expected[0]), _numbered(found[0])
    surplus = given.keys() - wanted.keys()
    unasked = sum(earlier == 0 for _, _, earlier in surplus)
    models = [{}, {}]
    for by_name, calibrations in zip(models, (expected[1], found[1]), strict=True):
        for calibration in calibrations:
            by_name.setdefault(calibration["sensor"], []).append(calibration)
    return Verdict(
        lost=len(wanted.keys() - given.keys()),
        duplicated=len(surplus) - unasked,
        rejected=len(rejections),
        differing_predictions=unasked + sum(wanted[name] != given[name] for name in wanted.keys() & given.keys()),
        differing_models=sum(models[0].get(sensor) != models[1].get(sensor) for sensor in models[0] | models[1]),
    )


def _highest_revisions(means):
    """Without their numbers, which depend on when a sensor's neighbours on its partition made it count as silent."""
    ordered = sorted(means, key=lambda each: each["revision"])
    return {(each["sensor"], each["period"], each["start"]): each | {"revision": None} for each in ordered}


def compare_means(expected, found):
    """The verdict's fields for period means. A sensor's last period may still be open, and is not compared."""
    wanted, given = _highest_revisions(expected), _highest_revisions(found)
    # Periods that only a held value covers may follow it, and close as the sensor's neighbours go on.
    last_start = {name[:2]: name[2] for name in sorted(wanted) if wanted[name]["count"]}
    last = {name for name in wanted.keys() | given.keys() if name[2] >= last_start.get(name[:2], "")}
    published = Counter((each["sensor"], each["period"], each["start"], each["revision"]) for each in found)
    return {
        "lost_means": len(wanted.keys() - last - given.keys()),
        "duplicated_means": published.total() - len(published),
        "differing_means": sum(wanted.get(name) != given[name] for name in given.keys() - last),
    }


def compare_audit(predictions, records):
    """The verdict's fields for the audit."""
    by_id = records_by_id(records)
    return {
        "unexplained_predictions": sum(not is_explained(each, by_id) for each in predictions),
        "duplicated_audit_records": len(records) - len(by_id),
    }


class Soak:
    def __init__(self, broker, deployment, seed, other_partitions):
        self._other_partitions = other_partitions
        self._broker, self._deployment, self._draw = broker, deployment, random.Random(seed)
        self._replicas = [deployment.start() for _ in range(REPLICAS)]
        self.faults_with_backlog = 0

    def run(self, workload, faults):
        plan = [kind for kind, share in SHARES.items() for _ in range(max(1, round(share * faults)))]
        plan += ["kill"] * (faults - len(plan))
        self._draw.shuffle(plan)
        for step, fault in enumerate(plan):
            if step in (len(plan) // 3, 2 * len(plan) // 3):
                # A command also applies to whatever is unread, so the oracle can only place one that finds none.
                self._wait_until_idle(workload.sent)
                workload.reset_and_import(self._draw)
            # Every third fault waits for a commit, or a group that never recovered would go unnoticed until the end.
            before = self._committed()
            workload.send((step + 1) / len(plan))
            if step % 3 == 0:
                self._wait_until_committed(before + 1)
            time.sleep(self._draw.expovariate(1 / 0.15))
            committed = self._committed()
            self.faults_with_backlog += committed < workload.sent
            print(f"{step + 1:4} {fault:15} {workload.sent:9,} sent {committed:9,} committed", flush=True)
            self._assert_all_alive()
            getattr(self, "_" + fault.replace(" ", "_"))(self._draw.choice(self._replicas))
        self._wait_until_idle(workload.sent)
        return Counter(plan)

    def _offsets(self):
        with self._deployment.admin() as admin:
            group = self._deployment.group
            offsets = wait_for(lambda: _unless_loading(admin.list_group_offsets, group), "the group's offsets")
        return {TopicPartition(*partition): committed.offset for partition, committed in offsets[group].items()}

    def _committed(self):
        return sum(offset for partition, offset in self._offsets().items() if partition.topic == self._deployment.input)

    def _wait_until_idle(self, count):
        def is_idle():
            offsets = self._offsets()
            with self._deployment.admin() as admin:
                ends = _unless_loading(admin.list_partition_offsets, dict.fromkeys(offsets, OffsetSpec.LATEST))
            has_all = sum(partition.topic != self._deployment.input for partition in offsets) >= self._other_partitions
            return ends and has_all and all(ends[partition].offset == offset for partition, offset in offsets.items())

        self._wait_until_committed(count)
        wait_for(is_idle, "the replicas to catch up", seconds=180)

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


def soak(folder, name, seed, faults, events, sensors):
    started = time.monotonic()
    timeouts = {"session_timeout_seconds": SESSION_SECONDS, "transaction_timeout_seconds": 3}
    with (
        Broker(version=RESTARTABLE_VERSION) as broker,
        closing(Deployment(broker.address, folder, PARTITIONS, kafka=timeouts)) as deployment,
    ):
        workload = WORKLOADS[name](deployment, events, sensors, seed)
        run = Soak(broker, deployment, seed, workload.other_partitions)
        done = run.run(workload, faults)
        workload.wait_for_the_rest()
        deployment.stop()
        deployment.wait_until_settled(deployment.output)
        crashed = [daemon.log_path for daemon in deployment.daemons if "Traceback" in daemon.log]
        assert not crashed, f"tracebacks in {crashed}"
        found = deployment.predictions(), deployment.calibrations()
        verdict = compare(workload.expected(), found, deployment.rejections())
        verdict = verdict._replace(**compare_means(*workload.means()))
        if (records := workload.audit()) is not None:
            verdict = verdict._replace(**compare_audit(found[0], records))
        logs = "".join(daemon.log for daemon in deployment.daemons)
    seconds = time.monotonic() - started
    print(f"{name}, seed {seed}: {workload.sent:,} events, {sensors:,} sensors, {REPLICAS} replicas, {seconds:.0f} s")
    print(f"{done.total()} faults, {run.faults_with_backlog} with events outstanding: {dict(done)}")
    print(f"{logs.count(' restored ')} partitions restored, {logs.count('checkpoint')} failed checkpoints logged")
    print(", ".join(f"{count} {name.replace('_', ' ')}" for name, count in verdict._asdict().items()))
    return verdict


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}; the default is all")
    for name, default in {"seed": 1, "faults": 30, "events": 150_000, "sensors": 250}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help="for each workload")
    options = vars(parser.parse_args())
    names = options.pop("workloads") or WORKLOADS
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix="stream-blr-soak-"))
    print(f"The replicas' logs are in {folder}, and are kept if the soak fails.", flush=True)
    verdicts = [soak(folder, name, **options) for name in names]
    if any(map(any, verdicts)):
        return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
