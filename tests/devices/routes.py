"""The three ways into the engine, behind one signature.

A route takes settings and calls. A call is a list of events: one file, one frame, or what is sent to Kafka before
waiting for its predictions. The state goes on from call to call.
"""

import json
from contextlib import closing
from typing import NamedTuple

import pandas as pd

from stream_blr import Calibrator
from tests.support.deployment import Deployment
from tests.support.product import json_lines, stream_blr, write_config, write_events


class Outcome(NamedTuple):
    route: str
    predictions: list
    means: list
    rejections: list
    calibrations: dict  # by sensor, as `export` gives them, if the settings keep a history

    def of(self, sensor):
        """A sensor's predictions, in the order in which its readings were given."""
        return [each for each in self.predictions if each["sensor"] == sensor]

    def flagged(self, sensor, flag):
        """The places among them that have this flag."""
        return [place for place, each in enumerate(self.of(sensor)) if flag in each["flags"]]


def _readings_and_references(events):
    return [each for each in events if "sensor" in each], [each for each in events if "sensor" not in each]


def _exported(settings, *arguments):
    if "history" not in settings:
        return {}
    return {each["sensor"]: each for each in json.loads(stream_blr("export", *arguments).stdout)["calibrations"]}


def through_replay(folder, settings, calls):
    common = "--config", write_config(folder / "config.yaml", settings), "--state", folder / "state.db"
    predictions, means, rejections = [], [], []
    for number, events in enumerate(calls):
        readings, references = _readings_and_references(events)
        arguments, periods = [write_events(folder / f"readings-{number}.jsonl", readings)], folder / f"{number}.jsonl"
        if references:
            arguments += "--reference", write_events(folder / f"references-{number}.jsonl", references)
        if "output" in settings:
            arguments += "--periods", periods
        rejected = folder / f"rejected-{number}.jsonl"
        done = stream_blr("replay", *arguments, "--rejections", rejected, *common)
        predictions += json_lines(done.stdout)
        rejections += json_lines(rejected.read_text()) if rejected.exists() else []
        means += json_lines(periods.read_text()) if "output" in settings else []
    return Outcome("replay", predictions, means, rejections, _exported(settings, *common))


def through_calibrator(folder, settings, calls):
    calibrator, predictions, means, rejections = Calibrator(settings), [], [], []
    for events in calls:
        readings, references = _readings_and_references(events)
        found = calibrator.process(pd.DataFrame(readings), pd.DataFrame(references) if references else None)
        # A frame's predictions do not repeat the sensor, but have the index of their rows.
        predictions += found.assign(sensor=[readings[row]["sensor"] for row in found.index]).to_dict("records")
        means += calibrator.periods.to_dict("records")
        rejections += calibrator.rejections.to_dict("records")
    calibrator.save(folder / "state.db")
    common = "--config", write_config(folder / "config.yaml", settings), "--state", folder / "state.db"
    return Outcome("Calibrator", predictions, means, rejections, _exported(settings, *common))


def through_kafka(address, folder, settings, calls):
    """Only predictions are waited for, so a reference that must be used needs a further call after its own."""
    with closing(Deployment(address, folder, **settings)) as deployment:
        reference_topic = f"{deployment.group}-reference"
        if "reference" in settings:
            deployment.create_topic(reference_topic, 1)
            deployment.configure(reference={"topic": reference_topic})
        deployment.start()
        sent = 0
        for events in calls:
            readings, references = _readings_and_references(events)
            if references:
                deployment.produce(references, reference_topic)
            deployment.produce(readings)
            sent += len(readings)
            deployment.wait_for_predictions(sent)
        deployment.stop()
        periods = deployment.records(f"{deployment.group}-periods") if "output" in settings else []
        means = [json.loads(record.value) for record in periods]
        calibrations = _exported(settings, "--config", deployment.config)
        return Outcome("Kafka", deployment.predictions(), means, deployment.rejections(), calibrations)
