"""The mover, with a tier and a memory object that exist only as an array of flags."""

import math
import time
from collections import deque
from contextlib import closing, nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

from damond.kernel import cgroups, ranges
from damond.kernel.files import PAGE_BYTES
from damond.kernel.pagemap import EXCLUSIVE, PRESENT, SWAPPED
from damond.memory import mover, orders
from damond.memory.incompressible import FIRST_RETRY_S, Incompressible
from damond.memory.probes import Probes
from damond.tiers.ladder import Ladder
from damond.tiers.tier import Capacity
from damond_policy.cells import Cells

MIB, HERE = 1 << 20, PRESENT | EXCLUSIVE
PAGES, NONE = MIB // PAGE_BYTES, np.empty(0, int)


class World:
    """Both the tier and the object."""

    space, process, cgroup, hold_reason = 7, None, cgroups.ROOT, None
    survey = SimpleNamespace(extents=ranges.from_pairs([(0, 16 * MIB)]))
    limit_bytes, refused, stuck, roomy = math.inf, (), False, True
    batch_bytes, least_idle_s, touches, compresses, shared = MIB, 0, False, False, False

    def __init__(self):
        self.flags = np.full(20 * PAGES, HERE, np.uint8)
        self.ladder = Ladder([self], [{}], self)

    def held(self):
        return nullcontext(self)

    def page_flags(self, spans):
        return self.flags[ranges.pages(spans) // PAGE_BYTES]

    def far_ranges(self):
        return ranges.from_pages(np.flatnonzero(self.flags == SWAPPED) * PAGE_BYTES)

    def far_bytes(self):
        return int((self.flags == SWAPPED).sum()) * PAGE_BYTES

    def capacity(self, _cgroup, _memory):
        free_bytes = self.limit_bytes - self.far_bytes()
        return Capacity(free_bytes, None if free_bytes else "full")

    def refusal(self, _owner, _memory, own_cgroup):
        return None

    def send(self, _owner, pages):
        if pages[0] // MIB in self.refused:
            return 0, False
        self.flags[pages // PAGE_BYTES] = SWAPPED
        return len(pages) * PAGE_BYTES, True

    def fetch(self, _owner, pages, witnesses):
        if self.roomy:
            self.bring_back(pages, witnesses)
        return self.roomy

    def bring_back(self, pages, _witnesses):
        self.flags[pages[self.stuck :] // PAGE_BYTES] = HERE

    def move(self, kind, mib=16, skip=NONE, avoid=NONE, reason=lambda _: None, rung=0):
        cells, done = Cells.uniform(mib), deque()
        with closing(mover.Mover()) as moving:
            move = orders.Move(
                kind,
                self,
                cells,
                Probes.over(cells),
                skip,
                avoid,
                reason,
                done,
                0,
                self.ladder,
                rung,
            )
            moving.submit(move)
            while not done and not moving.failure:
                time.sleep(0.001)
        assert not moving.failure
        return move


@pytest.fixture
def world(monkeypatch):
    monkeypatch.setattr(mover.numa, "faulting_as", nullcontext)
    return World()


def test_a_pageout_leaves_what_is_shared_refused_or_outside_the_survey(world):
    world.flags[1], world.refused = PRESENT, [3]
    move = world.move("pageout", mib=18, avoid=np.array([2]))
    far_pages = (world.flags == SWAPPED).reshape(-1, PAGES).sum(axis=1).tolist()
    assert far_pages == [PAGES - 1, PAGES, 0, 0, *[PAGES] * 12, 0, 0, 0, 0]
    assert (move.moved_bytes, move.incompressible) == (world.far_bytes(), [3])


def test_a_pageout_ends_exactly_where_the_tier_is_full(world):
    world.limit_bytes = 5.5 * MIB
    assert (world.move("pageout").error, world.far_bytes()) == ("full", 5.5 * MIB)


def test_what_one_tier_refuses_goes_to_the_next_unless_that_is_closed(world):
    slower, world.refused = World(), [1, 2]
    slower.flags, slower.refused = world.flags, [2]
    world.ladder = Ladder([world, slower], [{}, {world.space: "full"}], slower)
    assert world.move("pageout", mib=4).incompressible == [1, 2]
    world.ladder = Ladder([world, slower], [{}, {}], slower)
    assert (world.move("pageout", mib=4).incompressible, world.far_bytes()) == ([2], 3 * MIB)


def test_sinking_takes_only_the_far_pages_and_counts_them_once(world):
    world.flags[: 2 * PAGES], world.ladder = SWAPPED, Ladder([World(), world], [{}, {}], world)
    assert world.move("sink", mib=4, rung=1).moved_bytes == world.far_bytes() == 2 * MIB


def test_a_hold_that_arises_during_a_move_stops_it_at_the_next_step(world):
    move = world.move("pageout", reason=lambda _: "paused" if world.far_bytes() else None)
    assert (move.error, move.moved_bytes) == ("paused", orders.STEP_BYTES)


def test_a_prefetch_goes_ahead_in_the_midst_of_a_pageout(world):
    world.flags[15 * PAGES :], done, send = SWAPPED, deque(), world.send

    def order(kind, cells):
        what = cells, Probes.over(cells), NONE, NONE
        moving.submit(orders.Move(kind, world, *what, lambda _: None, done, 0, world.ladder))

    def send_and_want_a_cell(owner, pages):
        if not pages[0]:
            order("prefetch", Cells.uniform(16).take(slice(15, None)))
        return send(owner, pages)

    world.send = send_and_want_a_cell
    with closing(mover.Mover()) as moving:
        order("pageout", Cells.uniform(4))
        while len(done) < 2 and not moving.failure:
            time.sleep(0.001)
    assert [(move.kind, move.moved_bytes // MIB) for move in done] == [
        ("prefetch", 1),
        ("pageout", 4),
    ]


def test_a_restore_finds_memory_outside_the_cells_and_says_what_is_left(world):
    world.flags[18 * PAGES :], world.stuck = SWAPPED, True
    assert world.move("restore", mib=0).error == "4.0 KiB of pid 7 is still in swap"
    world.stuck = False
    assert (world.move("restore", mib=0).error, world.far_bytes()) == (None, 0)


def test_a_process_that_has_gone_leaves_nothing_to_restore(world):
    def gone():
        raise ProcessLookupError

    world.far_ranges, world.process = gone, SimpleNamespace(alive=lambda: False)
    assert world.move("restore", mib=0).error is None


def test_stranded_pages_need_no_room(world):
    world.roomy = False
    world.flags[:], world.is_stranded = SWAPPED, lambda _, block: block[0] < 2 * MIB
    assert world.move("prefetch").error == orders.NO_ROOM
    assert world.move("remap").moved_bytes == 2 * MIB


def test_a_refused_block_is_tried_again_after_twice_the_last_wait():
    known, hour_s = Incompressible(), FIRST_RETRY_S
    known.add([5], 0)
    assert [len(known.blocks(hours * hour_s)) for hours in (0.9, 1.1)] == [1, 0]
    known.add([5], 2 * hour_s)
    assert [len(known.blocks(hours * hour_s)) for hours in (3.9, 4.1)] == [1, 0]
