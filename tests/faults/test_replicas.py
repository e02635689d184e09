from tests.faults.proxy import Api
from tests.faults.staging import NO_CHECKPOINTS, PATIENT, Feed, open_transaction, owned_partitions, start_and_settle
from tests.support.product import wait_for


def wait_for_shares(daemons, shares):
    def logs():
        return f"shares of {shares}:\n" + "\n---\n".join(daemon.log[-2000:] for daemon in daemons)

    wait_for(lambda: sorted(len(owned_partitions(daemon)) for daemon in daemons) == shares, logs)


def process_without_committing(daemon, feed):
    feed.send()
    daemon.wait_for(lambda: daemon.metric("sensors") == 12, "the events to be processed")


def test_state_follows_its_partition_and_a_partition_that_stays_keeps_flowing(deploy):
    deployment = deploy(partitions=4, kafka=PATIENT)
    feed = Feed(deployment, sensors=24)
    staying = deployment.start()
    feed.send_and_wait()
    visiting = deployment.start()
    wait_for_shares([staying, visiting], [2, 2])
    feed.send_and_wait()
    assert staying.metric("restores_total") == 4
    visiting.wait_for(lambda: visiting.metric("events_total") > 0, "the visitor's share of the work")

    kept, returning = owned_partitions(staying), owned_partitions(visiting)
    with open_transaction(deployment, f"{deployment.group}-state", returning):
        visiting.stop()
        staying.wait_for(lambda: staying.get("/readyz") == (503, "restoring\n"), "readiness to show the restore")
        done = len(feed.events)
        feed.send()
        for_kept = sum(record.partition in kept for record in deployment.records(deployment.input))
        staying.wait_for(
            lambda: sum(each["source"]["partition"] in kept for each in deployment.predictions()) == for_kept,
            "the partitions that stayed",
        )
        assert done < len(deployment.predictions()) < len(feed.events)
        assert staying.metric("restoring_partitions") == 2
    staying.wait_until_ready()
    assert staying.metric("restores_total") == 6
    deployment.assert_equals_replay(feed.events)


def test_a_rebalance_during_a_restore(deploy):
    deployment = deploy(partitions=2)
    feed = Feed(deployment)
    deployment.start()
    feed.send_and_wait()
    deployment.stop()
    with open_transaction(deployment, f"{deployment.group}-state", [0, 1]):
        first = deployment.start()
        first.wait_for(lambda: first.metric("restoring_partitions") == 2, "both restores")
        second = deployment.start()
        second.wait_for(lambda: second.metric("restoring_partitions") == 1, "one restore to move")
        feed.send()
    deployment.assert_equals_replay(feed.events)


def test_a_revoked_partitions_buffer_does_not_ride_along_with_the_others(deploy):
    deployment = deploy(partitions=2, kafka=PATIENT)
    feed = Feed(deployment)
    first = start_and_settle(deployment, NO_CHECKPOINTS)
    process_without_committing(first, feed)
    second = deployment.start()
    second.wait_for(lambda: second.metric("events_total") > 0, "the second replica's work")
    first.stop()
    deployment.assert_equals_replay(feed.events)


def test_a_replica_frozen_past_its_session_whose_partitions_come_back(deploy):
    deployment = deploy(partitions=2)
    feed = Feed(deployment)
    sleeper = start_and_settle(deployment, NO_CHECKPOINTS)
    process_without_committing(sleeper, feed)
    sleeper.freeze()
    stand_in = deployment.start()
    feed.send_and_wait()
    stand_in.stop()
    sleeper.thaw()
    sleeper.wait_for(lambda: sleeper.metric("restores_total") >= 4, "both partitions to be restored again")
    sleeper.stop()
    deployment.start()
    feed.send()
    deployment.assert_equals_replay(feed.events)


def test_a_replica_frozen_on_its_way_into_a_commit_is_fenced(deploy, proxy):
    deployment = deploy(kafka={"transaction_timeout_seconds": 120})
    feed = Feed(deployment)
    sleeper = start_and_settle(deployment, proxy.env(request_timeout_ms=100_000))
    opening = proxy.hold(Api.ADD_PARTITIONS_TO_TXN)
    feed.send()
    opening.wait()
    sleeper.freeze()
    deployment.start()
    feed.send_and_wait()
    opening.release()
    sleeper.thaw()
    sleeper.wait_for_log("cannot checkpoint")
    deployment.assert_equals_replay(feed.events)


def test_a_replica_evicted_in_the_middle_of_a_join_restores_again(deploy, proxy):
    deployment = deploy(partitions=2)
    feed = Feed(deployment)
    evicted = deployment.start(proxy.env())
    feed.send_and_wait()
    rejoin = proxy.hold(Api.JOIN_GROUP)
    stand_in = deployment.start()
    rejoin.wait()
    feed.send_and_wait()
    stand_in.stop()
    rejoin.release()
    feed.send()
    deployment.assert_equals_replay(feed.events)
    assert evicted.log.count("restored") >= 4
