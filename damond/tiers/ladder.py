"""One target's tiers, the quickest first."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from damond.kernel.memory import Memory
from damond.kernel.pagemap import Flags
from damond.memory.objects import MemoryObject
from damond.targets.scanner import TargetProcesses
from damond.tiers.host import HostTiers
from damond.tiers.names import TierName, TierNames
from damond.tiers.node import SlowNode
from damond.tiers.swapped import SwapTier
from damond.tiers.terms import NOMINAL
from damond.tiers.tier import Tier
from damond_policy.arrays import Ints
from damond_policy.observation import TierTerms

# A tier that asks for longer idles than this takes only what was planned for it.
_CHOOSY_S = 60.0


@dataclass(frozen=True)
class Ladder:
    """As of one tick, so any thread may hold it. A *rung* is the number of a tier in it."""

    tiers: Sequence[Tier]
    closed: Sequence[Mapping[int, str]]
    """For each, by space: why it can't take pages now."""
    fetcher: SwapTier
    """The slowest behind swap. The kernel moves pages down too, so any of them may be there."""
    node: SlowNode | None = None
    """Set if it may have pages there, which would not come back by themselves."""
    own_cgroups: frozenset[Path] = frozenset()

    @classmethod
    def of(
        cls,
        host: HostTiers,
        names: TierNames,
        found: TargetProcesses,
        memory: Memory,
        *,
        node: bool,
    ) -> Self:
        """`node` says that it used a slow node under an earlier configuration."""
        tiers = host.named(names, memory)
        swaps = [tier for tier in tiers if isinstance(tier, SwapTier)] or [host.disk]
        own = frozenset(filter(found.owns, found.cgroups) if "disk" in names else ())
        closed = [_closed(tier, found, memory, own) for tier in tiers]
        return cls(tiers, closed, swaps[-1], host.node if node or "numa" in names else None, own)

    @property
    def swap(self) -> SwapTier | None:
        """Where the kernel's reclaim is to put pages."""
        return next((tier for tier in self.tiers if isinstance(tier, SwapTier)), None)

    def has(self, name: TierName) -> bool:
        return any(tier.name == name for tier in self.tiers)

    def hold_reasons(self, *, swap_only: bool = False) -> dict[int, str]:
        """For the spaces that no tier can take, or that the one for reclaim can't."""
        pairs = zip(self.tiers, self.closed, strict=True)
        closed = [each for tier, each in pairs if not swap_only or tier is self.swap] or [{}]
        spaces = set(closed[0]).intersection(*closed)
        return {space: "; ".join(dict.fromkeys(one[space] for one in closed)) for space in spaces}

    def terms(self, fetch_bytes_per_s: Callable[[str], float]) -> tuple[TierTerms, ...]:
        return tuple(
            NOMINAL[tier.name]._replace(
                fetch_bytes_per_s=fetch_bytes_per_s(tier.name),
                least_idle_s=tier.least_idle_s,
                closed_spaces=(*closed,),
            )
            for tier, closed in zip(self.tiers, self.closed, strict=True)
        )

    def route(self, owner: MemoryObject, rung: int) -> list[Tier]:
        """This tier and, for what it refuses, the open ones that don't compress."""
        spare = self.for_incompressible(owner.space)
        if owner.shared and self.node in spare:
            return spare[:1]  # Swap takes no page that several processes map.
        return [self.tiers[rung], *(tier for tier in spare[::-1] if tier is not self.tiers[rung])]

    def for_incompressible(self, space: int) -> list[Tier]:
        """The tiers that would take any of a space's pages now."""
        return [
            tier
            for tier, closed in zip(self.tiers, self.closed, strict=True)
            if not (space in closed or tier.compresses) and tier.least_idle_s < _CHOOSY_S
        ]

    def page_flags(self, owner: MemoryObject, spans: Ints) -> Flags:
        flags = owner.page_flags(spans)
        return self.node.locate(owner, spans, flags) if self.node else flags


def _closed(
    tier: Tier, found: TargetProcesses, memory: Memory, own: frozenset[Path]
) -> dict[int, str]:
    full: dict[Path, str | None] = {c: tier.capacity(c, memory).hold_reason for c in found.cgroups}
    closed = {}
    for space, owner in found.objects.items():
        try:
            why = full[owner.cgroup] or tier.refusal(owner, memory, own_cgroup=owner.cgroup in own)
        except ProcessLookupError:
            continue
        if why:
            closed[space] = why
    return closed
