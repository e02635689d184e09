"""Starts a command as a fork of a process that has done its imports, which take most of a short command's time.

It is still a process of its own, with its own signals and exit status. Slow tests and the soak start fresh ones.
"""

import multiprocessing
import os
import subprocess
import sys
from contextlib import suppress

is_wanted = False

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["tests.support.preloaded"])


def _become_command(arguments, environment, folder, stdout, stderr):
    for descriptor, path in ((1, stdout), (2, stderr)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT), descriptor)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    sys.argv = ["stream-blr", *arguments]
    from stream_blr.commands import main

    main()


class Fork:
    """As much of `Popen` as the tests use. The output is appended to two files."""

    def __init__(self, arguments, environment, stdout, stderr, folder="."):
        for path in (stdout, stderr):
            path.touch()
        self._process = _context.Process(target=_become_command, args=(arguments, environment, folder, stdout, stderr))
        self._process.start()
        self.args, self.pid = arguments, self._process.pid
        self.terminate, self.kill = self._process.terminate, self._process.kill

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)
