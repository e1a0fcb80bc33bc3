"""zswap: a compressed pool in RAM, in front of a swap device.

What it can't compress, Linux 6.12 writes to that device and 7.3 keeps at full size.
"""

from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

from damond.findings import Finding, either
from damond.kernel import cgroups, files, swap
from damond.kernel.memory import Memory
from damond.kernel.overrides import Overrides
from damond.tiers.compressed import CompressedTier
from damond.tiers.swapped import Store, cgroup_store
from damond.tiers.tier import FULL_SHARE
from damond.units import format_size

ZSWAP = Path("/sys/module/zswap/parameters")
ADD_SWAP = (
    "Add some with: fallocate -l 4G /swapfile && chmod 600 /swapfile && "
    "mkswap /swapfile && swapon /swapfile"
)
ENCRYPT_SWAP = "If targets hold secrets, put swap on dm-crypt: see `swap` in crypttab(5)."


class Zswap(CompressedTier):
    name = "zswap"

    def __init__(self, overrides: Overrides) -> None:
        """`overrides` are the disk tier's, which shuts zswap for moments."""
        self._overrides = overrides

    def findings(self) -> Iterator[Finding]:
        memory = Memory()
        host = memory.host
        yield either(
            "swap",
            "moving",
            host["SwapTotal"],
            f"{format_size(host['SwapFree'])} of {format_size(host['SwapTotal'])} of swap is free",
            "there is no swap, and each page in zswap needs a slot in it",
            ADD_SWAP,
        )
        if host["SwapTotal"]:
            exposed = swap.unencrypted_areas()
            yield either(
                "encryption",
                "best results",
                not exposed,
                "swap is encrypted, or in RAM",
                f"swap is not encrypted ({', '.join(exposed)}), and a few pages may go to it",
                ENCRYPT_SWAP,
            )
        if not (ZSWAP / "enabled").exists():
            fix = (
                "Swap to zram, or boot a kernel with CONFIG_ZSWAP. Debian's cloud kernels lack it."
            )
            yield Finding("zswap", "moving", "this kernel has no zswap", fix)
            return
        on_zram = bool(memory.areas) and memory.areas[0].is_zram
        yield either(
            "zswap",
            "moving",
            enabled(),
            f"zswap is on, with {files.setting(ZSWAP / 'compressor')}",
            "zswap is off",
            "This host swaps to zram: add that to `tiers`."
            if on_zram
            else f"Turn it on with: echo Y > {ZSWAP}/enabled (at boot: zswap.enabled=1)",
        )
        if on_zram and enabled():
            found = "zswap is in front of zram, so what it gives up is compressed again"
            yield Finding("zram", "best results", found, turn_off())

    def _stores(self, cgroup: Path, memory: Memory) -> Iterator[Store]:
        host = memory.host
        # A page in zswap holds a swap slot too.
        free_bytes = host["SwapFree"] - (1 - FULL_SHARE) * host["SwapTotal"]
        yield free_bytes, "swap is full" if host["SwapTotal"] else "there is no swap"
        if not enabled():
            yield 0, "zswap is off"
            return
        pool_bytes = host["MemTotal"] * memory.number(ZSWAP, "max_pool_percent") / 100
        yield FULL_SHARE * pool_bytes - host.get("Zswap", 0), "zswap is full"
        for folder in cgroups.lineage(cgroup):
            limit = memory.number(folder, "memory.zswap.max")
            if not limit and (old := self._overrides.hidden(folder / "memory.zswap.max")):
                limit = float(old.replace("max", "inf"))
            yield from cgroup_store(folder, memory, "zswap", "max", limit)

    def _totals(self) -> tuple[int, int]:
        totals = swap.SwapTotals.read()
        return totals.zswap_bytes, totals.device_bytes

    def _pool_bytes(self) -> int:
        return files.counter(files.read("/proc/meminfo"), b"Zswap:") << 10

    def reclaim_hold_reason(self, stat: Mapping[str, int], *, incompressible: bool) -> str | None:
        if incompressible:
            return "some of its memory doesn't compress, and would go to disk"
        if stat.get("anon_thp") and not _stores_huge_pages() and swap.takes_whole_huge_pages():
            return (
                "this kernel would write its huge pages past zswap to the swap device. "
                "Use a swap file, or Linux 6.13 or later"
            )
        return None


@cache
def _stores_huge_pages() -> bool:
    """This count came with that ability, in Linux 6.13."""
    return any(Path("/sys/kernel/mm/transparent_hugepage").glob("*/stats/zswpout"))


def enabled() -> bool:
    return files.setting(ZSWAP / "enabled") == "Y"


def turn_off() -> str:
    return f"Turn zswap off with: echo N > {ZSWAP}/enabled (at boot: zswap.enabled=0)"
