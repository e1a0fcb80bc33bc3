"""Keeping damond small and quick to start."""

import ctypes
import gc
import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8
# musl has neither of the calls that are looked for in it.
_libc = ctypes.CDLL(None)


def _import_without(name: str, *optional: str) -> None:
    """Import a library as if `optional` were missing. An import in a `try` is never lazy."""
    hidden = [each for each in optional if each not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    # What a module holds is never garbage, so no collection needs to visit it.
    gc.disable()
    try:
        import_module(name)
    finally:
        gc.freeze()
        gc.enable()
        for each in hidden:
            del sys.modules[each]


def for_scoring() -> None:
    """Call it before LightGBM is imported, which would take twice the time and memory."""
    # LightGBM needs only scipy.sparse's classes, whose array API would load all of numpy.
    sys.set_lazy_imports_filter(lambda _, name, __: name.startswith("scipy._lib._array_api"))
    sys.set_lazy_imports("all")
    try:
        _import_without("lightgbm", "sklearn", "pandas", "pyarrow")
    finally:
        sys.set_lazy_imports("normal")
        sys.set_lazy_imports_filter(None)


def for_the_daemon() -> None:
    """Call it before the daemon's modules are imported."""
    for_scoring()
    # rich is there for coloured tracebacks, which the daemon never prints.
    _import_without("structlog", "rich")
    # The package's __init__ loads every netlink family, 8 MiB in all, and lists them, so they
    # can't be lazy. Taskstats needs none of it.
    if "pyroute2" not in sys.modules and (spec := find_spec("pyroute2")):
        sys.modules["pyroute2"] = module_from_spec(spec)
    # A reload may be the first to need these, after an upgrade has replaced the files.
    import_module("pytimeparse2")
    import_module("pydantic.type_adapter")
    # glibc would keep each thread's largest temporary arrays for good.
    if mallopt := getattr(_libc, "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, 1 << 20)


def give_back() -> None:
    """Return freed memory to the system. A steady loop seldom sets off a full collection."""
    gc.collect()
    if trim := getattr(_libc, "malloc_trim", None):
        trim(0)
