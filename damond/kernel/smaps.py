"""/proc/PID/smaps. psutil leaves out VmFlags, which alone tell locked and hugetlb memory."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from damond.kernel.process import Process
from damond.kernel.shmem import FileId

_SIZES = (b"Rss", b"Pss", b"Private_Clean", b"Private_Dirty", b"Referenced", b"Swap", b"SwapPss")
_SMAPS = re.compile(
    rb"^([0-9a-f]+)-([0-9a-f]+) (....) (\w+) (\w+):(\w+) (\d+) *(/SYSV)?.*\n"
    + b"".join(rb"(?:.*\n)*?%s: +(\d+).*\n" % name for name in _SIZES)
    + rb"(?:.*\n)*?VmFlags:(.*)\n",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Mapping:
    """An entry of smaps. A share is the process's part of pages that several map."""

    start: int
    end: int
    permissions: bytes
    offset: int
    file: FileId
    """Its inode is 0 for anonymous memory."""
    flags: bytes
    resident_bytes: int
    resident_share_bytes: int
    private_bytes: int
    swap_bytes: int
    swap_share_bytes: int
    referenced_bytes: int
    """Used since `clear_referenced`, unless reclaim has cleared the bits again."""


def clear_referenced(process: Process, *, files: bool) -> None:
    """Of anonymous mappings, and with `files` of all. It holds the mmap lock, and moves nothing.

    Only a 4 would touch the soft-dirty bits, on which checkpointing relies.
    """
    with process.open("clear_refs", os.O_WRONLY) as stream:
        os.write(stream.fileno(), b"1" if files else b"2")


def mappings(process: Process) -> Iterator[Mapping]:
    """Streamed, since smaps takes a kilobyte for each of up to 65,000 mappings."""
    text, reached = b"", 0
    with process.open("smaps") as stream:
        while part := stream.read(1 << 16):
            text, done = text + part, 0
            for match in _SMAPS.finditer(text):
                done = match.end()
                start, end, permissions, offset, *file = match.groups()[:8]
                *sizes, flags = match.groups()[8:]
                rss, pss, clean, dirty, used, swap, swap_pss = (int(size) << 10 for size in sizes)
                # Mappings that merge between two reads are listed again, as one.
                first, reached = max(int(start, 16), reached), max(int(end, 16), reached)
                if first < reached:
                    skipped = first - int(start, 16)
                    what = permissions, int(offset, 16) + skipped, FileId.of(*file), flags
                    amounts = rss, pss, clean + dirty, swap, swap_pss, used
                    yield Mapping(first, reached, *what, *amounts)
            text = text[done:]
    process.require_alive()
