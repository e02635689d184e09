"""Tags on Kafka give the numbers that `replay` gives for the wide table."""

import subprocess

import pytest

from tests.support import late, tags
from tests.support.product import COMMAND, as_bytes, by_sensor, clean_environment, json_lines, wait_for, write_events

KEYS = {
    "tag": lambda tag: tag["tag"].encode(),
    "nothing": lambda tag: None,
    "sensor": lambda tag: tag["sensor"].encode(),
}


@pytest.mark.parametrize(
    ("keyed_by", "repartition"),
    [("tag", "auto"), pytest.param("nothing", "auto", marks=pytest.mark.slow), ("sensor", False)],
)
def test_tags_give_the_numbers_of_the_wide_table_across_a_kill(deploy, keyed_by, repartition):
    rows = tags.wide_rows(600, 3)
    # The kill finds this sensor's first reading half assembled, and the quiet at the end one that awaits its y.
    rows[300] |= {"sensor": "new"}
    rows[-1].pop("y", None)
    deployment = deploy(partitions=3, input=tags.WIDE)
    predictions, calibrations = deployment.replay(rows)
    deployment.configure(input=tags.LONG | {"repartition": repartition})
    events = tags.as_tags(rows)
    cut = 1 + [each["sensor"] for each in events].index("new")
    replica = deployment.start().wait_until_ready()
    tags.produce(deployment, events[:cut], KEYS[keyed_by])
    wait_for(lambda: any(record.key == b"tags:new" for record in deployment.records(f"{deployment.group}-state")), "it")
    replica.kill()
    deployment.start()
    tags.produce(deployment, events[cut:], KEYS[keyed_by])
    deployment.wait_for_predictions(len(rows))
    deployment.stop()
    deployment.wait_until_settled(deployment.output)
    assert by_sensor(deployment.predictions()) == by_sensor(predictions)
    assert deployment.calibrations() == calibrations and not deployment.rejections()


def test_send_publishes_long_readings_and_references_as_tags(deploy):
    deployment = deploy(partitions=2, input=tags.LONG | {"hold": "2h"})
    late.with_reference(deployment, {"park": range(2)})
    deployment.configure(reference={"y": "pm", "long": {"name": "tag", "value": "value"}})
    rows = [row | {"time": late.START + 600 * step} for step, row in enumerate(tags.wide_rows(200, 2))]
    readings = [each for each in tags.as_tags(rows) if each["tag"] != "y"]
    references = [
        {"site": "park", "time": late.START + late.HOUR * hour, "tag": name, "value": value}
        for hour in range(33)
        for name, value in {"o3": 99, "pm": hour % 7}.items()
    ]
    files = write_events(deployment.folder / "in.jsonl", readings), "--reference"
    files += (write_events(deployment.folder / "references.jsonl", references),)
    expected = json_lines(deployment.command("replay", *files).stdout)
    deployment.command("send", *files)
    assert "rh = " in deployment.command("check").stdout
    deployment.start()
    deployment.wait_for_predictions(len(rows))
    assert by_sensor(deployment.predictions()) == by_sensor(expected) and expected[-1]["n"] > 10


def test_send_publishes_tags_while_its_pipe_is_open(deploy):
    deployment, events = deploy(input=tags.LONG), tags.as_tags(tags.wide_rows(2, 1))
    command = [*COMMAND, "send", "-", "--config", deployment.config]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, env=clean_environment()) as process:
        try:
            process.stdin.write(b"".join(as_bytes(each) + b"\n" for each in events))
            wait_for(lambda: len(deployment.records(deployment.input)) == len(events), "the tags")
            process.stdin.close()
            assert process.wait(60) == 0
        finally:
            process.kill()
