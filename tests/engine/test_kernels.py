"""A start loads the kernels that its settings need, all of them and no others. The image holds every one."""

import json
import subprocess
import sys
from collections import defaultdict

import pytest

BASIC = {"step_adaptive", "_judge_stamps", "note_readings"}
PERIODS = {"tidy", "weigh", "_merge_between"}
LONG = {"x": ["raw", "rh"], "long": {"name": "tag", "value": "value"}}
# Each case has its settings, and the kernels that they need.
CASES = {
    "default": ({}, BASIC),
    "audit": ({"output": {"audit": True}}, BASIC | {"write_equation"}),
    "fleet prior": ({"model": {"fleet_prior": True}}, BASIC | {"write_evidence", "blend_in_fleet_prior"}),
    "exact": (
        {"model": {"kind": "exact", "fleet_prior": True}, "output": {"audit": True}},
        BASIC - {"step_adaptive"} | {"step_exact", "blend_in_fleet_prior"},
    ),
    "delay": ({"input": {"raw": "raw", "delay": {"rh": "1m"}}, "output": {"tolerance": 1}}, BASIC | {"look_back"}),
    "means": ({"output": {"periods": ["10m"]}}, BASIC | PERIODS),
    "a channel's reference": (
        {"reference": {"stamp": "start"}, "channels": {"a": {"x": "x", "reference": {}}}},
        BASIC | PERIODS,
    ),
    "network": ({"model": {"network": True}, "input": {"site": "sensor"}}, BASIC | {"_take_steps"}),
    "tags": ({"input": LONG}, BASIC | {"take_tags", "close_overtaken", "close_windows"}),
}

# Other tests load kernels too, so this runs in a process of its own, which forks for each case.
PROGRAM = """
import gc, json, os, pkgutil, sys
from importlib import import_module
import stream_blr.model
from stream_blr.engine.models import load_kernels_for
from stream_blr.model.compiling import compile_kernels
from stream_blr.settings.schema import Settings
from tests.support.compiled import functions_in
from tests.support.in_process import Partition

for module in pkgutil.walk_packages(stream_blr.model.__path__, "stream_blr.model."):
    import_module(module.name)
kernels = [each for each in gc.get_objects() if type(each).__name__ == "CPUDispatcher"]
kernels = [each for each in kernels if each.py_func.__module__.startswith("stream_blr.")]

def loaded():
    return sorted((kernel.__name__, str(signature)) for kernel in kernels for signature in kernel.signatures)

def events(as_tags):
    for n in range(300):
        shared, raw, rh = {"sensor": f"s{n % 6}", "time": 1_772_000_000 + 3600 * (n // 6)}, n % 17, n % 7
        values = {"raw": raw, "rh": rh, "y": raw + n % 5 / 9}
        if as_tags:
            yield from (shared | {"tag": tag, "value": value} for tag, value in values.items())
        else:
            yield shared | {"x": {"raw": raw, "rh": rh}, "y": values["y"]}

for name, sections in json.loads(sys.argv[1]).items():
    if not os.fork():
        load_kernels_for(Settings(**sections))
        at_start = loaded()
        predictions = Partition(**sections).feed(*events(name == "tags"))
        print(json.dumps({name: [at_start, loaded(), len(predictions)]}), flush=True)
        os._exit(0)
    assert os.wait()[1] == 0, name
compile_kernels()
print(json.dumps({"image": loaded(), "defined": sorted(kernel.__name__ for kernel in kernels)}))
kernels += vars(import_module("stream_blr.transport.kafka.kernels")).values()
print(json.dumps({"functions": [functions_in(each) for each in kernels if hasattr(each, "overloads")]}))
"""


@pytest.fixture(scope="module")
def found():
    settings = json.dumps({name: sections for name, (sections, _) in CASES.items()})
    done = subprocess.run([sys.executable, "-c", PROGRAM, settings], capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    return {name: value for line in done.stdout.splitlines() for name, value in json.loads(line).items()}


def test_a_start_loads_what_its_batches_need_and_the_image_holds_it(found):
    for name, (_, needed) in CASES.items():
        at_start, at_end, predictions = found[name]
        assert predictions > 250, name
        assert [kernel for kernel, _ in at_start] == sorted(needed), name
        assert at_end == at_start, name
        assert all(each in found["image"] for each in at_end), name
    # Every kernel is in the image, and each with one signature.
    assert [kernel for kernel, _ in found["image"]] == found["defined"]


def test_no_function_has_two_signatures_or_is_in_a_kernel_twice(found):
    signatures = defaultdict(set)
    for functions in found["functions"]:
        own = [(name, arguments) for name, arguments in functions if name.startswith("stream_blr.")]
        assert len(own) == len(set(own)), sorted(own)
        for name, arguments in own:
            signatures[name].add(arguments)
    assert {"stream_blr.model.factors.dot", "stream_blr.transport.kafka.kernels._varint"} <= signatures.keys()
    assert {name: each for name, each in signatures.items() if len(each) > 1} == {}
