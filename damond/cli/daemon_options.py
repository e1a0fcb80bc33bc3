"""What the commands that talk to a running daemon have in common."""

from pathlib import Path
from typing import Annotated

import typer

SocketOption = Annotated[
    Path | None,
    typer.Option(
        "--socket",
        envvar="DAMOND_SOCKET",
        show_default="as configured",
        help="The daemon's socket.",
    ),
]
TargetArgument = Annotated[
    str | None, typer.Argument(help="A target's name.", show_default="all targets")
]
