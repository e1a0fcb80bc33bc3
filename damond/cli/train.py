"""`damond train`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from damond import extras, paths
from damond.cli import modelling_options as shared
from damond.cli.daemon_options import SocketOption
from damond.cli.trace_options import Horizon
from damond.units import share_option
from damond_policy.errors import InputError
lazy from damond.train.deployed import Deployed
lazy from damond.train.train import Request, run
lazy from damond_policy.predict.features import NAMES
lazy from damond_policy.training.pipeline import Options


def _names(help: str, default: str | bool = False) -> Any:
    return typer.Option(metavar="NAME", help=help, show_default=default, rich_help_panel="Features")


def command(
    traces: shared.TracesArgument,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A new or empty folder for the model.")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace a model in --out, whatever the verdict.")
    ] = False,
    test: Annotated[
        list[Path] | None,
        typer.Option(metavar="TRACE", help="Test on this.", show_default="each trace's last 25%"),
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(
            metavar="DIR",
            help="Compare with this model, or with `embedded`.",
            show_default="the deployed one",
        ),
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Where deployed models are named.", show_default=str(paths.CONFIG)
        ),
    ] = None,
    socket: SocketOption = None,
    horizon: Horizon = None,
    save: Annotated[
        float | None,
        share_option(help="Compare refaults at this saving.", show_default="85% of what is cold"),
    ] = None,
    tune: Annotated[
        int, typer.Option(min=0, max=1000, metavar="TRIALS", help="Search for parameters.")
    ] = 0,
    simulator: Annotated[
        bool, typer.Option(help="Also learn behaviours that the traces lack, from simulated rows.")
    ] = True,
    features: Annotated[list[str] | None, _names("Start from these features.", "all")] = None,
    drop: Annotated[
        list[str] | None, _names("Leave this out, and judge that on the folds.")
    ] = None,
    add: Annotated[list[str] | None, _names("Add this to --features, and judge that.")] = None,
    validate_only: Annotated[
        bool, typer.Option("--validate-only", help="Stop before the test period; write no model.")
    ] = False,
    split_at: shared.SplitOption = None,
    max_rows: shared.MaxRowsOption = shared.MAX_ROWS,
    seed: shared.SeedOption = 0,
    html: shared.HtmlOption = None,
    json: shared.JsonOption = False,
) -> None:
    """Train a model on your traces, and say whether it beats the deployed one."""
    horizon = shared.prepare("damond train", horizon)
    if tune:
        extras.require("--tune", "optuna")
    if validate_only and out:
        raise InputError("--validate-only writes no model. Leave out --out.")
    if not validate_only and not out:
        raise InputError("name a folder for the model with --out DIR.")
    if save is not None and not 0 < save < 1:
        raise InputError("--save must be above 0% and below 100%.")
    base, dropped, added = _feature_sets(features, drop, add)

    options = Options(horizon, seed, base, dropped, added, tune, simulator, save, split_at)
    deployed = Deployed(against, config, socket)
    run(Request(traces, test or [], options, max_rows, out, replace, html, json), deployed)


def _feature_sets(*typed: list[str] | None) -> tuple[list[str], list[str], list[str]]:
    base, dropped, added = map(shared.feature_names, typed)
    # With no list to add to, adding a feature is judged against all the others.
    base = base or [name for name in NAMES if name not in added]
    if stray := next((name for name in dropped if name not in base), None):
        raise InputError(f"--drop {stray}: it is not among the features to start from.")
    if stray := next((name for name in added if name in base), None):
        raise InputError(f"--add {stray}: it is already in --features.")
    if not {*base, *added} - {*dropped}:
        raise InputError("no feature is left to train on.")
    return base, dropped, added
