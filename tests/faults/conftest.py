from contextlib import closing

import pytest

from tests.faults.proxy import Proxy


@pytest.fixture
def proxy(kafka_address):
    with closing(Proxy(kafka_address)) as proxy:
        yield proxy
