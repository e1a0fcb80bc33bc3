"""Keeping the daemon's own memory small."""

import ctypes
import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8


def keep_small() -> None:
    """Call it before the daemon's modules are imported."""
    # The package's __init__ loads every netlink family, 8 MiB in all. Taskstats needs none of it.
    if "pyroute2" not in sys.modules and (spec := find_spec("pyroute2")):
        sys.modules["pyroute2"] = module_from_spec(spec)
    # structlog loads rich if it can, for coloured tracebacks that the daemon never prints.
    if "rich" not in sys.modules:
        sys.modules["rich"] = None  # type: ignore[assignment]
        import_module("structlog")
        del sys.modules["rich"]
    # glibc would keep each thread's largest temporary arrays for good. musl has no such call.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, 1 << 20)
