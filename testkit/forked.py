"""Running `damond` from a fork server. Under emulation, loading its libraries takes 25 s."""

import multiprocessing
import os
import signal
import subprocess
import sys
from pathlib import Path

lazy from damond.cli.main import main

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["testkit.forked", "testkit.preloaded"])


def _run(arguments, paths):
    for number, path in enumerate(paths, 1):
        os.dup2(os.open(path, os.O_WRONLY), number)
    sys.argv = ["damond", *arguments]
    Path("/proc/self/comm").write_text("damond")
    main()


class Forked:
    """As much of `subprocess.Popen` as the tests use. Output goes to the two paths."""

    def __init__(self, arguments, stdout, stderr):
        for path in (stdout, stderr):
            path.write_bytes(b"")
        self._process = _context.Process(target=_run, args=(arguments, (stdout, stderr)))
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout_s):
        self._process.join(timeout_s)
        if self.poll() is None:
            self._process.kill()
            raise subprocess.TimeoutExpired("damond", timeout_s)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)
