"""What each kind of move does with a few MiB."""

from collections.abc import Callable

import numpy as np

from damond.kernel import cgroups, moves, pagemap, ranges
from damond.kernel.files import PAGE_BYTES
from damond.kernel.memory import Memory
from damond.kernel.pagemap import Flags
from damond.memory.orders import ASTRAY, NO_ROOM, NOTHING_IDLE, STEP_BYTES, Kind, Move, Request
from damond.tiers.tier import BLOCK_BYTES, Tier
from damond_policy.arrays import Bools, Ints


def ask_kernel(tier: Tier, request: Request, size_bytes: int) -> str | None:
    """Returns why it is to go no further."""
    cgroup, cache_bytes = request.cgroup, cgroups.clean_cache_bytes(request.cgroup)
    if request.kind == "uncache":
        exhausted = not moves.reclaim(cgroup, size_bytes, page_cache=True)
        request.moved_bytes += max(cache_bytes - cgroups.clean_cache_bytes(cgroup), 0)
    else:
        free_bytes, reason = tier.capacity(cgroup, Memory())
        # The kernel may take twice what it is asked for.
        if reason or free_bytes < 2 * size_bytes:
            return reason or "too little is left of swap or zswap"
        moved_bytes, request.astray_bytes, exhausted = tier.reclaim(cgroup, size_bytes)
        request.moved_bytes += moved_bytes
        request.dropped_bytes += max(cache_bytes - cgroups.clean_cache_bytes(cgroup), 0)
    return ASTRAY if request.astray_bytes else NOTHING_IDLE if exhausted else None


def split(spans: Ints) -> list[Ints]:
    pieces = ranges.cut(spans, BLOCK_BYTES)
    step = (np.cumsum(pieces[:, 1] - pieces[:, 0]) - 1) // STEP_BYTES
    return np.split(pieces, np.flatnonzero(np.diff(step)) + 1) if len(pieces) else []


# Each step picks its pages from pagemap just before it acts. Whatever has been mapped over a cell
# since the survey, only the object's kind of page is moved, and no page is created by a touch.


def _by_block(pages: Ints) -> list[Ints]:
    cuts = np.flatnonzero(np.diff(pages // BLOCK_BYTES)) + 1
    return np.split(pages, cuts) if len(pages) else []


def _pages(move: Move, spans: Ints, wanted: Callable[[Flags], Bools]) -> Ints:
    pages: Ints = ranges.pages(spans)[wanted(move.owner.page_flags(spans))]
    return pages


def _page_out(tier: Tier, move: Move, spans: Ints) -> None:
    owner, pages, free_bytes = move.owner, _pages(move, spans, pagemap.movable), 0.0
    for block in _by_block(pages[~np.isin(pages // BLOCK_BYTES, move.avoid)]):
        move.give_way()
        if free_bytes < BLOCK_BYTES:
            free_bytes, reason = tier.capacity(owner.cgroup, Memory())
            if reason := owner.hold_reason or reason:
                move.error = reason
                return
        moved_bytes, suits = tier.send(
            owner, block[: int(min(free_bytes, BLOCK_BYTES)) // PAGE_BYTES]
        )
        move.moved_bytes += moved_bytes
        free_bytes -= moved_bytes
        if not suits:
            move.incompressible.append(int(block[0] // BLOCK_BYTES))


def _mark(tier: Tier, move: Move, spans: Ints) -> None:
    """A page for each cell is no more than the sample of a pageout, so it needs none."""
    owner, pages = move.owner, spans[:, 0]
    free_bytes, reason = tier.capacity(owner.cgroup, Memory())
    if not (reason or owner.hold_reason) and free_bytes > len(pages) * PAGE_BYTES:
        owner.page_out(pages[~np.isin(pages // BLOCK_BYTES, move.avoid)])


def _bring_back(tier: Tier, move: Move, spans: Ints) -> None:
    pages = _pages(move, spans, pagemap.swapped)
    if not len(pages):
        return
    # The policy plans to a whole margin below the limit. Half of one is the last line.
    if Memory().room_bytes(move.owner.cgroup, margins=0.5) < len(pages) * PAGE_BYTES:
        move.error = NO_ROOM
        return
    witness = np.isin(pages, move.skip)
    tier.fetch(move.owner, pages[~witness], pages[witness])
    move.moved_bytes += len(pages) * PAGE_BYTES


def _remap(tier: Tier, move: Move, spans: Ints) -> None:
    for block in _by_block(_pages(move, spans, pagemap.swapped)):
        if tier.is_stranded(move.owner, block):
            # It is in RAM already, so it needs no room.
            tier.fetch(move.owner, block, block[:0])
            move.moved_bytes += len(block) * PAGE_BYTES


def _refresh(_tier: Tier, move: Move, spans: Ints) -> None:
    pages = _pages(move, spans, pagemap.movable)
    move.owner.touch(pages)
    move.moved_bytes += len(pages) * PAGE_BYTES


BY_KIND: dict[Kind, Callable[[Tier, Move, Ints], None]] = {
    "pageout": _page_out,
    "mark": _mark,
    "prefetch": _bring_back,
    "restore": _bring_back,
    "refresh": _refresh,
    "remap": _remap,
}
