"""What differs between tiers: the guest, the peers' set-up, and what counts as a copy's memory."""

import ctypes
import subprocess
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from bench.live import meters, policies
from bench.live.results import Plan, family
from bench.workloads.instance import CGROUPS, DISK, Instance
from bench.workloads.services import EVERY_WORKLOAD
from testkit import swaps

ZSWAP = Path("/sys/module/zswap/parameters")
SYSTEM_MIB = 1024
MAX_GUEST_MIB = 16_000
# Of a copy's size. It is zswap's own default, a fifth, of the tenth that is to stay in RAM.
PEER_POOL_SHARE = 0.02
SYS_SET_MEMPOLICY, MPOL_DEFAULT, MPOL_LOCAL = 238, 0, 4
# Balancing counts a program's CPU time, so by default an idle one waits minutes for a scan.
# The kernel allows so short a period only with a smaller scan.
BALANCING_SCAN_MS, BALANCING_SCAN_MB = 25, 64
# By default a page is promoted only if it is used within a second of a scan, as few jobs' are.
BALANCING_HOT_MS = 600_000


def _shell(script: str) -> None:
    subprocess.run(["sh", "-ec", script], check=True)


def _copies_mib(plan: Plan) -> int:
    return sum(EVERY_WORKLOAD[name].guest_mib * len(some) for name, some in plan.policies.items())


def _device_mib(plan: Plan) -> int:
    """Once swap is half full, the kernel gives up the slots of pages that came back."""
    return 2 * _copies_mib(plan)


class Tier:
    """Where a guest's pages go. The defaults are those of swap."""

    damond_tiers: tuple[str, ...] = ()
    """damond's `tiers` key, if it needs one."""
    damond_watch = "damon"
    follower = "memory-high"
    """The peer that is held at the size of each of damond's copies."""
    has_disk = False
    pool_samples = 5
    """Reading the size of zswap's pool is slow, so it is done at one sample in this many."""
    machine_options: tuple[str, ...] = ()

    def guest_mib(self, plan: Plan) -> int:
        return SYSTEM_MIB + _copies_mib(plan)

    def set_up(self, plan: Plan) -> AbstractContextManager[object]:
        """Called in a guest that has no swap."""
        raise NotImplementedError

    def before_start(self, policy: str) -> None:
        """Set what a copy inherits from this thread."""

    def after_load(self, instance: Instance, policy: str) -> None:
        """Set a copy's cgroup."""

    def size_mib(self, cgroup: Path) -> float:
        return meters.memory_mib(cgroup)

    def uncharged_mib(self, cgroups: list[Path]) -> list[float]:
        """Each one's share of the RAM that the tier takes and no cgroup is charged for."""
        ratio = meters.pool_gap_ratio()
        return [ratio * meters.pool_mib(cgroup) for cgroup in cgroups]

    def hold(self, cgroup: Path, size_mib: float) -> None:
        """Have the kernel keep a follower at a size."""
        (cgroup / "memory.high").write_text(str(int(size_mib * meters.MIB)))

    def damos(self, instance: Instance, policy: str) -> dict[str, object]:
        return policies.damos_pageout(instance, policy)


class Zswap(Tier):
    """zswap is the only place for swapped pages, so that memory.current counts them all."""

    def set_up(self, plan: Plan) -> AbstractContextManager[object]:
        # On a partition, Linux 6.12 sends whole huge pages past zswap. For a file it splits them.
        # The other half of the disk is for the copies' files.
        _shell(f"""
            cd {DISK}; umask 077
            fallocate -l $(( $(blockdev --getsize64 /dev/vda) / 2 )) swap
            mkswap -q swap; swapon swap
        """)
        (ZSWAP / "max_pool_percent").write_text("60")
        return nullcontext()

    def after_load(self, instance: Instance, policy: str) -> None:
        (instance.cgroup / "memory.zswap.writeback").write_text("0")


class ZswapWithoutDamon(Zswap):
    """Only the peers use DAMON."""

    damond_watch = "faults"


