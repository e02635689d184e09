"""Builds the image and makes command lines that run it, with Docker or else with buildah."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
IMAGE = "localhost/stream-blr:test"
_BUILD = ["--file", ROOT / "deploy/Dockerfile", "--tag", IMAGE]


def _call(*command):
    subprocess.run(list(map(str, command)), check=True)


def _output(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def _succeeds(*command):
    return bool(shutil.which(command[0])) and subprocess.run(command, capture_output=True).returncode == 0


def _repeated(flag, values):
    return [part for value in values for part in (flag, value)]


def _options(folder, env):
    """The folder becomes the working folder."""
    return ["--volume", f"{folder}:/etc/stream-blr:ro", *_repeated("--env", (f"{name}={env[name]}" for name in env))]


class Docker:
    def __init__(self):
        _call("docker", "build", *_BUILD, ROOT)

    def health_check(self):
        return json.loads(_output("docker", "image", "inspect", IMAGE))[0]["Config"]["Healthcheck"]["Test"][1:]

    def command(self, program, folder, env):
        strict = ["--read-only", "--cap-drop", "ALL", "--network", "host"]
        return ["docker", "run", "--rm", *strict, *_options(folder, env), "--entrypoint", program, IMAGE]

    def terminate(self, process):
        process.terminate()  # which the client passes on

    def close(self):
        pass


class Buildah:
    """Needs root, but neither an engine nor an image registry."""

    TOOL = ("buildah", "--storage-driver", "vfs")
    BASE = "localhost/stream-blr-base"

    def __init__(self):
        self.ensure_base()
        # pip in the build reaches its index the way this machine does.
        pip = {name: value for name, value in os.environ.items() if name.startswith("PIP_")}
        shared = {"/etc/ssl/certs", "/etc/pip.conf", pip.get("PIP_CERT", "")}
        volumes = _repeated(
            "--volume", (f"{path}:{path}:ro" for path in sorted(shared) if path and Path(path).exists())
        )
        options = ["--isolation", "chroot", "--format", "docker", "--build-arg", f"BASE={self.BASE}"]
        _call(*self.TOOL, "bud", *options, *volumes, *_BUILD, ROOT)
        self._container = _output(*self.TOOL, "from", "--pull-never", IMAGE)
        self._empty = tempfile.TemporaryDirectory()

    @classmethod
    def ensure_base(cls):
        if _succeeds(*cls.TOOL, "inspect", "--type", "image", cls.BASE):
            return
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch, "root")
            _call(
                "debootstrap", "--variant=minbase", "--include=python3,python3-venv,ca-certificates", "bookworm", root
            )
            shutil.rmtree(root / "var/cache/apt/archives")
            container = _output(*cls.TOOL, "from", "scratch")
            _call(*cls.TOOL, "add", container, root, "/")
            _call(*cls.TOOL, "config", "--env", "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", container)
            _call(*cls.TOOL, "commit", "--rm", container, cls.BASE)

    def health_check(self):
        image = json.loads(_output(*self.TOOL, "inspect", "--type", "image", IMAGE))
        return image["Docker"]["config"]["Healthcheck"]["Test"][1:]

    def command(self, program, folder, env):
        # `buildah run` has no --read-only, so cover the only folders that the image's user could write to.
        covered = (f"{self._empty.name}:{path}:ro" for path in ("/tmp", "/var/tmp", "/run/lock"))
        options = ["--isolation", "chroot", *_repeated("--volume", covered), *_options(folder, env)]
        return [*self.TOOL, "run", *options, self._container, "--", program]

    def terminate(self, process):
        """buildah answers a SIGTERM by killing, so the signal goes to the process at the end of its chain."""
        pid = process.pid
        while child := subprocess.run(["pgrep", "--parent", str(pid)], capture_output=True).stdout:
            pid = int(child)
        os.kill(pid, signal.SIGTERM)

    def close(self):
        _call(*self.TOOL, "rm", self._container)
        _call(*self.TOOL, "rmi", IMAGE)
        self._empty.cleanup()


def builder():
    """The class that can build here, if any."""
    if named := os.environ.get("BUILDER"):
        return {"docker": Docker, "buildah": Buildah}[named]
    return Docker if _succeeds("docker", "info") else Buildah if shutil.which("buildah") else None
