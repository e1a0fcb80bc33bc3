"""`damond pause`."""

import typer

from damond.cli.daemon_options import SocketOption, TargetArgument
from damond.text import printable
lazy from damond.api.client import Client


def command(target: TargetArgument = None, socket: SocketOption = None) -> None:
    """Stop moving memory until `resume`. What is paged out stays there."""
    Client(socket).control("pause", target)
    typer.echo(
        f"Paused {printable(target or 'all targets')}."
        " `damond restore` brings paged-out memory back; `damond resume` carries on."
    )
