"""How much of a service's memory is idle, from the kernel's accessed bits.

docs/survey.md has the method. Wherever the bits can't tell, memory counts as in use.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from damond.kernel import cgroups, files, shmem, smaps
from damond.kernel.process import Process
from damond.kernel.smaps import Mapping
from damond.memory.objects import MIN_BLOCK_BYTES
from damond.memory.private import MIN_SHARED_BYTES, skipped_for
from damond.targets.discovery import Host

Identity = tuple[int, int, int]
# A mapping, and whether its process was there at the start.
Seen = tuple[Mapping, bool]
# The kernel's fault_around_bytes: one fault maps at most this much of a file.
_FAULT_BYTES = 64 << 10


@dataclass
class Reading:
    """A service's memory in RAM. A page counts once, however many of its processes map it."""

    kinds: Counter[str] = field(default_factory=Counter)
    """What damond can move: private, forked and shared."""
    skipped: Counter[str] = field(default_factory=Counter)
    idle_bytes: int = 0
    most_idle_bytes: int = 0
    """If the processes that share memory all used the same pages of it."""
    forked_idle_bytes: int = 0
    most_forked_idle_bytes: int = 0
    """The parts of those two that forks share, which only the kernel's reclaim can take."""
    groups: set[Path] = field(default_factory=set)
    doubts: set[str] = field(default_factory=set)
    """Keys of `result.DOUBTS`."""

    def add(self, kind: str, seen: list[Seen], file_bytes: int = 0, unseen_bytes: int = 0) -> None:
        """Take in all mappings of one piece of memory. They tell how much was used, not what.

        A file's `file_bytes` in RAM include the pages that no process has mapped just now.
        Processes that have ended may have read `unseen_bytes` of those.
        """
        mapped_bytes = sum(each.resident_share_bytes for each, _ in seen)
        self.kinds[kind] += (size_bytes := max(mapped_bytes, file_bytes))
        if size_bytes < MIN_BLOCK_BYTES or not any(watched for _, watched in seen):
            return
        used = [max(m.referenced_bytes, 0 if watched else m.private_bytes) for m, watched in seen]
        own = sum(max(each.private_bytes - n, 0) for (each, _), n in zip(seen, used, strict=True))
        idle_bytes = max(mapped_bytes - sum(used), own)
        idle_bytes += max(size_bytes - mapped_bytes - unseen_bytes, 0)
        most_bytes = max(size_bytes - max(used), idle_bytes)
        self.idle_bytes += idle_bytes
        self.most_idle_bytes += most_bytes
        if kind == "forked":
            self.forked_idle_bytes += idle_bytes - own
            self.most_forked_idle_bytes += most_bytes - own


