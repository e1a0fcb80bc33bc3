"""Finding the private anonymous memory of a process.

psutil's `memory_maps` leaves out VmFlags, which alone tell locked and hugetlb mappings apart.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from damond.kernel import pagemap, ranges
from damond.kernel.files import PAGE_BYTES
from damond.kernel.process import Process
from damond_policy.arrays import Floats, Ints
from damond_policy.cells.grid import MIN_CELL_BYTES

# Less than this in a block, or in a mapping on its own, isn't worth a cell.
MIN_BLOCK_BYTES = 64 << 10
MIN_EXTENT_BYTES = 256 << 10
# With less of a share in its swapped pages than this, a mapping has them from a fork.
_OWN_SWAP_SHARE = 0.75
# Guard pages and pages in migration read as swapped too, but are few.
_MAX_NOT_SWAP_BYTES = 4 << 20
_BLOCKS_PER_READ = 256

_SIZES = (b"Rss", b"Pss", b"Private_Clean", b"Private_Dirty", b"Swap", b"SwapPss")
_SMAPS = re.compile(
    rb"^([0-9a-f]+)-([0-9a-f]+) (....) \S+ \S+ (\d+).*\n"
    + b"".join(rb"(?:.*\n)*?%s: +(\d+).*\n" % name for name in _SIZES)
    + rb"(?:.*\n)*?VmFlags:(.*)\n",
    re.MULTILINE,
)
_NO_RANGES = ranges.from_pairs([])


@dataclass(frozen=True)
class _Mapping:
    """An entry of smaps. A share is the process's part of pages that several map."""

    start: int
    end: int
    permissions: bytes
    inode: int
    flags: bytes
    resident_bytes: int
    resident_share_bytes: int
    private_bytes: int
    swap_bytes: int
    swap_share_bytes: int

    @property
    def skipped_for(self) -> str | None:
        if self.permissions.endswith(b"s"):
            return "shared"
        if b" lo" in self.flags:
            return "locked"
        # The process pages this memory itself, or tracks writes to it.
        return "userfaultfd" if re.search(rb" u[mwi]", self.flags) else None


@dataclass(frozen=True)
class Survey:
    """Where a process's movable memory is. Summed over processes, no page counts twice."""

    pieces: Ints = field(default_factory=lambda: _NO_RANGES)
    """The populated parts of its private anonymous mappings, as ranges that may touch."""
    own_bytes: Floats = field(default_factory=lambda: np.empty(0))
    """For each piece, the memory in it that is this process's alone, resident or not."""
    skipped_bytes: Counter[str] = field(default_factory=Counter)
    """Memory that can't be moved, by cause."""
    hugetlb_bytes: Mapping[int, int] = field(default_factory=dict)
    """By inode, since smaps doesn't divide it among the processes that map it."""
    swap_share: float = 0.0
    """The part of its swapped memory that is left once forks have had theirs."""

    @cached_property
    def extents(self) -> Ints:
        extents = ranges.joined(self.pieces)
        return extents[extents[:, 1] - extents[:, 0] >= MIN_EXTENT_BYTES]

    @cached_property
    def size_bytes(self) -> int:
        return ranges.size_bytes(self.extents)

    def own_bytes_in(self, spans: Ints) -> Floats:
        """For each range. Within a piece, the memory is taken to be spread evenly."""
        if not len(self.pieces):
            return np.zeros(len(spans))
        total = self.own_bytes.cumsum()
        below = np.column_stack([total - self.own_bytes, total])
        found: Floats = np.diff(np.interp(spans, self.pieces.ravel(), below.ravel())).ravel()
        return found


def _mappings(process: Process) -> Iterator[_Mapping]:
    """Streamed, since smaps takes a kilobyte for each of up to 65,000 mappings."""
    text = b""
    with process.open("smaps") as stream:
        while part := stream.read(1 << 16):
            text, done = text + part, 0
            for match in _SMAPS.finditer(text):
                done = match.end()
                start, end, permissions, inode, *sizes, flags = match.groups()
                rss, pss, clean, dirty, swap, swap_pss = (int(size) << 10 for size in sizes)
                where = int(start, 16), int(end, 16), permissions, int(inode), flags
                yield _Mapping(*where, rss, pss, clean + dirty, swap, swap_pss)
            text = text[done:]
    process.require_alive()


