"""zswap: a compressed pool in RAM, in front of a swap device.

What it can't compress, Linux 6.12 writes to that device and 7.3 keeps at full size. A sample
finds that out, so the data is never looked at.
"""

import math
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

import numpy as np

from damond.findings import Finding, either
from damond.kernel import cgroups, files, moves, pagemap, ranges, swap
from damond.kernel.files import PAGE_BYTES
from damond.kernel.memory import Memory
from damond.memory.objects import MemoryObject
from damond.tiers.tier import Capacity, Reclaimed
from damond.units import format_size
from damond_policy.arrays import Ints

ZSWAP = Path("/sys/module/zswap/parameters")
# A store is filled no further than this, which leaves the rest to the kernel's own reclaim.
FULL_SHARE = 0.9
# The kernel takes swap slots and pool pages in batches, so the last of them can't be used.
_BATCH_BYTES = 64 * files.PAGE_BYTES
SAMPLE_PAGES = (1, 8, 32)
"""The sample grows in these steps, while all of it compresses."""
# A pool that grows by what it is given, to within this, holds it uncompressed.
_AS_IS_TOLERANCE = 0.1
# The kernel's reclaim can't be given a sample, so it is asked for little at a time.
_RECLAIM_BYTES = 256 << 10


class Zswap:
    """A `Tier`."""

    def __init__(self) -> None:
        self._rng = np.random.default_rng()

    def findings(self) -> Iterator[Finding]:
        host = Memory().host
        yield either(
            "swap",
            "moving",
            host["SwapTotal"],
            f"{format_size(host['SwapFree'])} of {format_size(host['SwapTotal'])} of swap is free",
            "there is no swap, and each page in zswap needs a slot in it",
            "Add some with: fallocate -l 4G /swapfile && chmod 600 /swapfile && "
            "mkswap /swapfile && swapon /swapfile",
        )
        if host["SwapTotal"]:
            exposed = swap.unencrypted_areas()
            yield either(
                "encryption",
                "best results",
                not exposed,
                "swap is encrypted, or in RAM",
                f"swap is not encrypted ({', '.join(exposed)}), and a few pages may go to it",
                "If targets hold secrets, put swap on dm-crypt: see `swap` in crypttab(5).",
            )
        if not (ZSWAP / "enabled").exists():
            fix = "Boot a kernel with CONFIG_ZSWAP. Debian's cloud kernels lack it."
            yield Finding("zswap", "moving", "this kernel has no zswap", fix)
            return
        yield either(
            "zswap",
            "moving",
            _enabled(),
            f"zswap is on, with {files.setting(ZSWAP / 'compressor')}",
            "zswap is off",
            f"Turn it on with: echo Y > {ZSWAP}/enabled (at boot: zswap.enabled=1)",
        )

    def capacity(self, cgroup: Path, memory: Memory) -> Capacity:
        stores = [*_host_stores(memory), *_cgroup_stores(cgroup, memory)]
        if why := next((why for free, why in stores if free < 2 * _BATCH_BYTES), None):
            return Capacity(0, why)
        return Capacity(min(free for free, _ in stores) - _BATCH_BYTES)

    def usage(self, cgroup: Path, memory: Memory) -> swap.SwapUse:
        return swap.swap_use(cgroup, memory.host)

    def send(self, owner: MemoryObject, pages: Ints) -> tuple[int, bool]:
        span = ranges.from_pairs([(pages[0], pages[-1] + PAGE_BYTES)])
        index, order = (pages - pages[0]) // PAGE_BYTES, self._rng.permutation(len(pages))
        moved_bytes, outs, pool_bytes, as_is = 0, swap.SwapTotals.read(), swap.pool_bytes(), True
        for count in (*(n for n in SAMPLE_PAGES if n < len(pages)), len(pages)):
            owner.page_out(pages[np.sort(order[:count])])
            left = pages[pagemap.swapped(owner.page_flags(span))[index]]
            step_bytes, moved_bytes = len(left) * PAGE_BYTES - moved_bytes, len(left) * PAGE_BYTES
            # Other reclaim raises both totals, so it takes both to show that ours went to the disk.
            before, outs = outs, swap.SwapTotals.read()
            to_disk = outs.disk_bytes > before.disk_bytes
            to_disk &= outs.zswap_bytes - before.zswap_bytes < step_bytes
            growth_bytes = swap.pool_bytes() - pool_bytes if as_is else 0
            as_is = as_is and math.isclose(growth_bytes, moved_bytes, rel_tol=_AS_IS_TOLERANCE)
            if to_disk and count > SAMPLE_PAGES[-1]:
                return moved_bytes, False
            if to_disk or (as_is and moved_bytes and count == SAMPLE_PAGES[-1]):
                # The sample is still in RAM, where it may as well be of use.
                owner.bring_back(left, left[:0])
                return 0, False
            if not moved_bytes and count >= SAMPLE_PAGES[1]:
                break  # Other processes map it, and each try makes a page look used.
        return moved_bytes, True

    def reclaim_hold_reason(self, stat: Mapping[str, int]) -> str | None:
        if stat.get("anon_thp") and not _stores_huge_pages() and swap.takes_whole_huge_pages():
            return (
                "this kernel would write its huge pages past zswap to the swap device. "
                "Use a swap file, or Linux 6.13 or later"
            )
        return None

    def reclaim(self, cgroup: Path, size_bytes: int) -> Reclaimed:
        moved_bytes, totals = 0, swap.SwapTotals.read()
        for _ in range(parts := -(-size_bytes // _RECLAIM_BYTES)):
            enough = moves.reclaim(cgroup, part_bytes := size_bytes // parts)
            before, totals = totals, swap.SwapTotals.read()
            stored_bytes = totals.zswap_bytes - before.zswap_bytes
            disk_bytes = (totals.disk_bytes - before.disk_bytes) * (stored_bytes < part_bytes)
            # The totals are the host's, and the kernel may take up to twice what it is asked for.
            moved_bytes += min(stored_bytes, 2 * part_bytes)
            if disk_bytes or not enough or moved_bytes >= size_bytes:
                return Reclaimed(moved_bytes, min(disk_bytes, 2 * part_bytes), not enough)
        return Reclaimed(moved_bytes, 0, exhausted=False)

    def fetch(self, owner: MemoryObject, pages: Ints, witnesses: Ints) -> None:
        owner.bring_back(pages, witnesses)

    def is_stranded(self, owner: MemoryObject, pages: Ints) -> bool:
        sample = self._rng.choice(pages, 1)
        in_ram = moves.was_in_ram(owner.process, sample)
        # If a fork maps it too, it is in use, and a second mapping would pin it in RAM.
        if in_ram and pagemap.movable(owner.page_flags(ranges.from_pages(sample))).all():
            return True
        moves.page_out(owner.process, sample)
        return False


@cache
def _stores_huge_pages() -> bool:
    """This count came with that ability, in Linux 6.13."""
    return any(Path("/sys/kernel/mm/transparent_hugepage").glob("*/stats/zswpout"))


def _enabled() -> bool:
    return files.setting(ZSWAP / "enabled") == "Y"


def _host_stores(memory: Memory) -> Iterator[tuple[float, str]]:
    """The bytes left in each store that a page takes up, and what to say if none are."""
    host = memory.host
    # A page in zswap holds a swap slot too.
    free_bytes = host["SwapFree"] - (1 - FULL_SHARE) * host["SwapTotal"]
    yield free_bytes, "swap is full" if host["SwapTotal"] else "there is no swap"
    if not _enabled():
        yield 0, "zswap is off"
        return
    pool_bytes = host["MemTotal"] * memory.number(ZSWAP, "max_pool_percent") / 100
    yield FULL_SHARE * pool_bytes - host.get("Zswap", 0), "zswap is full"


def _cgroup_stores(cgroup: Path, memory: Memory) -> Iterator[tuple[float, str]]:
    for folder in cgroups.lineage(cgroup):
        # Past memory.swap.high, the kernel throttles the cgroup's allocations.
        for store, kind in (("swap", "max"), ("swap", "high"), ("zswap", "max")):
            name = f"memory.{store}.{kind}"
            if (limit := memory.number(folder, name)) < math.inf:
                free = FULL_SHARE * limit - memory.number(folder, f"memory.{store}.current", 0)
                full = f"{store} is full: {folder} is at its {name}"
                yield free, full if limit else f"{folder} may not use {store}: its {name} is 0"
