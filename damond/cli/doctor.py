"""`damond doctor`."""

from contextlib import suppress

import typer

from damond.text import printable
from damond_policy.errors import InputError
lazy from damond.access import choose_sources, findings_of
lazy from damond.config.load import load_config
lazy from damond.config.schema import Config
lazy from damond.daemon.checks import examine
lazy from damond.tiers.host import HostTiers


def command() -> None:
    """Check that this host can run damond, and say how to fix what is missing. Changes nothing."""
    config, tiers = Config(), HostTiers()
    with suppress(InputError, OSError):  # `check-config` tells what is wrong with it.
        config = load_config()
    named = [target.tiers for target in config.enabled_targets()] or [config.defaults.tiers]
    findings = examine(
        findings_of(choose_sources(config.watch)), [*tiers.findings(named), *tiers.unused(named)]
    )
    for finding in findings:
        label, colour = "ok", "green"
        if finding.fix:
            advisory = finding.needed_for == "best results"
            label, colour = ("warn", "yellow") if advisory else ("FAIL", "red")
        typer.echo(f"{typer.style(f'{label:4}', colour)}  {printable(finding.found)}")
        if finding.fix:
            typer.echo(f"      {finding.fix}")
    unmet = {finding.needed_for for finding in findings if finding.fix}
    blocking = {each.topic for each in findings if each.fix and each.needed_for != "best results"}
    if blocking == {"DAMON"}:
        typer.echo("\nThis host suits damond, but only one program at a time can hold DAMON.")
    elif "watching" in unmet:
        typer.echo("\ndamond can't start here. `damond demo` and `damond replay` work anywhere.")
    elif "moving" in unmet:
        typer.echo("\ndamond can't move memory here, but `record` and `run --dry-run` work.")
    else:
        typer.echo("\ndamond can run here.")
    raise typer.Exit(1 if unmet - {"best results"} else 0)
