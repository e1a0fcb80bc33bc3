"""What a process shares with its forks, such as a preloading server's heap, as one object.

The kernel's own reclaim must take it first, since nothing else unmaps a page from several
processes. From then on a page is mapped only by the worker that uses it, and can be moved.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from damond import spaces
from damond.kernel import moves, pagemap, ranges
from damond.kernel.files import PAGE_BYTES
from damond.kernel.pagemap import EXCLUSIVE, PRESENT, SWAPPED, Flags
from damond.kernel.process import Process
from damond.memory.objects import MAX_VIEWS, Survey, View, best_views
from damond.memory.private import PrivateMemory
from damond_policy.arrays import Bools, Ints
from damond_policy.cells.grid import MIN_CELL_BYTES

# A look at a page takes a read for each. A larger family's memory is left to the kernel.
MAX_MEMBERS = 32


@dataclass(frozen=True, eq=False)
class ForkedMemory:
    """A `MemoryObject`. Its members are given oldest first."""

    members: tuple[PrivateMemory, ...]
    views: tuple[View, ...]
    survey: Survey
    fetched: dict[int, Ints] = field(default_factory=dict)
    """The blocks that were prefetched, which no pagemap shows, each less these pages."""
    shared = True

    @property
    def space(self) -> int:
        return spaces.of_forks(self.process.pid)

    @property
    def process(self) -> Process:
        return self.members[0].process

    @property
    def cgroup(self) -> Path:
        return self.members[0].cgroup

    @property
    def hold_reason(self) -> str | None:
        return next(filter(None, (each.hold_reason for each in self.members)), None)

    def held(self) -> nullcontext[Self]:
        return nullcontext(self)

    def _each(self, spans: Ints) -> Iterator[tuple[Process, Flags]]:
        self.process.require_alive()
        for member in self.members:
            with suppress(ProcessLookupError):
                yield member.process, member.page_flags(spans)

    def _prefetched(self, pages: Ints) -> Bools:
        blocks = pages // MIN_CELL_BYTES
        fetched = {
            b: gone for b in np.unique(blocks).tolist() if (gone := self.fetched.get(b)) is not None
        }
        gone = np.concatenate([pages[:0], *fetched.values()])
        return np.isin(blocks, list(fetched)) & ~np.isin(pages, gone)

    def page_flags(self, spans: Ints) -> Flags:
        pages = ranges.pages(spans)
        mappers, (alone, swapped) = np.zeros(len(pages), np.uint8), np.zeros((2, len(pages)), bool)
        for _, flags in self._each(spans):
            mappers += pagemap.present(flags) & (flags & pagemap.FILE == 0)
            alone |= pagemap.movable(flags)
            swapped |= pagemap.swapped(flags)
        mapped = mappers > 0
        # A member's own copy could leave, but the page would still read as resident.
        alone = (alone & (mappers == 1)) | (swapped & ~mapped & self._prefetched(pages))
        states = np.select([alone, mapped, swapped], [PRESENT | EXCLUSIVE, PRESENT, SWAPPED])
        return states.astype(np.uint8)

    def far_ranges(self) -> Ints:
        """Each member's own object covers it."""
        return ranges.from_pairs([])

    def far_bytes(self) -> int:
        return 0

    def page_out(self, pages: Ints) -> None:
        unmapped = self._prefetched(pages)
        for process, flags in self._each(ranges.from_pages(pages)):
            unmapped &= ~pagemap.present(flags)
            moves.page_out(process, pages[pagemap.movable(flags)])
        # A page in the swap cache can be reached only through a mapping.
        moves.touch(self.process, pages[unmapped])
        moves.page_out(self.process, pages[unmapped])
        for block in self.fetched.keys() & set((pages // MIN_CELL_BYTES).tolist()):
            self.fetched[block] = gone = np.union1d(self.fetched[block], _of_block(pages, block))
            if len(gone) * PAGE_BYTES > MIN_CELL_BYTES / 2:
                del self.fetched[block]

    def bring_back(self, pages: Ints, witnesses: Ints) -> None:
        """Only into the swap cache: a page that a second process mapped could not leave again."""
        wanted = np.union1d(pages, witnesses)
        for process, flags in self._each(ranges.from_pages(wanted)):
            moves.read_ahead(process, ranges.from_pages(wanted[pagemap.swapped(flags)]))
        for block in np.unique(wanted // MIN_CELL_BYTES).tolist():
            self.fetched[block] = _of_block(witnesses, block)

    def begin_fetch(self, spans: Ints) -> None:
        self.members[0].begin_fetch(spans)

    def touch(self, pages: Ints) -> None:
        """Through a process that maps them already."""
        left = np.ones(len(pages), bool)
        for process, flags in self._each(ranges.from_pages(pages)):
            moves.touch(process, pages[left & pagemap.present(flags)])
            left &= ~pagemap.present(flags)


def _of_block(pages: Ints, block: int) -> Ints:
    found: Ints = pages[pages // MIN_CELL_BYTES == block]
    return found


def find(
    processes: Iterable[PrivateMemory], old: Mapping[int, ForkedMemory]
) -> dict[int, ForkedMemory]:
    """By the place of the stack, which forks have in common."""
    families = defaultdict[int, list[PrivateMemory]](list)
    for memory in sorted(processes, key=lambda each: each.process.identity[1::-1]):
        families[memory.process.identity[2]].append(memory)
    found = {}
    for stack, members in families.items():
        blocks, known = members[0].survey.forked, old.get(stack)
        if not (1 < len(members) <= MAX_MEMBERS and len(blocks)):
            continue
        if known and known.members == tuple(members):
            found[stack] = known
            continue
        if known and known.process is not members[0].process:
            known = None
        claimed = known.survey.pieces if known else blocks[:0]
        free = ~np.any([ranges.overlap(blocks, each.survey.pieces) for each in members], axis=0)
        blocks = blocks[free | ranges.overlap(blocks, claimed)]
        survey = Survey(blocks, np.diff(blocks).ravel().astype(float))
        # Workers use it, and their parent seldom does.
        views = best_views((View(each.process), 0) for each in members[1:])
        views = (*views, View(members[0].process))[:MAX_VIEWS]
        found[stack] = ForkedMemory(tuple(members), views, survey, known.fetched if known else {})
    return found
