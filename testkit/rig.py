"""Targets, daemons and kernel settings for the live tests."""

import ctypes
import itertools
import json
import mmap
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import numpy as np

from damond.api.client import Client
from damond.kernel.ownership import KDAMONDS, clean_up, store
from damond_policy.errors import DamondError
from testkit import guest
from testkit.forked import Forked

MIB, PAGE = 1 << 20, 4096
DAMOND = str(Path(__file__).parents[1] / ".venv-service/bin/damond")
CGROUPS = Path("/sys/fs/cgroup")
# Idle memory leaves as soon as the warm-up is over, whatever the model thinks of so short a past.
EAGER = {"warmup": "2s", "horizon": "2s", "save": "100%"}
# On a busy host, loading the libraries under emulation can take minutes.
START_S = 300
# What a read in /proc gives if the process has just exited.
GONE = FileNotFoundError, ProcessLookupError

_numbers = itertools.count()


def until(condition, timeout_s=120):
    """Wait for something to be true, and return it."""
    deadline_s = (asked_s := time.monotonic()) + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline_s, f"still not so after {timeout_s} s"
        # Under emulation, asking would otherwise take more CPU than the daemon does.
        time.sleep(min(max(100 * (time.monotonic() - asked_s), 0.2), 1))
        asked_s = time.monotonic()
    return value


def damond(*arguments):
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "stdout"), Path(folder, "stderr")
        status = Forked(list(map(str, arguments)), *paths).wait(START_S)
        return subprocess.CompletedProcess(arguments, status, *map(Path.read_text, paths))


def kdamonds():
    return sum(entry.name.isdigit() for entry in KDAMONDS.iterdir())


