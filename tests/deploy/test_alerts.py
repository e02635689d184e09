"""Each case changes a few series of a healthy, idle replica, and names every alert that is then firing."""

import re

import pytest
import yaml

from tests.deploy.programs import ALERTS, ALERTS_FILE, DEPLOY, ROOT, run

MINUTES = 480
DAY = 86400
NOW = f"0+60x{MINUTES}"  # the tests' clock starts at zero


def steady(value):
    return f"{value}+0x{MINUTES}"


def rising(per_minute):
    return f"0+{per_minute}x{MINUTES}"


def flagged(flag, listed, in_all):
    return {f'{flag} sensor="a"': steady(listed), f'flagged_sensors flag="{flag}"': steady(in_all)}


def to_visit(reason, listed, in_all):
    own = {f'needs_visit sensor="a" reason="{reason}"': None if listed is None else steady(listed)}
    return own | {f'flagged_sensors flag="{reason}"': steady(in_all)}


HEALTHY = {
    "up": steady(1),
    "ready": steady(1),
    'build_info group="g"': steady(1),
    'reference_periods_total outcome="learned"': steady(0),
    **{f'{flag} sensor="a"': steady(0) for flag in ("stuck", "disputed", "unverified")},
    **{f'flagged_sensors flag="{flag}"': steady(0) for flag in ("stuck", "disputed", "unverified")},
    **to_visit("silent", 0, 0),
    **to_visit("overdue", 0, 0),
    "process_start_time_seconds": steady(-DAY),
    "restores_total": steady(4),
    "checkpoint_failures_total": steady(9),
    "last_poll_timestamp_seconds": NOW,
    "last_checkpoint_timestamp_seconds": steady(-DAY),
    'consumer_lag_records partition="0"': steady(0),
    'events_total outcome="learned"': steady(9000),
    'events_total outcome="routed"': steady(0),
    'events_total outcome="rejected"': steady(900),
    'ambiguities_total kind="unlisted_marker"': steady(0),
    "stated_coverage_ratio": steady(0.95),
    'calibration_pairs sensor="a"': steady(500),
    'uncertainty_ratio sensor="a"': steady(2.5),
    'recent_coverage_ratio sensor="a"': steady(0.9),
    'last_reference_timestamp_seconds sensor="a"': steady(-21 * DAY),
    'last_reading_timestamp_seconds sensor="a"': NOW,
    "unlisted_uncertainty_ratio": steady(2.5),
    "unlisted_recent_coverage_ratio": steady(0.9),
    "unlisted_last_reference_timestamp_seconds": steady(-21 * DAY),
    "unlisted_last_reading_timestamp_seconds": NOW,
}
LAG, COMMITTING = 'consumer_lag_records partition="0"', {"last_checkpoint_timestamp_seconds": NOW}
SILENT = {'last_reading_timestamp_seconds sensor="a"': steady(0)}
QUIET = {
    'last_reading_timestamp_seconds sensor="a"': f"-1800+60x{MINUTES}",
    "unlisted_last_reading_timestamp_seconds": f"-1800+60x{MINUTES}",
}
MISSING = {'recent_coverage_ratio sensor="a"': steady(0.8)}
BUSY = {'events_total outcome="learned"': rising(100)}
SENSOR_TROUBLES = {
    "UncertaintyHigh": ("uncertainty_ratio", 4),
    "CoverageLow": ("recent_coverage_ratio", 0.8),
    "ReferenceStale": ("last_reference_timestamp_seconds", -41 * DAY),
    "SensorSilent": ("last_reading_timestamp_seconds", 0),
}

