"""The option that `run` and `replay` share."""

from typing import Annotated, Any

from damond.tiers.names import parse_tiers
from damond.units import option

TiersOption = Annotated[
    Any, option(parse_tiers, "NAMES")(help="Where memory may go, such as zswap,disk.")
]
"""`TierNames`, or None. typer would take a tuple for several arguments."""
