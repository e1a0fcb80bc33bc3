"""What the daemon says about itself. `status`, `top` and the metrics all come from this."""

from typing import Literal

from msgspec import Struct

from damond_policy.errors import InputError

VERSION = 1
HEAT_BINS = 64

State = Literal["waiting", "warming_up", "active", "held", "paused", "restoring"]
"""`waiting`: no process matches. `held`: most of it may not be paged out, and `why` says why."""


class ModelHealth(Struct, frozen=True, kw_only=True):
    """How the model is doing on one target, by its own past predictions."""

    name: str = "embedded"
    """`embedded`, or the model's folder."""
    auc: float | None = None
    idle_age_auc: float | None = None
    calibration_error: float | None = None
    by_idle_age: bool = False
    """Whether idle age is deciding, because the model did worse than it."""


class Heat(Struct, frozen=True, kw_only=True):
    """A target's cells in address order, averaged into at most `HEAT_BINS` shares each."""

    accessed: list[float] = []
    """The share of cells that were accessed in the last tick."""
    p_hot: list[float] = []
    far: list[float] = []


class TierStatus(Struct, frozen=True, kw_only=True):
    """One of a target's tiers."""

    name: str
    far_bytes: int = 0
    """What it holds; in a dry run, what it would."""
    pool_bytes: int = 0
    """The RAM that this takes."""
    page_cost_s: float
    """The stall for each 4 KiB that has come back unasked. It starts from a nominal figure."""
    fetch_bytes_per_s: float | None = None
    least_idle_s: float = 0.0
    """It takes what is expected to stay idle for this long."""
    why: str | None = None
    """Why it can't take pages now."""

    @property
    def held(self) -> bool:
        return self.why is not None


class TargetStatus(Struct, frozen=True, kw_only=True):
    """One target. Totals count from the daemon's start; None is not measured."""

    name: str
    state: State
    why: str | None = None
    labels: dict[str, str] = {}
    """Such as its namespace, pod and container."""
    dry_run: bool = False
    pids: list[int] = []
    cells: int = 0
    watched_bytes: int = 0
    """Its anonymous and shared memory that has cells, resident or not. No page counts twice."""
    far_bytes: int = 0
    """What has left fast RAM; in a dry run, what would be paged out."""
    pool_bytes: int | None = None
    """What the paged-out memory takes in zswap or zram."""
    saved_bytes: int = 0
    """The RAM that was freed: `far_bytes` less `pool_bytes`. 0 in a dry run."""
    skipped_bytes: dict[str, int] = {}
    """Memory that can't be moved, by cause."""
    held_bytes: int = 0
    """Idle memory that the stall budget keeps in RAM,"""
    hold_s: float = 0.0
    """and how long until the last of it may leave, if it causes no more stalls."""
    stall_share: float | None = None
    """The recent share of wall time that it lost to memory stalls."""
    stall_budget_share: float
    save_share: float | None = None
    stall_s_total: float = 0.0
    paged_out_bytes_total: int = 0
    aged_bytes_total: int = 0
    """The part of that which the kernel chose, page by page."""
    ageing_held: str | None = None
    """Why the kernel can't be asked to."""
    file_cache_dropped_bytes_total: int = 0
    """Page cache that the kernel dropped when asked to reclaim. It is no part of `saved_bytes`."""
    prefetched_bytes_total: int = 0
    prefetch_hit_bytes_total: int = 0
    """Prefetched memory that the target then used."""
    refaulted_bytes_total: int = 0
    burst_bytes_total: int = 0
    """Fetched from disk ahead of bursts that had begun."""
    slow_read_bytes_total: int = 0
    """An estimate of what it read from a slow node."""
    tiers: list[TierStatus] = []
    """The quickest first."""
    model: ModelHealth = ModelHealth()
    heat: Heat = Heat()


class Cost(Struct, frozen=True, kw_only=True):
    """What the daemon itself takes."""

    rss_bytes: int = 0
    cpu_s_total: float = 0.0
    cpu_share: float = 0.0
    """Recent CPU time over wall time, of one core."""
    kdamond_cpu_share: float | None = None
    tick_s: float = 0.0
    """How long the last tick's work took."""


class Status(Struct, frozen=True, kw_only=True):
    """A snapshot, made at the end of a tick."""

    version: int = VERSION
    pid: int
    unix_time_s: float
    """When this was made. An old one means that the loop is stuck."""
    uptime_s: float
    paused: bool = False
    """Whether the whole daemon is paused, targets yet to come included."""
    problems: list[str] = []
    """Sentences on what is wrong now, such as a full log disk or a refused reload."""
    source: str | None = None
    """What sees the accesses: `damon` or `faults`. None while there is nothing to watch."""
    cell_budget: int
    ticks_total: int = 0
    missed_ticks_total: int = 0
    audit_log: str | None = None
    disk_written_bytes: int | None = None
    """To disk swap in the last day, if a target uses that,"""
    disk_bytes_per_day: int | None = None
    """and the cap on it."""
    cost: Cost = Cost()
    targets: list[TargetStatus] = []

    def select(self, name: str | None) -> list[TargetStatus]:
        """The target of that name, or all of them."""
        return [target for target in self.targets if name in (None, target.name)]

    def check_name(self, name: str | None) -> None:
        if name is not None and not self.select(name):
            known = ", ".join(target.name for target in self.targets) or "none"
            raise InputError(f"no target is called {name!r}. The targets are: {known}")
