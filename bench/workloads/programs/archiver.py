"""A log store that compresses and scrubs. Reads a command a line and answers with a number."""

import sys
import zlib
from pathlib import Path

PAGE, CHUNK = 4096, 32768


class Archiver:
    """Keeps areas of 1 MiB segments: an inbox, a ring of recent logs, an index, older logs."""

    def __init__(self, text: bytes) -> None:
        self.text = text
        self.areas: dict[str, list[bytearray]] = {}
        self.flushes = 0

    def load(self, name: str, mib: str) -> int:
        self.areas[name] = [bytearray(self.text) for _ in range(int(mib))]
        return int(mib)

    def append(self, seed: str) -> int:
        """Each page of the inbox buffers one sender's lines."""
        offset = int(seed) % PAGE
        for segment in self.areas["inbox"]:
            segment[offset::PAGE] = self.text[PAGE - 1 - offset :: PAGE]
        return offset

    def flush(self) -> int:
        """Move the inbox to the ring's head, compress a chunk, and update the whole index."""
        ring = self.areas["ring"]
        for segment in self.areas["inbox"]:
            ring[self.flushes % len(ring)][:] = segment
            self.flushes += 1
        packed = zlib.compress(self.areas["inbox"][0][:CHUNK], 6)
        for segment in self.areas["index"]:
            segment[self.flushes % PAGE :: PAGE] = packed[: len(segment) // PAGE]
        return len(packed)

    def scrub(self, name: str, start: str, stop: str) -> int:
        return sum(map(zlib.adler32, self.areas[name][int(start) : int(stop)]))

    def checksum(self) -> int:
        return sum(zlib.crc32(segment) for area in self.areas.values() for segment in area)


if __name__ == "__main__":
    archiver = Archiver(Path(sys.argv[1]).read_bytes())
    for line in sys.stdin:
        verb, *words = line.split()
        print(getattr(archiver, verb)(*words), flush=True)
