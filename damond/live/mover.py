"""Carrying moves out on a thread of their own, so that ticks keep time."""

import itertools
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

import numpy as np

from damond.kernel import moves, pagemap, ranges
from damond.kernel.files import PAGE_BYTES
from damond.kernel.memory import Memory
from damond.kernel.pagemap import Flags
from damond.live.probes import Probes
from damond.live.scout import Member
from damond_policy.arrays import Ints
from damond_policy.cells import Cells

Kind = Literal["prefetch", "refresh", "pageout", "restore"]
Veto = Callable[[Kind], str | None]
"""Asked before each step: why the move may not go on, if anything."""
URGENCY: tuple[Kind, ...] = ("prefetch", "refresh", "pageout", "restore")
# The most that is moved between two looks at the room left, and at what else is waiting.
STEP_BYTES = 4 << 20
# A prefetch may be queued behind a pageout that waits.
MAX_WAIT_S = 0.5
NO_ROOM = "there is no room below the memory limit"


@dataclass
class Move:
    """A few cells of one process. The mover fills in the fields that have defaults."""

    kind: Kind
    member: Member
    cells: Cells
    probes: Probes
    skip: Ints
    """The pages that a pageout spares, or that a prefetch leaves unmapped as witnesses."""
    veto: Veto
    done: "deque[Move]"
    time_s: float
    """When it was decided."""
    before: Flags | None = None
    after: Flags | None = None
    began_s: float = 0.0
    ended_s: float = 0.0
    moved_bytes: int = 0
    error: str | None = None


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
            self._carry_out(move)
        except ProcessLookupError:
            move.error = "the process has exited or exec'd"
        except OSError as error:
            move.error = error.strerror
        move.ended_s = time.monotonic()

    def _carry_out(self, move: Move) -> None:
        process = move.member.process
        spans = ranges.intersection(ranges.of_cells(move.cells), move.member.survey.extents)
        for step in _steps(spans):
            if move.kind == "pageout":
                self._may_page_out.wait(MAX_WAIT_S)
            move.error = "damond is stopping" if self._closed else move.veto(move.kind)
            if move.error:
                break
            if move.before is None:
                move.before = move.probes.read(process)
            _STEPS[move.kind](move, step)
            if move.error:
                break
        if move.before is not None:
            move.after = move.probes.read(process)


def _steps(spans: Ints) -> list[Ints]:
    pieces = ranges.cut(spans, STEP_BYTES // 4)
    step = (np.cumsum(pieces[:, 1] - pieces[:, 0]) - 1) // STEP_BYTES
    return np.split(pieces, np.flatnonzero(np.diff(step)) + 1)


# Each step picks its pages from pagemap just before it acts. Whatever has been mapped over a cell
# since the survey, only private anonymous pages are moved, and no page is created by a touch.


def _page_out(move: Move, spans: Ints) -> None:
    process, pages = move.member.process, ranges.pages(spans)
    chosen = pagemap.movable(pagemap.read(process, spans)) & ~np.isin(pages, move.skip)
    if chosen.any():
        moves.page_out(process, pages[chosen])
        left = chosen & pagemap.swapped(pagemap.read(process, spans))
        move.moved_bytes += int(left.sum()) * PAGE_BYTES


def _bring_back(move: Move, spans: Ints) -> None:
    process = move.member.process
    pages = ranges.pages(spans)[pagemap.swapped(pagemap.read(process, spans))]
    if not len(pages):
        return
    # The policy plans to a whole margin below the limit. Half of one is the last line.
    if Memory().room_bytes([move.member.cgroup], margins=0.5) < len(pages) * PAGE_BYTES:
        move.error = NO_ROOM
        return
    witness = np.isin(pages, move.skip)
    moves.touch(process, pages[~witness])
    moves.decompress(process, pages[witness])
    move.moved_bytes += len(pages) * PAGE_BYTES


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
}
