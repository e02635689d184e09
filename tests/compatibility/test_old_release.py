"""Each earlier release, run from the repository's history beside this one."""

import json
import subprocess

import pytest

from tests.support import earlier_release, late
from tests.support.product import by_sensor, fleet_events, stream_blr, wait_for, write_events


@pytest.fixture(scope="module", params=earlier_release.COMMITS, ids="format-{}".format)
def old_release(request, tmp_path_factory):
    command = earlier_release.unpack(tmp_path_factory.mktemp("old"), request.param)
    return command or pytest.skip(f"this checkout does not have the commit {earlier_release.COMMITS[request.param]}")


def test_it_stops_at_a_state_file_or_an_export_of_today_and_changes_nothing(old_release, tmp_path):
    file, state, export = write_events(tmp_path / "a.jsonl", fleet_events(50)), tmp_path / "s.db", tmp_path / "e.json"
    stream_blr("replay", file, "--state", state)
    stream_blr("export", export, "--state", state)
    before = state.read_bytes()
    for arguments in (["replay", file], ["import", export, "--replace"]):
        done = subprocess.run([*old_release, *arguments, "--state", state], capture_output=True, text=True)
        assert done.returncode == 1 and "newer stream-blr" in done.stderr and "Traceback" not in done.stderr
    assert state.read_bytes() == before


@pytest.mark.slow
@pytest.mark.parametrize("repartition", [False, True])
def test_its_topics_are_taken_over_and_it_then_stops_with_nothing_lost(old_release, deploy, repartition):
    deployment = deploy(partitions=2, model={"kind": "exact"}, input={"repartition": repartition})
    events = fleet_events(3000)
    for end, options in ((1000, {"command": old_release}), (2000, {})):
        deployment.produce(events[end - 1000 : end])
        daemon = deployment.start(**options)
        deployment.wait_for_predictions(end)
        daemon.stop()
    deployment.produce(events[2000:])
    assert "newer stream-blr" in deployment.start(command=old_release).wait_for_failure()
    assert len(deployment.predictions()) == 2000
    deployment.start()
    deployment.wait_for_predictions(3000)
    deployment.stop()
    found, expected = by_sensor(deployment.predictions()), by_sensor(deployment.replay(events)[0])
    for sensor, predictions in expected.items():
        assert [each["n"] for each in found[sensor]] == [each["n"] for each in predictions]
        assert found[sensor][-1]["mean"] == pytest.approx(predictions[-1]["mean"], rel=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("old_release", [2], indirect=True, ids="format-{}".format)
def test_its_topics_are_taken_over_with_every_feature_on(old_release, deploy):
    deployment = deploy(
        partitions=2,
        # The old release's adaptive model did not pool fast pairs, so only the exact one can match today's `replay`.
        channels={"late": {"x": "x"}, "own": {"x": "other", "y": "checked", "model": {"kind": "exact"}}},
        history={"pairs": 20},
        model={"fleet_prior": True},
        output={"periods": ["1h"]},
    )
    # s3 is at no site, so in the channel `late` only the fleet prior can calibrate it.
    topic = late.with_reference(deployment, {"park": range(3)})
    sensors, hours, per_hour = 4, 50, 4
    events = [
        each | {"other": each["x"] % 7, "checked": each["x"] % 7 + each["x"] / 99}
        for each in late.readings(sensors, hours, per_hour)
    ]
    references = late.references(hours)

    def pairs_learned():
        return [each["n"] for each in deployment.calibrations() if each["channel"] == "late"]

    # The old release stops in the middle of hour 40, with five closed periods that wait for their references.
    handover = sensors * (40 * per_hour + 2)
    deployment.produce(references[:35], topic)
    deployment.produce(events[:handover])
    daemon = deployment.start(command=old_release)
    deployment.wait_for_predictions(2 * handover, seconds=240)
    wait_for(lambda: pairs_learned() == [35] * 3, "the old release to learn its pairs")
    daemon.stop()

    # Only the history that it stored allows this revision.
    revised = references[30] | {"y": references[30]["y"] + 0.5}
    deployment.produce([revised, *references[35:]], topic)
    deployment.produce(events[handover:])
    deployment.start()
    deployment.wait_for_predictions(2 * len(events))
    wait_for(lambda: pairs_learned() == [hours - 1] * 3, "the remaining pairs")
    deployment.stop()

    def coefficients(calibrations):
        return {
            (each["sensor"], each["channel"], name): coefficient["value"]
            for each in calibrations
            for name, coefficient in each["coefficients"].items()
        }

    expected = late.replay(deployment, events, [*references[:30], revised, *references[31:]])[1]
    assert coefficients(deployment.calibrations()) == pytest.approx(coefficients(expected), rel=1e-6)

    predictions = deployment.predictions()
    assert len({(each["sensor"], each["channel"], each["time"]) for each in predictions}) == len(predictions)
    assert "fleet_prior" in [each for each in by_sensor(predictions)["s3"] if each["channel"] == "late"][-1]["flags"]

    # The mean of hour 40 has readings from both releases, and is published once.
    means = [json.loads(record.value) for record in deployment.records(f"{deployment.group}-periods")]
    own = [each for each in means if (each["sensor"], each["channel"]) == ("s0", "own")]
    assert [each["count"] for each in own[-20:]] == [per_hour] * 20
    assert len({each["start"] for each in own}) == len(own)