class IdleMeter:
    """For one service. Processes are opened one at a time, so any number of them will do."""

    def __init__(self, cgroup: Path) -> None:
        self._cgroup = cgroup
        self._children: dict[Identity, tuple[float, int]] = {}
        """The CPU time and the faults of each process's ended children, at the start."""
        self._scanned = self._scanned_pages()
        self._least: Reading | None = None

    def _scanned_pages(self) -> int:
        stat = cgroups.memory_stat(cgroups.charged(self._cgroup))
        return stat.get("pgscan", 0) + stat.get("pgrefill", 0)

    def begin(self, pids: Iterable[int]) -> None:
        for pid in pids:
            with suppress(ProcessLookupError, PermissionError):
                process = Process(pid)
                # Programs and mapped files keep their ages where that is possible.
                smaps.clear_referenced(process, files=_has_shared_memory(process))
                self._children[process.identity] = _children(process)

    @property
    def disturbed(self) -> bool:
        """Whether reclaim has been at it, which clears accessed bits as well."""
        return self._scanned_pages() != self._scanned

    def read(self, pids: Set[int], host: Host) -> Reading:
        """What has been idle since `begin`: no more than at any earlier reading."""
        reading = self._read(pids, host)
        if self.disturbed:
            reading.doubts.add("reclaimed")
        if least := self._least:
            for name in (name for name in vars(reading) if name.endswith("idle_bytes")):
                setattr(reading, name, min(getattr(reading, name), getattr(least, name)))
        self._least = replace(reading)
        return reading

    def _read(self, pids: Set[int], host: Host) -> Reading:
        reading, forked, pinned_bytes = Reading(), list[Seen](), 0
        shared, hugetlb = defaultdict[shmem.FileId, list[Seen]](list), dict[object, int]()
        in_ram = defaultdict[shmem.FileId, dict[tuple[int, int], int]](dict)
        skipped, unseen_bytes = set[shmem.FileId](), 0
        for pid in pids:
            try:
                process = Process(pid)
                found = list(_classified(process))
                pinned_bytes += files.counter(process.read("status"), b"VmPin:") << 10
                reading.groups.add(cgroups.of(process) or self._cgroup)
                cpu_s, faults = _children(process)
                before_s, faults_before = self._children.get(process.identity, (cpu_s, 0))
                unseen_bytes += (faults - faults_before) * _FAULT_BYTES
                if cpu_s > before_s:
                    reading.doubts.add("children")
            except ProcessLookupError:
                continue
            except PermissionError:
                reading.doubts.add("unreadable")
                continue
            for kind, mapping in found:
                seen = mapping, process.identity in self._children
                if kind == "private":
                    reading.add(kind, [seen])
                elif kind == "forked":
                    forked.append(seen)
                elif kind == "hugetlb":
                    hugetlb[mapping.file, mapping.offset] = mapping.end - mapping.start
                elif kind == "tmpfs" and host.mappers[mapping.file] <= pids:
                    shared[mapping.file].append(seen)
                    part = mapping.offset, mapping.end - mapping.start
                    if part not in in_ram[mapping.file]:
                        in_ram[mapping.file][part] = _in_ram_bytes(process, mapping)
                else:
                    skipped.add(mapping.file)
                    reading.skipped[kind.replace("tmpfs", "shared")] += mapping.resident_share_bytes
        for family in _overlapping(forked):
            reading.add("forked", family)
        for file, mappings in shared.items():
            file_bytes = 0 if file in skipped else max(in_ram[file].values())
            reading.add("shared", mappings, file_bytes, unseen_bytes)
        reading.skipped["hugetlb"] = sum(hugetlb.values())
        # A device's accesses set no bit, and nothing tells which pages it has pinned.
        reading.idle_bytes = max(reading.idle_bytes - pinned_bytes, 0)
        return reading


def _children(process: Process) -> tuple[float, int]:
    return process.activity().children_cpu_s, process.children_faults()


def _in_ram_bytes(process: Process, mapping: Mapping) -> int:
    """What a database's ended connections have loaded is in no process's smaps."""
    start, end = mapping.start, mapping.end
    with suppress(OSError), shmem.opened(process, start, end, mapping.file) as file:
        return file.counts(mapping.offset, mapping.offset + end - start)[0] * files.PAGE_BYTES
    return 0


def _has_shared_memory(process: Process) -> bool:
    found = shmem.mappings(process.pid)
    large = {file.device for file, start, end in found if end - start >= MIN_SHARED_BYTES}
    return bool(large and large & shmem.devices(process))


def _classified(process: Process) -> Iterator[tuple[str, Mapping]]:
    """Its anonymous and shared memory, each mapping with its kind or the cause that it stays."""
    devices = cache(lambda: shmem.devices(process))
    # A virtual machine's accesses are in KVM's page tables, which smaps doesn't look at.
    has_guest = b"anon_inode:kvm-vcpu" in process.read("maps")
    for mapping in smaps.mappings(process):
        cause, size_bytes = skipped_for(mapping), mapping.end - mapping.start
        if b" ht" in mapping.flags:
            yield "hugetlb", mapping
        elif not (mapping.resident_bytes or cause == "shared"):
            continue
        elif mapping.file.inode and not (cause and mapping.file.device in devices()):
            continue  # Page cache, or the few pages that were copied from it.
        elif has_guest:
            yield "guest", mapping
        elif cause:
            large = cause == "shared" and size_bytes >= MIN_SHARED_BYTES
            yield "tmpfs" if large else cause, mapping
        elif mapping.permissions.startswith((b"rw", b"r--")):
            yield "forked" if mapping.private_bytes < mapping.resident_bytes else "private", mapping


def _overlapping(seen: list[Seen]) -> list[list[Seen]]:
    """What forks share is at the same addresses in each, though its mappings may be cut apart."""
    families, reached = list[list[Seen]](), 0
    for each in sorted(seen, key=lambda each: each[0].start):
        if each[0].start >= reached:
            families.append([])
        families[-1].append(each)
        reached = max(reached, each[0].end)
    return families
