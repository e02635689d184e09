import time
from contextlib import closing

import pytest

from tests.faults.staging import Feed, threads_and_files
from tests.support.broker import RESTARTABLE_VERSION, Broker


def assert_waits_calmly(daemon, seconds):
    """A busy loop would take a whole core, or on a loaded machine still a good part of one."""

    def usage():
        return daemon.metric("process_cpu_seconds_total"), daemon.metric("process_resident_memory_bytes")

    def holds_no_more_than_before():
        threads_now, files_now = threads_and_files(daemon)
        return threads_now <= threads and files_now <= files

    (cpu, memory), (threads, files) = usage(), threads_and_files(daemon)
    time.sleep(seconds)
    cpu_now, memory_now = usage()
    print(f"in {seconds} s: {cpu_now - cpu:.2f} s of CPU, {(memory_now - memory) / 2**20:+.1f} MiB")
    assert cpu_now - cpu < 0.15 * seconds
    assert memory_now - memory < 5 * 2**20
    daemon.wait_for(holds_no_more_than_before, "a pause between attempts, with their threads and files released")
    assert (daemon.get("/healthz")[0], daemon.get("/readyz")[0]) == (200, 503)


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("outage_seconds", [6, 150])
def test_a_broker_that_comes_late_is_killed_stays_away_and_restarts(deploy, can_run_kafka, outage_seconds):
    with closing(Broker(version=RESTARTABLE_VERSION)) as broker:
        deployment = deploy(partitions=0, address=broker.address)
        feed = Feed(deployment)
        daemon = deployment.start()
        daemon.wait_for_log("no Kafka broker answers")
        broker.start()
        daemon.wait_for_log(f"the input topic {deployment.input} does not exist")
        assert daemon.get("/readyz")[0] == 503
        deployment.create_topic(deployment.input, 2)
        feed.send_and_wait()

        feed.send(3000)
        broker.kill()
        daemon.wait_for(lambda: "no Kafka broker answers" in daemon.get("/readyz")[1], "the outage to show")
        assert_waits_calmly(daemon, outage_seconds)
        broker.start()
        feed.send()
        deployment.assert_equals_replay(feed.events)


@pytest.mark.slow
def test_a_network_that_falls_silent(deploy, proxy):
    deployment = deploy()
    feed = Feed(deployment)
    daemon = deployment.start(proxy.env(request_timeout_ms=3000))
    feed.send_and_wait()
    proxy.fall_silent()
    feed.send()
    daemon.wait_for_log("waiting to try again")
    assert (daemon.get("/healthz")[0], daemon.get("/readyz")[0]) == (200, 503)
    proxy.recover()
    feed.send_and_wait()
    proxy.fall_silent()
    daemon.stop()
    deployment.assert_equals_replay(feed.events)
