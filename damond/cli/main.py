"""The entry point. Command modules import heavy libraries only when they run."""

import sys
from collections import Counter
from importlib import import_module
from typing import Annotated, Any
lazy from importlib import metadata

import typer
from typer.core import TyperCommand, TyperOption

from damond.text import printable
from damond_policy.errors import DamondError

# Each name is a module of this package with a function called `command`.
COMMANDS = {
    "Try it on a trace": ("demo", "record", "replay", "predict", "export"),
    "Run it": ("survey", "doctor", "check_config", "run", "clean_up"),
    "Watch and control it": ("status", "top", "why", "pause", "resume", "restore"),
    "Models": ("train", "explain"),
}

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)


class _Command(TyperCommand):
    """Refuses a second value for an option that takes one, where typer would drop the first."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        *_, typed = self.make_parser(ctx).parse_args(list(args))
        for option, times in () if ctx.resilient_parsing else Counter(typed).items():
            if (
                times > 1
                and isinstance(option, TyperOption)
                and not (option.multiple or option.is_flag)
            ):
                ctx.fail(f"{option.opts[0]} takes one value, but was given {times} times.")
        return super().parse_args(ctx, args)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"damond {metadata.version('damond')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Move idle memory into zswap or another tier, and bring it back before it is needed."""


for _panel, _names in COMMANDS.items():
    for _name in _names:
        _module = import_module(f"damond.cli.{_name}")
        app.command(_name.replace("_", "-"), cls=_Command, rich_help_panel=_panel)(_module.command)


def _fail(message: str, status: int) -> None:
    typer.echo("damond: " + "\n".join(map(printable, message.split("\n"))), err=True)
    sys.exit(status)


def main() -> None:
    """Run a command, and turn the errors that a user can act on into a message and a status."""
    try:
        app(prog_name="damond")
    except DamondError as error:
        _fail(str(error), error.exit_status)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)
