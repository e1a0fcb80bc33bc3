"""One running copy of a workload in its own cgroup. The load comes from outside that cgroup."""

import os
import shutil
import socket
import subprocess
import time
import zlib
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from bench.workloads import postgres
from bench.workloads.catalogue import FOLDER, SOCKET, Program
from bench.workloads.protocols import Connection, RefusedError
from bench.workloads.script import REQUEST, Script

CGROUPS = Path("/sys/fs/cgroup")
# Files that a copy wrote anywhere else would be tmpfs, and charged to it as shared memory.
DISK = Path("/run/disk")
FIRST_GROUP_ID = 100_000


@dataclass(frozen=True)
class Reply:
    """`latency_s` runs from sending to the answer, and `late_s` from the due time to sending."""

    at_s: float
    kind: str
    latency_s: float
    late_s: float


def group_id(cgroup: Path) -> int:
    """Each cgroup's tasks have their own, since a task's last statistics don't name its cgroup."""
    return FIRST_GROUP_ID + cgroup.stat().st_ino


def start_in_cgroup(
    name: str, arguments: list[str], stdio: int | None = None, group: int | None = None
) -> subprocess.Popen[bytes]:
    (CGROUPS / name).mkdir(exist_ok=True)
    enter = ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', str(CGROUPS / name)]
    return subprocess.Popen(
        [*enter, *arguments],
        stdin=stdio,
        stdout=stdio,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": "1"},
        group=group,
    )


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
        self._folder = DISK / name
        self._connection: Connection | None = None
        self._pgbench: subprocess.Popen[bytes] | None = None
        self._start()
        for command in script.setup:
            self.ask(command)

    def _expand(self, word: str) -> str:
        return word.replace(SOCKET, f"/run/{self.name}.socket").replace(FOLDER, str(self._folder))

    def _start(self) -> None:
        if self.program.install:
            self.program.install(self._folder)
        self.cgroup.mkdir(exist_ok=True)
        arguments, group = list(map(self._expand, self.program.arguments)), group_id(self.cgroup)
        if arguments == list(self.program.arguments):
            ours, theirs = socket.socketpair()
            with theirs:
                self.process = start_in_cgroup(self.name, arguments, theirs.fileno(), group)
            self._connection = Connection(ours)
            return
        self.process = start_in_cgroup(self.name, arguments, group=group)
        while not self._is_ready():
            if self.process.poll() is not None:
                raise RuntimeError(f"{self.name} stopped with status {self.process.returncode}")
            time.sleep(0.5)
        if not self.program.reconnects:
            self._connection = self._connect()

    def _connect(self) -> Connection:
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(self._expand(self.program.socket))
            return Connection(socket.socket(fileno=client.detach()))

    def _is_ready(self) -> bool:
        try:
            with closing(self._connect()) as server:
                if self.program.ping:
                    self.program.protocol(server, self.program.ping)
        except OSError, RefusedError:
            return False
        return True

    def ask(self, command: str) -> bytes:
        try:
            if self._connection:
                return self.program.protocol(self._connection, command)
            with closing(self._connect()) as server:
                return self.program.protocol(server, command)
        except RefusedError as error:
            raise RuntimeError(f"{self.name} answered {error} to {command[:200]}") from None

    def play(self, start_s: float, until_s: float) -> None:
        """Play the script on to `until_s`. It began at `start_s` on the monotonic clock."""
        if self.script.pgbench and not self._pgbench:
            sleep_until(start_s)
            command = postgres.pgbench(self._folder, self.script.seed, self.script.duration_s)
            self._pgbench = subprocess.Popen(command, stdout=subprocess.DEVNULL)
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

    def every_reply(self, start_s: float) -> list[Reply]:
        """Once the script has been played from `start_s`: its replies, and pgbench's."""
        if not self._pgbench:
            return self.replies
        if self._pgbench.wait():
            raise RuntimeError(f"{self.name}'s pgbench ended with {self._pgbench.returncode}")
        unix_start_s = start_s + time.time() - time.monotonic()
        return self.replies + [
            Reply(end_s - latency_s - late_s - unix_start_s, REQUEST, latency_s, late_s)
            for end_s, latency_s, late_s in postgres.transactions(self._folder)
        ]

    def checksum(self) -> str:
        """A digest of all the program's data, equal in all copies that played the same script."""
        return self.ask(self.program.checksum).decode().strip()

    def stop(self) -> None:
        if self._pgbench:
            self._pgbench.kill()
            self._pgbench.wait()
        (self.cgroup / "cgroup.kill").write_text("1")
        self.process.wait()
        if self._connection:
            self._connection.close()
        shutil.rmtree(self._folder, ignore_errors=True)
