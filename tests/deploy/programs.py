"""The outside programs that judge the deployment's files."""

import shutil
import subprocess
from pathlib import Path

import yaml

from tests.support.tools import unavailable

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
ALERTS_FILE = DEPLOY / "prometheus/alerts.yaml"
RULES = [rule for group in yaml.safe_load(ALERTS_FILE.read_text())["groups"] for rule in group["rules"]]
ALERTS = {rule["alert"]: rule for rule in RULES if "alert" in rule}


def program(name):
    return shutil.which(name) or unavailable(f"{name} is not installed")


def run(name, *arguments):
    done = subprocess.run([program(name), *map(str, arguments)], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
