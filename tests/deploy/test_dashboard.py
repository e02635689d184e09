import json
import math
import re
import subprocess
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlencode

import yaml

from deploy.grafana.dashboard import JSON_FILE, generate
from stream_blr.demo.simulation import SENSORS
from tests.deploy.programs import ALERTS, ALERTS_FILE, DEPLOY, ROOT, program
from tests.support.broker import free_port
from tests.support.product import COMMAND, clean_environment, wait_for

DASHBOARD = json.loads(JSON_FILE.read_text())
PANELS = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]
VARIABLES = {
    "$job": "stream-blr",
    "$instance": ".+",
    "$sensor": SENSORS[0],
    "$__rate_interval": "30s",
    "$__interval_ms": "5000",
}


def test_the_committed_dashboard_is_what_the_generator_writes():
    assert JSON_FILE.read_text() == generate(), "run `make dashboard`"


def test_panels_follow_grafanas_conventions():
    assert len({panel["id"] for panel in DASHBOARD["panels"]}) == len(DASHBOARD["panels"])
    for panel in PANELS:
        assert panel["title"] and panel["description"] and panel["fieldConfig"]["defaults"]["unit"]
        assert panel["datasource"]["uid"] == "${datasource}" and panel["gridPos"]["x"] + panel["gridPos"]["w"] <= 24
    for query in QUERIES:
        assert not re.search(r'stream_blr_\w+\b(?!\{job=~"\$job", instance=~"\$instance")', query)
        assert set(re.findall(r"\[(.*?)\]", query)) <= {"$__rate_interval"}


@contextmanager
def running(command, log_path):
    with log_path.open("wb") as log:
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, env=clean_environment())
    try:
        yield
    finally:
        process.kill()
        process.wait()


class Prometheus:
    """The shipped configuration, with another target and a quicker pace."""

    def __init__(self, folder, target_port, resources):
        config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yaml").read_text())
        config["global"] = {"scrape_interval": "2s", "evaluation_interval": "1s"}
        config["rule_files"] = [str(ALERTS_FILE)]
        config["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{target_port}"]}]
        (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
        self._port = free_port()
        options = [f"--config.file={folder}/prometheus.yaml", f"--storage.tsdb.path={folder}/tsdb"]
        command = [program("prometheus"), *options, f"--web.listen-address=127.0.0.1:{self._port}"]
        resources.enter_context(running(command, folder / "prometheus.log"))
        wait_for(self._is_ready, (folder / "prometheus.log").read_text)

    def _get(self, path):
        connection = HTTPConnection("127.0.0.1", self._port, timeout=30)
        connection.request("GET", path)
        with connection.getresponse() as response:
            return response.status, response.read()

    def _is_ready(self):
        try:
            return self._get("/-/ready")[0] == 200
        except OSError:
            return False

    def api(self, path, **parameters):
        status, body = self._get(f"/api/v1/{path}?{urlencode(parameters)}")
        assert status == 200, (parameters, body)
        return json.loads(body)["data"]

    def has_data(self, query):
        found = self.api("query", query=filled(query))["result"]
        return bool(found) and all(math.isfinite(float(each["value"][1])) for each in found)


def filled(query):
    return re.sub(r"\$\w+", lambda name: VARIABLES[name[0]], query)


def test_a_real_prometheus_answers_every_query_from_the_real_daemon(deploy, tmp_path):
    program("prometheus")
    deployment = deploy(partitions=2, metrics={"max_sensors": len(SENSORS) - 2, "pinned_sensors": [SENSORS[0]]})
    daemon = deployment.start()
    # An alert on a misspelt metric would stay quiet for ever, so those must exist too.
    watched = {name for rule in ALERTS.values() for name in re.findall(r"stream_blr_\w+", rule["expr"])}
    unanswered = {*QUERIES, *watched}
    with ExitStack() as resources:
        feed = [*COMMAND, "demo", "--feed", "280", "--config", deployment.config]
        resources.enter_context(running(feed, tmp_path / "feed.log"))
        prometheus = Prometheus(tmp_path, daemon.port, resources)

        def all_answered():
            unanswered.difference_update([query for query in unanswered if prometheus.has_data(query)])
            return not unanswered

        wait_for(all_answered, lambda: f"data for {unanswered}:\n{daemon.log}", seconds=200)
        for variable in DASHBOARD["templating"]["list"][1:]:
            selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            assert prometheus.api(f"label/{label}/values", **{"match[]": filled(selector)})
        rules = [rule for group in prometheus.api("rules")["groups"] for rule in group["rules"]]
        assert {rule["name"]: rule["health"] for rule in rules} == dict.fromkeys(ALERTS, "ok")
    # The names are a promise, so none may come or go without the manual.
    exported = set(re.findall(r"^# TYPE stream_blr_(?!process_)(\w+)", daemon.get("/metrics")[1], re.MULTILINE))
    manual = (ROOT / "docs/monitoring.md").read_text()
    assert exported == set(re.findall(r"^\| `([a-z]\w+)[`{]", manual, re.MULTILINE))
    daemon.stop()
