"""A run of `damond survey`: watch every service, and rank them."""

import os
import time
from collections import Counter
from collections.abc import Iterator, Set
from contextlib import suppress
from functools import partial
from pathlib import Path

from rich.progress import Progress

from damond.api.client import status_if_running
from damond.api.status import Status, TargetStatus
from damond.config.load import load_config
from damond.config.schema import Config
from damond.daemon.signals import Signals
from damond.kernel import cgroups, moves
from damond.kernel.memory import Memory
from damond.memory.reclaim import too_mixed
from damond.replay.forecast import DAEMON_BYTES, POOL_SHARES
from damond.report import terminal
from damond.survey import services
from damond.survey.drop_in import drop_in
from damond.survey.idle import IdleMeter, Reading
from damond.survey.result import Result, Service
from damond.targets import names
from damond.targets.discovery import Host
from damond.targets.scanner import NO_PROCESSES
from damond.tiers.host import HostTiers
from damond.tiers.ladder import Ladder
from damond.units import format_size
from damond_policy.errors import DamondError, InputError

# A target costs cells and CPU, so it has to free this much, and this share of its memory.
WORTH_BYTES, WORTH_SHARE = 8 << 20, 0.02
_REREAD_EVERY_S = 15.0
_NAP_S = 0.25

Members = dict[Path, set[int]]


def survey(duration_s: float, socket: Path | None) -> Result:
    """A signal ends the watching early, and what was seen until then is the result."""
    if os.geteuid():
        raise DamondError("survey reads every process's mappings. Run it as root.")
    if not (cgroups.ROOT / "cgroup.controllers").exists():
        raise DamondError(f"survey finds services by cgroup v2, which {cgroups.ROOT} is not.")
    signals, remarks, config = Signals(hangup_reloads=False), list[str](), Config()
    with suppress(InputError):  # `check-config` tells what is wrong with it.
        config = load_config()
    ask = partial(status_if_running, socket, config.socket, remarks, "The daemon's targets")
    status = ask()
    with terminal.progress() as progress:
        meters = {}
        for cgroup, pids in progress.track(_untiered(status).items(), description="Starting"):
            meters[cgroup] = IdleMeter(cgroup)
            meters[cgroup].begin(pids)
        watched_s = _watch(meters, duration_s, signals, progress)
        status, host, memory = ask() or status, Host(), Memory()
        found, tiers = list(_targets(status)), HostTiers()
        ladder = Ladder.of(tiers, config.defaults.tiers, NO_PROCESSES, memory, node=False)
        for cgroup, pids in progress.track(_untiered(status).items(), description="Reading"):
            reading = (meters.get(cgroup) or IdleMeter(cgroup)).read(pids, host)
            if cgroup not in meters:
                reading.doubts.add("late")
            remarks += _leave_out_what_would_stay(cgroup, reading, ladder)
            found.append(_service(cgroup, reading, memory))
    found.sort(key=lambda each: (-each.saving_bytes, -each.idle_bytes, -each.memory_bytes))
    worth = [each for each in found if each.worth_it]
    saving_bytes, own_bytes = sum(e.saving_bytes for e in worth), 0 if status else DAEMON_BYTES
    lacking = tiers.findings([config.defaults.tiers])
    remarks += [f"Nothing can move yet: {e}" for e in lacking if e.fix and e.needed_for == "moving"]
    return Result(
        duration_s=watched_s,
        interrupted=watched_s < duration_s,
        saving_bytes=saving_bytes,
        damond_bytes=own_bytes,
        net_bytes=saving_bytes - own_bytes,
        drop_in=drop_in(worth, config) if saving_bytes > own_bytes else None,
        remarks=list(dict.fromkeys(remarks)),
        services=found,
    )


def _members(status: Status | None) -> Members:
    """The processes of each service that has any, damond's aside."""
    ours = {0, os.getpid(), status.pid if status else 0}
    return {cgroup: pids for cgroup in services.find() if (pids := cgroups.members(cgroup) - ours)}


def _untiered(status: Status | None) -> Members:
    """The others are left alone: the daemon samples the same bits."""
    tiered = {pid for target in (status.targets if status else ()) for pid in target.pids}
    return {cgroup: pids for cgroup, pids in _members(status).items() if tiered.isdisjoint(pids)}


def _watch(
    meters: dict[Path, IdleMeter], duration_s: float, signals: Signals, progress: Progress
) -> float:
    """Returns for how long every service has been watched."""
    task = progress.add_task("Watching. Ctrl-C ends it early.", total=duration_s)
    began_s, due_s = time.monotonic(), _REREAD_EVERY_S
    while (watched_s := time.monotonic() - began_s) < duration_s and not signals.stop:
        progress.update(task, completed=watched_s)
        if watched_s >= due_s:
            # Reclaim wipes the bits at any moment, so a single reading could miss most uses.
            host = Host()
            for cgroup, meter in meters.items():
                if not signals.stop and meter.disturbed:
                    meter.read(cgroups.members(cgroup) - {0, os.getpid()}, host)
            due_s = time.monotonic() - began_s + _REREAD_EVERY_S
        time.sleep(_NAP_S)
    progress.remove_task(task)
    return watched_s


