"""The commands of the README, the guide, and the pages on the bench and on limits, run as they are printed."""

import csv
import json
import re
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from tests.faults.staging import PATIENT
from tests.support.product import clean_environment, wait_for

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(text):
    return re.findall(r"```sh\n(.*?)```", text, re.S)


class Shell:
    """It keeps its folder from one block to the next."""

    def __init__(self, folder, env=None):
        self.folder, self.log, self.env = folder, "", clean_environment(env)
        self.env["PATH"] = f"{Path(sys.executable).parent}:{self.env['PATH']}"

    def run(self, block):
        command = ["bash", "-euo", "pipefail", "-c", f"{block.replace(' && ', '; ')}\necho; pwd"]
        done = subprocess.run(command, cwd=self.folder, env=self.env, capture_output=True, text=True, timeout=240)
        assert done.returncode == 0 and "warning" not in done.stderr.lower(), f"{block}\n{done.stderr[-3000:]}"
        output, _, folder = done.stdout.rstrip("\n").rpartition("\n")
        self.folder, self.log = Path(folder), self.log + done.stderr
        return output


def test_the_readme_goes_from_raw_readings_to_a_report(tmp_path):
    (block,) = (each for each in blocks(PAGES[0].read_text()) if "--sample" in each)
    (shell := Shell(tmp_path)).run(block.replace(". .venv/bin/activate\n", ""))
    assert "<svg" in (shell.folder / "report.html").read_text()
    assert 92 <= float(re.search(r"coverage ([\d.]+)%", shell.log)[1]) <= 98
    ours, raw = (float(re.search(rf"{lead} is (\d+\.\d+)", shell.log)[1]) for lead in (r"\(RMSE\)", "raw value it"))
    assert f"from {raw:.1f} to {ours:.1f} µg/m³" in PAGES[0].read_text()
    assert "no better than a static fit" in shell.log


def test_the_bench_page_shows_what_it_says(tmp_path):
    page = (ROOT / "docs/bench.md").read_text()
    (block,) = blocks(page)
    rows = list(csv.reader(Shell(tmp_path).run(block).splitlines()[:6]))
    assert [f"{float(row[3]):.2f}" for row in rows] == re.findall(r"^\| \w+ \| ([\d.]+) \|", page, re.MULTILINE)
    assert [row[-1] for row in rows] == ["", "outlier", "shifted disputed", "", "", ""]
    assert float(rows[-1][4]) < 60 < float(rows[-1][5]) < 60.1


@pytest.mark.slow
def test_the_visits_page_shows_the_list_that_it_prints(tmp_path):
    page = (ROOT / "docs/visits.md").read_text()
    printed = re.search(r"```text\n(.*?)```", page, re.S)[1]
    shown = (shell := Shell(tmp_path)).run("".join(blocks(page)))
    # The search for a due date ends within 1% of the wait, so it may be a day off on another processor.
    roughly = partial(re.sub, r"(\d{4})-(0[89]|1\d)-\d\d \d\d:\d\d", r"\1")
    assert roughly(shown).strip() == roughly(printed).strip()
    assert len((shell.folder / "visits.csv").read_text().splitlines()) == 4


def test_the_limits_page_gives_the_counts_that_it_quotes(tmp_path):
    page = (ROOT / "docs/limits.md").read_text()
    (block,) = blocks(page)
    (shell := Shell(tmp_path)).run(block)
    with (shell.folder / "daily.csv").open() as daily:
        header, *rows = csv.reader(daily)
    column_b, column_p = 1, 15
    assert (header[column_b], *header[column_p:]) == ("sensor", "exceedance_15", "exceedance_25")
    days = [float(row[column_p]) for row in rows if row[column_b] == "unit-a"]
    sure, possible = sum(day >= 0.95 for day in days), sum(day > 0.05 for day in days)
    assert f"{sum(days):.1f} of its {len(days)} days: {sure} almost surely, and {possible} at" in page


@pytest.mark.slow
def test_the_guide_from_backtest_to_publication(deploy, tmp_path):
    deployment = deploy(partitions=0, kafka=PATIENT)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    env = {f"STREAM_BLR_KAFKA__{key.upper()}": str(value) for key, value in deployment.settings["kafka"].items()}
    env |= {"STREAM_BLR_METRICS__PORT": str(port), "STREAM_BLR_REFERENCE__TOPIC": f"{deployment.group}-references"}
    shell, daemon, outputs = Shell(tmp_path, env | {"NO_PROXY": "127.0.0.1"}), None, []
    # A reader takes long enough over each step for the daemon to catch up.
    caught_up = {
        "stream-blr run": lambda: daemon.metric("events_total", outcome="predicted") == 9072,
        "recheck.csv --reference": lambda: daemon.metric("reference_periods_total", outcome="learned") == 3 * 167,
        "--reference validated": lambda: daemon.metric("reference_periods_total", outcome="revised") == 3 * 48,
    }
    for block in blocks((ROOT / "docs/guide.md").read_text()):
        if block == "stream-blr run\n":
            deployment.config = shell.folder / "config.yaml"
            daemon = deployment.start(env)
        else:
            outputs.append(shell.run(block.replace(":9108", f":{port}")))
        for condition in (condition for text, condition in caught_up.items() if text in block):
            wait_for(condition, lambda: f"{block}\n{daemon.log}")  # noqa: B023
    daemon.stop()
    assert "WARNING" not in daemon.log
    worst = json.loads(next(each for each in outputs if each.startswith("{")))
    assert (worst["flagged_sensors"]["unverified"], list(worst["stuck"])) == (3, ["unit-c"])
    assert "removed 72 pair(s) of 3 sensor(s)" in shell.log
    with (shell.folder / "daily.csv").open() as daily:
        assert len(list(csv.DictReader(daily))) == 3 * 77


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        titles = re.findall(r"^#+ (.+)", file.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], (target, anchor)
