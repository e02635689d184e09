import os
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, settings

from tests.support import forking
from tests.support.broker import Broker, NoBroker, answers, jars
from tests.support.deployment import Deployment
from tests.support.product import wait_for
from tests.support.tools import unavailable

# Without this, botocore asks the EC2 metadata address for credentials. Every process that a test starts inherits it.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

SHARED_PORT = pytest.StashKey()

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(config):
    """Start one broker for all workers. It gets ready while they collect the tests."""
    if not os.environ.get("STREAM_BLR_TEST_BROKER"):
        with suppress(NoBroker):  # The tests that need one say why there is none.
            broker = Broker()
            config.add_cleanup(broker.close)
            config.stash[SHARED_PORT] = broker.start(wait=False).port


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["broker_port"] = node.config.stash.get(SHARED_PORT, None)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    forking.is_wanted = not item.get_closest_marker("slow")


@pytest.fixture(scope="session")
def can_run_kafka():
    try:
        jars()
    except NoBroker as cause:
        unavailable(f"no Kafka broker can be run: {cause}")


@pytest.fixture(scope="session")
def kafka_address(request):
    """A broker that tests share, and so must not stop."""
    if address := os.environ.get("STREAM_BLR_TEST_BROKER"):
        yield address
    elif port := getattr(request.config, "workerinput", {}).get("broker_port"):
        wait_for(lambda: answers(port), "the broker that the workers share", 120)
        yield f"127.0.0.1:{port}"
    else:
        request.getfixturevalue("can_run_kafka")
        with Broker() as broker:
            yield broker.address


@pytest.fixture
def deploy(request, tmp_path):
    """Makes a Deployment on the shared broker, or on the one at `address`."""
    made = []

    def make(partitions=1, address=None, **sections):
        made.append(Deployment(address or request.getfixturevalue("kafka_address"), tmp_path, partitions, **sections))
        return made[-1]

    yield make
    for deployment in made:
        deployment.close()
