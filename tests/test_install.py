"""The package as users get it: in a clean environment, with nothing of the checkout in reach."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.product import by_sensor, clean_environment, fleet_events, json_lines, write_events

CHECKOUT = Path(__file__).parents[1]
SHIPPED = ("stream_blr", "pyproject.toml", "README.md")


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout


def repository(folder):
    """A copy, so that the build sees the present files and leaves nothing in the checkout."""
    shutil.copytree(CHECKOUT / SHIPPED[0], folder / SHIPPED[0], ignore=shutil.ignore_patterns("__pycache__"))
    for name in SHIPPED[1:]:
        shutil.copy(CHECKOUT / name, folder)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], ["-c", "commit.gpgsign=false", "commit", "-m", "Snapshot"]):
        run(*git, *step)
    return folder


@pytest.mark.timeout(900)
@pytest.mark.slow
@pytest.mark.parametrize(("origin", "kind"), [("wheel", "exact"), ("wheel", "adaptive"), ("git", "adaptive")])
def test_an_installed_package_runs_demo_replay_and_the_daemon(origin, kind, deploy, tmp_path):
    source, environment = repository(tmp_path / "source"), tmp_path / "environment"
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
    requirement = f"git+{source.as_uri()}"
    if origin == "wheel":
        run(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
        (requirement,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    run(*pip, "--python", environment, "install", "--no-compile", "-c", CHECKOUT / "constraints.txt", requirement)
    shutil.rmtree(source)
    assert list(environment.glob("lib/*/site-packages/stream_blr/py.typed"))

    command, options = environment / "bin" / "stream-blr", {"cwd": tmp_path, "env": clean_environment()}
    if kind == "adaptive":
        assert "embedded" in run(command, "demo", **options)
    deployment, events = deploy(model={"kind": kind}), fleet_events(200)
    replayed = run(
        command,
        "replay",
        write_events(tmp_path / "a.jsonl", events),
        "--report",
        "a.html",
        "--config",
        deployment.config,
        **options,
    )
    deployment.produce(events)
    deployment.start(command=[command])
    deployment.wait_for_predictions(len(events))
    assert by_sensor(deployment.predictions()) == by_sensor(json_lines(replayed))
    assert "<svg" in (tmp_path / "a.html").read_text()
