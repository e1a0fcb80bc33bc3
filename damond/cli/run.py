"""`damond run`."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from damond import extras
from damond.cli.daemon_options import SocketOption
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
from damond.cli.tier_options import TiersOption
from damond.units import duration_option, share_option
from damond_policy.errors import InputError
lazy from damond.cli.running_units import warn_of_a_near_miss
lazy from damond.daemon.loop import Daemon
lazy from damond.kubernetes.cluster import Cluster
lazy from damond.kubernetes.provider import PodTargets
lazy from damond.kubernetes.watcher import PodWatcher
lazy from damond.targets.configured import ConfiguredTargets


def command(
    command: CommandArgument = None,
    pid: PidOption = None,
    unit: UnitOption = None,
    cgroup: CgroupOption = None,
    process: ProcessOption = None,
    kubernetes: Annotated[
        bool, typer.Option("--kubernetes", help="Also tier this node's pods that opt in.")
    ] = False,
    config: ConfigOption = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Decide and log, but move no memory.")
    ] = False,
    save: Annotated[
        float | None, share_option(help="Keep this share paged out, in place of a stall budget.")
    ] = None,
    stall_budget: Annotated[
        float | None, share_option(help="The share of time that a target may lose to stalls.")
    ] = None,
    horizon: Annotated[float | None, duration_option(help="How far ahead to predict.")] = None,
    tiers: TiersOption = None,
    model: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A folder written by `damond train`.")
    ] = None,
    audit: Annotated[Path | None, typer.Option(metavar="FILE", help="The audit log.")] = None,
    record: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also record, for replay and training.")
    ] = None,
    socket: SocketOption = None,
    watch: WatchOption = None,
    kdamond: KdamondOption = None,
) -> None:
    """Page idle memory out to a cheaper tier, and bring it back before it is needed."""
    if save is not None and stall_budget is not None:
        raise InputError("give --save or --stall-budget, not both")
    if record and os.path.lexists(record):
        raise InputError(f"{record} already exists. Remove it, or choose another name.")
    if kubernetes and (command or pid or unit or cgroup or process):
        raise InputError("with --kubernetes, name other targets in the configuration")
    if kubernetes:
        extras.require("--kubernetes", "lightkube", "httpx2")

    kind: Callable[..., ConfiguredTargets] = ConfiguredTargets
    if kubernetes:
        kind = partial(PodTargets, pods=PodWatcher(Cluster.from_environment()))
    provider = kind(
        config,
        given(pid=pid, unit=unit, cgroup=cgroup, process=process),
        command or (),
        given(save_share=save, stall_share=stall_budget, horizon_s=horizon),
        given(model=model, dry_run=dry_run or None, tiers=tiers),
    )
    warn_of_a_near_miss(unit)
    chosen = given(audit=audit, recording=record, socket=socket, watch=watch)
    raise typer.Exit(Daemon(provider, kdamond, chosen).run())
