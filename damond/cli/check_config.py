"""`damond check-config`."""

from pathlib import Path
from typing import Annotated

import typer

from damond import paths
from damond.text import printable
from damond.tiers.names import DEFAULT
from damond_policy.errors import InputError
lazy from damond.cli.running_units import near_miss, running_services
lazy from damond.config.load import config_files, load_config
lazy from damond.config.tunables import TUNABLE_NAMES, key_of, show
lazy from damond_policy.predict.model import Model


def command(
    file: Annotated[
        Path | None, typer.Argument(help="The configuration.", show_default=str(paths.CONFIG))
    ] = None,
) -> None:
    """Check a configuration, its drop-ins and the models that they name. Changes nothing."""
    config = load_config(file)
    targets = config.enabled_targets()
    users = {target.model: f"targets.{target.name}" for target in targets}
    for folder, user in (users | {config.defaults.model: "defaults"}).items():
        if folder:
            _check_model(folder, user)
    lines = [f"{path}: valid" for path in config_files(file)] or [f"{paths.CONFIG}: no such file"]
    running = running_services()
    for target in targets:
        values = {name: getattr(target.settings, name) for name in TUNABLE_NAMES}
        if target.settings.save_share is not None:
            del values["stall_share"]
        said = [f"{key_of(n)} {show(n, value)}" for n, value in values.items() if value is not None]
        dry_run = ", dry run" if target.dry_run else ""
        lines.append(f"{target.name}: {'each ' * target.each}{target.kind} {target.match}{dry_run}")
        if target.tiers != DEFAULT:
            said.append(f"tiers {' and '.join(target.tiers)}")
        lines.append(f"  {', '.join(said)}, model {target.model or 'embedded'}")
        if target.kind == "unit" and (remark := near_miss(target.match, running)):
            lines.append(f"  {remark}")
    if not targets:
        lines.append("No targets, so damond would touch no process.")
    typer.echo("\n".join(map(printable, lines)))


def _check_model(folder: Path, user: str) -> None:
    try:
        Model.load(folder)
    except InputError as error:
        raise InputError(f"{user}.model: {error}") from None
