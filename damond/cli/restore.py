"""`damond restore`."""

import time
from typing import Annotated

import typer
lazy from rich.console import Console
lazy from rich.text import Text

from damond.cli.daemon_options import SocketOption, TargetArgument
from damond.text import printable
from damond.units import format_size
from damond_policy.errors import DamondError
lazy from damond.api.client import Client

_POLL_S = 0.25


def command(
    target: TargetArgument = None,
    wait: Annotated[bool, typer.Option(help="Return only when the memory is back.")] = True,
    socket: SocketOption = None,
) -> None:
    """Pause, and bring paged-out memory back."""
    client = Client(socket)
    targets = client.control("restore", target).select(target)
    if not wait:
        typer.echo("Restoring. `damond status` shows how far it is.")
        return
    with Console(stderr=True).status("Restoring") as progress:
        while busy := [one for one in targets if one.state == "restoring"]:
            left = format_size(sum(one.far_bytes for one in busy))
            progress.update(Text(printable(f"Restoring: {left} to go. {busy[0].why or ''}")))
            time.sleep(_POLL_S)
            targets = client.status().select(target)
    for one in targets:
        if one.state not in ("paused", "waiting"):
            raise DamondError(f"{one.name} was resumed before its memory was back")
        result = f"{format_size(0 if one.dry_run else one.far_bytes)} still paged out"
        if one.dry_run and not one.paged_out_bytes_total:
            result = "it is a dry run, so nothing was brought back"
        typer.echo(printable(f"{one.name}: paused until `damond resume`; {result}."))
