"""The network on real Kafka, with its stations and a field unit on different partitions."""

import pytest

from stream_blr.transport.kafka.partitioning import partitions_for
from tests.support.in_process import Partition
from tests.support.networks import ON, network
from tests.support.product import wait_for

NAMES = [[name for name in map("u{}".format, range(40)) if partitions_for([name.encode()], 2) == [n]] for n in (0, 1)]


@pytest.mark.parametrize("replica_count", [1, 2])
def test_a_field_unit_is_corrected_by_the_stations_of_another_partition(deploy, replica_count):
    stations, field = NAMES[0][:3], NAMES[1][0]
    events = [{name: each[name] for name in each if name != "truth"} for each in network(200, stations, field)]
    expected = [each for each in Partition(**ON).feed(*events) if each["sensor"] == field]
    own, others = ([each for each in events if (each["sensor"] == field) == is_own] for is_own in (True, False))
    deployment = deploy(2, **ON)
    replicas = [deployment.start() for _ in range(replica_count)]
    shares = [1 + 2 // replica_count] * replica_count
    wait_for(
        lambda: [len(each.get("/metrics")[1].split("consumer_lag_records{")) for each in replicas] == shares, "a split"
    )
    deployment.produce(others + own[:150])
    deployment.wait_for_predictions(len(others) + 150)
    hours = iter(range(150, 200))

    def agrees_with_one_partition():
        """News takes a moment to travel, so each try asks about the next hour."""
        deployment.produce([own[hour := next(hours)]])
        deployment.wait_for_predictions(len(others) + hour + 1)
        found = [each for each in deployment.predictions() if each["sensor"] == field][-1]
        assert "network" in expected[hour]["flags"]
        return all(found[name] == expected[hour][name] for name in ("mean", "lower", "upper", "flags"))

    wait_for(agrees_with_one_partition, "the correction")
    holder = min(replicas, key=lambda replica: replica.metric("sensors"))
    assert holder.metric("network_sites") == 3 and 0.8 < holder.metric("network_weight") <= 1
    holder.kill()
    deployment.start().wait_until_ready()
    wait_for(agrees_with_one_partition, "the correction after a kill")
    deployment.stop()
