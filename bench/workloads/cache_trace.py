"""A cache's real requests, turned into a Redis snapshot and the keys read in each second."""

import csv
import random
from collections import defaultdict
from compression import zstd
from pathlib import Path

from bench.workloads.assets import BUILT, TEXT

SNAPSHOT = BUILT / "trace.rdb"
KEYS_BY_SECOND = BUILT / "trace-keys.txt"
# The trace is a sample of the keys, which at their own size would fill only 21 MiB.
VALUE_SCALE = 5


def _length(number: int) -> bytes:
    return b"\x80" + number.to_bytes(4)


def _string(data: bytes) -> bytes:
    return _length(len(data)) + data


def _write_snapshot(sizes: dict[str, int]) -> None:
    """In Redis's RDB format. As in any snapshot, a key's place says nothing of its popularity."""
    text, rng = TEXT.read_bytes(), random.Random(0)
    with SNAPSHOT.open("wb") as file:
        file.write(b"REDIS0009\xfe\x00\xfb" + _length(len(sizes)) + _length(0))
        for key, size in rng.sample(list(sizes.items()), len(sizes)):
            start = rng.randrange(len(text) - size)
            file.write(b"\x00" + _string(key.encode()) + _string(text[start : start + size]))
        file.write(b"\xff" + bytes(8))  # A checksum of zero is not checked.


def build(load: Path) -> None:
    """`load` is CSV with the columns time_s, key and value_bytes, compressed with zstd."""
    sizes: dict[str, int] = {}
    keys = defaultdict(list)
    with zstd.open(load, "rt") as file:
        for row in csv.DictReader(file):
            sizes.setdefault(row["key"], int(row["value_bytes"]) * VALUE_SCALE)
            keys[int(row["time_s"])].append(row["key"])
    _write_snapshot(sizes)
    seconds = range(min(keys), max(keys) + 1)
    KEYS_BY_SECOND.write_text("".join(" ".join(keys[second]) + "\n" for second in seconds))


def part(seed: int, seconds: int) -> list[list[str]]:
    """The keys of each second. Seeds 1, 2 and 3 start a third of the trace apart."""
    every = KEYS_BY_SECOND.read_text().splitlines()
    thirds, lap = (seed - 1) % 3, (seed - 1) // 3
    first = thirds * len(every) // 3 + lap * seconds
    return [every[(first + second) % len(every)].split() for second in range(seconds)]
