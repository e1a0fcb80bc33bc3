"""The host's tiers, which all targets share."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from damond.findings import Finding
from damond.kernel.memory import Memory
from damond.tiers import zswap
from damond.tiers.disk import Disk
from damond.tiers.names import DEFAULT, NAMES, TierName, TierNames
from damond.tiers.node import SlowNode
from damond.tiers.terms import in_order
from damond.tiers.tier import Tier
from damond.tiers.zram import Zram


class HostTiers:
    def __init__(self) -> None:
        self.disk, self.node = Disk(), SlowNode()
        tiers: list[Tier] = [zswap.Zswap(), Zram(), self.disk, self.node]
        self._by_name = {tier.name: tier for tier in tiers}

    def close(self) -> None:
        self.disk.overrides.close()

    def named(self, names: Collection[TierName], memory: Memory) -> list[Tier]:
        """The quickest first."""
        zram = not zswap.enabled() and any(area.is_zram for area in memory.areas)
        return [self._by_name[name] for name in in_order(names, zram=zram)]

    def findings(self, choices: Iterable[TierNames]) -> list[Finding]:
        """For each target's tiers. A missing one stops nothing if the target has another."""
        found = []
        for names in dict.fromkeys(choices) or [DEFAULT]:
            by_tier = [list(tier.findings()) for tier in self.named(names, Memory())]
            served = any(map(_has, by_tier))
            for finding in (one for each in by_tier for one in each):
                found.append(replace(finding, needed_for="best results") if served else finding)
        return list(dict.fromkeys(found))

    def unused(self, choices: Iterable[TierNames]) -> list[Finding]:
        """The tiers that the host has, but that serve only when named."""
        named = {*DEFAULT, *(name for names in choices for name in names)}
        by_tier = {
            name: list(self._by_name[name].findings()) for name in NAMES if name not in named
        }
        return [
            replace(each[0], found=f'{each[0].found}. To use it, add "{name}" to `tiers`')
            for name, each in by_tier.items()
            if _has(each)
        ]


def _has(findings: list[Finding]) -> bool:
    return not any(each.fix and each.needed_for == "moving" for each in findings)
