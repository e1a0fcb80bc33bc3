"""Whether this host can run damond. Every check only reads."""

import os
from collections.abc import Iterable, Iterator

from damond.findings import Finding, Need, either
from damond.kernel import cgroups, files, ownership
from damond_policy.errors import DamondError

_CAPABILITIES = {
    "CAP_NET_ADMIN": 12,
    "CAP_SYS_PTRACE": 19,
    "CAP_SYS_NICE": 23,
    "CAP_CHECKPOINT_RESTORE": 40,
}


def _privileges() -> Iterator[Finding]:
    yield either(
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
        ("CAP_CHECKPOINT_RESTORE", "best results", "tier shared memory"),
    ]
    for name, need, use in uses:
        yield either(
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


def _accounting() -> Iterator[Finding]:
    yield either(
        "delays",
        "best results",
        files.setting("/proc/sys/kernel/task_delayacct") == "1",
        "delay accounting is on",
        "delay accounting is off, so stalls are estimated from the pages that come back",
        "Turn it on before targets start with: sysctl kernel.task_delayacct=1 (at boot: delayacct)",
    )
    yield either(
        "PSI",
        "best results",
        files.setting("/proc/pressure/memory"),
        "pressure stall information is on",
        "pressure stall information is off, so waits for reclaim go unseen",
        "Boot with: psi=1",
    )
    yield either(
        "cgroups",
        "best results",
        "memory" in (files.setting(cgroups.ROOT / "cgroup.controllers") or "").split(),
        "cgroup v2 has the memory controller",
        f"{cgroups.ROOT} is not cgroup v2 with the memory controller, so limits go unseen",
        "Boot with: systemd.unified_cgroup_hierarchy=1",
    )


def examine(source: Iterable[Finding], tiers: Iterable[Finding]) -> list[Finding]:
    """Run every check, and put the source's and the tiers' findings among them."""
    return [*source, *_privileges(), *_ptrace(), *tiers, *_accounting()]


def require(
    source: Iterable[Finding], tiers: Iterable[Finding], *, moving: bool = False
) -> list[str]:
    """Raise if watching or, if asked, moving isn't possible. Returns the lesser problems."""
    failed = [f for f in examine(source, tiers) if f.fix]
    needs = ("watching", "moving") if moving else ("watching",)
    if fatal := [f for f in failed if f.needed_for in needs]:
        kind = ownership.DamonTakenError if fatal[0].topic == "DAMON" else DamondError
        raise kind("\n".join(map(str, filter(None, [*fatal, fatal[0].otherwise]))))
    return list(map(str, failed))
