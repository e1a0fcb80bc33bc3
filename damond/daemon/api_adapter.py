"""The daemon as the API sees it: the last tick's snapshot, and the controls."""

import os
import time
from collections.abc import Container, Mapping

import numpy as np
from msgspec.structs import replace

from damond.access.watcher import Watcher
from damond.api.status import Status, TargetStatus
from damond.daemon.status import CostMeter, describe
from damond.daemon.target import Services, Target
from damond_policy.arrays import Floats
from damond_policy.predict.features import FEATURES
from damond_policy.predict.model import Model


class ApiAdapter:
    """The loop calls `publish`. The rest is `api.daemon.Daemon`, for the server's threads."""

    def __init__(self, services: Services, default_model: Model) -> None:
        self.default_model = default_model
        self._services, self._controls = services, services.controls
        self._began_s = time.monotonic()
        self._meter = CostMeter()
        self._targets: Mapping[str, Target] = {}
        self._status = Status(pid=os.getpid(), unix_time_s=time.time(), uptime_s=0, cell_budget=0)

    def publish(
        self,
        targets: Mapping[str, Target],
        watcher: Watcher,
        tick_s: float,
        resting: Container[str],
        *loop_problems: str | None,
    ) -> None:
        """A target that is `resting` keeps its status."""
        old = {each.name: each for each in self._status.targets if each.name in resting}
        services, audit = self._services, self._services.journal.audit
        problems = (
            audit.problem,
            *loop_problems,
            services.recorder.problem,
            *services.folder.problems.values(),
        )
        writes, on_disk = (
            services.tiers.disk.writes,
            any(t.tracker.ladder.has("disk") for t in targets.values()),
        )
        self._targets = targets
        self._status = replace(
            self._status,
            unix_time_s=time.time(),
            uptime_s=time.monotonic() - self._began_s,
            problems=list(filter(None, problems)),
            source=watcher.source.name if watcher.holding else None,
            cell_budget=watcher.layout.budget,
            ticks_total=watcher.ticks,
            missed_ticks_total=watcher.missed_ticks,
            audit_log=str(audit.path.absolute()),
            disk_written_bytes=writes.written_bytes if on_disk else None,
            disk_bytes_per_day=writes.limit_bytes if on_disk else None,
            cost=self._meter.read(tick_s, watcher.source.worker_pid),
            targets=[
                old.get(name) or describe(target, watcher) for name, target in targets.items()
            ],
        )

    def status(self) -> Status:
        status = self._status
        targets = [self._controlled(target) for target in status.targets]
        return replace(status, paused=self._controls.paused(None), targets=targets)

    def _controlled(self, status: TargetStatus) -> TargetStatus:
        """The controls show at once, not after the next tick."""
        target = self._targets.get(status.name)
        if target and status.name in self._controls.restoring:
            return replace(status, state="restoring", why=target.restorer.error)
        if self._controls.paused(status.name):
            return replace(status, state="paused", why=None)
        return status

    def pause(self, target: str | None) -> None:
        self._controls.pause(target)

    def resume(self, target: str | None) -> None:
        self._controls.resume(target)

    def restore(self, target: str | None) -> None:
        self._controls.restore(target, self._targets)

    def model(self, target: str | None) -> Model:
        found = self._targets.get(target or "")
        return found.engine.model if found else self.default_model

    def recent_rows(self, target: str | None) -> Floats:
        plans = [one.plan for name, one in self._targets.items() if target in (None, name)]
        rows = [plan.features for plan in plans if plan]
        return np.concatenate(rows) if rows else np.empty((0, len(FEATURES)), np.float32)
