"""Catching a mistyped unit, which damond would otherwise wait for as if it had yet to start."""

from difflib import get_close_matches
from fnmatch import fnmatchcase

from damond.config.schema import unit_name
from damond.kernel import cgroups
lazy from damond.audit.journal import say

_ALIKE = 0.8


def running_services() -> list[str]:
    return sorted(each.name for each in cgroups.units() if each.suffix == ".service")


def near_miss(unit: str, running: list[str]) -> str | None:
    """A remark, if `unit` is not running and one with a similar name is."""
    try:
        wanted = unit_name(unit)
    except ValueError:
        return None
    if not wanted.endswith(".service") or any(fnmatchcase(name, wanted) for name in running):
        return None
    stem = wanted.removesuffix(".service")
    stems = [name.removesuffix(".service") for name in running]
    # An alias has no cgroup of its own, and usually begins the real name: redis, postgresql.
    longer = [name for name in stems if name.startswith((f"{stem}-", f"{stem}@"))]
    near = longer or get_close_matches(stem, stems, n=1, cutoff=_ALIKE)
    return f"{wanted} is not running, but {near[0]}.service is." if near else None


def warn_of_a_near_miss(units: list[str] | None) -> None:
    running = running_services() if units else []
    for unit in units or ():
        if remark := near_miss(unit, running):
            say(f"{remark} Did you mean that one?")
