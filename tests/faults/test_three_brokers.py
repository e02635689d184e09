from contextlib import ExitStack, closing, suppress

import pytest
from kafka.errors import KafkaError

from tests.faults.staging import Feed
from tests.support.broker import Broker, free_port
from tests.support.product import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

REPLICATED = {
    "default.replication.factor": 3,
    "min.insync.replicas": 2,
    "offsets.topic.replication.factor": 3,
    "transaction.state.log.replication.factor": 3,
    "transaction.state.log.min.isr": 2,
    "broker.session.timeout.ms": 6000,
    "broker.heartbeat.interval.ms": 1000,
}


@pytest.fixture(scope="module")
def brokers(can_run_kafka):
    ports = {node: (free_port(), free_port()) for node in (1, 2, 3)}
    voters = ",".join(f"{node}@127.0.0.1:{controller}" for node, (_, controller) in ports.items())
    with ExitStack() as stack:
        brokers = {}
        for node, (port, controller) in ports.items():
            own = {
                "node.id": node,
                "controller.quorum.voters": voters,
                "listeners": f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}",
            }
            brokers[node] = stack.enter_context(closing(Broker(port, REPLICATED | own))).start(wait=False)
        for broker in brokers.values():
            broker.wait_until_ready()
        yield brokers


def partitions_of(deployment, *topics):
    with deployment.admin() as admin:
        return [each for topic in admin.describe_topics(list(topics) or None) for each in topic["partitions"]]


def is_led_by(nodes, deployment):
    with suppress(KafkaError):  # the question may go to the broker that is gone
        return {each["leader_id"] for each in partitions_of(deployment)} <= nodes


@pytest.mark.parametrize(
    ("topic", "ending"),
    [
        ("{group}-in", Broker.kill),
        ("{group}-state", Broker.kill),
        ("__consumer_offsets", Broker.kill),
        ("__transaction_state", Broker.kill),
        ("{group}-out", Broker.stop),
    ],
    ids=["input_leader", "state_leader", "group_coordinator", "transaction_coordinator", "output_leader_shut_down"],
)
def test_loss_of_a_broker(deploy, brokers, topic, ending):
    addresses = [broker.address for broker in brokers.values()]
    deployment = deploy(partitions=3, address=addresses, kafka={"session_timeout_seconds": 15})
    feed = Feed(deployment, sensors=30)
    deployment.start(), deployment.start()
    feed.send_and_wait()
    own_topics = [f"{deployment.group}-{role}" for role in ("out", "state", "control", "rejected")]
    assert {len(each["replica_nodes"]) for each in partitions_of(deployment, *own_topics)} == {3}
    wait_for(lambda: all(len(each["isr_nodes"]) == 3 for each in partitions_of(deployment)), "replicas in sync")

    victim = brokers[partitions_of(deployment, topic.format(group=deployment.group))[0]["leader_id"]]
    # A backlog builds up, so that the broker goes while checkpoints are under way.
    for daemon in deployment.daemons:
        daemon.wait_until_ready().freeze()
    feed.send(30_000)
    for daemon in deployment.daemons:
        daemon.thaw()
    wait_for(lambda: sum(daemon.metric("events_total") for daemon in deployment.daemons) > 300, "the backlog to flow")
    ending(victim)
    try:
        deployment.address = [address for address in addresses if address != victim.address]
        survivors = {node for node, broker in brokers.items() if broker is not victim}
        wait_for(lambda: is_led_by(survivors, deployment), "new leaders")
        feed.send_and_wait()
    finally:
        victim.start()
    feed.send()
    deployment.assert_equals_replay(feed.events)
