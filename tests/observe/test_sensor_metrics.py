import random
import shutil
import subprocess
import threading

import numpy as np
import pytest
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from stream_blr.engine.commands import Reset
from stream_blr.engine.engine import Engine
from stream_blr.events.predictions import as_records
from stream_blr.events.reading_decoder import ReadingDecoder
from stream_blr.events.readings import Events
from stream_blr.observe.fleet_snapshot import take_snapshot
from stream_blr.observe.metrics import build_registry
from stream_blr.observe.sensor_metrics import Listing
from stream_blr.observe.status import Status
from stream_blr.settings.schema import MetricsSettings, Settings
from tests.engine.test_rare_references import HOUR, START, hourly
from tests.support.in_process import decode_all
from tests.support.product import fleet_events
from tests.support.tools import unavailable

TEXTBOOK = {"kind": "exact", "prior_variance": 1.0, "noise_variance": 0.25}


class Replica:
    def __init__(self, model=TEXTBOOK, **metrics):
        self.settings, self.status = Settings(model=model, metrics=metrics), Status()
        self.status.engines = {0: Engine(self.settings)}
        self.registry = build_registry(self.status, self.settings)

    def process(self, events):
        readings = decode_all(ReadingDecoder(self.settings), events).rows
        return as_records(self.status.engines[0].process(Events.of_readings(readings)).predictions, "model")

    def scrape(self):
        """Values by metric, then by the value of its label."""
        found = {}
        for family in text_string_to_metric_families(generate_latest(self.registry).decode()):
            for sample in family.samples:
                label = next(iter(sample.labels.values()), None)
                found.setdefault(sample.name.removeprefix("stream_blr_"), {})[label] = sample.value
        return found


def ever_more_uncertain(count, start=0):
    return [{"sensor": f"s{n}", "time": 1_772_000_000 + n, "x": n, "y": 1} for n in range(start, count)]


@pytest.mark.parametrize("model", [TEXTBOOK, {}], ids=["exact", "adaptive"])
def test_series_show_each_sensors_last_prediction_and_reference(model):
    replica = Replica(model)
    predictions = replica.process(fleet_events(600, sensors=3))
    found = replica.scrape()
    for sensor, last in {each.sensor: each for each in predictions}.items():
        pairs = [each for each in predictions if each.sensor == sensor and not np.isnan(each.y)]
        expected = {
            "prediction": last.mean,
            "prediction_lower": last.lower,
            "prediction_upper": last.upper,
            "epistemic_std": last.epistemic_variance**0.5,
            "aleatoric_std": last.aleatoric_variance**0.5,
            "reference_value": pairs[-1].y,
            "last_reading_timestamp_seconds": last.time.timestamp(),
            "last_reference_timestamp_seconds": pairs[-1].time.timestamp(),
            "calibration_pairs": len(pairs),
        }
        assert {name: found[name][sensor] for name in expected} == pytest.approx(expected, rel=1e-12)
        usual_error = max(found["recent_rmse"][sensor], expected["aleatoric_std"])
        assert found["uncertainty_ratio"][sensor] == pytest.approx(expected["epistemic_std"] / usual_error)
    assert not [name for name in found if name.startswith("unlisted")]


def test_the_cap_goes_to_pins_and_then_to_the_most_uncertain_and_the_rest_is_covered():
    replica = Replica(max_sensors=3, pinned_sensors=["s0", "never-seen"])
    replica.process(ever_more_uncertain(10))
    found = replica.scrape()
    assert found["epistemic_std"].keys() == found["prediction"].keys() == {"s0", "s8", "s9"}
    assert found["unlisted_last_reading_timestamp_seconds"][None] == 1_772_000_001
    assert found["fleet_epistemic_std"]["50"] == pytest.approx(np.median(np.hypot(1, range(10))))
    assert found["unlisted_uncertainty_ratio"][None] == pytest.approx(np.hypot(1, 7))


def test_low_coverage_beyond_the_cap_counts_only_with_enough_pairs():
    replica, draw = Replica(max_sensors=0), random.Random(0)
    wild = [{"sensor": "wild", "time": n, "x": 1, "y": draw.gauss(0, 30)} for n in range(60)]
    replica.process(wild[:40])
    assert "unlisted_recent_coverage_ratio" not in replica.scrape()
    replica.process(wild[40:])
    assert replica.scrape()["unlisted_recent_coverage_ratio"][None] < 0.2
    assert "epistemic_std" not in replica.scrape()
    assert list(
        take_snapshot(replica.status.engines[0].snapshots.values()).worst_sensors(5)["recent_coverage_ratio"]
    ) == ["wild"]


def test_the_listing_does_not_flap_but_follows_real_change():
    now, names, noise = 0, [f"s{number}" for number in range(50)], np.random.default_rng(0)
    listing = Listing(MetricsSettings(max_sensors=5), lambda: now)
    first = listing.choose(names, noise.uniform(1, 1.2, 50)).keys()
    for _ in range(41):
        assert listing.choose(names, noise.uniform(1, 1.2, 50)).keys() == first
        now += 15
    worse, far_worse = [at for at, name in enumerate(names) if name not in first][:2]
    uncertainty = np.ones(50)
    uncertainty[[worse, far_worse]] = 2, 10
    assert listing.choose(names, uncertainty).keys() - first == {names[far_worse]}
    now += 60
    assert listing.choose(names, uncertainty).keys() - first == {names[worse], names[far_worse]}


