import json
from http.client import HTTPConnection

import pytest

from stream_blr.errors import Failure
from stream_blr.observe.server import serve
from stream_blr.observe.status import Status
from stream_blr.settings.schema import Settings
from tests.support.product import fleet_events


def ask(port, path, method="GET"):
    connection = HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request(method, path)
    with connection.getresponse() as response:
        return response.status, response.read().decode()


@pytest.fixture
def served():
    status = Status()
    with serve(status, Settings(metrics={"port": 0})) as port:
        yield status, port


def test_readiness_says_why_not_and_liveness_follows_only_the_loop(served):
    status, port = served
    assert (ask(port, "/readyz"), ask(port, "/healthz")) == ((503, "starting\n"), (200, "ok\n"))
    status.not_ready = None
    assert ask(port, "/readyz?verbose") == (200, "ok\n")
    status.heartbeat -= 3600
    assert ask(port, "/healthz") == (503, "stalled\n")
    status.beat()
    assert ask(port, "/healthz")[0] == 200


def test_the_port_is_read_only_and_knows_its_paths(served):
    _, port = served
    assert [ask(port, path)[0] for path in ("/", "/healthzz", "/reset")] == [404] * 3
    assert [ask(port, "/metrics", method)[0] for method in ("POST", "PUT", "DELETE")] == [501] * 3
    assert json.loads(ask(port, "/worst")[1])["uncertainty_ratio"] == {}


def test_known_series_start_at_zero_and_all_have_the_prefix(served):
    status, port = served
    status.committed.rejections["unheard_of"] += 2
    samples = [line for line in ask(port, "/metrics")[1].splitlines() if not line.startswith("#")]
    assert all(line.startswith("stream_blr_") for line in samples)
    assert 'stream_blr_events_total{outcome="learned"} 0.0' in samples
    assert 'stream_blr_rejections_total{reason="unheard_of"} 2.0' in samples
    assert ask(port, "/metrics?name[]=stream_blr_ready")[1].splitlines()[2:] == ["stream_blr_ready 0.0"]


def test_a_port_in_use_names_the_setting(served):
    with pytest.raises(Failure, match=r"metrics\.port"), serve(Status(), Settings(metrics={"port": served[1]})):
        pass


def test_counters_count_committed_work_only(deploy):
    deployment = deploy(checkpoint={"interval_seconds": 3600})
    daemon = deployment.start()
    daemon.wait_for(lambda: daemon.metric("last_checkpoint_timestamp_seconds"), "the checkpoint of a new partition")
    deployment.produce([b"{", *fleet_events(100, sensors=2)])
    daemon.wait_for(lambda: daemon.metric("sensors") == 2, "the events to be learned")
    daemon.wait_for(lambda: daemon.metric("consumer_lag_records") == 101, "the lag to count them")
    for counter in ("events_total", "rejections_total", "event_latency_seconds_count"):
        assert daemon.metric(counter) == 0
    assert json.loads(daemon.get("/worst")[1])["last_reading_timestamp_seconds"].keys() == {"s0", "s1"}
    assert deployment.predictions() == []
    daemon.stop()
    assert len(deployment.predictions()) == 100
