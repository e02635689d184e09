"""What each mechanism of the adaptive model is worth: `python -m tests.benchmarks.ablation`.

The product has no switches for its mechanisms. So this puts them into a copy of the source, compiles that once, and
scores every case in `ablation_cases.py` with one mechanism off at a time.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
MODEL = Path("stream_blr", "model")

# numba compiles a global array in as constants, unless it is not contiguous.
SWITCHES = "import numpy as np\n\nIS_OFF = np.zeros(200)[::2]\n"


class Switch(NamedTuple):
    """An expression in a file under `stream_blr/model`, and what takes its place when the mechanism is off."""

    file: str
    expression: str
    replacement: str
    follows: str = ""  # the text just before the expression, where that is needed to find it


def _without_member(member: int) -> list[Switch]:
    evidence = Switch("adaptive/bank.py", "log_density", f"log_density - 1e3 * (member == {member})", "evidence + ")
    weight = "math.exp(sharpness * (least_error - head.audit_error))"
    return [evidence, Switch("adaptive/bank.py", weight, f"{weight} * (1e-100 if member == {member} else 1.0)")]


MECHANISMS = {
    "The filter for persistent errors": _without_member(1),
    "The filter for such errors under white noise": _without_member(2),
    "The filter for slow drift": _without_member(3),
    "Hourly means of fast pairs": [Switch("adaptive/pooling.py", "is_smooth", "False", "not (")],
    "Noise that follows the latest errors": [Switch("adaptive/bank.py", "VOLATILITY_SHARE", "0.0", "(1 + ")],
    "Noise that grows with the level": [Switch("adaptive/bank.py", "fields.level_share", "0.0", "loudness = 1 + ")],
    "Learned tails": [Switch("adaptive/kernel.py", "bank.tail_degrees(fields)", "bank.TAIL_DEGREES")],
    "The audit's weights": [Switch("adaptive/bank.py", "AUDIT_SHARPNESS", "0.0", "sharpness = ")],
    "The audit's scaling of the variance": [Switch("adaptive/bank.py", "min(max(factor, 1e-4), 1e6)", "1.0")],
    "Trust in a stable sensor": [Switch("adaptive/bank.py", "STATIC_TRUST", "0.0", "stable = ")],
    "The slowing of drift in a long absence": [Switch("adaptive/members.py", "WALK_STEPS", "1e300", "steps / ")],
    "The static fit's share": [Switch("adaptive/static_fit.py", "comparison.agreement <= 0", "True")],
    "Doubt of new slopes after a shift": [Switch("adaptive/static_fit.py", "row[SHIFTS] > 0", "False")],
    "Leaving faults out of the warm-up": [Switch("adaptive/first_fit.py", "options.trust", "True", "0 if ")],
    "Holding back pairs that are far off": [Switch("adaptive/changes.py", "options.trust", "True", "is_proven or ")],
    "Lenience with a young sensor's pairs": [Switch("adaptive/changes.py", "header.YOUTH_PAIRS", "0.0", "(1 + ")],
    "Widening for a young sensor": [Switch("adaptive/bank.py", "YOUTH_PAIRS", "0.0", "short[0]) * ")],
    "Widening while in dispute": [Switch("adaptive/kernel.py", "row[header.DISPUTED]", "0.0", "if ")],
    "Widening beyond the checked span": [Switch("departure.py", "ERROR_SHARE", "0.0", "error = ")],
    "Widening for a spike": [Switch("spikes.py", "may_doubt", "False", "if ")],
}


def add_switches(model_folder: Path) -> None:
    """Rewrite a copy of the model, so that `IS_OFF[n]` turns the nth mechanism off."""
    (model_folder / "switches.py").write_text(SWITCHES)
    alternatives: dict[tuple[str, str, str], str] = {}
    for number, switches in enumerate(MECHANISMS.values()):
        for file, expression, replacement, follows in switches:
            otherwise = alternatives.get((file, follows, expression), expression)
            alternatives[file, follows, expression] = f"({replacement} if IS_OFF[{number}] else {otherwise})"
    for (file, follows, expression), switched in alternatives.items():
        source = (model_folder / file).read_text()
        if source.count(follows + expression) != 1:
            raise ValueError(f"{file} must hold {follows + expression!r} exactly once")
        source = source.replace(follows + expression, follows + switched)
        (model_folder / file).write_text(source + "\nfrom stream_blr.model.switches import IS_OFF\n")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(ROOT / "stream_blr", Path(folder, "stream_blr"), ignore=shutil.ignore_patterns("__pycache__"))
        add_switches(folder / MODEL)
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([folder, str(ROOT)])}
        command = [sys.executable, "-P", "-W", "ignore", "-m", "tests.benchmarks.ablation_cases"]
        subprocess.run(command, env=environment, check=True)


if __name__ == "__main__":
    main()
