"""zram: a swap device that is compressed RAM. No cgroup is charged for what it holds."""

from collections.abc import Iterator
from pathlib import Path

from damond.findings import Finding, either
from damond.kernel import swap
from damond.kernel.memory import Memory
from damond.tiers import zswap
from damond.tiers.compressed import CompressedTier
from damond.tiers.swapped import Store, device_store
from damond.tiers.tier import FULL_SHARE
from damond.units import format_size

_BEHIND_ZSWAP = "zswap is on, and takes the pages that are meant for zram"


class Zram(CompressedTier):
    name = "zram"

    def findings(self) -> Iterator[Finding]:
        memory = Memory()
        free_bytes, why_not = device_store(memory, zram=True)
        yield either(
            "zram",
            "moving",
            free_bytes,
            f"swap is on zram, with room for {format_size(max(free_bytes, 0))}",
            why_not,
            "Swap to a zram device at the highest priority: see zramctl(8).",
        )
        if zswap.enabled():
            yield Finding("zram", "moving", _BEHIND_ZSWAP, zswap.turn_off())

    def _stores(self, cgroup: Path, memory: Memory) -> Iterator[Store]:
        del cgroup
        yield device_store(memory, zram=True)
        if zswap.enabled():
            yield 0, _BEHIND_ZSWAP
        for use in swap.zram_uses(memory.areas):
            if use.limit_bytes:
                yield FULL_SHARE * use.limit_bytes - use.ram_bytes, "zram is at its mem_limit"

    def _totals(self) -> tuple[int, int]:
        totals = swap.SwapTotals.read()
        return totals.device_bytes + totals.zswap_bytes, 0

    def _pool_bytes(self) -> int:
        return sum(use.compressed_bytes for use in swap.zram_uses(swap.areas()))
