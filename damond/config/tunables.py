"""The policy's `Settings` as configuration keys in human units."""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, create_model

from damond import units
from damond_policy.settings import Settings


class Unit(NamedTuple):
    parse: Callable[[object], float]
    show: Callable[[float], str]


# A field's name ends in its unit. The key drops that ending, because the value states the unit.
_UNITS = {
    "_bytes_per_s": Unit(units.parse_rate, lambda rate: f"{units.format_size(rate)}/s"),
    "_bytes_per_day": Unit(units.parse_size, units.format_size),
    "_bytes": Unit(units.parse_size, units.format_size),
    "_share": Unit(units.parse_share, units.format_share),
    "_s": Unit(units.parse_duration, units.format_duration),
}
_KEYS = {"stall_share": "stall_budget", "move_bytes_per_s": "move_rate"}
_REPLAY_ONLY = {"page_cost_s"}


class Section(BaseModel):
    """A table of the configuration."""

    model_config = ConfigDict(frozen=True, extra="forbid")


def _ending(name: str) -> str:
    return next(filter(name.endswith, _UNITS), "")


def key_of(name: str) -> str:
    """The configuration key of a field: `horizon` for `horizon_s`."""
    return _KEYS.get(name, name.removesuffix(_ending(name)))


def show(name: str, value: Any) -> str:
    """A field's value as one would write it."""
    ending = _ending(name)
    return _UNITS[ending].show(value) if ending else str(value)


def settings_as_toml(settings: Settings) -> str:
    """The lines that select these settings, leaving out those that are defaults."""
    changed = settings.model_dump(exclude_defaults=True, exclude=_REPLAY_ONLY)
    if settings.save_share is not None:
        changed.pop("stall_share", None)
    return "\n".join(f'{key_of(name)} = "{show(name, value)}"' for name, value in changed.items())


def _field(name: str) -> Any:
    source, ending = Settings.model_fields[name], _ending(name)
    parser = [BeforeValidator(_UNITS[ending].parse)] if ending else []
    field = Field(source.default, alias=key_of(name), description=source.description)
    return Annotated[source.annotation, field, *source.metadata, *parser]


TUNABLE_NAMES = [name for name in Settings.model_fields if name not in _REPLAY_ONLY]
Tunables: Any = create_model(
    "Tunables", __base__=Section, **{name: _field(name) for name in TUNABLE_NAMES}
)
