"""Read a TOML file and its drop-ins into a `Config`, or say exactly what is wrong with them."""

import re
import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from damond import paths
from damond.config.schema import VERSION, Audit, Config, Defaults, TargetSection
from damond.config.tunables import Section, show
from damond_policy.errors import InputError

MAX_FILE_BYTES = 1 << 20
_MAX_PROBLEMS = 20
_MAX_DEPTH = 3
_PATH_KEYS = {"model", "path", "recording", "socket", "state_dir"}
_RIVALS = {"save": "stall_budget", "stall_budget": "save"}
_SECTIONS: dict[str, type[Section]] = {
    "the top of the file": Config,
    "[audit]": Audit,
    "[defaults]": Defaults,
    "[targets.NAME]": TargetSection,
}
_BOUNDS = {"ge": "at least", "gt": "more than", "le": "at most", "lt": "less than"}

Table = dict[str, Any]
Place = tuple[str | int, ...]


def config_files(path: Path | None) -> list[Path]:
    """The file, then its drop-ins in order of name. Only the default file may be missing."""
    main = path or paths.CONFIG
    drop_ins = sorted(Path(f"{main}.d").glob("[!.]*.toml"))
    return [main, *drop_ins] if path or main.exists() else drop_ins


def load_config(path: Path | None = None) -> Config:
    """Read the configuration. Later files override earlier ones, key by key."""
    merged: Table = {}
    origins: dict[Place, Path] = {}
    for file in config_files(path):
        _merge(merged, _read(file), file, (), origins)
    try:
        return Config.model_validate(merged)
    except ValidationError as error:
        problems = [_describe(found, origins) for found in error.errors()[:_MAX_PROBLEMS]]
        raise InputError("\n".join(problems)) from None


def _read(file: Path) -> Table:
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise InputError(f"{file}: larger than 1 MiB, so not a configuration")
        table = tomllib.loads(data.decode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{file}: not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file}: not valid TOML: {error}. {_hint(error, data)}") from None
    if isinstance(version := table.get("version"), int) and version > VERSION:
        raise InputError(f"{file}: version {version} needs a newer damond (this reads {VERSION})")
    return table


def _hint(error: Exception, data: bytes) -> str:
    """The line is shown escaped, since a pasted no-break space or curly quote looks right."""
    if place := re.search(r"at line (\d+)", str(error)):
        line = data.decode("utf-8-sig").split("\n")[int(place[1]) - 1].rstrip("\r")
        if not (line.isascii() and line.expandtabs().isprintable()):
            return f"The line has an unusual character: {line[:120]!a}"
    return 'Text and values with units go in quotes: horizon = "10s".'


def _merge(into: Table, table: Table, file: Path, at: Place, origins: dict[Place, Path]) -> None:
    """Lay `table` over `into`, and note which file gave each key."""
    for key, value in table.items():
        origins[(*at, key)] = file
        if key in _RIVALS and not isinstance(value, dict) and _RIVALS[key] not in table:
            into.pop(_RIVALS[key], None)
        if isinstance(value, dict) and len(at) < _MAX_DEPTH:
            if not isinstance(into.get(key), dict):
                into[key] = {}
            _merge(into[key], value, file, (*at, key), origins)
        elif key in _PATH_KEYS and isinstance(value, str) and value.strip():
            into[key] = file.absolute().parent / value
        else:
            into[key] = value


def _fields(section: type[Section]) -> dict[str, str]:
    """The name of the field behind each key."""
    return {field.alias or name: name for name, field in section.model_fields.items()}


def _section_at(place: Place) -> type[Section]:
    tables: dict[Any, type[Section]] = {"audit": Audit, "defaults": Defaults}
    return Config if len(place) == 1 else tables.get(place[0], TargetSection)


def _unknown(place: Place) -> str:
    key, keys = str(place[-1]), _fields(_section_at(place))
    for title, section in _SECTIONS.items():
        if key in _fields(section):
            return f"this key belongs in {title}"
    (nearest,) = get_close_matches(key.lower()[:64], keys, n=1, cutoff=0)
    return f"unknown key. The nearest is {nearest}."


def _describe(problem: ErrorDetails, origins: dict[Place, Path]) -> str:
    place = problem["loc"]
    while place not in origins:
        place = place[:-1]
    context = problem.get("ctx", {})
    message = str(context.get("error", problem["msg"].replace("Input should", "must")))
    if problem["type"] == "extra_forbidden":
        message = _unknown(place)
    elif problem["loc"][-1] == "[key]":
        message = "a target's name has up to 64 letters, digits and characters of _.@:-"
    elif problem["type"] in ("dict_type", "model_type"):
        title = "targets.NAME" if place[0] == "targets" else place[0]
        message = f"must be a table, headed [{title}]"
    elif bound := next(filter(context.__contains__, _BOUNDS), None):
        name = _fields(_section_at(place))[str(place[-1])]
        message = f"must be {_BOUNDS[bound]} {show(name, context[bound])}"
    return f"{origins[place]}: {'.'.join(map(str, place))}: {message}"
