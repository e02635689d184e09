"""Runs the commands of every page that has no test of its own, as they are printed.

A page's `sh` blocks run in order, in one empty folder, with a broker at hand. A block that is just `stream-blr run`
stands for a daemon that is left running in another terminal. Commands that cannot run here go in `console` blocks.
"""

import socket

import pytest

from tests.faults.staging import PATIENT
from tests.test_manual import PAGES, Shell, blocks

TESTED_ELSEWHERE = {"README", "audit", "bench", "guide", "limits", "plant-example", "visits"}
WITH_COMMANDS = [page for page in PAGES if blocks(page.read_text()) and page.stem not in TESTED_ELSEWHERE]


@pytest.mark.slow
@pytest.mark.parametrize("page", WITH_COMMANDS, ids=lambda page: page.name)
def test_a_pages_commands_run(page, deploy, tmp_path):
    deployment = deploy(partitions=0, kafka=PATIENT)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    env = {f"STREAM_BLR_KAFKA__{key.upper()}": str(value) for key, value in deployment.settings["kafka"].items()}
    env |= {"STREAM_BLR_METRICS__PORT": str(port), "NO_PROXY": "127.0.0.1"}
    (folder := tmp_path / "page").mkdir()
    shell = Shell(folder, env)
    for block in blocks(page.read_text()):
        if block == "stream-blr run\n":
            deployment.config = shell.folder / "config.yaml"
            daemon = deployment.start(env).wait_until_ready()
            daemon.wait_for(lambda: daemon.metric("events_total"), "the first events")  # noqa: B023
        else:
            shell.run(block.replace(":9108", f":{port}"))
    deployment.stop()
