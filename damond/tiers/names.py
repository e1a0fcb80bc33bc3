"""The tiers' names, for the configuration and the command line."""

from typing import Literal, cast, get_args

TierName = Literal["zswap", "zram", "disk", "numa"]
TierNames = tuple[TierName, ...]
NAMES: TierNames = get_args(TierName)
DEFAULT: TierNames = ("zswap", "zram")
"""Whichever the host has."""


def parse_tiers(value: object) -> TierNames:
    """A list of names, or text with commas. Their order doesn't matter."""
    given = value.replace(",", " ").split() if isinstance(value, str) else value
    if not isinstance(given, list | tuple) or not given:
        raise ValueError('must name at least one tier, like ["zswap", "disk"]')
    for name in given:
        if str(name).strip().lower() not in NAMES:
            raise ValueError(f"{str(name)[:64]!r} is not a tier. The tiers are {', '.join(NAMES)}")
    chosen = {cast("str", name).strip().lower() for name in given}
    return tuple(name for name in NAMES if name in chosen)
