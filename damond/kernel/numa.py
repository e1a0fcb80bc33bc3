"""Swap-in follows the NUMA policy of the thread that faults, so ours must copy the target's."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from damond.kernel import files, syscalls
from damond.kernel.process import Process

_NODES = Path("/sys/devices/system/node")
_DEFAULT, _INTERLEAVE, _PREFERRED_MANY = 0, 3, 5
# A line of numa_maps, such as "5600 bind=static:0-1 file=...".
_POLICY = re.compile(rb"\w+ ([a-z ()]+?)(?:=[a-z|]+)?:([\d,-]+)\s")


def _numbers(listing: str) -> set[int]:
    """The members of a list such as "0-2,5"."""
    spans = re.findall(r"(\d+)(?:-(\d+))?", listing)
    return {n for first, last in spans for n in range(int(first), int(last or first) + 1)}


@cache
def _cpus_by_node() -> dict[int, set[int]]:
    nodes = _numbers(files.setting(_NODES / "online") or "")
    return {node: _numbers(files.setting(_NODES / f"node{node}/cpulist") or "") for node in nodes}


def _policy(process: Process) -> tuple[int, set[int]]:
    listing = process.read("status").partition(b"Mems_allowed_list:")[2].partition(b"\n")[0]
    allowed = _numbers(listing.decode()) or set(_cpus_by_node())
    # The first mapping is the program's text, which shows the policy of the process.
    with process.open("numa_maps") as stream:
        policy = _POLICY.match(stream.read(128))
    if policy:
        mode = _INTERLEAVE if b"interleave" in policy[1] else _PREFERRED_MANY
        return mode, _numbers(policy[2].decode()) & allowed or allowed
    cpu = process.last_cpu()
    local = {node for node, cpus in _cpus_by_node().items() if cpu in cpus}
    # A preference, since a binding could call the OOM killer where the nodes are full.
    return _PREFERRED_MANY, local & allowed or allowed


@contextmanager
def faulting_as(process: Process) -> Iterator[None]:
    """Have this thread's faults take memory where the process's own would."""
    if len(_cpus_by_node()) < 2:
        yield
        return
    syscalls.set_mempolicy(*_policy(process))
    try:
        yield
    finally:
        syscalls.set_mempolicy(_DEFAULT, set())
