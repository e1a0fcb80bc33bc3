"""The options of the commands that run a model over a trace."""

import os
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer
lazy from pydantic import ValidationError

from damond.units import duration_option
from damond_policy.errors import InputError
lazy from damond_policy.settings import Settings

Horizon = Annotated[
    float | None,
    duration_option("--horizon", help="How far ahead to predict: 2s to 10min.", show_default="10s"),
]
ModelFolder = Annotated[
    Path | None,
    typer.Option("--model", metavar="DIR", help="A model from `damond train`.", show_default=False),
]

_RULES = {
    "horizon_s": "--horizon must be from 2s to 10min",
    "stall_share": "--stall-budget must be more than 0%",
    "page_cost_s": "--page-cost must be more than 0",
}


def trace_argument(help: str, metavar: str | None = None) -> Any:
    """One trace or several. A recording is private to root, so a refusal says what to do."""
    return typer.Argument(help=help, metavar=metavar, readable=False, callback=_readable)


def _readable(context: typer.Context, given: Any) -> Any:
    paths = given if isinstance(given, list | tuple) else [given]
    for path in () if context.resilient_parsing else map(Path, paths):
        if str(path) != "-" and os.access(path, os.F_OK) and not os.access(path, os.R_OK):
            raise InputError(
                f"{path}: Permission denied. Run this with sudo, or make the file yours: "
                f'sudo chown "$USER" {shlex.quote(str(path))}'
            )
    return given


def settings_from(**given: float | None) -> Settings:
    """The daemon's defaults, except where an option was given."""
    try:
        return Settings.model_validate({k: v for k, v in given.items() if v is not None})
    except ValidationError as error:
        raise InputError(f"{_RULES[str(error.errors()[0]['loc'][0])]}.") from None
