"""Swap on a disk. It frees all that it takes, but a fault waits for a read, and writes wear it."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path

from damond import spaces
from damond.findings import Finding, either
from damond.kernel import cgroups, moves, pagemap, ranges, swap
from damond.kernel.files import PAGE_BYTES
from damond.kernel.major_faults import MajorFaults
from damond.kernel.memory import Memory
from damond.kernel.overrides import Overrides
from damond.memory.objects import MemoryObject
from damond.tiers import zswap
from damond.tiers.swapped import Reclaimed, Store, SwapTier, device_store, swapped
from damond.tiers.wear import DAY_S, WriteCap
from damond.units import format_size
from damond_policy.arrays import Ints

NO_REACTION = "bursts from disk get no help, since damond may not use perf events"
ALLOW_REACTION = "Give the service the drop-in bursts.conf: see docs/tiers.md."
# How long to wait for a batch of reads or writes, in turn.
_WAITS_S = tuple(0.001 * 2**doubled for doubled in range(11))
_LEAST_IDLE_S = 10.0
_REFUSAL_AGE_S = 10.0
_RECLAIM_BYTES = 512 << 10
_FEW_WRITTEN = 1 / 32


class Disk(SwapTier):
    name = "disk"
    batch_bytes = 4 << 20
    touches = True

    def __init__(self) -> None:
        self.writes, self.overrides = WriteCap(), Overrides()

    @property
    def least_idle_s(self) -> float:
        """What is left of the day's writes is kept for memory that will stay out for longest."""
        spent_share = min(self.writes.written_bytes / self.writes.limit_bytes, 1)
        return round(_LEAST_IDLE_S * float((DAY_S / _LEAST_IDLE_S) ** spent_share**2 - 1), 0)

    def findings(self) -> Iterator[Finding]:
        memory = Memory()
        free_bytes, why_not = device_store(memory, zram=False)
        any_disk = not all(area.is_zram for area in memory.areas)
        yield either(
            "disk",
            "moving",
            free_bytes,
            f"disk swap has room for {format_size(max(free_bytes, 0))}",
            why_not,
            "Use zswap in place of zram to have both." if any_disk else zswap.ADD_SWAP,
        )
        if not free_bytes:
            return
        if exposed := swap.unencrypted_areas():
            found = f"swap is not encrypted ({', '.join(exposed)}), and idle memory will go to it"
            yield Finding("encryption", "best results", found, zswap.ENCRYPT_SWAP)
        try:
            MajorFaults().close()
        except OSError:
            yield Finding("bursts", "best results", NO_REACTION, ALLOW_REACTION)

    def _stores(self, cgroup: Path, memory: Memory) -> Iterator[Store]:
        yield device_store(memory, zram=False)
        limit_bytes = self.writes.limit_bytes
        spent = f"the {format_size(limit_bytes)} that may be written to disk in a day are used up"
        yield limit_bytes - self.writes.written_bytes, spent
        for folder in cgroups.lineage(cgroup) if zswap.enabled() else ():
            if memory.number(folder, "memory.zswap.writeback") == 0:
                yield 0, f"{folder} may not swap to disk: its memory.zswap.writeback is 0"

    def refusal(self, owner: MemoryObject, memory: Memory, *, own_cgroup: bool) -> str | None:
        # With the wider margin, what passes here needs no reclaim when it is sent.
        reclaims = not _keeps_slots(owner, memory, margins=2)
        if (reclaims or zswap.enabled()) and not own_cgroup:
            return "it needs a cgroup of its own to go to disk"
        return _refusal(owner.cgroup, time.monotonic() // _REFUSAL_AGE_S) if reclaims else None

    @contextmanager
    def _writing(self, cgroup: Path, size_bytes: int) -> Iterator[int]:
        """Steer a cgroup's pages past zswap, and count what is written. Gives the total so far."""
        before = _written_bytes()
        with ExitStack() as stack:
            if zswap.enabled():
                stack.enter_context(self.overrides.setting(cgroup / "memory.zswap.max", "0"))
            try:
                yield before
            finally:
                # The total is the host's.
                self.writes.add(min(_written_bytes() - before, 2 * size_bytes))

    def send(self, owner: MemoryObject, pages: Ints) -> tuple[int, bool]:
        """A page that has been written stays in RAM as swap cache, until it is reclaimed again."""
        cgroup, exact = cgroups.charged(owner.cgroup), _keeps_slots(owner, Memory(), margins=1)
        with self._writing(cgroup, len(pages) * PAGE_BYTES) as before:
            owner.page_out(pages)
            sent = swapped(owner, pages)
            # Pages that the disk had already are gone at once, and mapping them would read them.
            if _written_bytes() - before > _FEW_WRITTEN * len(sent) * PAGE_BYTES > 0:
                if exact:
                    _drop_through_mapping(owner, sent)
                else:
                    _drop_by_reclaim(cgroup, len(sent) * PAGE_BYTES)
        return len(sent) * PAGE_BYTES, True

    def reclaim(self, cgroup: Path, size_bytes: int) -> Reclaimed:
        with self._writing(cgroup, size_bytes):
            enough = moves.reclaim(cgroup, size_bytes)
        return Reclaimed(size_bytes * enough, 0, not enough)

    def _bring_back(self, owner: MemoryObject, pages: Ints, witnesses: Ints) -> None:
        owner.begin_fetch(ranges.from_pages(pages))
        owner.bring_back(pages, witnesses)
        # Shared memory is mapped only once it has arrived.
        for wait_s in _WAITS_S if spaces.is_file(owner.space) else ():
            if not len(pages := swapped(owner, pages)):
                break
            time.sleep(wait_s)
            owner.bring_back(pages, witnesses[:0])


@lru_cache(maxsize=256)
def _refusal(cgroup: Path, _period: float) -> str | None:
    return moves.reclaim_refusal(cgroups.charged(cgroup))


def _keeps_slots(owner: MemoryObject, memory: Memory, margins: int) -> bool:
    """Whether a page that is mapped again keeps its copy on disk (`should_try_to_free_swap`)."""
    margin_bytes = margins * 2 * Disk.batch_bytes
    half_full = 2 * memory.host["SwapFree"] < memory.host["SwapTotal"] + 2 * margin_bytes
    for folder in cgroups.lineage(owner.cgroup):
        limit = min(memory.number(folder, f"memory.swap.{kind}") for kind in ("max", "high"))
        half_full |= limit < 2 * (memory.number(folder, "memory.swap.current", 0) + margin_bytes)
    return not (half_full or spaces.is_file(owner.space))


def _drop_through_mapping(owner: MemoryObject, pages: Ints) -> None:
    """Map them and page them out again. One that is still being written stays mapped."""
    owner.begin_fetch(ranges.from_pages(pages))
    owner.bring_back(pages, pages[:0])
    for wait_s in _WAITS_S:
        time.sleep(wait_s)
        owner.page_out(pages)
        if not len(pages := pages[pagemap.movable(owner.page_flags(ranges.from_pages(pages)))]):
            break


def _drop_by_reclaim(cgroup: Path, size_bytes: int) -> None:
    """The kernel takes these first, but for the last few. They need no write, and others do."""
    for wait_s in _WAITS_S:
        time.sleep(wait_s)
        if not cgroups.memory_stat(cgroup).get("file_writeback"):
            break
    before, host = _written_bytes(), Memory().host
    for _ in range(size_bytes // _RECLAIM_BYTES + 1):
        if swap.swap_use(cgroup, host, []).stranded_bytes < 2 * _RECLAIM_BYTES:
            break
        if not moves.reclaim(cgroup, _RECLAIM_BYTES) or _written_bytes() > before:
            break


def _written_bytes() -> int:
    return swap.SwapTotals.read().device_bytes
