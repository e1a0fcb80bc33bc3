"""Listening to DAMON's tracepoint in a trace instance of our own, which disturbs nobody."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from damond.kernel import files
from damond_policy.errors import DamondError

TRACEFS = Path("/sys/kernel/tracing")
_EVENT = "events/damon/damon_aggregated"
_BUFFER_KIB = 2048
_MAX_READ_BYTES = 16 << 20


def remove_leftovers() -> int:
    """Remove the instances of listeners that were killed. The kernel keeps one that is open."""
    removed = 0
    for instance in TRACEFS.glob("instances/damond-[0-9]*"):
        if not Path("/proc", instance.name.removeprefix("damond-")).exists():
            with suppress(OSError):
                instance.rmdir()
                removed += 1
    return removed


@contextmanager
def listening() -> Iterator[Callable[[], bytes]]:
    """Gives a function that returns the text that has been traced since it was last called."""
    if os.geteuid():
        raise DamondError("tracing is open only to root. Run it with sudo.")
    if not (TRACEFS / "instances").exists():
        raise DamondError(f"tracefs is not mounted. Mount it with: mount -t tracefs none {TRACEFS}")
    if not (TRACEFS / _EVENT).exists():
        raise DamondError("this kernel has no DAMON tracepoint. Run: damond doctor")
    remove_leftovers()
    instance = TRACEFS / f"instances/damond-{os.getpid()}"
    instance.mkdir()
    try:
        files.write(instance / "buffer_size_kb", _BUFFER_KIB)
        files.write(instance / "trace_clock", "mono")
        pipe = os.open(instance / "trace_pipe", os.O_RDONLY | os.O_NONBLOCK)
        try:
            files.write(instance / _EVENT / "enable", 1)
            yield lambda: _drain(pipe)
        finally:
            os.close(pipe)
    finally:
        instance.rmdir()


def _drain(pipe: int) -> bytes:
    text = bytearray()
    with suppress(BlockingIOError):
        while len(text) < _MAX_READ_BYTES and (part := os.read(pipe, 1 << 16)):
            text += part
    return bytes(text)
