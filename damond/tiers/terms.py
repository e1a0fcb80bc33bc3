"""The tiers' order, and what each is taken to cost until that has been measured."""

from collections.abc import Collection

from damond.tiers.names import TierName
from damond_policy.observation import TierTerms

NOMINAL: dict[TierName, TierTerms] = {
    # 64 cache lines, each 150 ns later than from near memory, four at a time.
    "numa": TierTerms("numa", dearness=0.4),
    "zswap": TierTerms("zswap"),
    "zram": TierTerms("zram"),
    # A read from an SSD takes about 100 us.
    "disk": TierTerms("disk", dearness=16.0),
}
"""The quickest first."""


def in_order(names: Collection[TierName], *, zram: bool) -> list[TierName]:
    """zswap would take zram's pages, so where both are named, `zram` says which one serves."""
    spare = ("zswap" if zram else "zram") if {"zswap", "zram"} <= set(names) else None
    return [name for name in NOMINAL if name in names and name != spare]
