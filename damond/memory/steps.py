"""What each kind of move does with a few MiB."""

from collections.abc import Callable

import numpy as np

from damond.kernel import cgroups, moves, pagemap, ranges
from damond.kernel.files import PAGE_BYTES
from damond.kernel.memory import Memory
from damond.kernel.pagemap import Flags
from damond.memory.orders import ASTRAY, NO_ROOM, NOTHING_IDLE, STEP_BYTES, Kind, Move, Request
from damond.tiers.tier import BLOCK_BYTES
from damond_policy.arrays import Bools, Ints


def ask_kernel(request: Request, size_bytes: int) -> str | None:
    """Returns why it is to go no further."""
    cgroup, cache_bytes = request.cgroup, cgroups.cache_bytes(request.cgroup)
    if request.kind == "uncache":
        exhausted = not moves.reclaim(cgroup, size_bytes, page_cache=True)
        request.moved_bytes += max(cache_bytes - cgroups.cache_bytes(cgroup), 0)
    else:
        free_bytes, reason = request.tier.capacity(cgroup, Memory())
        # The kernel may take twice what it is asked for.
        if reason or free_bytes < 2 * size_bytes:
            return reason or "too little room is left in its tier"
        moved_bytes, request.astray_bytes, exhausted = request.tier.reclaim(cgroup, size_bytes)
        request.moved_bytes += moved_bytes
        request.dropped_bytes += max(cache_bytes - cgroups.cache_bytes(cgroup), 0)
    return ASTRAY if request.astray_bytes else NOTHING_IDLE if exhausted else None


def split(spans: Ints) -> list[Ints]:
    pieces = ranges.cut(spans, BLOCK_BYTES)
    step = (np.cumsum(pieces[:, 1] - pieces[:, 0]) - 1) // STEP_BYTES
    return np.split(pieces, np.flatnonzero(np.diff(step)) + 1) if len(pieces) else []


# Each step picks its pages from pagemap just before it acts. Whatever has been mapped over a cell
# since the survey, only the object's kind of page is moved, and no page is created by a touch.


def _by_block(pages: Ints, block_bytes: int = BLOCK_BYTES) -> list[Ints]:
    cuts = np.flatnonzero(np.diff(pages // block_bytes)) + 1
    return np.split(pages, cuts) if len(pages) else []


def _pages(move: Move, spans: Ints, wanted: Callable[[Flags], Bools]) -> Ints:
    pages: Ints = ranges.pages(spans)[wanted(move.ladder.page_flags(move.owner, spans))]
    return pages


def _page_out(move: Move, spans: Ints) -> None:
    pages = _pages(move, spans, pagemap.movable)
    _send(move, pages[~np.isin(pages // BLOCK_BYTES, move.avoid)])


def _send(move: Move, pages: Ints) -> None:
    """What a tier refuses goes to the next. What the last refuses is left alone from then on."""
    owner, refused = move.owner, [pages]
    own_cgroup = owner.cgroup in move.ladder.own_cgroups
    for tier in move.ladder.route(owner, move.rung):
        pages, refused, free_bytes = np.concatenate(refused), [pages[:0]], 0.0
        for batch in _by_block(pages, tier.batch_bytes):
            move.give_way()
            if free_bytes < tier.batch_bytes:
                free_bytes, reason = tier.capacity(owner.cgroup, memory := Memory())
                reason = reason or tier.refusal(owner, memory, own_cgroup=own_cgroup)
                if reason := owner.hold_reason or reason:
                    move.error = reason
                    return
            move.touched |= tier.touches
            count = int(min(free_bytes, tier.batch_bytes)) // PAGE_BYTES
            moved_bytes, suits = tier.send(owner, batch[:count])
            move.moved_bytes += moved_bytes
            free_bytes -= moved_bytes
            if not suits:
                refused.append(batch)
    move.incompressible += [int(batch[0] // BLOCK_BYTES) for batch in refused[1:]]


def _sink(move: Move, spans: Ints) -> None:
    """The kernel has no call that moves a page from one tier to another."""
    moved_bytes = move.moved_bytes
    far = _bring_back(move, spans)
    move.moved_bytes = moved_bytes
    if not move.error:
        _send(move, far[np.isin(far, _pages(move, spans, pagemap.movable))])


def _mark(move: Move, spans: Ints) -> None:
    """A page for each cell is no more than the sample of a pageout, so it needs none."""
    owner, pages = move.owner, spans[:, 0]
    if tier := move.ladder.swap:
        free_bytes, reason = tier.capacity(owner.cgroup, Memory())
        if not (reason or owner.hold_reason) and free_bytes > len(pages) * PAGE_BYTES:
            owner.page_out(pages[~np.isin(pages // BLOCK_BYTES, move.avoid)])


def _bring_back(move: Move, spans: Ints) -> Ints:
    """Returns the pages that were far."""
    ladder, every = move.ladder, ranges.pages(spans)
    flags = ladder.page_flags(move.owner, spans)
    slow, swapped = pagemap.slow(flags), pagemap.swapped(flags) & (move.kind != "promote")
    for tier, pages in ((ladder.node, every[slow]), (ladder.fetcher, every[swapped])):
        if tier and len(pages):
            witness = np.isin(pages, move.skip)
            if not tier.fetch(move.owner, pages[~witness], pages[witness]):
                move.error = NO_ROOM
                break
            move.touched |= tier is ladder.fetcher
            move.moved_bytes += len(pages) * PAGE_BYTES
            if tier is ladder.node and (stuck := len(_pages(move, spans, pagemap.slow))):
                move.moved_bytes -= stuck * PAGE_BYTES
                move.stuck_bytes += stuck * PAGE_BYTES
    far: Ints = every[slow | swapped]
    return far


def _remap(move: Move, spans: Ints) -> None:
    move.touched = True
    for block in _by_block(_pages(move, spans, pagemap.swapped)):
        if move.ladder.fetcher.is_stranded(move.owner, block):
            # It is in RAM already, so it needs no room.
            move.owner.bring_back(block, block[:0])
            move.moved_bytes += len(block) * PAGE_BYTES


def _refresh(move: Move, spans: Ints) -> None:
    pages = _pages(move, spans, pagemap.movable)
    move.owner.touch(pages)
    move.touched |= len(pages) > 0
    move.moved_bytes += len(pages) * PAGE_BYTES


BY_KIND: dict[Kind, Callable[[Move, Ints], object]] = {
    "pageout": _page_out,
    "sink": _sink,
    "mark": _mark,
    "prefetch": _bring_back,
    "promote": _bring_back,
    "restore": _bring_back,
    "refresh": _refresh,
    "remap": _remap,
}
