"""The audit on a real broker, with every feature on that moves an estimate."""

import json

import pytest

from tests.support import late
from tests.support.audit import assert_explained, recomputed

SENSORS, HOURS, PER_HOUR = 6, 40, 2
STATIONS = {f"site{number}": [number] for number in range(SENSORS - 1)}
EVERYTHING = {
    "input": {"raw": "x"},
    "model": {"fleet_prior": True, "network": True, "degree": 2},
    "history": {"pairs": 100},
    "output": {"audit": True, "bounds": [21, None], "periods": ["1d"], "thresholds": [25], "tolerance": 2},
}


def test_every_estimate_follows_from_the_topic_after_a_kill_a_revision_and_a_reset(deploy):
    deployment = deploy(partitions=2, **EVERYTHING)
    reference_topic, sent = late.with_reference(deployment, STATIONS), 0

    def send(part, revisions=()):
        nonlocal sent
        references = [each for site in STATIONS for each in late.references(HOURS, site, part * HOURS)]
        deployment.produce([*revisions, *references], reference_topic)
        deployment.produce(readings := late.readings(SENSORS, HOURS, PER_HOUR, part * HOURS))
        sent += len(readings)

    def has_reset():
        return any(each["cause"] == "reset" for each in deployment.audit_records())

    send(0)
    daemon = deployment.start()
    deployment.wait_for_predictions(sent)
    send(1)
    daemon.kill()
    deployment.start()
    deployment.wait_for_predictions(sent)
    deployment.command("reset", "s1")
    deployment.daemons[-1].wait_for(has_reset, "the reset's record")
    send(2, [late.references(1, "site0", first_hour=50)[0] | {"y": 26.5}])
    deployment.wait_for_predictions(sent)
    deployment.stop()

    predictions, records = deployment.predictions(), deployment.audit_records()
    assert_explained(predictions, records)
    assert len({(each["sensor"], each["calibration"]) for each in records}) == len(records)
    assert {"fleet_prior", "network"} <= {flag for each in predictions for flag in each["flags"]}

    last = [each for each in predictions if each["sensor"] == "s0"][-1]
    account = json.loads(deployment.command("explain", "s0", "--calibration", last["calibration"], "--json").stdout)
    assert recomputed(last, account)[0] == pytest.approx(last["mean"])
    assert "replaced" in [each["reason"] for each in account["set_aside"]]
    assert 26.5 in [each["y"] for each in account["references"]]
