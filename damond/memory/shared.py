"""Shared memory: one object for each file, however many processes map it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from damond import spaces
from damond.kernel import moves, pagemap, ranges, shmem
from damond.kernel.files import PAGE_BYTES
from damond.kernel.pagemap import Flags
from damond.kernel.process import Process
from damond.kernel.shmem import FileId
from damond.memory.objects import MIN_BLOCK_BYTES, Survey, View, best_views
from damond.memory.private import PrivateMemory
from damond_policy.arrays import Bools, Ints
from damond_policy.cells.grid import MIN_CELL_BYTES
from damond_policy.cells.ranges import union

MAX_FILES = 256
_PARTS = 64


@dataclass(frozen=True, eq=False)
class SharedMemory:
    """A `MemoryObject`, whose addresses are offsets in the file."""

    file: FileId
    oldest: View
    views: tuple[View, ...]
    shared: bool
    cgroup: Path
    hold_reason: str | None
    survey: Survey = field(default_factory=Survey)
    tiered: Ints = field(default_factory=lambda: ranges.from_pairs([]))
    """Its extents when it last had any. They may have been paged out."""
    open_file: shmem.File | None = None

    @property
    def space(self) -> int:
        return spaces.of_file(*self.file)

    @property
    def process(self) -> Process:
        return self.oldest.process

    def _places(self) -> Iterator[tuple[Process, int, int]]:
        views = (self.oldest, *self.views)
        yield from (view[:3] for view in views)
        # A mapping that has been split or moved since the survey has another name.
        for process, *_ in views:
            now = shmem.mappings(process.pid)
            yield from ((process, start, end) for file, start, end in now if file == self.file)

    @contextmanager
    def _opened(self) -> Iterator[shmem.File]:
        if self.open_file:
            yield self.open_file
            return
        with ExitStack() as stack:
            for place in self._places():
                try:
                    file = stack.enter_context(shmem.opened(*place, self.file))
                except ProcessLookupError:
                    continue
                yield file
                return
        raise ProcessLookupError

    @contextmanager
    def held(self) -> Iterator[SharedMemory]:
        """It keeps only the views that still map the file where they did."""
        if not len(self.tiered):
            yield self
            return
        with self._opened() as file:
            views = tuple(view for view in self.views if shmem.maps(*view[:3], self.file))
            yield replace(self, views=views, open_file=file)

    def _by_page(self, read: Callable[[shmem.File, int, int], Flags | Bools], spans: Ints) -> Flags:
        with self._opened() as file:
            parts = [read(file, *span) for span in ranges.joined(spans).tolist()]
        return np.concatenate([np.empty(0, np.uint8), *parts])

    def page_flags(self, spans: Ints) -> Flags:
        return self._by_page(lambda file, start, end: file.flags(start, end), spans)

    def in_ram(self, spans: Ints) -> Flags:
        """1 for each page that is, or is in the swap cache. It costs a fraction of `page_flags`."""
        return self._by_page(lambda file, start, end: file.in_ram(start, end), spans)

    def far_ranges(self) -> Ints:
        """The mover looks at each page, so all that may have left will do."""
        return self.tiered

    def far_bytes(self) -> int:
        if not (spans := self.far_ranges().tolist()):
            return 0
        with self._opened() as file:
            return sum(file.counts(*span)[1] for span in spans) * PAGE_BYTES

    def page_out(self, pages: Ints) -> None:
        """The kernel lets go only of pages that one process maps, or none.

        So a page stays if it is mapped outside the views, where its uses go unseen.
        """
        with self._opened() as file:
            # What one process has to itself, it nearly always maps.
            left = file.page_out(pages) if self.shared else pages
            for view in self.views if self.open_file and len(left) else ():
                with suppress(ProcessLookupError):
                    moves.page_out(view.process, view.addresses(left[view.shows(left, left + 1)]))
            if not self.shared:
                # One that is on its way to a disk would be written a second time.
                file.page_out(pages[~pagemap.swapped(self.page_flags(ranges.from_pages(pages)))])

    def touch(self, pages: Ints) -> None:
        with self._opened() as file:
            file.mark_used(pages)

    def begin_fetch(self, spans: Ints) -> None:
        with self._opened() as file:
            file.read_ahead(spans)

    def bring_back(self, pages: Ints, witnesses: Ints) -> None:
        """The witnesses stay in swap: in the swap cache, each takes a search to find."""
        with self._opened() as file:
            file.bring_back(pages)

    def surveyed(self, mapped: Ints, *, foreign: bool) -> Survey:
        """Of the `mapped` ranges. If a process outside the target maps it too, all is skipped."""
        with self._opened() as file:
            blocks, pages = _blocks(file, mapped)
        sizes = pages * float(PAGE_BYTES)
        if foreign:
            return Survey(skipped_bytes=Counter(shared=int(sizes.sum())))
        return Survey(blocks[sizes >= MIN_BLOCK_BYTES], sizes[sizes >= MIN_BLOCK_BYTES])


def _blocks(file: shmem.File, spans: Ints) -> tuple[Ints, Ints]:
    """The populated runs and blocks in these ranges of a file, and how many pages each holds."""
    found, pending = [], spans.tolist()[::-1]
    while pending:
        start, end = pending.pop()
        pages = sum(file.counts(start, end))
        if pages * PAGE_BYTES == end - start or (pages and end - start <= MIN_CELL_BYTES):
            found.append((start, end, pages))
        elif pages:
            step = -((start - end) // (_PARTS * MIN_CELL_BYTES)) * MIN_CELL_BYTES
            pending += [(first, min(first + step, end)) for first in range(start, end, step)][::-1]
    table = np.array(found, np.int64).reshape(-1, 3)
    return table[:, :2], table[:, 2]


def find(
    processes: Iterable[PrivateMemory],
    old: Mapping[FileId, SharedMemory],
    foreign: Callable[[FileId], bool],
    *,
    again: bool,
) -> dict[FileId, SharedMemory]:
    """The files that these processes map. Those that are `old` are surveyed only `again`."""
    mapped = defaultdict[FileId, list[tuple[PrivateMemory, View, int]]](list)
    for memory in sorted(processes, key=lambda each: each.process.identity[1::-1]):
        for one in memory.survey.shared_mappings:
            view = View(memory.process, one.start, one.end, one.offset)
            mapped[one.file].append((memory, view, one.resident_bytes))
    found, largest = {}, sorted(mapped.items(), key=lambda item: -_reach(item[1][0][1]))
    for file, entries in largest[:MAX_FILES]:
        first, oldest, _ = entries[0]
        if file in old and old[file].oldest == oldest and not again:
            found[file] = old[file]
            continue
        views, several = best_views(each[1:] for each in entries), entries[-1][0] is not first
        new = SharedMemory(file, oldest, views, several, first.cgroup, first.hold_reason)
        places = np.array([(view.offset, view.offset + _reach(view)) for _, view, _ in entries])
        try:
            survey = new.surveyed(np.column_stack(union(*places.T)), foreign=foreign(file))
        except ProcessLookupError:
            continue
        except OSError:  # A kernel without cachestat, or a missing capability.
            survey = Survey(skipped_bytes=Counter(shared=max(each[2] for each in entries)))
        tiered = survey.extents if survey.size_bytes else old.get(file, new).tiered
        found[file] = replace(new, survey=survey, tiered=tiered)
    return found


def _reach(view: View) -> int:
    return view.end - view.start
