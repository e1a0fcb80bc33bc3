"""Carrying moves out on a thread of their own, so that ticks keep time."""

import itertools
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from damond.kernel import mappings, moves, numa, pagemap, ranges
from damond.kernel.files import PAGE_BYTES
from damond.kernel.memory import Memory
from damond.kernel.pagemap import Flags
from damond.memory.probes import Probes
from damond.targets.scanner import TrackedProcess
from damond.tiers.compressibility import BLOCK_BYTES, page_out_if_it_compresses
from damond.units import format_size
from damond_policy.arrays import Ints
from damond_policy.cells import Cells

Kind = Literal["prefetch", "refresh", "remap", "pageout", "restore"]
Veto = Callable[[Kind], str | None]
"""Asked before each step: why the move may not go on, if anything."""
URGENCY: tuple[Kind, ...] = ("prefetch", "refresh", "remap", "pageout", "restore")
# The most that is moved between two looks at the room left, and at what else is waiting.
STEP_BYTES = 4 << 20
# A prefetch may be queued behind a pageout that waits.
MAX_WAIT_S = 0.5
NO_ROOM = "there is no room below the memory limit"

_rng = np.random.default_rng()


@dataclass
class Move:
    """A few cells of one process, or, for a restore with none, the rest of the process.

    The mover fills in the fields that have defaults.
    """

    kind: Kind
    member: TrackedProcess
    cells: Cells
    probes: Probes
    skip: Ints
    """The pages that a pageout spares, or that a prefetch leaves unmapped as witnesses."""
    avoid: Ints
    """The blocks that are known not to compress."""
    veto: Veto
    done: deque[Move]
    time_s: float
    """When it was decided."""
    before: Flags | None = None
    after: Flags | None = None
    began_s: float = 0.0
    ended_s: float = 0.0
    moved_bytes: int = 0
    error: str | None = None
    incompressible: list[int] = field(default_factory=list)


class Mover:
    """Works through moves, the most urgent first, and appends each to its `done`."""

    def __init__(self) -> None:
        self.failure: BaseException | None = None
        self._queue = queue.PriorityQueue[tuple[int, int, Move | None]]()
        self._order = itertools.count()
        self._closed = False
        self._may_page_out = threading.Event()
        self._may_page_out.set()
        self._thread = threading.Thread(target=self._run, name="mover", daemon=True)
        self._thread.start()

    def submit(self, move: Move, behind: Kind | None = None) -> None:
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
                self._attempt(move)
                if move.error == NO_ROOM and urgency == 0 and not move.moved_bytes:
                    self.submit(move, behind="pageout")  # Those may make the room.
                else:
                    move.done.append(move)
        except BaseException as error:
            self.failure = error

    def _attempt(self, move: Move) -> None:
        move.began_s, move.error = time.monotonic(), None
        try:
            with numa.faulting_as(move.member.process):
                self._carry_out(move)
        except ProcessLookupError:
            move.error = "the process has exited or exec'd"
        except OSError as error:
            move.error = error.strerror
        move.ended_s = time.monotonic()

    def _carry_out(self, move: Move) -> None:
        process, spans = move.member.process, ranges.of_cells(move.cells)
        if move.kind != "restore":
            spans = ranges.intersection(spans, move.member.survey.extents)
        elif not len(spans):
            spans = mappings.swapped_ranges(process)
        for step in _steps(spans):
            if move.kind == "pageout":
                self._may_page_out.wait(MAX_WAIT_S)
            move.error = "damond is stopping" if self._closed else move.veto(move.kind)
            if move.error:
                break
            if move.before is None:
                move.before = move.probes.read(process, move.avoid)
            _STEPS[move.kind](move, step)
            if move.error:
                break
        if move.before is not None:
            avoid = np.append(move.avoid, np.array(move.incompressible, np.int64))
            move.after = move.probes.read(process, avoid)
        if not (len(move.cells) or move.error) and (left := mappings.swapped_bytes(process)):
            move.error = f"{format_size(left)} of process {process.pid} is still in swap"


def _steps(spans: Ints) -> list[Ints]:
    pieces = ranges.cut(spans, BLOCK_BYTES)
    step = (np.cumsum(pieces[:, 1] - pieces[:, 0]) - 1) // STEP_BYTES
    return np.split(pieces, np.flatnonzero(np.diff(step)) + 1)


# Each step picks its pages from pagemap just before it acts. Whatever has been mapped over a cell
# since the survey, only private anonymous pages are moved, and no page is created by a touch.


def _by_block(pages: Ints) -> list[Ints]:
    cuts = np.flatnonzero(np.diff(pages // BLOCK_BYTES)) + 1
    return np.split(pages, cuts) if len(pages) else []


def _page_out(move: Move, spans: Ints) -> None:
    process, pages = move.member.process, ranges.pages(spans)
    chosen = pagemap.movable(pagemap.read(process, spans)) & ~np.isin(pages, move.skip)
    free_bytes = 0.0
    for block in _by_block(pages[chosen & ~np.isin(pages // BLOCK_BYTES, move.avoid)]):
        if free_bytes < BLOCK_BYTES:
            memory = Memory()
            if obstacle := move.member.obstacle or memory.obstacle(move.member.cgroup):
                move.error = obstacle
                return
            free_bytes = min(memory.store_bytes(move.member.cgroup), STEP_BYTES)
        fitting = block[: int(free_bytes // PAGE_BYTES)]
        moved_bytes, compresses = page_out_if_it_compresses(process, fitting, _rng)
        move.moved_bytes += moved_bytes
        free_bytes -= moved_bytes
        if not compresses:
            move.incompressible.append(int(block[0] // BLOCK_BYTES))


def _swapped_pages(move: Move, spans: Ints) -> Ints:
    pages: Ints = ranges.pages(spans)[pagemap.swapped(pagemap.read(move.member.process, spans))]
    return pages


def _bring_back(move: Move, spans: Ints) -> None:
    process, pages = move.member.process, _swapped_pages(move, spans)
    if not len(pages):
        return
    # The policy plans to a whole margin below the limit. Half of one is the last line.
    if Memory().room_bytes(move.member.cgroup, margins=0.5) < len(pages) * PAGE_BYTES:
        move.error = NO_ROOM
        return
    witness = np.isin(pages, move.skip)
    moves.touch(process, pages[~witness])
    if witness.any() and not process.main_thread_exited():
        moves.decompress(process, pages[witness])
    move.moved_bytes += len(pages) * PAGE_BYTES


def _remap(move: Move, spans: Ints) -> None:
    """Map the blocks that are stranded in the swap cache: only then can they be paged out."""
    process = move.member.process
    for block in _by_block(_swapped_pages(move, spans)):
        sample = _rng.choice(block, 1)
        in_ram = moves.was_in_ram(process, sample)
        # If a fork maps it too, it is in use, and a second mapping would pin it in RAM.
        if in_ram and pagemap.movable(pagemap.read(process, ranges.from_pages(sample))).all():
            _bring_back(move, ranges.from_pages(block))
        else:
            moves.page_out(process, sample)


def _refresh(move: Move, spans: Ints) -> None:
    process = move.member.process
    pages = ranges.pages(spans)[pagemap.movable(pagemap.read(process, spans))]
    moves.touch(process, pages)
    move.moved_bytes += len(pages) * PAGE_BYTES


_STEPS: dict[Kind, Callable[[Move, Ints], None]] = {
    "pageout": _page_out,
    "prefetch": _bring_back,
    "restore": _bring_back,
    "refresh": _refresh,
    "remap": _remap,
}
