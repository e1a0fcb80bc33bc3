"""Carrying moves out on a thread of their own, so that ticks keep time."""

import itertools
import queue
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from damond import spaces
from damond.kernel import numa, ranges
from damond.memory import steps
from damond.memory.orders import (
    NO_ROOM,
    OUTWARD,
    STEP_BYTES,
    URGENCY,
    Kind,
    Move,
    Request,
)
from damond.units import format_size
from damond_policy.cells.ranges import union

# Where ticks take all the time, pageouts still go on at this pace.
MAX_WAIT_S = 0.5
_URGENT = URGENCY[:2]


class Mover:
    """Works through moves, the most urgent first, and appends each to its `done`."""

    def __init__(self) -> None:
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
        if (behind or move.kind) in _URGENT:
            self._may_page_out.set()  # It may be behind a pageout that is waiting.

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
            while self._take_next():
                pass
        except BaseException as error:
            self.failure = error

    def _take_next(self) -> bool:
        urgency, _, move = self._queue.get()
        if move is None:
            return False
        if isinstance(move, Request):
            self._reclaim(move)
        else:
            self._attempt(move)
        if move.error == NO_ROOM and urgency < len(_URGENT) and not move.moved_bytes:
            self.submit(move, behind="pageout")  # Those may make the room.
        elif isinstance(move, Request) and move.left_bytes and not move.error:
            self.submit(move)
        else:
            move.done.append(move)
        return True

    def _give_way(self) -> None:
        """In the midst of paging out: to a tick, and to the prefetches that have been queued."""
        self._may_page_out.wait(MAX_WAIT_S)
        # No other thread takes from the queue, so what is first stays until we do.
        while any(urgency < len(_URGENT) for urgency, *_ in self._queue.queue[:1]):
            self._take_next()

    def _hold_reason(self, move: Move | Request) -> str | None:
        if move.kind in OUTWARD:
            self._give_way()
        return "damond is stopping" if self._closed else move.hold_reason(move.kind)

    def _reclaim(self, request: Request) -> None:
        """One step's worth of it."""
        size_bytes = min(request.left_bytes, STEP_BYTES)
        request.left_bytes -= size_bytes
        try:
            held = self._hold_reason(request)
            request.error = held or steps.ask_kernel(request, size_bytes)
        except OSError as error:
            request.error = error.strerror

    def _attempt(self, move: Move) -> None:
        move.began_s, move.error = time.monotonic(), None
        owner, move.give_way = move.owner, self._give_way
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
            if move.ladder.node:
                spans = np.column_stack(union(*np.concatenate([spans, owner.survey.extents]).T))
        for step in steps.split(spans):
            move.error = self._hold_reason(move)
            if move.error:
                break
            if move.before is None:
                move.before = move.probes.read(move.ladder, owner, move.avoid)
            steps.BY_KIND[move.kind](move, step)
            if move.error:
                break
        if move.before is not None:
            avoid = np.append(move.avoid, np.array(move.incompressible, np.int64))
            move.after = move.probes.read(move.ladder, owner, avoid)
        if not (len(move.cells) or move.error) and (left := owner.far_bytes()):
            move.error = f"{format_size(left)} of {spaces.name(owner.space)} is still in swap"
        elif move.stuck_bytes and not move.error:
            move.error = f"{format_size(move.stuck_bytes)} is still on the slow node"
