"""Where idle pages go. A new tier is a module here, named in `choose_tier`."""

from damond.tiers.tier import Tier
from damond.tiers.zswap import Zswap


def choose_tier() -> Tier:
    return Zswap()
