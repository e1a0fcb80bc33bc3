"""`damond status`."""

from typing import Annotated

import typer

from damond.cli.daemon_options import SocketOption
lazy from damond.api.client import Client
lazy from damond.encoding import to_json
lazy from damond.status_text import status_text


def command(
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    socket: SocketOption = None,
) -> None:
    """Show what is saved, what it costs in stalls, and how the model is doing."""
    status = Client(socket).status()
    typer.echo(to_json(status) if as_json else status_text(status))
