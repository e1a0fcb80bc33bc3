"""Whether this host can run damond. Every check only reads."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from damond.kernel import cgroups, files, memory, ownership, swap
from damond.units import format_size
from damond_policy.errors import DamondError

Need = Literal["watching", "moving", "best results"]

_CAPABILITIES = {"CAP_NET_ADMIN": 12, "CAP_SYS_PTRACE": 19, "CAP_SYS_NICE": 23}


@dataclass(frozen=True)
class Finding:
    """The result of one check. It passed if there is no `fix`."""

    topic: str
    needed_for: Need
    found: str
    fix: str | None = None

    def __str__(self) -> str:
        return f"{self.found}. {self.fix}"


def _either(topic: str, need: Need, passed: object, good: str, bad: str, fix: str) -> Finding:
    return Finding(topic, need, good) if passed else Finding(topic, need, bad, fix)


def _privileges() -> Iterator[Finding]:
    yield _either(
        "root",
        "watching",
        os.geteuid() == 0,
        "running as root",
        "DAMON's files are open only to root",
        "Run it with sudo.",
    )
    if os.geteuid():
        return
    held = int(files.read("/proc/self/status").split(b"CapEff:")[1].split()[0], 16)
    uses: list[tuple[str, Need, str]] = [
        ("CAP_SYS_PTRACE", "watching", "read other processes' memory maps"),
        ("CAP_SYS_NICE", "moving", "page other processes' memory out"),
        ("CAP_NET_ADMIN", "best results", "read swap-in delays"),
    ]
    for name, need, use in uses:
        yield _either(
            name,
            need,
            held >> _CAPABILITIES[name] & 1,
            f"may {use}",
            f"without {name}, damond can't {use}",
            f"Add {name} to the unit's CapabilityBoundingSet, or to the container.",
        )


def _ptrace() -> Iterator[Finding]:
    if files.setting("/proc/sys/kernel/yama/ptrace_scope") == "3":
        found = "kernel.yama.ptrace_scope is 3, so damond could never bring memory back"
        yield Finding("Yama", "moving", found, "Set it to 2 or less in /etc/sysctl.d, and reboot.")


def _damon(borrowed: int | None) -> Iterator[Finding]:
    yield _either(
        "kernel",
        "watching",
        # Only root may look further in.
        present := ownership.KDAMONDS.parent.exists(),
        f"Linux {os.uname().release} has DAMON's sysfs interface",
        f"Linux {os.uname().release} has no DAMON sysfs interface",
        "Boot Linux 6.2 or later with CONFIG_DAMON_SYSFS and CONFIG_DAMON_VADDR, "
        "as in Debian 13, Fedora and Arch.",
    )
    if not present or os.geteuid():
        return
    if not os.access(ownership.KDAMONDS / "nr_kdamonds", os.W_OK):
        fix = "Run damond on the host, or mount /sys writable."
        yield Finding("sysfs", "watching", "DAMON's files are read-only here", fix)
    elif taken := ownership.holder(borrowed):
        yield Finding("DAMON", "watching", *taken)
    else:
        yield Finding("DAMON", "watching", "DAMON is free")


def _swap() -> Iterator[Finding]:
    host = memory.Memory().host
    yield _either(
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
        yield _either(
            "encryption",
            "best results",
            not exposed,
            "swap is encrypted, or in RAM",
            f"swap is not encrypted ({', '.join(exposed)}), and a few pages may be written to it",
            "If targets hold secrets, put swap on dm-crypt: see `swap` in crypttab(5).",
        )
    if not (memory.ZSWAP / "enabled").exists():
        fix = "Boot a kernel with CONFIG_ZSWAP. Debian's cloud kernels lack it."
        yield Finding("zswap", "moving", "this kernel has no zswap", fix)
        return
    yield _either(
        "zswap",
        "moving",
        memory.zswap_enabled(),
        f"zswap is on, with {files.setting(memory.ZSWAP / 'compressor')}",
        "zswap is off",
        f"Turn it on with: echo Y > {memory.ZSWAP}/enabled (at boot: zswap.enabled=1)",
    )


def _accounting() -> Iterator[Finding]:
    yield _either(
        "delays",
        "best results",
        files.setting("/proc/sys/kernel/task_delayacct") == "1",
        "delay accounting is on",
        "delay accounting is off, so stalls are estimated from the pages that come back",
        "Turn it on before targets start with: sysctl kernel.task_delayacct=1 (at boot: delayacct)",
    )
    yield _either(
        "PSI",
        "best results",
        files.setting("/proc/pressure/memory"),
        "pressure stall information is on",
        "pressure stall information is off, so waits for a swap disk go unseen",
        "Boot with: psi=1",
    )
    yield _either(
        "cgroups",
        "best results",
        "memory" in (files.setting(cgroups.ROOT / "cgroup.controllers") or "").split(),
        "cgroup v2 has the memory controller",
        f"{cgroups.ROOT} is not cgroup v2 with the memory controller, so limits go unseen",
        "Boot with: systemd.unified_cgroup_hierarchy=1",
    )


def examine(borrowed: int | None = None) -> list[Finding]:
    """Run every check."""
    return [*_damon(borrowed), *_privileges(), *_ptrace(), *_swap(), *_accounting()]


def require(borrowed: int | None, *, moving: bool) -> list[str]:
    """Raise if watching or, if asked, moving isn't possible. Returns the lesser problems."""
    failed = [f for f in examine(borrowed) if f.fix]
    needs = ("watching", "moving") if moving else ("watching",)
    if fatal := [f for f in failed if f.needed_for in needs]:
        kind = ownership.DamonTakenError if fatal[0].topic == "DAMON" else DamondError
        raise kind("\n".join(map(str, fatal)))
    return list(map(str, failed))