# The changed series, and the alerts: each a name and the label that it must carry.
CASES = {
    "healthy and idle for a day": ({}, []),
    "idle since its start": ({"last_checkpoint_timestamp_seconds": steady(0)}, []),
    "an event after a long pause": ({LAG: f"0+0x{MINUTES - 1} 1"}, []),
    "a brief extrapolation": ({'uncertainty_ratio sensor="a"': f"1+0x{MINUTES - 10} 9+0x10"}, []),
    "low coverage of few pairs": (MISSING | {'calibration_pairs sensor="a"': steady(20)}, []),
    "coverage that is low as stated": (MISSING | {"stated_coverage_ratio": steady(0.8)}, []),
    "not heard since a restore": (SILENT | {"restores_total": f"4+0x{MINUTES - 60} 6+0x60"}, []),
    "not heard since a start": (SILENT | {"process_start_time_seconds": steady(60 * MINUTES - 3600)}, []),
    "late references that stop": (
        {'reference_periods_total outcome="learned"': f"0+1x240 240+0x{MINUTES - 240}"},
        [("ReferencesStopped", 'group="g"')],
    ),
    "pairs in events that stop": (
        {'events_total outcome="learned"': f"0+1x240 240+0x{MINUTES - 240}"},
        [("ReferencesStopped", 'group="g"')],
    ),
    "a monthly check that is a week late": ({'last_reference_timestamp_seconds sensor="a"': steady(-38 * DAY)}, []),
    "one session of checks": ({'events_total outcome="learned"': f"0+0x55 1+1x9 10+0x{MINUTES - 65}"}, []),
    "quiet for half an hour, as usual": (QUIET, []),
    "silent by its own pace": (QUIET | to_visit("silent", 1, 1), [("SensorSilent", 'sensor="a"')]),
    "silent by both rules": (SILENT | to_visit("silent", 1, 1), [("SensorSilent", 'sensor="a"')]),
    "silent by its pace beyond the cap": (QUIET | to_visit("silent", 0, 1), [("SensorSilent", 'sensor=""')]),
    "overdue": (to_visit("overdue", 1, 1), [("SensorOverdue", 'sensor="a"')]),
    "overdue on both sides of the cap": (
        to_visit("overdue", 1, 3),
        [("SensorOverdue", 'sensor="a"'), ("SensorOverdue", 'sensor=""')],
    ),
    "overdue with no sensor listed": (to_visit("overdue", None, 1), [("SensorOverdue", 'sensor=""')]),
    "overdue for a moment": ({'needs_visit sensor="a" reason="overdue"': f"0+0x{MINUTES - 30} 1+0x30"}, []),
    "stuck": (flagged("stuck", 1, 1), [("SensorStuck", 'sensor="a"')]),
    "stuck beyond the cap": (flagged("stuck", 0, 1), [("SensorStuck", 'sensor=""')]),
    "disputed": (
        flagged("disputed", 1, 2),
        [("CalibrationDisputed", 'sensor="a"'), ("CalibrationDisputed", 'sensor=""')],
    ),
    "disputed until the next hour": ({'disputed sensor="a"': f"0+0x{MINUTES - 60} 1+0x60"}, []),
    "unverified": (flagged("unverified", 1, 1), [("CalibrationUnverified", 'sensor="a"')]),
    "never checked": (flagged("unverified", 1, 1) | {'calibration_pairs sensor="a"': steady(0)}, []),
    "low coverage in one channel": (
        {
            'recent_coverage_ratio sensor="b" channel="o3"': steady(0.8),
            'calibration_pairs sensor="b" channel="o3"': steady(99),
        },
        [("CoverageLow", 'channel="o3"')],
    ),
    "a few rejections": (BUSY | {'events_total outcome="rejected"': rising(2)}, []),
    "many rejections": (
        BUSY | {'events_total outcome="rejected"': rising(8), 'events_total outcome="routed"': rising(100)},
        [("Rejections", 'job="stream-blr"')],
    ),
    "a marker": ({'ambiguities_total kind="unlisted_marker"': steady(1)}, [("InputMisread", 'kind="unlisted_marker"')]),
    "a backlog that shrinks": (COMMITTING | {LAG: f"9000000-1000x{MINUTES}"}, []),
    "a small lag that grows": (COMMITTING | {LAG: rising(1)}, []),
    "a backlog that grows": (COMMITTING | {LAG: rising(1000)}, [("LagGrowing", 'job="stream-blr"')]),
    "records waiting": ({LAG: steady(5)}, [("CheckpointStalled", 'instance="one"')]),
    "a hung loop": ({"last_poll_timestamp_seconds": steady(0)}, [("CheckpointStalled", 'instance="one"')]),
    "two failed checkpoints": ({"checkpoint_failures_total": f"0+0x{MINUTES - 3} 2+0x3"}, []),
    "failing and small ones in turn": (
        COMMITTING | {"checkpoint_failures_total": rising(2)},
        [("CheckpointsFailing", 'instance="one"')],
    ),
    "a short rebalance": ({"ready": f"1+0x{MINUTES - 3} 0+0x3"}, []),
    "no broker": ({"ready": steady(0)}, [("NotReady", 'instance="one"')]),
    "a restart": ({"up": f"1+0x{MINUTES - 3} 0+0x3"}, []),
    "a failing scrape": (dict.fromkeys(HEALTHY) | {"up": steady(0)}, [("Down", 'instance="one"')]),
    "no target at all": (dict.fromkeys(HEALTHY), [("Down", 'instance=""')]),
}
for alert, (name, value) in SENSOR_TROUBLES.items():
    listed, unlisted = {f'{name} sensor="a"': steady(value)}, {f"unlisted_{name}": steady(value)}
    CASES[f"{alert} of a listed sensor"] = listed, [(alert, 'sensor="a"')]
    CASES[f"{alert} beyond the cap"] = unlisted, [(alert, 'sensor=""')]
    CASES[f"{alert} of both"] = listed | unlisted, [(alert, 'sensor="a"'), (alert, 'sensor=""')]


