"""Carrying moves out on a thread of their own, so that ticks keep time."""

import itertools
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal, get_args

import numpy as np

from damond import spaces
from damond.kernel import cgroups, moves, numa, pagemap, ranges
from damond.kernel.files import PAGE_BYTES
from damond.kernel.memory import Memory
from damond.kernel.pagemap import Flags
from damond.memory.objects import MemoryObject
from damond.memory.probes import Probes
from damond.tiers.tier import BLOCK_BYTES, Tier
from damond.units import format_size
from damond_policy.arrays import Bools, Ints
from damond_policy.cells import Cells

Kind = Literal["prefetch", "refresh", "remap", "mark", "pageout", "reclaim", "uncache", "restore"]
Asking = Literal["reclaim", "uncache"]
"""The kinds that ask the kernel to choose: swappable pages, or page cache."""
HoldReason = Callable[[Kind], str | None]
"""Asked before each step: why the move may not go on, if anything."""
URGENCY: tuple[Kind, ...] = get_args(Kind)
OUTWARD: tuple[Kind, ...] = ("mark", "pageout", "reclaim", "uncache")
# The most that is moved between two looks at the room left, and at what else is waiting.
STEP_BYTES = 4 << 20
# A prefetch may be queued behind a pageout that waits.
MAX_WAIT_S = 0.5
NO_ROOM = "there is no room below the memory limit"
NOTHING_IDLE = "the kernel finds nothing idle to take"
ASTRAY = "the coldest pages don't compress, and would go to disk"


@dataclass
class Move:
    """A few cells of one object, or, for a restore with none, the rest of it.

    The mover fills in the fields that have defaults.
    """

    kind: Kind
    owner: MemoryObject
    cells: Cells
    probes: Probes
    skip: Ints
    """The pages that a prefetch leaves as witnesses."""
    avoid: Ints
    """The blocks that are known not to compress."""
    hold_reason: HoldReason
    done: deque[Move | Request]
    time_s: float
    """When it was decided."""
    give_way: Callable[[], object] = lambda: None
    """Waits for a tick to end."""
    before: Flags | None = None
    after: Flags | None = None
    began_s: float = 0.0
    ended_s: float = 0.0
    moved_bytes: int = 0
    error: str | None = None
    incompressible: list[int] = field(default_factory=list)


@dataclass
class Request:
    """A step of the kernel's reclaim of a cgroup. The mover fills in the fields with defaults."""

    kind: Asking
    cgroup: Path
    left_bytes: int
    hold_reason: HoldReason
    done: deque[Move | Request]
    time_s: float
    moved_bytes: int = 0
    astray_bytes: int = 0
    dropped_bytes: int = 0
    """Page cache, which Linux 6.12 may take though it was asked for swappable pages."""
    error: str | None = None


class Mover:
    """Works through moves, the most urgent first, and appends each to its `done`."""

    def __init__(self, tier: Tier) -> None:
        self.tier = tier
        self.failure: BaseException | None = None
        self._queue = queue.PriorityQueue[tuple[int, int, Move | Request | None]]()
        self._order = itertools.count()
        self._closed = False
        self._may_page_out = threading.Event()
        self._may_page_out.set()
        self._thread = threading.Thread(target=self._run, name="mover", daemon=True)
        self._thread.start()

    def submit(self, move: Move | Request, behind: Kind | None = None) -> None:
        self._queue.put((URGENCY.index(behind or move.kind), next(self._order), move))

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Slow pageouts down meanwhile. Where CPU is short, they then take what ticks leave."""
        self._may_page_out.clear()
        try:
            yield
        finally:
            self._may_page_out.set()

    def close(self) -> None:
        """Finish the step under way, and hand the rest back undone."""
        self._closed = True
        self._queue.put((len(URGENCY), 0, None))
        self._thread.join(timeout=5)

    def _run(self) -> None:
        try:
            while True:
                urgency, _, move = self._queue.get()
                if move is None:
                    return
                if isinstance(move, Request):
                    self._reclaim(move)
                else:
                    self._attempt(move)
                if move.error == NO_ROOM and urgency == 0 and not move.moved_bytes:
                    self.submit(move, behind="pageout")  # Those may make the room.
                elif isinstance(move, Request) and move.left_bytes and not move.error:
                    self.submit(move)
                else:
                    move.done.append(move)
        except BaseException as error:
            self.failure = error

    def _hold_reason(self, move: Move | Request) -> str | None:
        if move.kind in OUTWARD:
            self._may_page_out.wait(MAX_WAIT_S)
        return "damond is stopping" if self._closed else move.hold_reason(move.kind)

    def _reclaim(self, request: Request) -> None:
        """One step's worth of it."""
        size_bytes = min(request.left_bytes, STEP_BYTES)
        request.left_bytes -= size_bytes
        try:
            request.error = self._hold_reason(request) or _ask_kernel(
                self.tier, request, size_bytes
            )
        except OSError as error:
            request.error = error.strerror

    def _attempt(self, move: Move) -> None:
        move.began_s, move.error = time.monotonic(), None
        owner, move.give_way = move.owner, partial(self._may_page_out.wait, MAX_WAIT_S)
        try:
            with numa.faulting_as(owner.process), owner.held() as move.owner:
                self._carry_out(move)
        except ProcessLookupError:
            # Nothing is left to restore of a process that has gone.
            if move.kind != "restore" or move.owner.process.alive():
                move.error = "the process has exited or exec'd"
        except OSError as error:
            move.error = error.strerror
        move.owner, move.ended_s = owner, time.monotonic()

    def _carry_out(self, move: Move) -> None:
        owner, spans = move.owner, ranges.of_cells(move.cells)
        if move.kind == "mark":
            spans = move.probes.middles()
        if move.kind != "restore":
            spans = ranges.intersection(spans, owner.survey.extents)
        elif not len(spans):
            spans = owner.far_ranges()
        for step in _steps(spans):
            move.error = self._hold_reason(move)
            if move.error:
                break
            if move.before is None:
                move.before = move.probes.read(owner, move.avoid)
            _STEPS[move.kind](self.tier, move, step)
            if move.error:
                break
        if move.before is not None:
            avoid = np.append(move.avoid, np.array(move.incompressible, np.int64))
            move.after = move.probes.read(owner, avoid)
        if not (len(move.cells) or move.error) and (left := owner.far_bytes()):
            move.error = f"{format_size(left)} of {spaces.name(owner.space)} is still in swap"


def _ask_kernel(tier: Tier, request: Request, size_bytes: int) -> str | None:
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


def _steps(spans: Ints) -> list[Ints]:
    pieces = ranges.cut(spans, BLOCK_BYTES)
    step = (np.cumsum(pieces[:, 1] - pieces[:, 0]) - 1) // STEP_BYTES
    return np.split(pieces, np.flatnonzero(np.diff(step)) + 1) if len(pieces) else []


# Each step picks its pages from pagemap just before it acts. Whatever has been mapped over a cell
# since the survey, only private anonymous pages are moved, and no page is created by a touch.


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


_STEPS: dict[Kind, Callable[[Tier, Move, Ints], None]] = {
    "pageout": _page_out,
    "mark": _mark,
    "prefetch": _bring_back,
    "restore": _bring_back,
    "refresh": _refresh,
    "remap": _remap,
}
