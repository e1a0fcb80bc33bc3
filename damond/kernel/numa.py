"""NUMA nodes: which are slow, where a process may have memory, and moving pages between them."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from damond.kernel import files, ranges, syscalls
from damond.kernel.process import Process
from damond_policy.arrays import Ints

Nodes = frozenset[int]

MEMORY_TIERS = Path("/sys/devices/virtual/memory_tiering")
_NODES = Path("/sys/devices/system/node")
_DEFAULT, _INTERLEAVE, _PREFERRED_MANY = 0, 3, 5
_MOVE_OWN, _MOVE_SHARED = 2, 4
# A line of numa_maps, such as "5600 bind=static:0-1 file=...".
_POLICY = re.compile(rb"\w+ ([a-z ()]+?)(?:=[a-z|]+)?:([\d,-]+)\s")
_TIERS_AGE_S = 2.0


class NodeMemory(NamedTuple):
    total_bytes: int
    available_bytes: int


def node_memory(node: int) -> NodeMemory:
    text = re.sub(r"Node \d+ ", "", files.setting(_NODES / f"node{node}/meminfo") or "")
    sizes = files.counters(text.encode())
    available_bytes = sizes.get("MemFree", 0) + sizes.get("Inactive(file)", 0)
    return NodeMemory(sizes.get("MemTotal", 0), available_bytes)


def slow_nodes() -> Nodes:
    """Those that the kernel ranks below every node with a CPU."""
    return _slow_nodes(time.monotonic() // _TIERS_AGE_S)


def fast_nodes() -> Nodes:
    return files.numbers(_NODES / "has_memory") - slow_nodes()


@lru_cache(maxsize=1)
def _slow_nodes(_period: float) -> Nodes:
    folders = MEMORY_TIERS.glob("memory_tier*")
    tiers = {
        int(f.name.removeprefix("memory_tier")): files.numbers(f / "nodelist") for f in folders
    }
    with_cpus = files.numbers(_NODES / "has_cpu")
    top = max((rank for rank, nodes in tiers.items() if nodes & with_cpus), default=np.inf)
    return frozenset(node for rank, nodes in tiers.items() if rank > top for node in nodes)


@cache
def _cpus_by_node() -> dict[int, frozenset[int]]:
    return {n: files.numbers(_NODES / f"node{n}/cpulist") for n in files.numbers(_NODES / "online")}


def allowed(process: Process) -> Nodes:
    """By its cpuset."""
    listing = process.read("status").partition(b"Mems_allowed_list:")[2].partition(b"\n")[0]
    return files.listed(listing.decode()) or frozenset(_cpus_by_node())


def _local(process: Process) -> Nodes:
    cpu = process.last_cpu()
    return frozenset(node for node, cpus in _cpus_by_node().items() if cpu in cpus)


def by_distance(process: Process, nodes: Nodes) -> list[int]:
    """Those of these that it may use, from the nearest to where it last ran."""
    row = files.setting(_NODES / f"node{min(_local(process), default=0)}/distance") or ""
    online = sorted(files.numbers(_NODES / "online"))
    distances = dict(zip(online, map(int, row.split()), strict=False))
    return sorted(nodes & allowed(process), key=lambda node: distances.get(node, np.inf))


def _own_policy(process: Process) -> re.Match[bytes] | None:
    # The first mapping is the program's text, which shows the policy of the process.
    with process.open("numa_maps") as stream:
        return _POLICY.match(stream.read(128))


def has_policy(process: Process) -> bool:
    return _own_policy(process) is not None


def ranges_with_policy(process: Process) -> Ints:
    """The mappings that a policy places on certain nodes."""
    lines = process.read("numa_maps").splitlines()
    if not (starts := {line.split()[0] for line in lines if _POLICY.match(line + b" ")}):
        return ranges.from_pairs([])
    spans = re.findall(rb"^(\w+)-(\w+) ", process.read("maps"), re.MULTILINE)
    return ranges.from_pairs([(int(a, 16), int(b, 16)) for a, b in spans if a in starts])


def move(process: Process, pages: Ints, node: int | None = None, *, shared: bool = False) -> Ints:
    """Move pages to a node. Without one, returns each page's node, or a negative error."""
    pages, status = np.ascontiguousarray(pages, np.uintp), np.full(len(pages), -1, np.intc)
    nodes = np.full(len(pages), node or 0, np.intc)
    if len(pages):
        # The call takes a pid, which another process may have by now.
        process.require_alive()
        arrays = pages.ctypes.data, 0 if node is None else nodes.ctypes.data, status.ctypes.data
        syscalls.move_pages(process.pid, len(pages), *arrays, _MOVE_SHARED if shared else _MOVE_OWN)
    return status.astype(np.int64)


@contextmanager
def faulting_as(process: Process) -> Iterator[None]:
    """Swap-in follows the policy of the thread that faults, so have this one copy the process's."""
    if len(_cpus_by_node()) < 2:
        yield
        return
    nodes = allowed(process)
    if policy := _own_policy(process):
        mode = _INTERLEAVE if b"interleave" in policy[1] else _PREFERRED_MANY
        syscalls.set_mempolicy(mode, files.listed(policy[2].decode()) & nodes or nodes)
    else:
        # A preference, since a binding could call the OOM killer where the nodes are full.
        syscalls.set_mempolicy(_PREFERRED_MANY, _local(process) & nodes or nodes)
    try:
        yield
    finally:
        syscalls.set_mempolicy(_DEFAULT, frozenset())
