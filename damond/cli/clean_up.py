"""`damond clean-up`."""

import typer

lazy from damond.kernel.ownership import DamonTakenError, clean_up
lazy from damond.kernel.tracepoint import remove_leftovers


def command() -> None:
    """Remove the kdamond that a killed damond left behind. Anyone else's is left alone."""
    if count := remove_leftovers():
        typer.echo(f"Removed {count} leftover trace instance(s).")
    try:
        removed = clean_up()
    except DamonTakenError:
        typer.echo("Nothing to clean up: a damond is running.")
    else:
        typer.echo("Removed a leftover kdamond." if removed else "Nothing to clean up.")
