import json
import math
import re
import subprocess
import time
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlencode

import pytest
import yaml

from deploy.grafana.dashboard import JSON_FILE, generate
from stream_blr.demo.simulation import SENSORS
from tests.deploy.programs import ALERTS, ALERTS_FILE, DEPLOY, ROOT, RULES, program, run
from tests.support import late
from tests.support.broker import free_port
from tests.support.manual import table_keys
from tests.support.product import COMMAND, as_bytes, clean_environment, wait_for

DASHBOARD = json.loads(JSON_FILE.read_text())
PANELS = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]
VARIABLES = {
    "$job": "stream-blr",
    "$instance": ".+",
    "${sensor:raw}": SENSORS[0],
    "$__rate_interval": "30s",
    "$__range": "30s",
    "$__interval": "1s",
    "$namespace": "",
    "$channel": "pm25",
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
        assert set(re.findall(r"\[(.*?)\]", query)) <= {"$__rate_interval", "$__range", "1d"}


def confirm_drawn(folder, title, inputs, expected):
    """Have promtool confirm what each of a panel's queries gives at some minutes. None is no value."""
    targets = next(each for each in PANELS if each["title"].startswith(title))["targets"]
    queries = {each["legendFormat"]: filled(each["expr"].replace("$__interval", "1m")) for each in targets}
    checks = [
        {"expr": queries[name], "eval_time": f"{minute}m", "exp_samples": [{"labels": "{}", "value": value}]}
        if value is not None
        else {"expr": queries[name], "eval_time": f"{minute}m", "exp_samples": []}
        for name, values in expected.items()
        for minute, value in values.items()
    ]
    confirm(folder, inputs, checks)


def confirm(folder, inputs, checks):
    case = {"tests": [{"interval": "1m", "input_series": inputs, "promql_expr_test": checks}]}
    (folder / "case.yaml").write_text(yaml.safe_dump(case))
    run("promtool", "test", "rules", folder / "case.yaml")


def test_checks_against_one_standard_are_each_drawn_once_across_a_restart(tmp_path):
    # The first replica sees checks at minutes 0 and 2. Another takes over at minute 20, and sees one at 22.
    values = {
        "timestamp_seconds": (0, 120, 1320),
        "reference": (50, 50, 50),
        "prediction": (50, 49, 45),
        "lower": (48, 47, 42),
        "upper": (52, 51, 48),
    }
    inputs = []
    for name, (first, second, third) in values.items():
        courses = {"old": f"{first} {first} {second} {second} stale", "new": f"_x20 {second} {second} {third} {third}"}
        for instance, course in courses.items():
            labels = f'job="stream-blr", instance="{instance}", channel="pm25", sensor="{SENSORS[0]}"'
            inputs.append({"series": f"stream_blr_scored_{name}{{{labels}}}", "values": course})
    nothing = dict.fromkeys([1, 2, 3, 20, 21, 22, 23])
    expected = {"inside": nothing | {2: 1}, "outside": nothing | {22: 5}, "interval": nothing | {2: 2, 22: 3}}
    confirm_drawn(tmp_path, "Each check", inputs, expected)
    confirm_drawn(tmp_path, "The last check", inputs, {"reference": {21: 50}, "predicted": {21: 49}})


def test_the_table_ranks_by_reason_then_by_due_date_then_by_last_check(tmp_path):
    now = 1_800_000_000
    worst_first = {  # the reasons, the due date and the last reference
        "stuck": (["stuck"], None, now),
        "disputed": (["disputed"], None, now),
        "silent and overdue": (["silent", "overdue"], now - 9, now - 99),
        "long overdue": (["overdue"], now - 2, now - 50),
        "just overdue": (["overdue"], now - 1, now - 60),
        "never checked": (["unverified"], None, None),
        "checked once": (["unverified"], None, now - 99),
        "due one day": ([], now + 10**8, now),
        "checked earlier": ([], None, now - 1),
        "just checked": ([], None, now),
    }
    inputs = []
    for sensor, (reasons, due, last) in worst_first.items():
        own = f'job="stream-blr", instance="a", channel="pm25", sensor="{sensor}"'
        values = {f'needs_visit{{{own}, reason="{reason}"}}': 1 for reason in reasons}
        values[f"calibration_pairs{{{own}}}"] = 0 if last is None else 9
        values[f"reference_due_timestamp_seconds{{{own}}}"] = due
        values[f"last_reference_timestamp_seconds{{{own}}}"] = last
        inputs += [{"series": f"stream_blr_{name}", "values": str(at)} for name, at in values.items() if at is not None]
    priority = filled(next(each for each in PANELS if each["type"] == "table")["targets"][0]["expr"])
    checks = [
        {
            "expr": f"0 * bottomk(1, topk({place}, {priority}))",
            "exp_samples": [{"labels": f'{{sensor="{sensor}"}}', "value": 0}],
        }
        for place, sensor in enumerate(worst_first, 1)
    ]
    confirm(tmp_path, inputs, checks)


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
        config["global"] = {"scrape_interval": "250ms", "evaluation_interval": "1s"}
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
    return re.sub(r"\$(\w+|\{.*?\})", lambda name: VARIABLES[name[0]], query)


@pytest.mark.slow
def test_a_real_prometheus_answers_every_query_from_the_real_daemon(deploy, tmp_path):
    program("prometheus")
    metrics = {"max_sensors": len(SENSORS) - 3, "pinned_sensors": [SENSORS[0]]}
    deployment = deploy(partitions=2, metrics=metrics, **yaml.safe_load((DEPLOY / "demo.yaml").read_text()))
    daemon = deployment.start()
    # An alert on a misspelt metric would stay quiet for ever, so those must exist too.
    watched = {name for rule in RULES for name in re.findall(r"(?<!:)stream_blr_\w+", rule["expr"])}
    unanswered = {*QUERIES, *watched}
    with ExitStack() as resources:
        feed = [*COMMAND, "demo", "--feed", "280", "--config", deployment.config]
        resources.enter_context(running(feed, tmp_path / "feed.log"))
        prometheus = Prometheus(tmp_path, daemon.port, resources)

        def all_answered():
            unanswered.difference_update([query for query in unanswered if prometheus.has_data(query)])
            return not unanswered

        wait_for(all_answered, lambda: f"data for {unanswered}:\n{daemon.log}", seconds=200)
        for variable in (each for each in DASHBOARD["templating"]["list"][1:] if each["name"] != "namespace"):
            selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            assert prometheus.api(
                f"label/{label}/values", **{"match[]": filled(selector.replace("$group", deployment.group))}
            )
        rules = [rule for group in prometheus.api("rules")["groups"] for rule in group["rules"]]
        assert {rule["name"]: rule["health"] for rule in rules}.items() >= dict.fromkeys(ALERTS, "ok").items()
    # The names are a promise, so none may come or go without the manual.
    exported = set(re.findall(r"^# TYPE stream_blr_(?!process_)(\w+)", daemon.get("/metrics")[1], re.MULTILINE))
    manual = (ROOT / "docs/monitoring.md").read_text()
    assert exported == table_keys(manual)
    daemon.stop()


@pytest.mark.slow
def test_about_95_percent_of_the_dots_lie_in_their_band_with_a_late_reference(deploy, tmp_path):
    program("prometheus")
    deployment, sensors = deploy(), 12
    topic, daemon = late.with_reference(deployment, {"park": range(sensors)}), deployment.start()
    deployment.produce(late.references(130), topic)
    deployment.produce(late.readings(sensors, 100, 4))
    deployment.wait_for_predictions(400 * sensors)
    with ExitStack() as resources:
        prometheus = Prometheus(tmp_path, daemon.port, resources)
        wait_for(lambda: prometheus.has_data("stream_blr_ready"), "a scrape")
        started = time.time()
        with deployment.producer() as producer:
            for hour in range(100, 125):
                for event in late.readings(sensors, 1, 4, hour):
                    producer.send(deployment.input, as_bytes(event), event["sensor"].encode())
                time.sleep(0.4)
        panel = next(each for each in PANELS if each["title"].startswith("References against"))
        inside, ended = [], time.time()
        for sensor in range(sensors):
            drawn = {}
            for target in panel["targets"]:
                query = filled(target["expr"].replace("${sensor:raw}", f"s{sensor}").replace("$channel", ""))
                (line,) = prometheus.api("query_range", query=query, start=started, end=ended, step=1)["result"]
                drawn[target["legendFormat"]] = {at: float(value) for at, value in line["values"]}
            inside += [drawn["lower"][at] <= y <= drawn["upper"][at] for at, y in drawn["reference"].items()]
        learned = next(each for each in QUERIES if "reference_periods_total" in each)
        assert float(prometheus.api("query", query=filled(learned))["result"][0]["value"][1]) > 0
    assert len(inside) > 5 * sensors and sum(inside) / len(inside) > 0.87
