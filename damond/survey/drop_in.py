"""The configuration that makes targets of services."""

import glob
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePath

from damond.config.schema import MAX_TARGETS, Config, Kind, unit_name
from damond.survey.result import Service
from damond.targets import names
from damond.units import format_size


def drop_in(services: Sequence[Service], config: Config) -> str | None:
    """To be added to `config`: it repeats none of its names, and none of its units or cgroups."""
    taken, tables = set(config.targets), []
    known = {(kind, getattr(t, kind)) for t in config.targets.values() for kind in t.kinds}
    for service in services:
        kind, match = _selector(service.cgroup)
        # TOML has no way to write bytes that aren't UTF-8.
        if (kind, match) in known or not _is_unicode(match) or len(taken) >= MAX_TARGETS:
            continue
        taken.add(name := names.unique(_ascii(service.name), taken))
        key = name if name.replace("-", "").replace("_", "").isalnum() else _quoted(name)
        saving = format_size(service.saving_bytes)
        tables.append(f"[targets.{key}]  # about {saving}\n{kind} = {_quoted(match)}\n")
    return "\n".join(tables) or None


def _selector(cgroup: str) -> tuple[Kind, str]:
    """A system unit keeps its name if it moves to another slice."""
    path = PurePath(cgroup)
    if path.suffix == ".service" and all(part.endswith(".slice") for part in path.parent.parts):
        with suppress(ValueError):
            return "unit", unit_name(glob.escape(path.name))
    return "cgroup", glob.escape(cgroup)


def _is_unicode(text: str) -> bool:
    return not any("\ud800" <= c <= "\udfff" for c in text)


def _ascii(text: str) -> str:
    """TOML's bare keys are ASCII, and Python and pydantic differ on what else is a letter."""
    return text.encode("ascii", "replace").decode()


def _quoted(text: str) -> str:
    """A TOML string that can't drive a terminal either."""
    escaped = text.replace("\\", r"\\").replace('"', r"\"")
    return '"' + "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in escaped) + '"'
