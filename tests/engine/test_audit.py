"""What the audit records say. `test_batches.py` also works every estimate of its random streams out again."""

import random
from datetime import datetime

import msgspec
import numpy as np
import pandas as pd
import pytest

from stream_blr import Calibrator
from stream_blr.admin.explain.finding import find_at
from stream_blr.outputs.audit import AuditRecord
from tests.support import late, networks
from tests.support.audit import assert_explained
from tests.support.in_process import Partition
from tests.support.late import HOUR, START
from tests.support.streams import random_stream

AUDITED = {"output": {"audit": True}}
EXACT = {"kind": "exact", "prior_variance": 100, "noise_variance": 0.25}
LATE = {"reference": {"stamp": "start", "sites": {"park": ["s0"]}}, "history": {"pairs": 100}}


def hourly(count, first=0, **fields):
    events = []
    for hour in range(first, first + count):
        draw = random.Random(hour)
        x = draw.uniform(0, 50)
        events.append({"sensor": "a", "time": START + hour * HOUR, "x": x, "y": 2 + 0.8 * x + draw.gauss(0, 0.5)})
    return [event | fields for event in events]


def story(records):
    """The causes and outcomes, without those of single estimates."""
    return [(each["cause"], each["outcome"]) for each in records if not each["estimate"]]


def test_coefficients_and_their_stds_are_the_textbooks():
    partition, events = Partition(model=EXACT, **AUDITED), hourly(30)
    partition.feed(*events)
    design, y = np.array([[1, each["x"]] for each in events]), np.array([each["y"] for each in events])
    pairs = [each for each in partition.audit if each["cause"] == "pair"]
    assert [each["pair"]["y"] for each in pairs] == y.tolist()
    for count, record in enumerate(pairs, 1):
        covariance = np.linalg.inv(np.eye(2) / 100 + design[:count].T @ design[:count] / 0.25)
        values = covariance @ design[:count].T @ y[:count] / 0.25
        assert (record["n"], list(record["coefficients"])) == (count, ["intercept", "x"])
        assert [each["value"] for each in record["coefficients"].values()] == pytest.approx(values)
        assert [each["std"] for each in record["coefficients"].values()] == pytest.approx(np.diag(covariance) ** 0.5)


def test_each_pair_that_is_offered_has_one_record_that_says_what_became_of_it():
    partition = Partition(input={"mode": {"maintenance": ["down"], "query": ["what if"]}}, **AUDITED)
    good, (wild, down, asked, last) = hourly(60), hourly(4, first=60)
    odd = [wild | {"y": 500}, down | {"state": "down"}, asked | {"state": "what if"}, last, last]
    partition.feed(*good, *odd, *hourly(1, first=64, y=None))
    pairs = [each for each in partition.audit if each["cause"] == "pair"]
    assert [each["pair"]["source"]["offset"] for each in pairs] == list(range(65))
    assert [each["outcome"] for each in pairs[60:]] == ["held_back", "maintenance", "query", "learned", "duplicate"]
    assert [each["pair"].get("predicted_by") for each in pairs] == [
        each["calibration"] for each in partition.predictions[:65]
    ]
    assert_explained(partition.predictions, partition.audit)


def test_a_restart_a_retraction_and_a_reset_are_links_of_one_chain():
    partition = Partition(input={"serial": "serial"}, model=EXACT, history={"pairs": 100}, **AUDITED)
    partition.feed(*hourly(2, serial="old"), *hourly(3, first=2, serial="new"))
    partition.retract("a", (START + 3 * HOUR, START + 4 * HOUR))
    partition.reset("a")
    partition.restart()
    partition.feed(*hourly(1, first=5, serial="new"))
    learned = ("pair", "learned")
    assert story(partition.audit) == [
        *(("start", None), learned, learned),
        *(("restart", "new_serial"), learned, learned, learned),
        *(("revision", "retracted"), ("reset", None), ("start", None), learned),
    ]
    changes = [each for each in partition.audit if not each["estimate"]]
    assert [each["previous"] for each in changes] == [None, *(each["calibration"] for each in changes[:-1])]
    assert [each["n"] for each in changes[6:9]] == [3, 2, 0]
    assert_explained(partition.predictions, partition.audit)


def test_a_service_has_a_record_and_its_term_is_in_each_estimates_own():
    partition, events = Partition(input={"mode": {"serviced": ["cleaned"]}}, **AUDITED), hourly(60)
    events[30]["state"] = "cleaned"
    partition.feed(*events)
    assert story(partition.audit).count(("service", None)) == 1
    assert partition.audit[-2]["estimate"]["terms"]["days_since_service"] == pytest.approx(29 / 24)
    assert_explained(partition.predictions, partition.audit)


