"""Which tiers a replay uses, what damond keeps in each, and what can't be simulated of them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from damond.tiers.names import TierNames
from damond.tiers.terms import NOMINAL, in_order
from damond.tiers.wear import DAY_S
from damond_policy.arrays import Bools, Floats
from damond_policy.cells import Cells
from damond_policy.decide.simulated_tier import returned_share
from damond_policy.observation import MIN_BURST, Observation, TierTerms
from damond_policy.plan import Plan
from damond_policy.replay.account import ScoredSum
from damond_policy.replay.ledger import FAR, REFAULT
from damond_policy.stateful import Stateful, per_cell

UNNAMED = "compressed"
"""The tier of a trace that names none."""
COMPRESSED = ("zswap", "zram", UNNAMED)
ZRAM_OR_DISK = "zram and disk can't both be used: the kernel fills one first. Use zswap,disk."
CAVEATS = {
    "disk": "The help that the daemon gives to bursts from disk is not simulated, so each page of "
    "a burst is charged in full. Nor is the disk's speed: a prefetch arrives within a tick.",
    "numa": "The slow node is taken to have room, and a cell on it to be promoted at its first "
    "use. Until it is, every access is slower, which is not simulated.",
}
_NAMES = (*NOMINAL, UNNAMED)


def name_of(tier: TierTerms) -> str:
    return tier.name if tier.name in NOMINAL else UNNAMED


def simulated(recorded: Sequence[TierTerms], asked: TierNames | None) -> tuple[TierTerms, ...]:
    """Open and unpaced: what held a recorded run back answers its moves, not these."""
    if not asked:
        return tuple(TierTerms(each.name, each.dearness) for each in recorded)
    zram = "disk" not in asked and any(each.name == "zram" for each in recorded)
    return tuple(NOMINAL[name] for name in in_order(asked, zram=zram))


@dataclass(frozen=True)
class TierUse:
    """What damond did with one source's tiers in the scored time."""

    byte_s: dict[str, float]
    dearness: float
    """Of its mean refault, as a multiple of `page_cost_s`."""
    written_once_bytes: float
    written_again_bytes: float


class TierAccount(Stateful):
    """The first tier gets what the others leave of damond's totals, so alone it takes no work."""

    place = per_cell("place", -1, np.int8)
    """Where each cell was last sent, as an index of `_NAMES`."""
    recurs = per_cell("recurs", True, bool)
    """False for memory that has neither been used nor gone to disk since it was first seen."""

    def __init__(self) -> None:
        super().__init__()
        self.dearness: dict[str, float] = {}
        """Of each tier so far."""
        self._cells, self._numbers = Cells.uniform(0), np.empty(0, int)
        self._sum, self._skipped_s, self._once_bytes = ScoredSum(), 0.0, 0.0

    def use(self, tiers: Sequence[TierTerms]) -> None:
        """The tiers from now on."""
        self.dearness |= {name_of(each): each.dearness for each in tiers}
        self._numbers = np.array([_NAMES.index(name_of(each)) for each in tiers])

    def add(self, seen: Observation, plan: Plan, far: Bools) -> None:
        """`far` is what is far once the plan is carried out."""
        if len(self.dearness) == 1 and "disk" not in self.dearness:
            self._skipped_s += seen.covered_s
            return
        if self._skipped_s:
            self._sum.add(self._skipped_s, np.zeros(()))
            self._skipped_s = 0
        if seen.cells is not self._cells:
            self.regrid(seen.cells.origins(self._cells))
            self.recurs &= len(self._cells) > 0
            self._cells = seen.cells
        sizes, used, was = seen.own_bytes, seen.accesses >= MIN_BURST, self.place.copy()
        byte_s = sizes * ~np.isnan(seen.accesses) * seen.covered_s
        back_bytes = sizes * returned_share(was >= 0, seen.accesses)
        sent = np.append(plan.pageout, plan.sink)
        self.place[sent] = self._numbers[plan.tier[sent]]
        self.recurs |= used
        arrived = (self.place != was) | used & far
        # Pages that trickle back are sent out again.
        written = np.where(arrived, sizes, back_bytes * ~used)
        once = self.place == _NAMES.index("disk")
        once &= arrived & ~self.recurs
        self._once_bytes += float(sizes @ once)
        self.recurs |= once
        sums = (was, byte_s), (was, back_bytes), (self.place, written * ~once)
        row = [np.bincount(at + 1, size, len(_NAMES) + 1)[1:] for at, size in sums]
        self._sum.add(seen.covered_s, np.array(row))
        self.place[~far] = -1

    def finish(self, own: Floats) -> TierUse:
        """`own` is the ledger's sums for damond."""
        sums = self._sum.scored() + np.zeros((3, len(_NAMES)))
        far, refault, written = (dict(zip(_NAMES, row, strict=True)) for row in sums.tolist())
        (first, dearness), *others = self.dearness.items()
        far[first] = max(float(own[FAR]) - sum(far[name] for name, _ in others), 0)
        dearer = sum(refault[name] * (each - dearness) for name, each in others)
        return TierUse(
            {name: far[name] for name in _NAMES if name in self.dearness},
            dearness + dearer / max(float(own[REFAULT]), 1),
            self._once_bytes,
            written["disk"],
        )


def mean_bytes(uses: Collection[TierUse], scored_s: float) -> dict[str, int]:
    """In each tier, the quickest first."""
    return {
        name: round(sum(parts) / (scored_s or 1))
        for name in _NAMES
        if (parts := [each.byte_s[name] for each in uses if name in each.byte_s])
    }


def disk_bytes_per_day(uses: Collection[TierUse], scored_s: float) -> int | None:
    """An upper bound: a page that came back unchanged needn't be written again."""
    if not any("disk" in each.byte_s for each in uses):
        return None
    days = scored_s / DAY_S or 1
    return round(sum(each.written_once_bytes + each.written_again_bytes / days for each in uses))
