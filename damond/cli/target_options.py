"""How `run` and `record` are told what to watch."""

from pathlib import Path
from typing import Annotated, Any

import typer

from damond import paths
from damond.config.watch import parse_watch
from damond.units import option


def _option(help: str, metavar: str) -> Any:
    return typer.Option(
        help=help, metavar=metavar, rich_help_panel="Targets: give as many as you like"
    )


CommandArgument = Annotated[
    list[str] | None, typer.Argument(metavar="[-- COMMAND]", help="Start this, and watch it.")
]
PidOption = Annotated[list[int] | None, _option("A process and its descendants.", "N")]
UnitOption = Annotated[list[str] | None, _option("A systemd unit.", "NAME")]
CgroupOption = Annotated[
    list[str] | None, _option("The cgroups that match a shell pattern.", "PATH")
]
ProcessOption = Annotated[list[str] | None, _option("Every process of this name.", "NAME")]
ConfigOption = Annotated[
    Path | None,
    typer.Option(
        help="Settings and, if the command line names none, targets.",
        metavar="FILE",
        show_default=str(paths.CONFIG),
    ),
]
KdamondOption = Annotated[
    int | None,
    typer.Option(
        min=0, metavar="N", help="Share DAMON: use this empty kdamond, made by whoever holds it."
    ),
]
WatchOption = Annotated[
    Any, option(parse_watch, "SOURCE")(help="See accesses by damon, by faults, or auto.")
]


def given[Value](**options: Value | None) -> dict[str, Value]:
    """The options that were typed."""
    return {name: value for name, value in options.items() if value is not None}