def test_series_go_with_their_sensor_and_come_back_with_a_restore():
    replica = Replica()
    replica.process([*ever_more_uncertain(2), {"sensor": "only-asked", "time": 5, "x": 1}])
    assert replica.scrape()["calibration_pairs"] == {"s0": 1, "s1": 1, "only-asked": 0}
    engine = replica.status.engines[0]
    engine.apply(Reset(None, "s0"))
    assert "s0" not in replica.scrape()["calibration_pairs"]
    replica.status.engines = {}
    assert "calibration_pairs" not in replica.scrape()
    stored = {key: value for key, value in engine.take_changes().items() if value}
    replica.status.engines = {0: Engine(replica.settings, stored)}
    found = replica.scrape()
    assert found["last_reading_timestamp_seconds"] == {"s1": 1_772_000_001, "only-asked": 5}
    assert "prediction" not in found


def test_hostile_names_survive_a_scrape_that_promtool_finds_clean():
    names = ['a"} 1\nstream_blr_ready 7\n#', "back\\slash\\n", "{{x}} ${y}", "温度 🌡", "cr\rnul\0", "x" * 256]
    replica = Replica(max_sensors=len(names) + 1)
    replica.status.lag = {("topic", 0): 3}
    replica.process([*({"sensor": name, "x": 1e6, "y": 1} for name in names), *fleet_events(400, sensors=3)])
    found = replica.scrape()
    assert found["epistemic_std"].keys() > set(names) and found["ready"] == {None: 0}
    if not shutil.which("promtool"):
        unavailable("promtool is not installed")
    checked = subprocess.run(
        ["promtool", "check", "metrics"], input=generate_latest(replica.registry), capture_output=True
    )
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, b"")


@pytest.mark.slow
def test_a_hundred_thousand_sensors_are_scraped_while_they_arrive():
    replica, scrapes = Replica(), []

    def arrive():
        for start in range(0, 100_000, 2000):
            replica.process(ever_more_uncertain(start + 2000, start))

    loop = threading.Thread(target=arrive)
    loop.start()
    while loop.is_alive():
        scrapes.append(replica.scrape())
        loop.join(0.05)
    found = replica.scrape()
    assert found["sensors"][None] == 100_000 and len(found["epistemic_std"]) == 200
    assert found["fleet_epistemic_std"]["100"] == pytest.approx(99_999)
    assert all(sum(map(len, each.values())) < 200 * 21 + 400 for each in (*scrapes, found))


def test_sensors_that_need_a_visit_are_listed_counted_and_named():
    replica = Replica({}, max_sensors=2)
    for sensor in ("sound", "frozen", "doubted", "alone"):
        replica.process(hourly(200, sensor=sensor))
    replica.process(hourly(30, 200, with_y=False, x=7.0, sensor="frozen"))
    replica.process([{"sensor": "doubted", "time": START + 300 * HOUR, "x": 10, "y": 30}])
    replica.process(hourly(1, 1000, with_y=False, sensor="alone"))
    found, worst = replica.scrape(), take_snapshot(replica.status.engines[0].snapshots.values()).worst_sensors(5)
    assert (found["stuck"], found["disputed"]) == ({"frozen": 1, "doubted": 0}, {"frozen": 0, "doubted": 1})
    assert found["last_reference_timestamp_seconds"]["doubted"] == START + 199 * HOUR
    counts = {"unverified": 1, "disputed": 1, "stuck": 1, "silent": 2, "overdue": 0, "out_of_tolerance": 0}
    assert found["flagged_sensors"] == worst["flagged_sensors"] == counts
    assert [list(worst[flag]) for flag in ("unverified", "disputed", "stuck")] == [["alone"], ["doubted"], ["frozen"]]


@pytest.mark.parametrize("model", [TEXTBOOK, {}], ids=["exact", "adaptive"])
def test_the_last_check_still_shows_after_a_restart(model):
    replica = Replica(model)
    predictions = replica.process([*fleet_events(200, sensors=1), {"sensor": "new", "x": 1, "y": 1}])
    check = [each for each in predictions[:-1] if not np.isnan(each.y)][-1]
    stored = {key: value for key, value in replica.status.engines[0].take_changes().items() if value}
    replica.status.engines = {0: Engine(replica.settings, stored)}
    found = replica.scrape()
    names = "prediction", "lower", "upper", "reference", "timestamp_seconds"
    expected = check.mean, check.lower, check.upper, check.y, check.time.timestamp()
    assert tuple(found[f"scored_{name}"][check.sensor] for name in names) == expected
    # Only the textbook's prior gives an estimate for a first reference.
    assert ("new" in found["scored_reference"]) == (model is TEXTBOOK)


def test_predictions_are_counted_by_flag():
    settings, status = Settings(input={"mode": {"field": "state", "query": ["ask"], "maintenance": ["off"]}}), Status()
    states = ["ask", "on", "off", "ask", "on"]
    events = [{"sensor": "a", "time": 60 * n, "x": n, "state": state} for n, state in enumerate(states)]
    readings = decode_all(ReadingDecoder(settings), events + events[-1:] * 3).rows
    status.committed.add_results(Engine(settings).process(Events.of_readings(readings)))
    registry = build_registry(status, settings)
    expected = {"query": 2, "maintenance": 1, "duplicate": 3, "implausible": 0, "network": 0, "out_of_tolerance": 0}
    for flag, count in expected.items():
        assert registry.get_sample_value("stream_blr_flagged_predictions_total", {"flag": flag}) == count
