"""Which cells were used in each tick. A new source is a module here, named in `choose_sources`."""

from collections.abc import Sequence
from dataclasses import replace

from damond.access.damon import DamonSource
from damond.access.faults import FaultSource
from damond.access.source import AccessSource
from damond.config.watch import Watch
from damond.findings import Finding
from damond.kernel import ownership

ASK_FOR_FAULTS = "Or let it page out two pages of each cell, to see their use: --watch faults"


def choose_sources(
    watch: Watch, kdamond: int | None = None, *, moving: bool = True
) -> Sequence[AccessSource]:
    """Those to try, in turn. `kdamond` is an empty one that its owner has lent to damond.

    What promises to move nothing gets the fault source only by name.
    """
    if watch == "faults":
        return [FaultSource()]
    falls_back = watch == "auto" and moving and kdamond is None
    return [DamonSource(kdamond), *([FaultSource()] if falls_back else [])]


def findings_of(sources: Sequence[AccessSource]) -> list[Finding]:
    """The first one's problems stop nothing if the next has none. Alone, it suggests another."""
    found = list(sources[0].findings())
    if not any(each.fix for each in found):
        return found
    if len(sources) > 1:
        rest = list(sources[1].findings())
        if not any(each.fix and each.needed_for == "watching" for each in rest):
            return [*(replace(each, needed_for="best results") for each in found), *rest]
    elif not isinstance(sources[0], FaultSource) and not ownership.other_damond():
        return [replace(each, otherwise=ASK_FOR_FAULTS) for each in found]
    return found
