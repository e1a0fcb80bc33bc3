"""Put copies under DAMOS, Senpai, memory.high and damond."""

import json
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean

from bench import kdamonds
from bench.live import meters
from bench.live.results import DRY_RUN, setting
from bench.workloads.instance import Instance, start_in_cgroup

DAMOND = Path(__file__).resolve().parents[2] / ".venv-service/bin/damond"
DAMOND_SOCKET = "/run/damond.socket"
FOLLOW_WINDOW_S = 120
DEFAULT_STALL_SHARE = 0.001
SENPAI_PERIOD_S = 3
SENPAI_OWN_PRESSURE_MS = 10
# A cgroup's statistics lag by some pages, so less than this is not worth a reclaim.
MIN_RECLAIM_MIB = 0.5
EVICTION_TRIES = 10


def stall_share(policy: str) -> float:
    """The budget of `-default`, or of `-x7`, which is seven times as much."""
    factor = setting(policy)
    return DEFAULT_STALL_SHARE * (1 if factor == "default" else float(factor.removeprefix("x")))


def _scheme(number: int, action: str, settings: dict[str, object]) -> dict[str, object]:
    anything = {"access_pattern/sz/max": 2**63, "access_pattern/age/max": 2**32 - 1}
    merged = {"action": action, **anything, **settings}
    return {f"schemes/{number}/{path}": value for path, value in merged.items()}


def _idle(policy: str) -> dict[str, object]:
    age_us = int(setting(policy).removesuffix("s")) * 1_000_000
    return {
        "access_pattern/nr_accesses/max": 0,
        "access_pattern/age/min": age_us // kdamonds.AGGREGATION_US,
    }


def damos_pageout(instance: Instance, policy: str) -> dict[str, object]:
    """A kdamond's settings, to page out what has been idle for the policy's age."""
    pids = (instance.cgroup / "cgroup.procs").read_text().split()
    return {
        "targets/nr_targets": len(pids),
        **{f"targets/{number}/pid_target": pid for number, pid in enumerate(pids)},
        "operations": "vaddr",
        # The default of 10 regions would blur the workloads' data sets into each other.
        "monitoring_attrs/nr_regions/min": 100,
        "schemes/nr_schemes": 1,
        **_scheme(0, "pageout", _idle(policy)),
    }


def damos_migration(instance: Instance, policy: str) -> dict[str, object]:
    """The same, to demote that to node 1, and to promote whatever is seen in use there."""
    nodes = [meters.node_addresses(node) for node in (0, 1)]

    def move(target_node: int) -> dict[str, object]:
        # A filter takes out the pages whose match is as given. On Linux 6.12, one for addresses
        # that don't match takes out all.
        return {
            "target_nid": target_node,
            "filters/nr_filters": 2,
            "filters/0/type": "addr",
            "filters/0/addr_start": nodes[target_node].start,
            "filters/0/addr_end": nodes[target_node].stop,
            "filters/0/matching": "Y",
            "filters/1/type": "memcg",
            "filters/1/memcg_path": f"/{instance.name}",
            "filters/1/matching": "N",
        }

    used = {"access_pattern/nr_accesses/min": 1, "access_pattern/nr_accesses/max": 2**32 - 1}
    return {
        "operations": "paddr",
        "targets/0/regions/nr_regions": 1,
        "targets/0/regions/0/start": nodes[0].start,
        "targets/0/regions/0/end": nodes[1].stop,
        # These regions span the whole guest, so it takes more to tell the data sets apart.
        "monitoring_attrs/nr_regions/min": 500,
        "schemes/nr_schemes": 2,
        **_scheme(0, "migrate_cold", _idle(policy) | move(1)),
        **_scheme(1, "migrate_hot", used | move(0)),
    }


def reclaim(cgroup: Path, size_mib: float) -> None:
    if size_mib >= MIN_RECLAIM_MIB:
        with suppress(BlockingIOError):  # The kernel found less.
            (cgroup / "memory.reclaim").write_text(f"{int(size_mib * meters.MIB)} swappiness=200")


def drop_written(cgroup: Path) -> Callable[[], None]:
    """A chore, as what DAMOS writes to a disk stays in the swap cache until it is reclaimed.

    Written pages are the first that reclaim finds. Asking for more would take pages in use.
    """
    seen_pages, owed_mib = 0, 0.0

    def chore() -> None:
        nonlocal seen_pages, owed_mib
        pages = meters.pages_out(cgroup)
        owed_mib += (pages - seen_pages) * meters.PAGE / meters.MIB
        clean_mib, writing_mib = meters.unmapped_cache_mib(cgroup)
        dropped_mib = min(owed_mib, clean_mib)
        reclaim(cgroup, dropped_mib)
        seen_pages, owed_mib = pages, min(owed_mib - dropped_mib, writing_mib)

    return chore


