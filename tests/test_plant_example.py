"""The plant's worked example, run as it is printed. The figures that it shows are the ones that come out."""

import json
import re
import shutil
from collections import Counter

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.faults.staging import PATIENT
from tests.support.broker import free_port
from tests.support.product import by_sensor, json_lines
from tests.test_manual import ROOT, Shell, blocks

PAGE = (ROOT / "docs/plant-example.md").read_text()


def printed(language, place=0):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.S)[place]


def check_predictions(predictions, summary):
    assert set(printed("text").splitlines()) <= set(summary.splitlines())
    errors = [each["mean"] - each["y"] for each in predictions if each["y"] and "warming_up" not in each["flags"]]
    assert (sum(error**2 for error in errors) / len(errors)) ** 0.5 < 0.18  # The noise alone gives 0.15.
    assets = {(each["sensor"], each["carried"]["ASSET"]) for each in predictions}
    assert assets == {("AT101", "004711"), ("AT102", "004712")}
    # Out of the process, the script's probe reads under 5. That is 12 scans a week for each of two analysers.
    in_maintenance = [each for each in predictions if each["carried"]["STATE"] == "maintenance"]
    assert in_maintenance == [each for each in predictions if each["x"]["PV"] <= 5]
    assert Counter(each["sensor"] for each in in_maintenance) == {"AT101": 48, "AT102": 48}
    assert {flag for each in predictions for flag in each["flags"]} == {"warming_up", "extrapolating"}


def check_means(means):
    """The script has maintenance from 09:00 to 11:00 on each fifth day of a week. Its process stays in 38 to 62."""
    hours = {f"2026-03-{day:02}T{hour:02}:00:00Z" for day in (5, 12, 19, 26) for hour in (9, 10)}
    uncovered = {(each["sensor"], each["start"]) for each in means if each["completeness"] < 0.001}
    assert uncovered == {(sensor, hour) for sensor in ("AT101", "AT102") for hour in hours}
    assert all(37 < each["mean"] < 63 for each in means if each["mean"] and "warming_up" not in each["flags"])


def check_coefficients(inspected):
    rows = re.findall(r"^\| `(\w+)` \| (\S+) \| (\S+) \|$", PAGE, re.M)
    assert len(rows) == 3
    for term, shown, true in rows:
        learned = float(re.search(rf"^ +{term} +(\S+)", inspected, re.M)[1])
        assert f"{learned:.2f}" == shown and learned == pytest.approx(float(true), abs=0.02)


def check_dashboard(metrics):
    panels = json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())["panels"]
    read = {
        panel["title"].removesuffix(" $unit"): set(re.findall(r"stream_blr_\w+", json.dumps(panel.get("targets"))))
        for panel in panels
    }
    served = {sample.name for family in text_string_to_metric_families(metrics) for sample in family.samples}
    # Neither analyser needs a visit, and the example sets no tolerance.
    without_series = {"stream_blr_needs_visit", "stream_blr_reference_due_timestamp_seconds"}
    assert set().union(*read.values()) - served == without_series
    values = dict(line.rsplit(" ", 1) for line in metrics.splitlines() if line)
    rows = re.findall(r"^\| (.+) \| `(stream_blr_\w+)(.*)` \| (\S+) \|$", PAGE, re.M)
    assert len(rows) == 5
    for panel, name, labels, shown in rows:
        assert name in read[panel] and round(float(values[name + labels]), 2) == float(shown)


def test_from_a_plant_s_tags_to_the_dashboard_s_metrics(deploy, tmp_path):
    deployment, port = deploy(partitions=0, kafka=PATIENT), free_port()
    env = {f"STREAM_BLR_KAFKA__{key.upper()}": str(value) for key, value in deployment.settings["kafka"].items()}
    env |= {"STREAM_BLR_METRICS__PORT": str(port), "NO_PROXY": "127.0.0.1"}
    shutil.copytree(ROOT / "docs/plant-example", tmp_path / "docs/plant-example")
    shell = Shell(tmp_path, env)
    make, replay, send, run, inspect, watch = blocks(PAGE)[:6]

    shell.run(make)
    assert printed("json") in (shell.folder / "tags.jsonl").read_text()
    deployment.config = shell.folder / "config.yaml"
    deployment.config.write_text(printed("yaml"))
    shell.run(replay)
    replayed = json_lines((shell.folder / "predictions.jsonl").read_text())
    check_predictions(replayed, shell.log)
    check_means(json_lines((shell.folder / "hourly.jsonl").read_text()))

    shell.run(send)
    assert run == "stream-blr run\n"
    daemon = deployment.start(env)
    unlearned = sum(each["y"] is None for each in replayed)
    daemon.wait_for(lambda: daemon.metric("events_total", outcome="predicted") == unlearned, "the last readings")
    check_coefficients(shell.run(inspect))
    check_dashboard(shell.run(watch.replace(":9108", f":{port}")))
    daemon.stop()
    assert re.findall(r"WARNING ([^,\n]*)", daemon.log) == ["first rejection for no_past_value"]
    assert by_sensor(deployment.predictions()) == by_sensor(replayed)


@pytest.mark.slow
def test_a_laboratory_s_late_results_are_learned_and_corrected(tmp_path):
    shutil.copytree(ROOT / "docs/plant-example", tmp_path / "docs/plant-example")
    shell = Shell(tmp_path)
    make_lab, replay, correct = blocks(PAGE)[6:]
    shell.run(blocks(PAGE)[0] + make_lab)
    results = (shell.folder / "lab.csv").read_text()
    assert results.startswith(printed("csv"))
    (shell.folder / "config.yaml").write_text(printed("yaml"))
    (shell.folder / "late.yaml").write_text(printed("yaml", 1))

    shell.run(replay)
    assert set(printed("text", 1).splitlines()) <= set(shell.log.splitlines())
    assert f"{len(results.splitlines()) - 1} pairs learned" in shell.log
    explained = shell.run(correct)
    assert "reference periods: 1 revised" in shell.log.splitlines()
    assert re.search(r"set aside.*2026-03-10 04:00:00 UTC +45\.14", explained, re.S)
    for term, true in re.findall(r"^\| `(\w+)` \| \S+ \| (\S+) \|$", PAGE, re.M):
        assert float(re.search(rf"^ +{term} +(\S+)", explained, re.M)[1]) == pytest.approx(float(true), abs=0.02)
