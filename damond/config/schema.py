"""What a configuration may say. Each field states its meaning and default."""

import re
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    StrictBool,
    StrictInt,
    model_validator,
)

from damond import paths
from damond.config.tunables import TUNABLE_NAMES, Section, Tunables
from damond.config.watch import Watch, parse_watch
from damond.tiers import wear
from damond.tiers.names import DEFAULT as DEFAULT_TIERS
from damond.tiers.names import TierNames, parse_tiers
from damond.units import parse_size
from damond_policy.settings import Settings

VERSION = 1
MAX_TARGETS = 1000
Kind = Literal["unit", "cgroup", "process", "pid"]
KINDS: tuple[Kind, ...] = ("unit", "cgroup", "process", "pid")


def _path(value: Any) -> Path:
    if not isinstance(value, str | Path) or not str(value).strip() or "\0" in str(value):
        raise ValueError("must be a path, in quotes")
    return Path(value)


def unit_name(name: str) -> str:
    """A systemd unit's full name: `redis` is `redis.service`."""
    if not re.fullmatch(r"[\w:.@\\*?\[\]-]+", name):
        raise ValueError(f"{name!r} is not the name of a systemd unit")
    return name if name.endswith((".service", ".scope", ".slice")) else f"{name}.service"


def cgroup_pattern(pattern: str) -> str:
    """A cgroup's path below the root of the hierarchy, with no slash at either end."""
    parts = [part for part in pattern.removeprefix("/sys/fs/cgroup").split("/") if part]
    if not parts or {".", ".."} & set(parts):
        raise ValueError("must name a cgroup below the root, such as system.slice/redis*")
    return "/".join(parts)


def _address(value: Any) -> tuple[str, int]:
    host, _, port = str(value).rpartition(":")
    try:
        address = ip_address("127.0.0.1" if host == "localhost" else host.strip("[]"))
        if 0 < int(port) < 65536:
            return str(address), int(port)
    except ValueError:
        pass
    raise ValueError(f"{value!r} is not an IP address and port: write it like 127.0.0.1:9477")


FilePath = Annotated[Path, BeforeValidator(_path)]
Text = Annotated[str, Field(min_length=1, max_length=4096)]
# As a counted repeat in the pattern, the limit would compile to megabytes.
Name = Annotated[str, Field(pattern=r"^\w[\w.@:-]*$", max_length=64)]


class Defaults(Tunables):
    """`[defaults]`: how targets are tiered unless they say otherwise."""

    model: FilePath | None = Field(
        None, description="A folder written by `damond train`, in place of the embedded model."
    )
    dry_run: StrictBool = Field(False, description="Decide and log, but move no memory.")
    file_cache: StrictBool = Field(False, description="Also reclaim the target's idle page cache.")
    tiers: Annotated[TierNames, BeforeValidator(parse_tiers)] = Field(
        DEFAULT_TIERS, description="Where memory may go: any of zswap, zram, disk and numa."
    )

    @model_validator(mode="after")
    def _has_one_aim(self) -> Self:
        if {"save_share", "stall_share"} <= self.model_fields_set:
            raise ValueError("give save or stall_budget, not both: with save, no budget applies")
        return self


class TargetSection(Defaults):
    """`[targets.NAME]`: which processes, and any key of `[defaults]`."""

    unit: Annotated[Text, AfterValidator(unit_name)] | None = Field(
        None, description="Every process of a systemd unit."
    )
    cgroup: Annotated[Text, AfterValidator(cgroup_pattern)] | None = Field(
        None, description="Every process in or below the cgroups that match a shell pattern."
    )
    process: Text | None = Field(None, description="Every process of this name.")
    pid: Annotated[StrictInt, Field(gt=0, le=1 << 22)] | None = Field(
        None, description="One process and its descendants."
    )
    each: StrictBool = Field(False, description="Make every match of `cgroup` a target of its own.")
    enabled: StrictBool = Field(True, description="Set it to false to leave the target alone.")

    @property
    def kinds(self) -> list[Kind]:
        return [kind for kind in KINDS if getattr(self, kind) is not None]

    @model_validator(mode="after")
    def _selects_one_way(self) -> Self:
        if self.enabled and len(self.kinds) != 1:
            given = f", not {' and '.join(self.kinds)}" if self.kinds else ""
            raise ValueError(f"needs exactly one of unit, cgroup, process and pid{given}")
        if self.enabled and self.each and not self.cgroup:
            raise ValueError('each goes with cgroup, such as cgroup = "system.slice/*.service"')
        return self


