"""A process's private anonymous memory."""

import re
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np

from damond.kernel import cgroups, moves, pagemap, ranges, shmem, smaps
from damond.kernel.files import PAGE_BYTES
from damond.kernel.pagemap import Flags
from damond.kernel.process import Process
from damond.memory.objects import MIN_BLOCK_BYTES, Survey, View
from damond_policy.arrays import Bools, Floats, Ints
from damond_policy.cells.grid import MIN_CELL_BYTES

# With less of a share in its swapped pages than this, a mapping has them from a fork.
_OWN_SWAP_SHARE = 0.75
# Guard pages and pages in migration read as swapped too, but are few.
_MAX_NOT_SWAP_BYTES = 4 << 20
_BLOCKS_PER_READ = 256
MIN_SHARED_BYTES = 1 << 20
_NO_RANGES = ranges.from_pairs([])


@dataclass(frozen=True, eq=False)
class PrivateMemory:
    """A `MemoryObject`."""

    process: Process
    cgroup: Path = cgroups.ROOT
    survey: Survey = field(default_factory=Survey)
    hold_reason: str | None = None
    shared = False

    @property
    def space(self) -> int:
        return self.process.pid

    @property
    def views(self) -> tuple[View, ...]:
        return (View(self.process),)

    def held(self) -> nullcontext[Self]:
        return nullcontext(self)

    def page_out(self, pages: Ints) -> None:
        moves.page_out(self.process, pages)

    def bring_back(self, pages: Ints, witnesses: Ints) -> None:
        # Debian's 7.3 lets only a debugger read a page that its owner may not.
        unmapped = np.sort(np.append(witnesses, moves.touch(self.process, pages)))
        if len(unmapped):
            self.begin_fetch(ranges.from_pages(unmapped))

    def begin_fetch(self, spans: Ints) -> None:
        if not self.process.main_thread_exited():
            moves.read_ahead(self.process, spans)

    def touch(self, pages: Ints) -> None:
        moves.touch(self.process, pages)

    def page_flags(self, spans: Ints) -> Flags:
        return pagemap.read(self.process, spans)

    def far_ranges(self) -> Ints:
        found = (pagemap.absent(self.process, each.start, each.end) for each in self._swapped())
        return np.concatenate([_NO_RANGES, *(batch for batches in found for batch in batches)])

    def far_bytes(self) -> int:
        """pagemap counts markers too, and smaps the swap of a mapped tmpfs file.

        Unreadable memory comes back only to the swap cache, which neither of them can tell.
        """
        can_advise = not self.process.main_thread_exited()
        found = [one for one in self._swapped() if one.permissions[:1] == b"r" or not can_advise]
        return sum(min(one.swap_bytes, _absent_bytes(self.process, one)) for one in found)

    def _swapped(self) -> list[smaps.Mapping]:
        found = smaps.mappings(self.process)
        return [each for each in found if each.swap_bytes and each.permissions.endswith(b"p")]


def _absent_bytes(process: Process, mapping: smaps.Mapping) -> int:
    return sum(map(ranges.size_bytes, pagemap.absent(process, mapping.start, mapping.end)))


def skipped_for(mapping: smaps.Mapping) -> str | None:
    if b" lo" in mapping.flags:
        return "locked"
    # The process pages this memory itself, or tracks writes to it.
    if re.search(rb" u[mwi]", mapping.flags):
        return "userfaultfd"
    return "shared" if mapping.permissions.endswith(b"s") else None


def survey(process: Process, known: Ints = _NO_RANGES, claimed: Ints = _NO_RANGES) -> Survey:
    """Walk the whole address space. The cost grows with the memory in use.

    What a fork shares is left out, unless it is within the `known` extents of the last survey.
    So are the `claimed` blocks, which are watched once for the process's whole family.
    """
    skipped, hugetlb, candidates, shared = Counter[str](), Counter[int](), [], []
    swap_bytes = swap_share_bytes = 0
    devices = cache(lambda: shmem.devices(process))
    for mapping in smaps.mappings(process):
        size_bytes, cause = mapping.end - mapping.start, skipped_for(mapping)
        if mapping.permissions.endswith(b"p"):
            swap_bytes += mapping.swap_bytes
            swap_share_bytes += mapping.swap_share_bytes
        if b" ht" in mapping.flags:
            hugetlb[mapping.file.inode] += size_bytes
        elif cause == "shared" and size_bytes >= MIN_SHARED_BYTES and mapping.file[0] in devices():
            shared.append(mapping)
        elif cause:
            skipped[cause] += mapping.resident_share_bytes + mapping.swap_share_bytes
        elif (
            not mapping.file.inode
            and mapping.permissions.startswith((b"rw", b"r--"))
            and mapping.resident_bytes + mapping.swap_bytes >= MIN_BLOCK_BYTES
        ):
            candidates.append(mapping)
    on_device = _on_device(process, candidates)
    pieces, forked = [_NO_RANGES], [_NO_RANGES]
    own_bytes: list[Floats] = [np.empty(0)]
    forked_bytes = own_bytes.copy()
    for mapping in candidates:
        if mapping.start in on_device:
            skipped["device"] += mapping.resident_share_bytes
            continue
        spans, sizes, own = _own(process, mapping, known, claimed)
        block_bytes = (mapping.resident_share_bytes - mapping.private_bytes) / max(len(spans), 1)
        skipped["forked"] += int(block_bytes * own.sum())
        forked_bytes.append(np.full(len(spans) - own.sum(), block_bytes))
        pieces.append(spans[own])
        own_bytes.append(sizes[own])
        forked.append(spans[~own])
    share = swap_share_bytes / swap_bytes if swap_bytes else 1.0
    found = np.concatenate(pieces), np.concatenate(own_bytes), +skipped, hugetlb, share
    return Survey(*found, np.concatenate(forked), np.concatenate(forked_bytes), tuple(shared))


