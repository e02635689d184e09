import subprocess
import sys

# In a process of its own, since other tests load kernels too.
PROGRAM = """
import gc
from numba.core.dispatcher import Dispatcher
from stream_blr.engine.models import load_kernels_for
from stream_blr.settings.schema import Settings
from tests.support.in_process import Partition

def loaded():
    kernels = (each for each in gc.get_objects() if isinstance(each, Dispatcher))
    return {(kernel.__name__, signature) for kernel in kernels for signature in kernel.signatures}

for sections in ({}, {"input": {"raw": "raw", "delay": {"rh": "1m"}}, "output": {"tolerance": 1}}):
    load_kernels_for(Settings(**sections))
    before = loaded()
    events = [{"sensor": "a", "time": 60 * n, "x": {"raw": n, "rh": n % 3}, "y": n} for n in range(20)]
    assert len(Partition(**sections).feed(*events)) > 15
    assert before and loaded() == before, loaded() - before
"""


def test_no_batch_waits_for_a_kernel_that_the_start_could_have_loaded():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
