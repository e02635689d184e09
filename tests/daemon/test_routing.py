import itertools
import json
import time
from contextlib import closing

import pytest

from stream_blr.events.reading_decoder import ReadingDecoder
from stream_blr.events.reference_decoder import ReferenceDecoder
from stream_blr.settings.schema import Settings
from stream_blr.transport.local.row_file import RowFile
from tests.public_data import data_file
from tests.support.in_process import decode_all, listed
from tests.support.product import as_bytes, fleet_events, wait_for, write_events
from tests.support.published import EPA_REFERENCE, EPA_SENSOR
from tests.support.reading import drain


def test_a_plain_unkeyed_topic_gives_one_model_with_no_settings(deploy):
    deployment = deploy(partitions=3)
    events = [{"x": list(event["x"].values()), "y": event.get("y")} for event in fleet_events(3000, sensors=1)]
    replicas = [deployment.start().wait_until_ready() for _ in range(2)]
    deployment.produce(events[:1500], keyed=False)
    deployment.wait_for_predictions(1)
    replicas[0].kill()
    deployment.produce(events[1500:], keyed=False)
    deployment.wait_for_predictions(len(events))
    deployment.stop()
    originals = {
        (record.partition, record.offset): json.loads(record.value) for record in deployment.records(deployment.input)
    }
    predictions = deployment.predictions()
    for prediction in predictions:
        source = prediction["source"]
        assert source["topic"] == deployment.input
        assert originals.pop((source["partition"], source["offset"])) == {"x": prediction["x"], "y": prediction["y"]}
    assert not originals
    (calibration,) = deployment.calibrations()
    assert calibration["n"] == sum(event["y"] is not None for event in events)
    assert deployment.replay([{name: each[name] for name in ("time", "x", "y")} for each in predictions])[1] == [
        calibration
    ]


@pytest.mark.parametrize("key", ["gateway", "sensor"])
def test_only_keys_that_name_the_sensor_spare_the_router(deploy, key):
    deployment = deploy(partitions=2)
    events = [event | {"gateway": f"g{number % 8}"} for number, event in enumerate(fleet_events(200))]
    stamps = itertools.count(int(1000 * time.time()))
    with deployment.producer() as producer:
        for number in range(2):
            producer.send(deployment.input, b"online", b"g0", partition=number, timestamp_ms=next(stamps))
        for event in events:
            producer.send(deployment.input, as_bytes(event), event[key].encode(), timestamp_ms=next(stamps))
    daemon = deployment.start()
    deployment.assert_equals_replay(events)
    assert ("the router sorts" in daemon.log) == (key == "gateway")


def test_an_unkeyed_backlog_is_learned_in_the_order_produced(deploy):
    deployment = deploy(partitions=3, kafka={"client_options": {"max_partition_fetch_bytes": 20_000}})
    events = [*fleet_events(6000), {"sensor": "s0", "x": [1]}, b"junk"]
    with deployment.producer() as producer:
        for number, event in enumerate(events):
            producer.send(deployment.input, as_bytes(event), partition=number % 7 % 3)
    deployment.start()
    wait_for(lambda: len(deployment.rejections()) == 2, "both rejections")
    deployment.assert_equals_replay(events)
    assert {each["source"]["topic"] for each in deployment.rejections()} == {deployment.input}


def test_a_change_of_routing_stops_and_names_the_way_out(deploy):
    deployment = deploy()
    deployment.start().wait_until_ready().stop()
    deployment.configure(input={"repartition": True})
    assert "stream-blr export" in deployment.start().wait_for_failure()


def decoded(name, section, decoder):
    with closing(RowFile(str(data_file(name)), section)) as file:
        rows = drain(file)
    return listed(decode_all(decoder, rows).rows)


@pytest.fixture(scope="module")
def epa():
    """The month's readings for three sensors with gains of their own, and its references."""
    settings = Settings(input=EPA_SENSOR, reference=EPA_REFERENCE)
    readings = [
        {"sensor": sensor, "time": each.time, "x": [gain * each.values[0], *each.values[1:]]}
        for each in decoded("toco_toucan_RT01_raw.csv", settings.input, ReadingDecoder(settings))
        for sensor, gain in (("a", 1.0), ("b", 0.8), ("c", 1.3))
    ]
    found = decoded("airnowtech_example_reference_data.csv", settings.reference, ReferenceDecoder(settings.reference))
    return readings, [{"site": "creek", "time": each.time, "y": each.y} for each in found], {}


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("arrival", ["a day late, with kills", "on time", "references first", "readings first"])
def test_the_epa_month_gives_the_same_models_however_the_reference_arrives(deploy, tmp_path, epa, arrival):
    readings, references, oracle = epa
    deployment = deploy(partitions=2)
    topic = f"{deployment.group}-reference"
    deployment.create_topic(topic, 1)
    # When the readings come first, the first references are a month late.
    deployment.configure(
        reference={"topic": topic, "stamp": "start", "sites": {"creek": ["a", "b", "c"]}, "wait": "40d"}
    )
    reference_file = write_events(tmp_path / "references.jsonl", references)
    if not oracle:
        files = write_events(tmp_path / "readings.jsonl", readings), "--reference", reference_file
        deployment.command("replay", *files, "--state", tmp_path / "s.db")
        oracle["calibrations"] = deployment.calibrations("--state", tmp_path / "s.db")
    replicas = [deployment.start().wait_until_ready() for _ in range(2 if "kills" in arrival else 1)]

    def wait_until_handled(outcome, count):
        replicas[0].wait_for(lambda: replicas[0].metric("events_total", outcome=outcome) >= count, outcome, 300)

    if arrival == "references first":
        deployment.command("send", "--reference", reference_file)
        wait_until_handled("reference", 3 * len(references))
        deployment.produce(readings)
    elif arrival == "readings first":
        deployment.produce(readings)
        wait_until_handled("predicted", len(readings))
        deployment.produce(references, topic)
    else:
        delay = 3600 if arrival == "on time" else 25 * 3600
        timeline = sorted([*readings, *references], key=lambda event: event["time"] + delay * ("site" in event))
        with deployment.producer() as producer:
            for number, event in enumerate(timeline, 1):
                key = event.get("sensor", "creek").encode()
                producer.send(topic if "site" in event else deployment.input, as_bytes(event), key)
                if "kills" in arrival and number % 50_000 == 0:
                    victim = replicas.pop(0)
                    victim.wait_for(lambda victim=victim: victim.metric("events_total") > 0, "some work", 300)
                    victim.kill()
                    replicas.append(deployment.start())

    wait_for(lambda: deployment.calibrations() == oracle["calibrations"], "the models of replay", 300)
    deployment.wait_for_predictions(len(readings))
    deployment.stop()
    assert deployment.calibrations() == oracle["calibrations"] and oracle["calibrations"][0]["n"] > 600
    sources = [(each["source"]["partition"], each["source"]["offset"]) for each in deployment.predictions()]
    assert len(sources) == len(set(sources)) == len(readings)