def _on_device(process: Process, mappings: list[smaps.Mapping]) -> set[int]:
    """The starts of those whose pages read as swapped but aren't, as when a GPU holds them.

    A touch would pull them from the device. A move under way can look the same, but not twice.
    """

    def suspect(mapping: smaps.Mapping) -> bool:
        most_bytes = mapping.swap_bytes + _MAX_NOT_SWAP_BYTES
        large = mapping.end - mapping.start > most_bytes
        return large and _absent_bytes(process, mapping) > most_bytes

    if not (starts := {mapping.start for mapping in mappings if suspect(mapping)}):
        return starts
    again = [mapping for mapping in smaps.mappings(process) if mapping.start in starts]
    found = [mapping for mapping in again if suspect(mapping)]
    # Pageouts raise the kernel's count as they go, so it is read after the scan too.
    swap_bytes = {each.start: each.swap_bytes for each in smaps.mappings(process)}
    return {each.start for each in found if swap_bytes.get(each.start, 0) <= each.swap_bytes}


def _own(
    process: Process, mapping: smaps.Mapping, known: Ints, claimed: Ints
) -> tuple[Ints, Floats, Bools]:
    """A mapping's populated parts, the process's own bytes in each, and whether they are its."""
    whole = ranges.from_pairs([(mapping.start, mapping.end)])
    own_bytes = mapping.private_bytes + mapping.swap_share_bytes
    if ranges.size_bytes(whole) - own_bytes < MIN_BLOCK_BYTES and not ranges.overlap(
        whole, claimed
    ):
        return whole, np.array([own_bytes], float), np.array([True])
    spans, sizes = _used(process, mapping.start, mapping.end)
    free = ~ranges.overlap(spans, claimed)
    if mapping.resident_bytes + mapping.swap_bytes - own_bytes < MIN_BLOCK_BYTES or not free.any():
        return spans, sizes, free
    resident, swapped = _exclusive_and_swapped_bytes(process, spans)
    swap_share = mapping.swap_share_bytes / max(mapping.swap_bytes, 1)
    kept = resident + swapped * (swap_share >= _OWN_SWAP_SHARE) >= MIN_BLOCK_BYTES
    # A parent keeps its cells, and their history, while a child lives.
    kept |= ranges.overlap(spans, known)
    return spans, resident + swapped * swap_share, kept & free


def _used(process: Process, start: int, end: int) -> tuple[Ints, Floats]:
    """The blocks of a mapping that hold enough to be worth a cell, and how much each holds."""
    blocks, sizes = [], []
    for batch in pagemap.populated(process, start, end):
        pieces = ranges.cut(batch, MIN_CELL_BYTES)
        block, heads = np.unique(pieces[:, 0] // MIN_CELL_BYTES, return_index=True)
        blocks.append(block)
        sizes.append(np.add.reduceat(pieces[:, 1] - pieces[:, 0], heads))
    block, which = np.unique(np.concatenate(blocks), return_inverse=True)
    size = np.bincount(which, np.concatenate(sizes)).astype(float)
    used, size = block[size >= MIN_BLOCK_BYTES] * MIN_CELL_BYTES, size[size >= MIN_BLOCK_BYTES]
    return np.clip(np.column_stack([used, used + MIN_CELL_BYTES]), start, end), size


def _exclusive_and_swapped_bytes(process: Process, blocks: Ints) -> Ints:
    counts = []
    for part in np.split(blocks, range(_BLOCKS_PER_READ, len(blocks), _BLOCKS_PER_READ)):
        flags, pages = pagemap.read(process, part), (part[:, 1] - part[:, 0]) // PAGE_BYTES
        kinds = np.array([pagemap.movable(flags), pagemap.swapped(flags)])
        counts.append(np.add.reduceat(kinds, pages.cumsum() - pages, axis=1, dtype=np.int64))
    return np.concatenate(counts, axis=1) * PAGE_BYTES
