"""Finding the private anonymous memory of a process.

psutil's `memory_maps` leaves out VmFlags, which alone tell locked and hugetlb mappings apart.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from damond.kernel import pagemap, ranges
from damond.kernel.process import Process
from damond_policy.arrays import Ints
from damond_policy.grid import MIN_CELL_BYTES

# Less than this in a block, or in a mapping on its own, isn't worth a cell.
MIN_BLOCK_BYTES = 64 << 10
MIN_EXTENT_BYTES = 256 << 10

_SMAPS = re.compile(
    rb"^([0-9a-f]+)-([0-9a-f]+) (....) \S+ \S+ (\d+).*\n"
    rb"(?:.*\n)*?Rss: +(\d+).*\n(?:.*\n)*?Anonymous: +(\d+).*\n"
    rb"(?:.*\n)*?Swap: +(\d+).*\n(?:.*\n)*?VmFlags:(.*)\n",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Survey:
    """Where a process's movable memory is."""

    extents: Ints
    """The populated parts of its private anonymous mappings."""
    skipped_bytes: Counter[str]
    """Memory that can't be moved, by cause: `shared`, `locked` or `hugetlb`."""

    @cached_property
    def size_bytes(self) -> int:
        return ranges.size_bytes(self.extents)


def _mappings(process: Process) -> Iterator[re.Match[bytes]]:
    """Streamed, since smaps takes a kilobyte for each of up to 65,000 mappings."""
    text = b""
    with process.open("smaps") as stream:
        while part := stream.read(1 << 16):
            text, done = text + part, 0
            for match in _SMAPS.finditer(text):
                done = match.end()
                yield match
            text = text[done:]


def survey(process: Process) -> Survey:
    """Walk the whole address space. The cost grows with the memory in use."""
    found, skipped = [ranges.from_pairs([])], Counter[str]()
    for match in _mappings(process):
        first, last, permissions, inode, resident, anonymous, swapped, flags = match.groups()
        start, end = int(first, 16), int(last, 16)
        used_bytes = (int(anonymous) + int(swapped)) * 1024
        if b" ht" in flags:
            skipped["hugetlb"] += end - start
        elif permissions.endswith(b"s"):
            skipped["shared"] += int(resident) * 1024
        elif b" lo" in flags:
            skipped["locked"] += used_bytes
        elif inode == b"0" and permissions.startswith(b"rw") and used_bytes >= MIN_BLOCK_BYTES:
            full = end - start - used_bytes < MIN_BLOCK_BYTES
            found.append(ranges.from_pairs([(start, end)]) if full else _used(process, start, end))
    process.require_alive()
    extents = ranges.joined(np.concatenate(found))
    return Survey(extents[extents[:, 1] - extents[:, 0] >= MIN_EXTENT_BYTES], +skipped)


def _used(process: Process, start: int, end: int) -> Ints:
    """The blocks of a mapping that hold enough to be worth a cell."""
    blocks, sizes = [], []
    for batch in pagemap.populated(process, start, end):
        pieces = ranges.cut(batch, MIN_CELL_BYTES)
        block, heads = np.unique(pieces[:, 0] // MIN_CELL_BYTES, return_index=True)
        blocks.append(block)
        sizes.append(np.add.reduceat(pieces[:, 1] - pieces[:, 0], heads))
    block, which = np.unique(np.concatenate(blocks), return_inverse=True)
    used = block[np.bincount(which, np.concatenate(sizes)) >= MIN_BLOCK_BYTES] * MIN_CELL_BYTES
    return ranges.joined(np.clip(np.column_stack([used, used + MIN_CELL_BYTES]), start, end))