def _freed_bytes(*far_bytes: float) -> list[int]:
    """For the low end of the range, the forecast and the high end."""
    return [round(each) for each in (far_bytes * (1 - POOL_SHARES)).tolist()]


def _below_root(cgroup: Path) -> str:
    return str(cgroup.relative_to(cgroups.ROOT))


def _leave_out_what_would_stay(cgroup: Path, reading: Reading, ladder: Ladder) -> Iterator[str]:
    """What forks share leaves for swap only by the kernel's reclaim. Yields why it can't."""
    if ladder.node or not ladder.swap or (size_bytes := reading.forked_idle_bytes) < WORTH_BYTES:
        return
    stat = cgroups.memory_stat(cgroups.charged(cgroup))
    why = too_mixed(stat, reading.kinds["shared"], reading.skipped)
    why = why or ladder.swap.reclaim_hold_reason(stat, incompressible=False)
    if why := why or moves.reclaim_refusal(cgroups.charged(cgroup)):
        reading.idle_bytes = max(reading.idle_bytes - size_bytes, 0)
        most_bytes = reading.most_idle_bytes - reading.most_forked_idle_bytes
        reading.most_idle_bytes = max(most_bytes, reading.idle_bytes)
        yield (
            f"{names.of_cgroup(cgroup)} has {format_size(size_bytes)} more that is idle, but its "
            f"processes share that, and the kernel can't be asked to move it: {why}."
        )


def _service(cgroup: Path, reading: Reading, memory: Memory) -> Service:
    kinds, skipped, idle_bytes = reading.kinds.copy(), +reading.skipped, reading.idle_bytes
    stat = Counter(cgroups.memory_stat(cgroup))
    kinds["file_cache"] = stat["file"] - stat["shmem"]
    charged_bytes = int(cgroups.number(cgroup, "memory.current", 0)) - stat["hugetlb"]
    kinds["other"] = max(charged_bytes - kinds.total() - skipped.total() + skipped["hugetlb"], 0)
    memory_bytes, doubts = kinds.total() + skipped.total(), reading.doubts.copy()
    room_bytes, why = services.swap_room({cgroup, *reading.groups}, memory)
    sure_bytes = 0 if doubts & {"reclaimed", "children"} else idle_bytes
    far = sure_bytes, idle_bytes, reading.most_idle_bytes
    low, saving, high = _freed_bytes(*(max(min(each, room_bytes), 0) for each in far))
    if reading.most_idle_bytes - idle_bytes >= WORTH_BYTES:
        doubts.add("sharing")
    if skipped["guest"]:
        doubts.add("guest")
    return Service(
        name=names.of_cgroup(cgroup),
        cgroup=_below_root(cgroup),
        memory_bytes=memory_bytes,
        idle_bytes=idle_bytes,
        saving_bytes=saving,
        low_bytes=low,
        high_bytes=high,
        kinds=dict(+kinds),
        skipped_bytes=dict(skipped),
        doubts=sorted(doubts),
        no_swap=why if room_bytes <= 0 else None,
        worth_it=saving >= max(WORTH_BYTES, WORTH_SHARE * memory_bytes),
    )


def _targets(status: Status | None) -> Iterator[Service]:
    members = _members(status) if status else {}
    for target in status.targets if status else ():
        if homes := {cgroup for cgroup, pids in members.items() if pids.intersection(target.pids)}:
            yield _target(target, homes)


def _target(target: TargetStatus, homes: Set[Path]) -> Service:
    """One that spans several services has their common ancestor as its cgroup."""
    cgroup, skipped = Path(os.path.commonpath(list(homes))), +Counter(target.skipped_bytes)
    del skipped["incompressible"]  # It is a part of what is watched.
    forecast = _freed_bytes(*[target.far_bytes] * 3)
    low, saving, high = forecast if target.dry_run else [target.saved_bytes] * 3
    return Service(
        name=names.of_cgroup(cgroup) if len(homes) == 1 else target.name,
        cgroup=_below_root(cgroup),
        memory_bytes=target.watched_bytes + skipped.total(),
        idle_bytes=target.far_bytes,
        saving_bytes=saving,
        low_bytes=low,
        high_bytes=high,
        kinds={"watched": target.watched_bytes},
        skipped_bytes=dict(skipped),
        target=target.name,
        dry_run=target.dry_run,
    )