class Zram(Tier):
    pool_samples = 1

    def guest_mib(self, plan: Plan) -> int:
        return super().guest_mib(plan) + _copies_mib(plan)

    @contextmanager
    def set_up(self, plan: Plan) -> Iterator[None]:
        (ZSWAP / "enabled").write_text("N")
        (CGROUPS / "cgroup.subtree_control").write_text("+io")
        with swaps.zram(_device_mib(plan)) as self._device:
            yield

    def uncharged_mib(self, cgroups: list[Path]) -> list[float]:
        return shared_out(meters.zram_mib(self._device), list(map(meters.slots_mib, cgroups)))


def shared_out(total: float, weights: list[float]) -> list[float]:
    return [total * weight / (sum(weights) or 1) for weight in weights]


class Disk(Tier):
    damond_tiers: tuple[str, ...] = ("disk",)
    has_disk = True

    def guest_mib(self, plan: Plan) -> int:
        """The disk is RAM too, but only as far as it has been written."""
        return min(super().guest_mib(plan) + _device_mib(plan), MAX_GUEST_MIB)

    def set_up(self, plan: Plan) -> AbstractContextManager[object]:
        (ZSWAP / "enabled").write_text("Y" if "zswap" in self.damond_tiers else "N")
        (CGROUPS / "cgroup.subtree_control").write_text("+io")
        return swaps.slow_disk(_device_mib(plan))


class ZswapAndDisk(Disk):
    damond_tiers = ("zswap", "disk")

    def after_load(self, instance: Instance, policy: str) -> None:
        """A peer's pages reach the disk only when its part of the pool is full."""
        if family(policy) != "damond":
            share = 0 if family(policy) == "damos" else PEER_POOL_SHARE
            pool_pages = int(share * self.size_mib(instance.cgroup) * meters.MIB / meters.PAGE)
            (instance.cgroup / "memory.zswap.max").write_text(str(pool_pages * meters.PAGE))


class Numa(Tier):
    """Node 0 is fast, node 1 is slow, and there is no swap."""

    damond_tiers = ("numa",)
    follower = "balancing"
    machine_options = ("--nodes", "2", "--slow-node")

    def guest_mib(self, plan: Plan) -> int:
        """Everything fits on the fast node, so the kernel demotes only when it is asked to."""
        return 2 * (SYSTEM_MIB // 2 + _copies_mib(plan))

    def set_up(self, plan: Plan) -> AbstractContextManager[object]:
        _shell(f"""
            echo 2 > /proc/sys/kernel/numa_balancing
            echo 1 > /sys/kernel/mm/numa/demotion_enabled
            mount -t debugfs debugfs /sys/kernel/debug; cd /sys/kernel/debug/sched/numa_balancing
            echo {BALANCING_HOT_MS} > hot_threshold_ms
            echo {BALANCING_SCAN_MB} > scan_size_mb
            for name in delay period_min period_max; do
                echo {BALANCING_SCAN_MS} > scan_${{name}}_ms
            done
        """)
        return nullcontext()

    def before_start(self, policy: str) -> None:
        """Balancing skips a task that has set a memory policy, even one that names no node."""
        mode = MPOL_DEFAULT if family(policy) == self.follower else MPOL_LOCAL
        if ctypes.CDLL(None, use_errno=True).syscall(SYS_SET_MEMPOLICY, mode, None, None):
            raise OSError(ctypes.get_errno(), "set_mempolicy")

    def size_mib(self, cgroup: Path) -> float:
        return meters.memory_mib(cgroup) - meters.node_mib(cgroup, 1)

    def hold(self, cgroup: Path, size_mib: float) -> None:
        """No cgroup limit is for one node. Reclaim demotes, as kswapd would on a full node."""
        policies.reclaim(cgroup, self.size_mib(cgroup) - size_mib)

    def damos(self, instance: Instance, policy: str) -> dict[str, object]:
        return policies.damos_migration(instance, policy)


TIERS = {
    "zswap": Zswap(),
    "faults": ZswapWithoutDamon(),
    "zram": Zram(),
    "disk": Disk(),
    "zswap-disk": ZswapAndDisk(),
    "numa": Numa(),
}