def survey(process: Process, known: Ints = _NO_RANGES) -> Survey:
    """Walk the whole address space. The cost grows with the memory in use.

    What a fork shares is left out, unless it is within the `known` extents of the last survey.
    """
    skipped, hugetlb, candidates = Counter[str](), Counter[int](), []
    swap_bytes = swap_share_bytes = 0
    for mapping in _mappings(process):
        share_bytes = mapping.resident_share_bytes + mapping.swap_share_bytes
        if mapping.permissions.endswith(b"p"):
            swap_bytes += mapping.swap_bytes
            swap_share_bytes += mapping.swap_share_bytes
        if b" ht" in mapping.flags:
            hugetlb[mapping.inode] += mapping.end - mapping.start
        elif cause := mapping.skipped_for:
            skipped[cause] += share_bytes
        elif (
            not mapping.inode
            and mapping.permissions.startswith((b"rw", b"r--"))
            and mapping.resident_bytes + mapping.swap_bytes >= MIN_BLOCK_BYTES
        ):
            candidates.append(mapping)
    on_device = _on_device(process, candidates)
    pieces = [_NO_RANGES]
    own_bytes: list[Floats] = [np.empty(0)]
    for mapping in candidates:
        if mapping.start in on_device:
            skipped["device"] += mapping.resident_share_bytes
            continue
        skipped["forked"] += mapping.resident_share_bytes - mapping.private_bytes
        spans, sizes = _own(process, mapping, known)
        pieces.append(spans)
        own_bytes.append(sizes)
    share = swap_share_bytes / swap_bytes if swap_bytes else 1.0
    return Survey(np.concatenate(pieces), np.concatenate(own_bytes), +skipped, hugetlb, share)


def swapped_ranges(process: Process) -> Ints:
    """Where any of its private memory is in swap, whatever the mappings have become."""
    found = [
        batch
        for mapping in _mappings(process)
        if mapping.swap_bytes and mapping.permissions.endswith(b"p")
        for batch in pagemap.absent(process, mapping.start, mapping.end)
    ]
    return np.concatenate([_NO_RANGES, *found])


def swapped_bytes(process: Process) -> int:
    """Its private memory in swap. Unlike pagemap, smaps counts nothing else as that."""
    return sum(each.swap_bytes for each in _mappings(process) if each.permissions.endswith(b"p"))


def _on_device(process: Process, mappings: list[_Mapping]) -> set[int]:
    """The starts of those whose pages read as swapped but aren't, as when a GPU holds them.

    A touch would pull them from the device. A move under way can look the same, but not twice.
    """

    def suspect(mapping: _Mapping) -> bool:
        most_bytes = mapping.swap_bytes + _MAX_NOT_SWAP_BYTES
        if mapping.end - mapping.start <= most_bytes:
            return False
        batches = pagemap.absent(process, mapping.start, mapping.end)
        return sum(map(ranges.size_bytes, batches)) > most_bytes

    if not (starts := {mapping.start for mapping in mappings if suspect(mapping)}):
        return starts
    again = [mapping for mapping in _mappings(process) if mapping.start in starts]
    found = [mapping for mapping in again if suspect(mapping)]
    # Pageouts raise the kernel's count as they go, so it is read after the scan too.
    swap_bytes = {each.start: each.swap_bytes for each in _mappings(process)}
    return {each.start for each in found if swap_bytes.get(each.start, 0) <= each.swap_bytes}


def _own(process: Process, mapping: _Mapping, known: Ints) -> tuple[Ints, Floats]:
    """The parts of a mapping that are worth cells, and the process's own bytes in each."""
    size_bytes = mapping.end - mapping.start
    own_bytes = mapping.private_bytes + mapping.swap_share_bytes
    if size_bytes - own_bytes < MIN_BLOCK_BYTES:
        return ranges.from_pairs([(mapping.start, mapping.end)]), np.array([own_bytes], float)
    spans, sizes = _used(process, mapping.start, mapping.end)
    if mapping.resident_bytes + mapping.swap_bytes - own_bytes < MIN_BLOCK_BYTES or not len(spans):
        return spans, sizes
    resident, swapped = _exclusive_and_swapped_bytes(process, spans)
    swap_share = mapping.swap_share_bytes / max(mapping.swap_bytes, 1)
    kept = resident + swapped * (swap_share >= _OWN_SWAP_SHARE) >= MIN_BLOCK_BYTES
    # A parent keeps its cells, and their history, while a child lives.
    kept |= ranges.overlap(spans, known)
    return spans[kept], (resident + swapped * swap_share)[kept]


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
