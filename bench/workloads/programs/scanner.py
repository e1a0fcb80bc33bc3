"""Scans tables, and counts the pages that it finds off node 0. Answers a line with a number."""

import ctypes
import mmap
import sys
import zlib
from pathlib import Path

PAGE, SEGMENT = 4096, 1 << 20
PAGES = SEGMENT // PAGE
SYS_MOVE_PAGES = 279
LIBC = ctypes.CDLL(None, use_errno=True)


class Segment:
    def __init__(self, text: bytes) -> None:
        self.data = mmap.mmap(-1, SEGMENT, flags=mmap.MAP_PRIVATE)
        # Monitors that sample the same huge page would clear each other's accessed bit.
        self.data.madvise(mmap.MADV_NOHUGEPAGE)
        self.data.write(text)
        start = ctypes.addressof(ctypes.c_char.from_buffer(self.data))
        self._pages = (ctypes.c_void_p * PAGES)(*range(start, start + SEGMENT, PAGE))

    def slow_pages(self) -> int:
        """Asking touches no page. One that is being moved has no node, and counts as slow."""
        nodes = (ctypes.c_int * PAGES)()
        if LIBC.syscall(SYS_MOVE_PAGES, 0, ctypes.c_ulong(PAGES), self._pages, None, nodes, 0):
            raise OSError(ctypes.get_errno(), "move_pages")
        return PAGES - memoryview(nodes).cast("B").cast("i").tolist().count(0)


class Scanner:
    def __init__(self, text: bytes) -> None:
        self.text = text
        self.tables: dict[str, list[Segment]] = {}
        self.slow_reads = 0

    def load(self, name: str, mib: str) -> int:
        self.tables[name] = [Segment(self.text) for _ in range(int(mib))]
        return int(mib)

    def scan(self, name: str, column: str) -> int:
        """Read one byte of each page."""
        crc = 0
        for segment in self.tables[name]:
            self.slow_reads += segment.slow_pages()
            crc = zlib.crc32(segment.data[int(column) % PAGE :: PAGE], crc)
        return crc

    def slow(self) -> int:
        return self.slow_reads

    def checksum(self) -> int:
        return sum(zlib.crc32(one.data) for table in self.tables.values() for one in table)


if __name__ == "__main__":
    scanner = Scanner(Path(sys.argv[1]).read_bytes())
    for line in sys.stdin:
        verb, *words = line.split()
        print(getattr(scanner, verb)(*words), flush=True)
