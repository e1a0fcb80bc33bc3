"""`damond record`."""

import math
from pathlib import Path
from typing import Annotated, Any

import typer

from damond.cli.target_options import (
    CgroupOption,
    CommandArgument,
    ConfigOption,
    KdamondOption,
    PidOption,
    ProcessOption,
    UnitOption,
    WatchOption,
    given,
)
from damond.units import duration_option
from damond_policy.errors import InputError
lazy from damond.cli.running_units import warn_of_a_near_miss
lazy from damond.daemon.record import record
lazy from damond.targets.configured import ConfiguredTargets


def command(
    command: CommandArgument = None,
    pid: PidOption = None,
    unit: UnitOption = None,
    cgroup: CgroupOption = None,
    process: ProcessOption = None,
    config: ConfigOption = None,
    out: Annotated[
        Path, typer.Option("--out", "-o", metavar="FILE", help="A new file for the recording.")
    ] = Path("recording.damond"),
    duration: Annotated[
        float | None, duration_option(help="Stop after this long.", show_default="at Ctrl-C")
    ] = None,
    listen: Annotated[
        bool,
        typer.Option("--listen", help="Record what another tool's kdamond sees, and leave it be."),
    ] = False,
    watch: WatchOption = None,
    kdamond: KdamondOption = None,
) -> None:
    """Record how memory is accessed, for replay and training. Moves nothing."""
    selectors: dict[str, list[Any]] = given(pid=pid, unit=unit, cgroup=cgroup, process=process)
    if listen and (selectors or command or config or watch or kdamond is not None):
        raise InputError("--listen takes no target: the tool that holds DAMON chooses it")
    if duration == 0:
        raise InputError("--duration must be more than 0s")

    provider = ConfiguredTargets(config, selectors, command or ())
    warn_of_a_near_miss(unit)
    raise typer.Exit(record(provider, out, duration or math.inf, watch, kdamond, listen=listen))
