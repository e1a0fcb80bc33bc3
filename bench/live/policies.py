"""Put copies under DAMOS, Senpai, memory.high and damond."""

import json
import subprocess
import threading
import time
from collections import deque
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


def stall_share(policy: str) -> float:
    """The budget of `-default`, or of `-x7`, which is seven times as much."""
    factor = setting(policy)
    return DEFAULT_STALL_SHARE * (1 if factor == "default" else float(factor.removeprefix("x")))


def start_damos(slot: int, instance: Instance, policy: str) -> int:
    """Page out what has been idle for the policy's age. Returns the kdamond's pid."""
    age_s = int(policy.removeprefix("damos-").removesuffix("s"))
    pids = (instance.cgroup / "cgroup.procs").read_text().split()
    settings = {
        "targets/nr_targets": len(pids),
        **{f"targets/{number}/pid_target": pid for number, pid in enumerate(pids)},
        "operations": "vaddr",
        # The default of 10 regions would blur the workloads' data sets into each other.
        "monitoring_attrs/nr_regions/min": 100,
        "schemes/nr_schemes": 1,
        "schemes/0/action": "pageout",
        "schemes/0/access_pattern/sz/max": 2**63,
        "schemes/0/access_pattern/nr_accesses/max": 0,
        "schemes/0/access_pattern/age/min": age_s * 1_000_000 // kdamonds.AGGREGATION_US,
        "schemes/0/access_pattern/age/max": 2**32 - 1,
    }
    return kdamonds.start(slot, instance.process.pid, settings)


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


class MemoryHigh(threading.Thread):
    """Holds each follower's memory.high at the recent mean size of its leader."""

    def __init__(self, pairs: list[tuple[Instance, Instance]]) -> None:
        super().__init__(daemon=True)
        self._pairs = pairs
        self.finished = threading.Event()

    def run(self) -> None:
        sizes: list[deque[float]] = [deque(maxlen=FOLLOW_WINDOW_S) for _ in self._pairs]
        while not self.finished.wait(1):
            for (leader, follower), recent in zip(self._pairs, sizes, strict=True):
                recent.append(meters.memory_mib(leader.cgroup))
                (follower.cgroup / "memory.high").write_text(str(int(fmean(recent) * meters.MIB)))


def start_damond(
    slot: int, targets: list[tuple[Instance, str]], model: str | None, logs: Path
) -> subprocess.Popen[bytes]:
    """One daemon for all its copies. Returns once it answers."""
    lines = [f'socket = "{DAMOND_SOCKET}"', 'state_dir = "/run/damond-state"']
    if model:
        lines += ["[defaults]", f"model = {json.dumps(model)}"]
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
