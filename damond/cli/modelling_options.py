"""What `train` and `explain` have in common."""

from pathlib import Path
from typing import Annotated

import typer

from damond import extras
from damond.units import duration_option
from damond_policy.errors import InputError

TracesArgument = Annotated[
    list[Path], typer.Argument(metavar="TRACE...", help="Recordings or DAMON traces; - for stdin.")
]
HorizonOption = Annotated[float, duration_option(help="The horizon at which models are scored.")]
SplitOption = Annotated[
    float | None,
    duration_option(help="Slice the errors before and after this time.", show_default="halfway"),
]
MaxRowsOption = Annotated[
    int, typer.Option(min=1000, max=5_000_000, metavar="N", help="Sample larger inputs to this.")
]
SeedOption = Annotated[
    int,
    typer.Option(min=0, max=2**31 - 1, metavar="N", help="The same seed gives the same result."),
]
HtmlOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write the report as a page.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]

MAX_ROWS = 200_000


def prepare(command: str, horizon_s: float) -> None:
    """Check what can be checked before any trace is read."""
    from damond_policy.settings import MAX_HORIZON_S, MIN_HORIZON_S

    extras.require(command, "sklearn", "matplotlib", "jinja2")
    if not MIN_HORIZON_S <= horizon_s <= MAX_HORIZON_S:
        raise InputError(f"--horizon must be from {MIN_HORIZON_S:g} s to {MAX_HORIZON_S:g} s.")


def feature_names(typed: list[str] | None) -> list[str]:
    """Features from an option that may be repeated, or hold several with commas between."""
    from damond_policy.analysis.dependence import feature_named

    parts = (part for each in typed or () for part in each.split(",") if part.strip())
    return list(dict.fromkeys(map(feature_named, parts)))
