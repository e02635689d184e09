"""The built image at work. `make image-test` runs this file, and `make test` does not."""

import json
import platform
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from tests.daemon.test_main_job import UCI
from tests.deploy.containers import builder
from tests.public_data import UCI_FILE, data_folder
from tests.support.deployment import Deployment
from tests.support.product import Daemon, by_sensor, fleet_events, json_lines, write_events

pytestmark = pytest.mark.timeout(1800)

COUNT_COMPILATIONS = """
import json
from llvmlite.binding import get_host_cpu_name
from numba.core import event
from stream_blr.model.compiling import compile_kernels
with event.install_recorder("numba:compile") as compiled:
    compile_kernels()
print(json.dumps({"compilations": len(compiled.buffer), "cpu": get_host_cpu_name()}))
"""


@pytest.fixture(scope="module")
def image():
    if (kind := builder()) is None:
        pytest.fail("building the image needs a Docker engine, or buildah and debootstrap")
    built = kind()
    yield built
    built.close()


@pytest.fixture
def folder():
    """One that the image's user can read."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        yield Path(name)


def inside(image, folder, program, *arguments, env=None, status=0):
    done = subprocess.run([*image.command(program, folder, env or {}), *arguments], capture_output=True, text=True)
    assert (done.returncode == 0) == (status == 0), done.stderr[-3000:]
    return done.stdout


def test_it_is_not_root_can_write_nowhere_and_has_no_compiler(image, folder):
    assert inside(image, folder, "id", "-u") == "10001\n"
    assert inside(image, folder, "sh", "-c", "find / -xdev -type d -writable 2>/dev/null; command -v cc; true") == ""
    assert inside(image, folder, "sh", "-c", "touch /tmp/file || echo refused") == "refused\n"


def test_every_kernel_comes_from_the_cache(image, folder):
    assert json.loads(inside(image, folder, "python", "-c", COUNT_COMPILATIONS))["compilations"] == 0
    # Where the cache does not fit, it compiles rather than fails.
    unfitting = inside(image, folder, "python", "-c", COUNT_COMPILATIONS, env={"NUMBA_CPU_NAME": ""})
    assert json.loads(unfitting)["compilations"] > 0


def test_the_cache_fits_an_older_cpu(image, folder):
    if platform.machine() != "x86_64" or not (emulator := shutil.which("qemu-x86_64-static")):
        pytest.skip("emulating another CPU needs qemu-user-static on x86-64")
    shutil.copy(emulator, folder / "qemu")
    emulated = ["/etc/stream-blr/qemu", "-cpu", "Nehalem", "/opt/stream-blr/bin/python", "-c", COUNT_COMPILATIONS]
    assert json.loads(inside(image, folder, *emulated)) == {"compilations": 0, "cpu": "nehalem"}


def test_it_serves_the_main_job_and_stops_cleanly(image, folder, kafka_address):
    file, settings = data_folder() / UCI_FILE, UCI
    if not file.exists():
        file, settings = write_events(folder / "events.jsonl", fleet_events(5000)), {}
    deployment = Deployment(kafka_address, folder, input=settings)
    expected = json_lines(deployment.command("replay", file).stdout)
    deployment.command("send", file)
    env = {"STREAM_BLR_METRICS__HOST": "127.0.0.1", "NUMBA_DEBUG_CACHE": "1"}
    started = time.monotonic()
    daemon = Daemon(deployment.config.name, folder / "daemon.log", command=image.command("stream-blr", folder, env))
    deployment.daemons.append(daemon)
    try:
        daemon.wait_until_ready()
        print(f"\nready after {time.monotonic() - started:.1f} s")
        deployment.wait_for_predictions(len(expected))
        probed = {"STREAM_BLR_METRICS__PORT": daemon.port}
        inside(image, folder, *image.health_check(), env=probed)
        image.terminate(daemon.process)
        assert daemon.process.wait(60) == 0, daemon.log
        inside(image, folder, *image.health_check(), env=probed, status=1)
    finally:
        daemon.process.terminate()  # killing the builder's client would leave the container running
    assert "stopped" in daemon.log and "data loaded" in daemon.log
    # The quantiles come from a LAPACK fit, whose last digits depend on the routines that it picks for the CPU.
    # They set the bounds, and how far a disputed estimate's variance is widened.
    inexact = "lower", "upper", "epistemic_variance", "std"
    for prediction in (each for each in expected if each["mean"] is not None):
        prediction |= {name: pytest.approx(prediction[name], rel=1e-9, abs=1e-9) for name in inexact}
    published, replayed = by_sensor(deployment.predictions()), by_sensor(expected)
    assert published.keys() == replayed.keys()
    for sensor in replayed:
        for one, other in zip(published[sensor], replayed[sensor], strict=True):
            assert one == other
