"""The options of the commands that run a model over a trace."""

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from damond.units import duration_option
from damond_policy.errors import DamondError, InputError

if TYPE_CHECKING:
    from damond_policy.model import Model
    from damond_policy.settings import Settings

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
    for path in () if context.resilient_parsing else _each(given):
        if str(path) != "-" and os.access(path, os.F_OK) and not os.access(path, os.R_OK):
            raise InputError(
                f"{path}: Permission denied. Run this with sudo, or make the file yours: "
                f'sudo chown "$USER" {shlex.quote(str(path))}'
            )
    return given


def _each(given: Any) -> list[Path]:
    return [Path(each) for each in (given if isinstance(given, list | tuple) else [given])]


def settings_from(**given: float | None) -> Settings:
    """The daemon's defaults, except where an option was given."""
    from pydantic import ValidationError

    from damond_policy.settings import Settings

    try:
        return Settings.model_validate({k: v for k, v in given.items() if v is not None})
    except ValidationError as error:
        raise InputError(f"{_RULES[str(error.errors()[0]['loc'][0])]}.") from None


def inputs_of(trace: Path, model: Model) -> list[Path]:
    """The files that no output may replace. Standard input may be redirected from one."""
    from damond_policy.model import MANIFEST_FILE, MODEL_FILE

    of_model = [model.folder / name for name in (MODEL_FILE, MANIFEST_FILE) if model.folder]
    return [Path("/dev/stdin") if str(trace) == "-" else trace, *of_model]


def refuse_to_replace_a_trace(option: str, path: Path | None) -> None:
    """`--html *.txt` would take the first trace for the page's name."""
    from damond.traces import open_trace

    if path is None or not path.is_file():
        return
    try:
        with open_trace(path.resolve()) as trace:
            next(trace.raw_snapshots())
    except DamondError:
        return
    raise InputError(f"{option} {path} would replace a trace. Name another file for the output.")