def test_a_revised_reference_gives_the_equation_of_a_run_that_had_it_at_once():
    readings, references = late.readings(1, 30, 4), late.references(29)
    wrong = [each | {"y": 99} if number == 20 else each for number, each in enumerate(references)]
    revised, punctual = (Partition(model=EXACT, **LATE, **AUDITED) for _ in range(2))
    revised.feed(*wrong, *readings, references[20], *late.readings(1, 1, 1, first_hour=30))
    punctual.feed(*references, *readings)
    (revision,) = (each for each in revised.audit if each["cause"] == "revision")
    assert (revision["outcome"], revision["pair"]["y"]) == ("new_reference", references[20]["y"])
    last_pair = [each for each in punctual.audit if each["cause"] == "pair"][-1]
    assert revision["coefficients"] == last_pair["coefficients"]
    assert revised.predictions[-1]["calibration"] == revision["calibration"]
    assert_explained(revised.predictions, revised.audit)


def test_the_fleets_and_the_networks_parts_are_in_the_records():
    events = networks.network(hours=150, stations="abcdef")
    events += [each | {"sensor": "new", "place": "new", "y": None} for each in events if each["sensor"] == "a"][-9:]
    partition = Partition(input={"site": "place"}, model={"network": True, "fleet_prior": True}, **AUDITED)
    partition.feed(*sorted(events, key=lambda each: each["time"]))
    last = {each["sensor"]: each["estimate"] for each in partition.audit if each["estimate"]}
    assert last["new"]["fleet"]["share"] == 1 and last["field"]["network"] != 0
    assert_explained(partition.predictions, partition.audit)


def test_a_calibration_from_before_the_audit_is_explained_too():
    before = Partition()
    before.feed(*hourly(50))
    before.checkpoint()
    partition = Partition(before.stored, **AUDITED)
    partition.feed(*hourly(3, first=50, y=None), *hourly(3, first=53))
    assert all(each["calibration"] for each in partition.predictions) and partition.audit[0]["n"] == 50
    assert_explained(partition.predictions, partition.audit)


def test_new_bounds_are_in_the_records_that_predictions_name():
    before = Partition(model=EXACT, **AUDITED)
    before.feed(*hourly(30))
    before.checkpoint()
    partition = Partition(before.stored, model=EXACT, output={"audit": True, "bounds": [0, 20]})
    assert partition.feed(*hourly(1, first=30, x=40, y=None))[0]["mean"] == 20
    assert_explained(partition.predictions, before.audit + partition.audit)


@pytest.mark.parametrize("state", ["what if", "measuring"])
@pytest.mark.parametrize("model", [EXACT, {}])
def test_a_time_finds_its_record_in_whatever_order_the_readings_came(model, state):
    partition = Partition(input={"mode": {"query": ["what if"]}}, model=model, **AUDITED)
    ahead = hourly(1, first=40, y=None, state=state)
    partition.feed(*hourly(20), *ahead, *hourly(5, first=20), *hourly(5, first=25, y=None), *hourly(3, first=41))
    records = msgspec.convert(partition.audit, list[AuditRecord])
    for prediction in partition.predictions[10:]:
        found = find_at(records, "a", datetime.fromisoformat(prediction["time"]))
        assert found.record.calibration == prediction["calibration"]


def test_a_sensor_that_is_only_predicted_gets_no_records_and_no_state():
    partition = Partition(**AUDITED)
    partition.feed(*hourly(3, y=None))
    assert partition.audit == partition.stored_beside_clocks == []


@pytest.mark.parametrize("seed", range(4))
def test_the_audit_changes_no_number(seed):
    sections, stream = random_stream(seed, count=400)
    off, on = Partition(**sections), Partition(**sections | {"output": sections["output"] | {"audit": True}})
    for partition in (off, on):
        partition.feed(*(each for each in stream if not isinstance(each, tuple)))
    assert not off.audit and "calibration" not in off.predictions[0]
    assert [each | {"calibration": 0} for each in off.predictions] == [
        each | {"calibration": 0} for each in on.predictions
    ]
    assert (off.means, off.models) == (on.means, on.models)


def test_a_calibrator_gives_the_records_as_a_frame():
    calibrator = Calibrator(AUDITED)
    predictions = calibrator.process(pd.DataFrame(hourly(40)))
    assert set(predictions["calibration"].dropna()) <= set(calibrator.audit["calibration"])
    last = calibrator.audit.iloc[-1]
    assert (last["cause"], last["n"], last["pair"]["y"]) == ("pair", 40, predictions["y"].iloc[-1])
    assert last["coefficients"]["x"]["value"] == pytest.approx(0.8, abs=0.05)
