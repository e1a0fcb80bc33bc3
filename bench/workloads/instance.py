"""One running copy of a workload in its own cgroup. The load comes from outside that cgroup."""

import os
import socket
import subprocess
import time
import zlib
from dataclasses import dataclass
from pathlib import Path

from bench.workloads.catalogue import SOCKET, Program
from bench.workloads.script import Script

CGROUPS = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Reply:
    """`latency_s` runs from sending to the answer, and `late_s` from the due time to sending."""

    at_s: float
    kind: str
    latency_s: float
    late_s: float


def start_in_cgroup(
    name: str, arguments: list[str], stdio: int | None = None
) -> subprocess.Popen[bytes]:
    (CGROUPS / name).mkdir(exist_ok=True)
    enter = ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', str(CGROUPS / name)]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    return subprocess.Popen([*enter, *arguments], stdin=stdio, stdout=stdio, env=environment)


def sleep_until(monotonic_s: float) -> None:
    time.sleep(max(0, monotonic_s - time.monotonic()))


class Instance:
    """Starts the program and loads its data."""

    def __init__(self, name: str, program: Program, script: Script) -> None:
        self.name = name
        self.program = program
        self.script = script
        self.cgroup = CGROUPS / name
        self.replies: list[Reply] = []
        self.answers_crc = 0
        self._socket = self._start()
        self._lines = self._socket.makefile("rb")
        for command in script.setup:
            self.ask(command)

    def _start(self) -> socket.socket:
        if SOCKET not in self.program.arguments:
            ours, theirs = socket.socketpair()
            with theirs:
                arguments = list(self.program.arguments)
                self.process = start_in_cgroup(self.name, arguments, theirs.fileno())
            return ours
        path = f"/run/{self.name}.socket"
        arguments = [path if word == SOCKET else word for word in self.program.arguments]
        self.process = start_in_cgroup(self.name, arguments)
        client = socket.socket(socket.AF_UNIX)
        while client.connect_ex(path) and self.process.poll() is None:
            time.sleep(0.1)
        return client

    def ask(self, command: str) -> bytes:
        self._socket.sendall(f"{command}\n".encode())
        answer = self._lines.readline()
        if not answer or answer.startswith(b"-"):
            raise RuntimeError(f"{self.name} answered {answer!r} to {command[:200]}")
        return answer

    def play(self, start_s: float, until_s: float) -> None:
        """Play the script on to `until_s`. It began at `start_s` on the monotonic clock."""
        for step in self.script.steps[len(self.replies) :]:
            if step.at_s >= until_s:
                break
            sleep_until(start_s + step.at_s)
            sent_s = time.monotonic()
            answer = self.ask(step.command)
            latency_s = time.monotonic() - sent_s
            self.replies.append(
                Reply(step.at_s, step.kind, latency_s, sent_s - start_s - step.at_s)
            )
            self.answers_crc = zlib.crc32(answer, self.answers_crc)
        sleep_until(start_s + until_s)

    def checksum(self) -> str:
        """A digest of all the program's data, equal in all copies that played the same script."""
        return self.ask(self.program.checksum).decode().strip()

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        self._lines.close()
        self._socket.close()