def series(key):
    name, *labels = key.split()
    labels = ", ".join(['job="stream-blr"', 'instance="one"', *labels])
    return f"{'' if name == 'up' else 'stream_blr_'}{name}{{{labels}}}"


def count_is(matchers, count):
    query = f'count(ALERTS{{alertstate="firing", {matchers}}}) or vector(0)'
    return {"expr": query, "eval_time": f"{MINUTES}m", "exp_samples": [{"labels": "{}", "value": count}]}


def promtool_test(folder, changes, **checks):
    inputs = [{"series": series(key), "values": values} for key, values in (HEALTHY | changes).items() if values]
    tests = [{"interval": "1m", "input_series": inputs, **checks}]
    case = {"rule_files": [str(ALERTS_FILE)], "evaluation_interval": "2m", "tests": tests}
    (folder / "case.yaml").write_text(yaml.safe_dump(case))
    run("promtool", "test", "rules", folder / "case.yaml")


@pytest.mark.parametrize(("changes", "firing"), CASES.values(), ids=CASES)
def test_alerts_fire_and_stay_quiet(tmp_path, changes, firing):
    each = [count_is(f'alertname="StreamBlr{alert}", {label}', 1) for alert, label in firing]
    promtool_test(tmp_path, changes, promql_expr_test=[count_is('severity!=""', len(firing)), *each])


def test_a_notification_names_the_sensor_where_it_can(tmp_path):
    def notification(who, **labels):
        return {
            "exp_labels": {"severity": "warning", "job": "stream-blr", "instance": "one", **labels},
            "exp_annotations": {
                "summary": f"{who} needs a reference",
                "description": "Its epistemic standard deviation is 4.0 times its usual error.",
                "runbook": "docs/runbook.md#streamblruncertaintyhigh",
            },
        }

    alerts = [notification("a", sensor="a"), notification("An unlisted sensor")]
    check = {"eval_time": "1h", "alertname": "StreamBlrUncertaintyHigh", "exp_alerts": alerts}
    promtool_test(tmp_path, CASES["UncertaintyHigh of both"][0], alert_rule_test=[check])


def test_every_alert_has_a_case_and_a_runbook_entry():
    assert {f"StreamBlr{alert}" for _, firing in CASES.values() for alert, _ in firing} == ALERTS.keys()
    assert re.findall(r"^## (StreamBlr\w+)$", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE) == list(ALERTS)
    for name, rule in ALERTS.items():
        assert rule["annotations"].keys() == {"summary", "description", "runbook"}
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{name.lower()}"


def test_prometheus_accepts_its_configuration():
    run("promtool", "check", "config", DEPLOY / "prometheus/prometheus.yaml")
