"""A training loop over sparse counts in memory. Reads a command a line, answers with a number."""

import sys
import zlib

import numpy as np
from numpy.typing import NDArray

ROWS, COLUMNS, BLOCK = 256, 1024, 16


class Trainer:
    """Linear regression by block coordinate descent, on shards of 1 MiB."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)
        counts = self.rng.integers(1, 256, (ROWS, COLUMNS), dtype=np.uint8)
        present = self.rng.integers(0, 256, (ROWS, COLUMNS), dtype=np.uint8) < 100
        self.shard = (counts * present).astype(np.float32) / 256
        self.labels = self.shard[:, ::64].sum(axis=1)
        self.weights = np.zeros(COLUMNS, np.float32)
        self.sets: dict[str, NDArray[np.float32]] = {}

    def load(self, name: str, mib: str) -> int:
        self.sets[name] = np.tile(self.shard, (int(mib), 1, 1))
        return int(mib)

    def step(self, name: str, shard: str) -> int:
        start = BLOCK * int(self.rng.integers(COLUMNS // BLOCK))
        batch = self.sets[name][int(shard), :, start : start + BLOCK]
        weights = self.weights[start : start + BLOCK]
        error = batch @ weights - self.labels
        weights -= 0.01 / ROWS * (error @ batch)
        self.sets["embeddings"][:, :, start] += weights[0] / ROWS
        return int(abs(error).sum())

    def validate(self, name: str) -> int:
        return int(abs(self.sets[name][..., :BLOCK] @ self.weights[:BLOCK] - self.labels).sum())

    def checkpoint(self, name: str) -> int:
        self.sets[name][:] = self.sets["embeddings"][0]
        return len(self.sets[name])

    def checksum(self) -> int:
        return sum(zlib.crc32(values.data) for values in self.sets.values())


if __name__ == "__main__":
    trainer = Trainer()
    for line in sys.stdin:
        verb, *words = line.split()
        print(getattr(trainer, verb)(*words), flush=True)
