import pytest

from tests.faults.proxy import Api
from tests.faults.staging import NO_CHECKPOINTS, PATIENT, Feed, start_and_settle
from tests.support.product import fleet_events


@pytest.mark.parametrize(
    ("api", "is_answered"),
    [(Api.PRODUCE, True), (Api.END_TXN, False), (Api.END_TXN, True)],
    ids=["after_the_records", "after_the_offsets", "after_the_commit"],
)
def test_kill_9_mid_commit(deploy, proxy, api, is_answered):
    deployment = deploy(partitions=2)
    feed = Feed(deployment)
    victim = deployment.start(proxy.env())
    feed.send_and_wait()
    moment = proxy.hold(api, answer=is_answered)
    feed.send()
    moment.wait()
    victim.kill()
    deployment.start()
    feed.send()
    deployment.assert_equals_replay(feed.events)


def test_kill_9_mid_restore(deploy, proxy):
    deployment = deploy()
    feed = Feed(deployment)
    deployment.start()
    for _ in range(3):
        feed.send_and_wait(100)
    deployment.stop()
    feed.send()
    third_batch = proxy.hold(Api.FETCH, containing=f"{deployment.group}-state", skip=2)
    victim = deployment.start(proxy.env(max_partition_fetch_bytes=1))
    third_batch.wait()
    victim.wait_for(lambda: victim.get("/readyz") == (503, "restoring\n"), "readiness to show the restore")
    victim.kill()
    deployment.start()
    deployment.assert_equals_replay(feed.events)


def test_sigterm_commits_what_is_processed(deploy):
    deployment = deploy(kafka=PATIENT)
    events = [*fleet_events(300, sensors=6), {"sensor": "last", "time": 1_773_000_000, "x": 1.0, "y": 2.0}]
    daemon = start_and_settle(deployment, NO_CHECKPOINTS)
    deployment.produce(events)
    daemon.wait_for(lambda: daemon.metric("sensors") == 7, "the last event")
    assert deployment.predictions() == []
    daemon.stop()
    deployment.assert_equals_replay(events)
