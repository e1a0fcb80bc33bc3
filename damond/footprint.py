"""Keeping damond small and quick to start."""

import ctypes
import gc
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec, module_from_spec

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8
# musl has neither of the calls that are looked for in it.
_libc = ctypes.CDLL(None)


def _import(library: str, is_lazy: Callable[[str, str], bool]) -> None:
    """Put off those of a library's own imports for which `is_lazy(importer, imported)`."""
    sys.set_lazy_imports_filter(lambda importer, imported, _: is_lazy(importer or "", imported))
    sys.set_lazy_imports("all")
    # What a module holds is never garbage, so no collection needs to visit it.
    gc.disable()
    try:
        import_module(library)
    finally:
        gc.freeze()
        gc.enable()
        sys.set_lazy_imports("normal")
        sys.set_lazy_imports_filter(None)


def for_scoring() -> None:
    """Call it before LightGBM is imported, which would take twice the time and memory."""
    # LightGBM loads these if they are installed. It does so in a `try`, which is never lazy.
    hidden = {"sklearn", "pandas"} - sys.modules.keys()
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        # It needs only scipy.sparse's classes, whose array API would load all of numpy.
        _import("lightgbm", lambda _, imported: imported.startswith("scipy._lib._array_api"))
    finally:
        for name in hidden:
            del sys.modules[name]


def for_the_daemon() -> None:
    """Call it before the daemon's modules are imported."""
    for_scoring()
    # Most of structlog is for consoles, and loads rich.
    _import("structlog", lambda importer, _: importer == "structlog")
    # The package's __init__ loads every netlink family, 8 MiB in all, and lists them, so they
    # can't be lazy. Taskstats needs none of it, nor sqlite3, which the .deb leaves out.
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
