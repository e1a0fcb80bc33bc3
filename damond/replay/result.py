"""What a replay is asked, and what it answers. `Result` is also the JSON that it prints."""

from dataclasses import dataclass, field
from pathlib import Path

from damond.tiers import wear
from damond.tiers.names import TierNames
from damond_policy.replay.comparison import Outcome, Point
from damond_policy.settings import Settings

VERSION = 1


@dataclass(frozen=True)
class Options:
    settings: Settings = field(default_factory=Settings)
    curve_shares: tuple[float, ...] = ()
    """More shares to save, each decided apart from the same predictions, for damond's curve."""
    as_recorded: bool = False
    """Use a recording's feedback, settings and start state, and so repeat its decisions."""
    model_folder: Path | None = None
    """Only to name it in the settings to use."""
    tiers: TierNames | None = None
    """In place of the trace's own."""


@dataclass(frozen=True)
class Verdict:
    code: str
    """`helps`, `no_better`, `worse`, `nothing_to_save` or `cannot_judge`."""
    text: str
    config: str
    """The settings to use, as TOML. Empty if there are none to recommend."""


@dataclass
class Forecast:
    """RAM that other programs could use, on average. None is what the recording doesn't say."""

    basis: str
    """`measured` or `simulated`."""
    saving_bytes: int
    low_bytes: int
    high_bytes: int
    live_bytes: int | None
    """What the recorded run freed, if it acted."""
    service_bytes: int | None
    watched_bytes: int | None
    skipped_bytes: dict[str, int]
    damond_bytes: int
    other_tiers: bool = False
    """Whether `live_bytes` was freed with other tiers than those replayed."""
    watched_share: float | None = field(init=False)
    net_bytes: int = field(init=False)

    def __post_init__(self) -> None:
        whole_bytes = self.service_bytes
        self.watched_share = (self.watched_bytes or 0) / whole_bytes if whole_bytes else None
        self.net_bytes = self.saving_bytes - self.damond_bytes


@dataclass(frozen=True)
class Figures:
    """Of the time after the warm-up."""

    scored_s: float
    monitored_bytes: int
    untouched_bytes: int
    policies: dict[str, Outcome]
    refault_ratio: float
    """Idle age's refaults over damond's, at equal saving. Infinite (null) if damond has none."""
    saving_bytes: int | None
    forecast: Forecast | None
    tier_bytes: dict[str, int] = field(default_factory=dict, kw_only=True)
    """What damond keeps in each tier, on average."""
    disk_bytes_per_day: int | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Result(Figures):
    trace: str
    format: str
    snapshots: int
    duration_s: float
    settings: dict[str, float | None]
    model_sha256: str
    live: Point | None
    remarks: list[str]
    verdict: Verdict
    targets: dict[str, Figures]
    curves: dict[str, list[Point]]
    page_costs_s: dict[str, float]
    """The stall of one page from each tier."""
    disk_cap_bytes_per_day: int = wear.DEFAULT_BYTES
    version: int = VERSION