def swapped_pages(pid, address, mib):
    """Read here, not through damond's own code."""
    with Path(f"/proc/{pid}/pagemap").open("rb", buffering=0) as pagemap:
        data = os.pread(pagemap.fileno(), mib * MIB // PAGE * 8, address // PAGE * 8)
    return (np.frombuffer(data, np.uint64) >> np.uint64(62)) == 1


def counter(file, key):
    words = Path(file).read_text().split()
    return int(words[words.index(key) + 1])


class Cgroup:
    def __init__(self, name):
        self.name, self.path = name, CGROUPS / name

    def wrap(self, *command):
        return ["sh", "-c", 'echo $$ > "$0" && exec "$@"', self.path / "cgroup.procs", *command]

    def number(self, file, key=None):
        return counter(self.path / file, key) if key else int((self.path / file).read_text())

    def anonymous_bytes(self):
        """The RAM that its private and shared memory take: mapped, cached or compressed."""
        shared_bytes, stat = self._shared_bytes(), partial(self.number, "memory.stat")
        # Read first, so that a file which grows meanwhile isn't taken for the program's memory.
        used_bytes = self.number("memory.current") - stat("file") - stat("kernel")
        # The cgroup isn't charged for the gaps in the pool, but they take RAM too.
        pool_share = stat("zswap") / max(counter(CGROUPS / "memory.stat", "zswap"), 1)
        pool_bytes = pool_share * 1024 * counter("/proc/meminfo", "Zswap:")
        # No cgroup is charged for zram, and a test has one user of it.
        for zram in Path("/sys/block").glob("zram*"):
            pool_bytes += int((zram / "mm_stat").read_text().split()[2])
        # The guest's files are in tmpfs, so only what is mapped counts.
        return used_bytes + min(stat("shmem"), shared_bytes) + pool_bytes

    def untiered_bytes(self):
        """What that would be with nothing paged out, each shared page counted once."""
        private_kib = 0
        for tid in self._processes():
            with suppress(*GONE):
                rollup = f"/proc/{tid}/smaps_rollup"
                private_kib += counter(rollup, "Pss_Anon:") + counter(rollup, "SwapPss:")
        return (private_kib << 10) + self._shared_bytes()

    def _processes(self):
        """A living thread of each."""
        found = {}
        for listing in self.path.rglob("cgroup.threads"):
            for tid in listing.read_text().split():
                with suppress(*GONE):
                    found[counter(f"/proc/{tid}/status", "Tgid:")] = tid
        return found.values()

    def _shared_bytes(self):
        sizes = {}
        for tid in self._processes():
            with suppress(*GONE):
                for span in re.findall(r"(\S+) rw-s ", Path(f"/proc/{tid}/maps").read_text()):
                    found = Path(f"/proc/{tid}/map_files/{span}").stat()
                    sizes[found.st_dev, found.st_ino] = found.st_blocks * 512
        return sum(sizes.values())

    def check_saving(self, claimed_bytes):
        """The claim must agree with the kernel to 5% of the size. Returns the share freed."""
        seen = []

        def agrees():
            size_bytes = self.untiered_bytes()
            freed_bytes = size_bytes - self.anonymous_bytes()
            seen[:] = claimed_bytes(), freed_bytes, size_bytes
            # The kernel's counters are batched, so they are no finer than this.
            return abs(seen[0] - freed_bytes) <= max(0.05 * size_bytes, MIB)

        try:
            # Status is as of the last tick, and pages may be on their way.
            until(agrees, 30)
        finally:
            print("claimed, freed, size in MiB:", [round(each / MIB, 1) for each in seen])
        return seen[1] / seen[2]

    def set(self, file, value):
        (self.path / file).write_text(str(value))

    def remove(self):
        self.set("cgroup.kill", 1)
        until(lambda: not self.number("cgroup.events", "populated"))
        self.path.rmdir()


class Puppet:
    """Any function of puppet.py can be called as a method."""

    def __init__(self, cgroup):
        self.cgroup, self.regions = cgroup, {}
        command = cgroup.wrap(sys.executable, "-S", Path(__file__).with_name("puppet.py"))
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.pid = self.process.pid
        self.process.stdout.readline()

    def __getattr__(self, function):
        return partial(self._call, function)

    def _call(self, function, *arguments, **options):
        self.process.stdin.write(json.dumps([function, arguments, options]).encode() + b"\n")
        self.process.stdin.flush()
        return json.loads(self.process.stdout.readline())

    def allocate(self, name, mib, **options):
        self.regions[name] = (self._call("allocate", name, mib, **options), mib)

    def relocate(self, name):
        self.regions[name] = (self._call("relocate", name), self.regions[name][1])

    def far(self, name):
        """The share of a region that is in swap."""
        return swapped_pages(self.pid, *self.regions[name]).mean()

    def in_ram(self, name):
        """The share of a region of shared memory that is, whoever maps it."""
        start, mib = self.regions[name]
        (path,) = Path(f"/proc/{self.pid}/map_files").glob(f"{start:x}-*")
        found = np.zeros(mib * MIB // PAGE, np.uint8)
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
            address = ctypes.c_void_p(np.frombuffer(mapped, np.uint8).ctypes.data)
            assert not ctypes.CDLL(None).mincore(address, mib * MIB, found.ctypes)
        return (found & 1).mean()

    def end(self):
        self.process.kill()
        self.process.wait()
        self.process.stdin.close()
        self.process.stdout.close()


class Daemon:
    """`damond run`, with all of its files in one folder."""

    def __init__(self, folder, forked):
        self.folder, self.process, self._forked = folder, None, forked
        self.config, self.audit = folder / "damond.toml", folder / "log/audit.jsonl"
        self._client = Client(folder / "socket")

    def configure(self, targets=None, defaults=EAGER, **top):
        top = {"socket": "socket", "state_dir": "state", "audit.path": str(self.audit), **top}
        tables = {"defaults": defaults} | {f"targets.{k}": v for k, v in (targets or {}).items()}
        lines = [f"{key} = {json.dumps(value)}" for key, value in top.items()]
        for title, table in tables.items():
            lines += [f"[{title}]", *(f"{key} = {json.dumps(v)}" for key, v in table.items())]
        self.config.write_text("\n".join(lines))
        return self

    def launch(self, *arguments):
        words = list(map(str, ["run", "--config", self.config, *arguments]))
        if self._forked:
            self.process = Forked(words, Path(os.devnull), self.folder / "stderr")
        else:
            with (self.folder / "stderr").open("w") as stderr:
                self.process = subprocess.Popen([DAMOND, *words], stderr=stderr)
        return self

    def start(self, *arguments):
        self.launch(*arguments)
        until(self._ready, START_S)
        return self

    def _ready(self):
        assert self.process.poll() is None, self.stderr
        with suppress(DamondError):
            return self.status().cell_budget

    def reload(self, *arguments, **options):
        """Change the configuration, and wait until the daemon has taken or refused it."""

        def count():
            return self.stderr.count("damond: watching") + self.stderr.count("damond: no targets")

        before = count() + self.stderr.count("was refused")
        self.configure(*arguments, **options)
        self.process.send_signal(signal.SIGHUP)
        until(lambda: count() + self.stderr.count("was refused") > before)
        self.pass_ticks(0)

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(60)

    @property
    def stderr(self):
        return (self.folder / "stderr").read_text()

    @property
    def stopped(self):
        """Whether SIGSTOP has reached all of its threads."""
        threads = Path(f"/proc/{self.process.pid}/task").iterdir()
        return all("State:\tT" in (each / "status").read_text() for each in threads)

    def status(self):
        return self._client.status()

    def control(self, verb, target=None):
        return self._client.control(verb, target)

    def target(self, name=None):
        return self.status().select(name)[0]

    def pass_ticks(self, count):
        """Wait for this many ticks, and for a status from after the call."""
        old = self.status()
        until(
            lambda: (
                (new := self.status()).ticks_total >= old.ticks_total + count
                and new.uptime_s > old.uptime_s
            )
        )

    def follow(self, puppet, **settings):
        """Make the puppet's cgroup the only target, and wait until it has cells."""
        name = puppet.cgroup.name
        self.reload({name: {"cgroup": name, **settings}})
        until(lambda: self.target().cells)

    def check_saving(self, cgroup, name=None):
        return cgroup.check_saving(lambda: self.target(name).saved_bytes)

    def lines(self, **wanted):
        lines = map(json.loads, self.audit.read_bytes().split(b"\n")[:-1])
        return [line for line in lines if wanted.items() <= line.items()]

    def show(self):
        """Print what pytest should show if the test has failed."""
        for line in self.lines()[-20:] if self.audit.exists() else []:
            print(line.get("target"), line.get("time_s"), line.get("reason", line))
        print(self.stderr[-2000:] if self.process else "")

    def end(self):
        if self.process:
            if self.process.poll() is None:
                self.process.send_signal(signal.SIGCONT)
                self.stop()
            assert "Traceback" not in self.stderr, self.stderr


class Rig(ExitStack):
    """Makes things, and undoes them in reverse. `forked` daemons start sooner, but are larger."""

    def __init__(self, folder, *, forked=False):
        guest.require_guest()
        super().__init__()
        self.folder, self.daemons, self._forked = folder, [], forked

    def cgroup(self, name=None):
        cgroup = Cgroup(name or f"test-{next(_numbers)}")
        cgroup.path.mkdir()
        self.callback(cgroup.remove)
        return cgroup

    def puppet(self, cgroup=None, **regions_mib):
        puppet = Puppet(cgroup or self.cgroup())
        self.callback(puppet.end)
        for name, mib in regions_mib.items():
            puppet.allocate(name, mib)
        return puppet

    def daemon(self, *arguments, **options):
        (folder := self.folder / f"daemon-{next(_numbers)}").mkdir()
        daemon = Daemon(folder, self._forked).configure(*arguments, **options)
        self.callback(_clean_up_after, daemon)
        self.daemons.append(daemon)
        return daemon

    def set(self, path, value):
        """Change a kernel setting for the length of the test."""
        old = Path(path).read_text()
        self.callback(Path(path).write_text, old.split("[")[-1].split("]")[0])
        Path(path).write_text(str(value))

    def full_disk(self):
        """Returns the file that fills it."""
        (disk := self.folder / "disk").mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "none", disk], check=True)
        self.callback(subprocess.run, ["umount", "--lazy", disk], check=True)
        with suppress(OSError):
            (disk / "filler").write_bytes(bytes(2 * MIB))
        return disk / "filler"

    def foreign_kdamond(self, pid, slots=1):
        """Another tool's kdamond, in slot 0."""
        store(KDAMONDS / "nr_kdamonds", slots)
        self.callback(store, KDAMONDS / "nr_kdamonds", 0)
        for name, value in {
            "contexts/nr_contexts": 1,
            "contexts/0/targets/nr_targets": 1,
            "contexts/0/targets/0/pid_target": pid,
            "state": "on",
        }.items():
            store(KDAMONDS / "0" / name, value)
        self.callback(_turn_off)


def _turn_off():
    with suppress(PermissionError):
        store(KDAMONDS / "0/state", "off")


def _clean_up_after(daemon):
    try:
        daemon.end()
    finally:
        with suppress(DamondError):
            clean_up()
