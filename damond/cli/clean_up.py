"""`damond clean-up`."""

import typer

lazy from damond.kernel.overrides import put_back
lazy from damond.kernel.ownership import DamonTakenError, clean_up
lazy from damond.kernel.tracepoint import remove_leftovers


def command() -> None:
    """Undo what a killed damond left behind. Anyone else's kdamond is left alone."""
    if count := remove_leftovers():
        typer.echo(f"Removed {count} leftover trace instance(s).")
    try:
        removed = clean_up()
    except DamonTakenError:
        typer.echo("Nothing to clean up: a damond is running.")
    else:
        if restored := put_back():
            typer.echo("Put a cgroup's setting back.")
        if removed or not restored:
            typer.echo("Removed a leftover kdamond." if removed else "Nothing to clean up.")
