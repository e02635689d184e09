"""A start that compiles says so, part by part. A warm one says nothing."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import pytest
from stream_blr.model.compiling import compile_kernels
from stream_blr.observe import compilation, logs

logs.configure_logs("text", "info")
compilation._SECONDS_BETWEEN_LINES = 0
compilation.announce_compilation()
compile_kernels("delays")
"""


@pytest.mark.slow
def test_a_first_start_shows_its_progress_and_the_next_shows_none(tmp_path):
    def lines():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        done = subprocess.run([sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True)
        assert done.returncode == 0 and not done.stdout, done.stderr
        return [line.partition(" INFO ")[2].strip() for line in done.stderr.splitlines()]

    first = lines()
    assert first[0].startswith("compiling for this machine") and first[1] == "compiling the delays"
    assert all(line.startswith("still compiling the delays: ") for line in first[2:])
    counts = [int(line.split()[4]) for line in first[2:]]
    assert counts == sorted(counts) and counts[-1] > 5
    assert lines() == []