def evict(cgroup: Path) -> None:
    """Put a whole copy on the disk, and out of the swap cache."""
    reclaim(cgroup, meters.memory_mib(cgroup))
    for _ in range(EVICTION_TRIES):
        time.sleep(0.05)  # For the last writes to end.
        reclaim(cgroup, meters.unmapped_cache_mib(cgroup)[0])


def _senpai_ruleset(instance: Instance, policy: str) -> dict[str, object]:
    pressure_ms = SENPAI_OWN_PRESSURE_MS
    if setting(policy):
        pressure_ms = max(1, round(stall_share(policy) * SENPAI_PERIOD_S * 1000))
    senpai = {
        "cgroup": instance.name,
        "limit_min_bytes": str(8 * meters.MIB),
        "interval": str(SENPAI_PERIOD_S - 1),  # The ticks that it skips.
        "pressure_ms": str(pressure_ms),
        "max_probe": "0.04",
    }
    return {
        "name": instance.name,
        "silence-logs": "engine,plugins",
        "detectors": [["always", {"name": "continue", "args": {}}]],
        "actions": [{"name": "senpai", "args": senpai}],
    }


def start_senpai(targets: list[tuple[Instance, str]]) -> subprocess.Popen[bytes]:
    """oomd's plugin. It probes by 4% every 3 s, not 1% every 35 s, to settle in the warm-up."""
    config = Path("/run/oomd.json")
    config.write_text(json.dumps({"rulesets": [_senpai_ruleset(*target) for target in targets]}))
    command = 'exec oomd --interval 1 --config "$0" 2> /run/oomd.log'
    return start_in_cgroup("senpai", ["sh", "-c", command, str(config)])


def follow(
    leader: Path, size_mib: Callable[[Path], float], hold: Callable[[float], None]
) -> Callable[[], None]:
    """A chore that holds a follower at the recent mean size of its leader."""
    recent: deque[float] = deque(maxlen=FOLLOW_WINDOW_S)

    def chore() -> None:
        recent.append(size_mib(leader))
        hold(fmean(recent))

    return chore


class Chores(threading.Thread):
    """Does each of them every second."""

    def __init__(self, chores: Sequence[Callable[[], None]]) -> None:
        super().__init__(daemon=True)
        self._chores = chores
        self.finished = threading.Event()

    def run(self) -> None:
        while not self.finished.wait(1):
            for chore in self._chores:
                chore()


def start_damond(
    slot: int,
    targets: list[tuple[Instance, str]],
    model: str | None,
    logs: Path,
    tiers: Sequence[str] = (),
    watch: str = "damon",
) -> subprocess.Popen[bytes]:
    """One daemon for all its copies. Returns once it answers."""
    lines = [f'socket = "{DAMOND_SOCKET}"', 'state_dir = "/run/damond-state"']
    defaults = {"model": model, "tiers": tiers}
    lines += ["[defaults]", *(f"{key} = {json.dumps(one)}" for key, one in defaults.items() if one)]
    for instance, policy in targets:
        lines += [f'[targets."{instance.name}"]', f'cgroup = "{instance.name}"']
        if policy == DRY_RUN:
            lines.append("dry_run = true")
        elif policy.endswith("%"):
            lines.append(f'save = "{setting(policy)}"')
        elif policy != "damond-default":
            lines.append(f'stall_budget = "{100 * stall_share(policy):g}%"')
    logs.mkdir(parents=True, exist_ok=True)
    (logs / "damond.toml").write_text("\n".join(lines) + "\n")
    options = {
        "--kdamond": slot,
        "--watch": watch,
        "--config": logs / "damond.toml",
        "--audit": logs / "audit.jsonl",
        "--record": logs / "recording",
    }
    words = [str(word) for option in options.items() for word in option]
    daemon = start_in_cgroup("damond", [str(DAMOND), "run", *words])
    while not Path(DAMOND_SOCKET).exists():
        if daemon.poll() is not None:
            raise RuntimeError(f"damond stopped with status {daemon.returncode}")
        time.sleep(0.2)
    return daemon
