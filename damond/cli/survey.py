"""`damond survey`."""

from typing import Annotated

import typer

from damond.cli.daemon_options import SocketOption
from damond.units import duration_option
from damond_policy.errors import InputError
lazy from damond.encoding import to_json
lazy from damond.survey.report import show
lazy from damond.survey.run import survey


def command(
    duration: Annotated[
        float, duration_option(help="How long to watch.", show_default="2min")
    ] = 120.0,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    socket: SocketOption = None,
) -> None:
    """Rank this host's services and containers by the RAM that could be freed. Moves nothing."""
    if duration < 1:
        raise InputError("--duration must be at least 1s")
    result = survey(duration, socket)
    if as_json:
        typer.echo(to_json(result))
    else:
        show(result)
