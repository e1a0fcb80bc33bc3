"""Where the kernel's reclaim may serve a target. It takes from a whole cgroup."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from damond.kernel import cgroups, moves
from damond.kernel.files import PAGE_BYTES
from damond.memory.incompressible import FIRST_RETRY_S
from damond.memory.orders import ASTRAY, NOTHING_IDLE, Asking, Request
from damond.targets.scanner import TargetProcesses
from damond.tiers.swapped import SwapTier
from damond_policy.decide.ageing import STEP_EVERY_S
from damond_policy.plan import Step

# Up to this much, and this share of what it takes, may reach the disk.
ASTRAY_BYTES, ASTRAY_SHARE = 64 << 10, 0.01
# The kernel's counts and ours may differ by this much, and this share.
SLACK_BYTES, SLACK_SHARE = 2 << 20, 0.05
REST_S = 30.0
MIN_CACHE_STEP_BYTES = 128 << 10
REREAD = "this kernel takes page cache too, and the service has had to read that again"


@dataclass
class _Record:
    """How a cgroup's steps have gone."""

    moved_bytes: int = 0
    astray_bytes: int = 0
    dropped_bytes: int = 0
    """Page cache that steps have taken,"""
    reread_bytes: int = 0
    """and as much of it as the cgroup has since read back."""
    refaults: int = 0
    wait_s: float = FIRST_RETRY_S
    held_until_s: float = 0.0
    reason: str = ""

    def hold(self, reason: str) -> None:
        """Steps have done harm, so they stop for twice as long as last time."""
        self.reason, self.held_until_s = reason, time.monotonic() + self.wait_s
        self.moved_bytes = self.astray_bytes = self.dropped_bytes = self.reread_bytes = 0
        self.wait_s *= 2

    def note_refaults(self, refaults: int) -> None:
        """The cgroup's running total of file pages that were evicted and read again."""
        # A service's restart makes its cgroup anew, with a total of 0.
        reread_bytes, self.refaults = max(refaults - self.refaults, 0) * PAGE_BYTES, refaults
        self.reread_bytes = min(self.reread_bytes + reread_bytes, self.dropped_bytes)
        if self.reread_bytes > SLACK_BYTES + ASTRAY_SHARE * self.moved_bytes:
            self.hold(REREAD)


def too_mixed(
    stat: Mapping[str, int], shared_bytes: float, skipped: Mapping[str, int]
) -> str | None:
    """Why a cgroup holds memory that the kernel must not take. `shared_bytes` may go."""
    if stat.get("shmem", 0) * (1 - SLACK_SHARE) - shared_bytes > SLACK_BYTES:
        return "its cgroup holds tmpfs files or shared memory that others may use"
    if skipped.get("userfaultfd") or skipped.get("device"):
        return "some of its memory is managed through userfaultfd, or by a device"
    return None


class KernelReclaim:
    """One target's. Only the loop's thread uses it."""

    def __init__(self) -> None:
        self.file_cache = False
        """Whether idle page cache is meant to go too."""
        self.usable: dict[Path, Counter[str]] = {}
        """The cgroups that may be asked, each with its memory.stat."""
        self.hold_reasons: list[str] = []
        """Why the others may not."""
        self._records, self._due_s = dict[Path, _Record](), 0.0

    def review(
        self,
        tier: SwapTier | None,
        found: TargetProcesses,
        holds: Mapping[int, str],
        shared_bytes: Mapping[int, float],
        incompressible_bytes: int,
    ) -> None:
        """`holds` and `shared_bytes`, which are the watched and resident ones, are by space."""
        if tier is None:
            self.usable, self.hold_reasons = {}, ["none of its tiers is swap"]
        if tier is None or time.monotonic() < self._due_s:
            return
        self._due_s = time.monotonic() + STEP_EVERY_S / 2
        tops = cgroups.topmost({cgroups.charged(each) for each in found.cgroups})
        self._records = {top: self._records.get(top, _Record()) for top in tops}
        self.usable, reasons = {}, set[str]()
        for top, record in self._records.items():
            inside = [s for s, one in found.objects.items() if one.cgroup.is_relative_to(top)]
            if top not in found.own_cgroups:
                reasons.add("its cgroup holds other processes too")
                continue
            stat = Counter(cgroups.memory_stat(top))
            record.note_refaults(stat["workingset_refault_file"])
            own_bytes = sum(shared_bytes.get(space, 0) for space in inside)
            much = incompressible_bytes > ASTRAY_BYTES + ASTRAY_SHARE * found.watched_bytes
            reason = too_mixed(stat, own_bytes, found.skipped_bytes)
            reason = reason or next(filter(None, map(holds.get, inside)), None)
            reason = reason or tier.reclaim_hold_reason(stat, incompressible=much)
            reason = reason or (record.reason if time.monotonic() < record.held_until_s else "")
            reason = reason or moves.reclaim_refusal(top)
            if reason:
                reasons.add(reason)
            else:
                self.usable[top] = stat
        self.hold_reasons = sorted(reasons)

    def shares(self, step: Step) -> Iterator[tuple[Asking, Path, int]]:
        """A step as kinds of move, cgroups and bytes."""
        sizes = {top: stat["anon"] + stat["shmem"] for top, stat in self.usable.items()}
        for top, stat in self.usable.items():
            if size_bytes := step.size_bytes * sizes[top] // max(sum(sizes.values()), 1):
                yield "reclaim", top, size_bytes
            cache_bytes = int(stat["inactive_file"] * step.cache_share)
            if self.file_cache and cache_bytes >= MIN_CACHE_STEP_BYTES:
                yield "uncache", top, cache_bytes

    def take_in(self, request: Request) -> None:
        record = self._records.get(request.cgroup, _Record())
        if request.kind != "reclaim":
            return
        record.moved_bytes += request.moved_bytes
        record.astray_bytes += request.astray_bytes
        record.dropped_bytes += request.dropped_bytes * (not self.file_cache)
        if record.astray_bytes > ASTRAY_BYTES + ASTRAY_SHARE * record.moved_bytes:
            record.hold(ASTRAY)
        elif request.error == NOTHING_IDLE and time.monotonic() >= record.held_until_s:
            record.reason, record.held_until_s = NOTHING_IDLE, time.monotonic() + REST_S
        else:
            return
        self._due_s = 0.0
