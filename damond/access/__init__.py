"""Which cells were used in each tick. A new source is a module here, named in `choose_source`."""

from damond.access.damon import DamonSource
from damond.access.source import AccessSource


def choose_source(kdamond: int | None = None) -> AccessSource:
    """`kdamond` is the number of an empty one that its owner has lent to damond."""
    return DamonSource(kdamond)
