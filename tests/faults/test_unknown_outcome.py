import pytest

from tests.faults.proxy import Api
from tests.faults.staging import PATIENT, Feed, start_and_settle, threads_and_files


@pytest.mark.parametrize(
    ("api", "is_answered"),
    [(Api.TXN_OFFSET_COMMIT, True), (Api.END_TXN, False), (Api.END_TXN, True)],
    ids=["offsets_unanswered", "commit_lost", "commit_unanswered"],
)
@pytest.mark.slow
def test_a_commit_whose_outcome_is_unknown(deploy, proxy, api, is_answered):
    deployment = deploy()
    feed = Feed(deployment)
    # The client's own timeout is out of reach, so only the daemon's can end the wait.
    daemon = deployment.start(proxy.env(request_timeout_ms=200_000, delivery_timeout_ms=300_000))
    feed.send_and_wait()
    threads, _ = threads_and_files(daemon)
    proxy.hold(api, answer=is_answered)
    feed.send()
    daemon.wait_for_log("a checkpoint got no answer in time")
    feed.send_and_wait()
    assert daemon.metric("checkpoint_failures_total") >= 1
    daemon.wait_for(lambda: threads_and_files(daemon)[0] <= threads, "the old session's threads to end", seconds=20)
    deployment.assert_equals_replay(feed.events)


def test_a_repeated_commit_that_arrives_late_cannot_end_the_next_transaction(deploy, proxy):
    deployment = deploy(kafka=PATIENT)
    feed = Feed(deployment)
    daemon = start_and_settle(deployment, proxy.env(batch_size=1024))
    late_commit = proxy.hold(Api.END_TXN)
    feed.send(1)
    late_commit.wait().disconnect_client()
    deployment.wait_for_predictions(1)

    # The first few predictions of the next transaction are in the log, and the rest are not.
    half_written = proxy.hold(Api.PRODUCE, containing=deployment.output, skip=1)
    feed.send()
    half_written.wait()
    late_commit.release()
    daemon.wait_for(lambda: late_commit.is_answered, "the broker to see the late commit")
    half_written.release()
    deployment.assert_equals_replay(feed.events)
