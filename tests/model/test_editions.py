"""A cached kernel is compiled again when a file that it imports changes, and only then."""

import os
import subprocess
import sys

import pytest

KERNEL = """
import pytest
from stream_blr.model.jit import entry_point
from tiny import helpers

@entry_point
def scale(value):
    return helpers.scaled(value)
"""
HELPERS = """
from stream_blr.model.jit import helper
from tiny.constants import FACTOR

@helper
def scaled(value):
    return FACTOR * value
"""


@pytest.mark.slow
def test_an_edit_recompiles_the_kernels_that_import_it_and_leaves_no_stale_files(tmp_path):
    package = tmp_path / "tiny"
    package.mkdir()
    sources = {"__init__": "import tiny.other", "kernel": KERNEL, "helpers": HELPERS, "constants": "FACTOR = 2"}

    def result_and_compilations(**edited):
        for name, source in edited.items():
            (package / f"{name}.py").write_text(source)
        program = "from tiny.kernel import scale; print(scale(10), len(scale.stats.cache_misses))"
        environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
        printed = subprocess.check_output([sys.executable, "-B", "-c", program], cwd=tmp_path, env=environment)
        return tuple(map(int, printed.split()))

    assert result_and_compilations(**sources, other="") == (20, 1)
    assert result_and_compilations(other="UNRELATED = 1") == (20, 0)
    assert result_and_compilations(helpers=HELPERS.replace("* value", "* value + 1")) == (21, 1)
    assert result_and_compilations(constants="FACTOR = 3") == (31, 1)
    assert sorted(path.suffix for path in package.rglob("*.nb?")) == [".nbc", ".nbi"]