class Audit(Section):
    """`[audit]`: the audit log."""

    path: FilePath = Field(paths.AUDIT_LOG, description="The newest file of the audit log.")
    max_bytes: Annotated[int, Field(ge=1 << 20), BeforeValidator(parse_size)] = Field(
        256 << 20, alias="max_size", description="The most disk that its files take together."
    )


@dataclass(frozen=True)
class TargetConfig:
    """One target, with the defaults filled in."""

    name: str
    kind: Kind
    match: str
    """A full unit name, a cgroup pattern below the root, a process name, or a pid in digits."""
    settings: Settings
    model: Path | None
    dry_run: bool
    file_cache: bool = False
    tiers: TierNames = DEFAULT_TIERS
    each: bool = False
    """If so, it is only the pattern and the settings for a target for each match."""
    labels: tuple[tuple[str, str], ...] = ()
    """For status and the metrics."""
    restores: bool = False
    """Whether its memory is brought back when it stops being a target."""


class Config(Section):
    """The whole configuration. `Config()` is the empty one: valid, and with no targets."""

    version: Annotated[StrictInt, Field(ge=1, le=VERSION)] = Field(
        VERSION, description="The version of this format."
    )
    cells: Annotated[StrictInt, Field(ge=16, le=1 << 16)] = Field(
        4096, description="How many cells all targets share. damond's cost grows with it."
    )
    watch: Annotated[Watch, BeforeValidator(parse_watch)] = Field(
        "auto", description="How accesses are seen: by `damon`, by `faults`, or `auto`."
    )
    state_dir: FilePath = Field(
        paths.STATE_DIR, description="Where learned history is kept across restarts."
    )
    socket: FilePath = Field(paths.SOCKET, description="The Unix socket of the API.")
    recording: FilePath | None = Field(
        None, description="Where to record what is observed, for replay and training."
    )
    recording_max_bytes: Annotated[int, Field(ge=1 << 20), BeforeValidator(parse_size)] = Field(
        4 << 30,
        alias="recording_max_size",
        description="The most disk that the recording's parts take together.",
    )
    metrics_address: Annotated[tuple[str, int], BeforeValidator(_address)] | None = Field(
        None, description="An IP address and TCP port that serves only `/metrics` and `/healthz`."
    )
    disk_bytes_per_day: Annotated[int, Field(ge=1 << 20), BeforeValidator(parse_size)] = Field(
        wear.DEFAULT_BYTES,
        alias="disk_writes_per_day",
        description="The most that the `disk` tier writes in a day, for all targets together.",
    )
    audit: Audit = Audit()
    defaults: Defaults = Defaults()
    targets: dict[Name, TargetSection] = Field({}, max_length=MAX_TARGETS)

    def resolve(self, name: str, target: TargetSection) -> TargetConfig:
        """Fill in the defaults, for a target of the file or one from the command line."""
        own = target.model_dump(exclude_unset=True)
        given = self.defaults.model_dump(exclude_unset=True)
        if "stall_share" in own:  # An inherited share to save would take the budget's place.
            given.pop("save_share", None)
        given |= own
        settings = Settings(**{key: given[key] for key in TUNABLE_NAMES if key in given})
        (kind,) = target.kinds
        rest = {
            key: given.get(key, field.default)
            for key, field in Defaults.model_fields.items()
            if key not in TUNABLE_NAMES
        }
        return TargetConfig(name, kind, str(given[kind]), settings, each=target.each, **rest)

    def enabled_targets(self) -> list[TargetConfig]:
        return [self.resolve(*named) for named in self.targets.items() if named[1].enabled]
