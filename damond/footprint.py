"""Keeping the daemon small."""

import ctypes
import gc
from importlib import import_module

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8
# musl has neither of the calls that are looked for in it.
_libc = ctypes.CDLL(None)


def for_the_daemon() -> None:
    """Call it once its modules are loaded, and before its threads start."""
    # A reload may be the first to need these, after an upgrade has replaced the files.
    import_module("pytimeparse2")
    import_module("pydantic.type_adapter")
    # glibc would keep each thread's largest temporary arrays for good.
    if mallopt := getattr(_libc, "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, 1 << 20)
    give_back()
    # What a module holds is never garbage, so no collection needs to visit it.
    gc.freeze()


def give_back() -> None:
    """Return freed memory to the system. A steady loop seldom sets off a full collection."""
    gc.collect()
    if trim := getattr(_libc, "malloc_trim", None):
        trim(0)
