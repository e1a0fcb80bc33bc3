"""`damond resume`."""

import typer

from damond.cli.daemon_options import SocketOption, TargetArgument
from damond.text import printable
lazy from damond.api.client import Client


def command(target: TargetArgument = None, socket: SocketOption = None) -> None:
    """Carry on after `pause` or `restore`."""
    Client(socket).control("resume", target)
    typer.echo(f"Resumed {printable(target or 'all targets')}.")
