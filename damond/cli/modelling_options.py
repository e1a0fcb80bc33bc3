"""What `train` and `explain` have in common."""

from pathlib import Path
from typing import Annotated

import typer

from damond import extras
from damond.cli.trace_options import settings_from, trace_argument
from damond.units import duration_option
lazy from damond_policy.predict.analysis.dependence import feature_named

TracesArgument = Annotated[
    list[Path], trace_argument("Recordings or DAMON traces; - for stdin.", "TRACE...")
]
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


def prepare(command: str, horizon_s: float | None) -> float:
    """Check what can be checked before any trace is read. Returns the horizon."""
    extras.require(command, "sklearn", "matplotlib", "jinja2")
    return settings_from(horizon_s=horizon_s).horizon_s


def feature_names(typed: list[str] | None) -> list[str]:
    """Features from an option that may be repeated, or hold several with commas between."""
    parts = (part for each in typed or () for part in each.split(",") if part.strip())
    return list(dict.fromkeys(map(feature_named, parts)))
