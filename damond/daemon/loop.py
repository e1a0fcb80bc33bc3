"""The daemon: start, the loop, reload and stop."""

import time
from collections.abc import Container, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

from damond import footprint
from damond.access import choose_sources, findings_of
from damond.access.watcher import Tick, Watcher
from damond.api.server import serve
from damond.audit.files import refuse_other_file
from damond.audit.journal import Journal, say
from damond.audit.log import LiveAuditLog
from damond.config.schema import Config, TargetConfig
from damond.daemon import checks
from damond.daemon.api_adapter import ApiAdapter
from damond.daemon.controls import Controls
from damond.daemon.holds import STARVED
from damond.daemon.notify import Notifier
from damond.daemon.recorder import Recorder
from damond.daemon.roster import Roster
from damond.daemon.saved_writes import SavedWrites
from damond.daemon.signals import Signals
from damond.daemon.state import StateFolder
from damond.daemon.target import Services, Target
from damond.kernel import overrides
from damond.kernel.cpu import SpareCpu
from damond.kernel.memory import Memory
from damond.kernel.stalls import SwapinDelays
from damond.memory.bursts import BurstWatcher
from damond.memory.mover import Mover
from damond.targets.provider import TargetProvider
from damond.targets.scanner import NO_PROCESSES
from damond.tiers.disk import ALLOW_REACTION, NO_REACTION
from damond.tiers.host import HostTiers
from damond_policy.errors import DamondError
from damond_policy.predict.model import Model

Models = dict[Path | None, Model]
_FIXED_AT_START = ("socket", "metrics_address", "state_dir", "watch")
_TIDY_EVERY_S = 120.0


class Daemon:
    """`chosen` overrides the configuration's `audit` path, `recording`, `socket` and `watch`."""

    def __init__(
        self, provider: TargetProvider, kdamond: int | None, chosen: dict[str, Any]
    ) -> None:
        self._provider, self._kdamond, self._chosen = provider, kdamond, chosen
        self._tiers, self._bursts = HostTiers(), BurstWatcher()
        self._notifier = Notifier()
        self._signals = Signals(hangup_reloads=True)
        self._config_problem: str | None = None
        self._tidied_s = time.monotonic()

    def run(self) -> int:
        """Returns the exit status. However it ends, the host is left as it was found."""
        footprint.for_the_daemon()
        with ExitStack() as stack:
            self._start(stack)
            while not self._signals.stop:
                histories = {name: target.engine.history for name, target in self._targets.items()}
                tick = self._watcher.next_tick(histories, self._still())
                with self._services.mover.waiting():
                    self._tick(tick)
                self._notifier.send("WATCHDOG=1")
                if self._provider.finished(self._watcher.scanner.found):
                    self._services.journal.note("exited", "the target has exited")
                    break
                if self._signals.reload:
                    self._reload()
                self._follow()
            self._notifier.send("STOPPING=1")
        return self._provider.exit_status(self._signals.stop)

    def _still(self) -> set[str]:
        """The targets whose pages the source may not move."""
        if not self._watcher.source.disturbs:
            return set()
        return {name for name, target in self._targets.items() if target.must_stay}

    def _tick(self, tick: Tick) -> None:
        began_s, memory, services = time.monotonic(), Memory(), self._services
        if failure := services.mover.failure or self._bursts.failure:
            raise failure
        self._catch_up()
        found, resting = self._watcher.scanner.found, set[str]()
        for name, target in self._targets.items():
            processes = found.get(name, NO_PROCESSES)
            if target.rests(tick, processes, memory):
                resting.add(name)
            elif observation := target.observe(tick, processes, memory):
                plan = target.decide(observation)
                on_record = target.record(plan)
                target.act(plan, on_record)
                target.save(tick.end_s)
            target.restorer.go_on(found.get(name), tick.end_s, target.history.origin_s)
        watches = {name: target.burst_watch() for name, target in self._targets.items()}
        self._bursts.watch({name: watch for name, watch in watches.items() if watch})
        self._publish(time.monotonic() - began_s, resting)

    def _catch_up(self) -> None:
        self._services.journal.catch_up()
        self._services.controls.catch_up()
        self._roster.log_outcomes()
        self._saved_writes.catch_up()
        if (cpu := self._services.cpu).look():
            note = ("short_of_cpu", STARVED) if cpu.short else ("spare_cpu", "CPU is spare again")
            self._services.journal.note(*note)
        if time.monotonic() - self._tidied_s >= _TIDY_EVERY_S:
            self._tidied_s = time.monotonic()
            footprint.give_back()

    def _publish(self, tick_s: float = 0.0, resting: Container[str] = ()) -> None:
        no_reaction = f"{NO_REACTION}. {ALLOW_REACTION}" if self._bursts.refused else None
        problems = self._config_problem, self._provider.problem, no_reaction
        self._api.publish(self._targets, self._watcher, tick_s, resting, *problems)

    def _start(self, stack: ExitStack) -> None:
        config, targets, models = self._load()
        moving = self._provider.open_ended or not all(target.dry_run for target in targets)
        self._sources = choose_sources(config.watch, self._kdamond, moving=moving or not targets)
        warnings = self._check(config, targets, moving=moving)
        journal = Journal(LiveAuditLog(config.audit.path, config.audit.max_bytes))
        self._watcher = stack.enter_context(closing(Watcher(self._sources, journal.note)))
        # First of all, so that a second damond is refused before it writes anything.
        self._watcher.hold(bool(targets) or self._provider.open_ended)
        self._config = self._first_config = config
        folder = stack.enter_context(closing(StateFolder(config.state_dir)))
        folder.remove_histories_of_the_dead()
        if self._watcher.holding:
            overrides.put_back()
        self._saved_writes = SavedWrites(self._tiers.disk.writes, folder, journal)
        self._services = Services(
            journal,
            Controls(folder, journal),
            folder,
            stack.enter_context(closing(Recorder(journal))),
            Mover(),
            stack.enter_context(closing(self._tiers)),
            stack.enter_context(closing(SwapinDelays())),
            SpareCpu(),
            self._watcher.source.sample_s,
            asked_for_faults=config.watch == "faults",
        )
        self._roster = Roster(self._services)
        self._api = ApiAdapter(self._services, models[config.defaults.model])
        # The API takes controls until it has closed, which is after `_stop`.
        stack.callback(journal.catch_up)
        stack.enter_context(serve(self._api, config.socket, config.metrics_address))
        stack.callback(self._stop)
        self._adopt(config, targets, models, warnings)
        self._notifier.send("READY=1")

    def _check(self, config: Config, targets: Sequence[TargetConfig], *, moving: bool) -> list[str]:
        named = [target.tiers for target in targets if not (moving and target.dry_run)]
        named += [config.defaults.tiers] * self._provider.open_ended
        if not named:
            return []
        found = findings_of(self._sources), self._tiers.findings(named)
        return checks.require(*found, moving=moving)

    def _stop(self) -> None:
        self._bursts.close()
        self._services.mover.close()
        self._catch_up()
        self._saved_writes.catch_up(now=True)
        for target in self._targets.values():
            target.save()
        reason = "stopped. What is paged out returns as it is used."
        if any(target.tracker.savings.node_bytes for target in self._targets.values()):
            reason += (
                " What is on a slow node stays there: `damond restore` before a stop moves it."
            )
        self._services.journal.note("stopped", reason)

    def _load(self) -> tuple[Config, list[TargetConfig], Models]:
        config, targets = self._provider.load()
        chosen = dict(self._chosen)
        if "audit" in chosen:
            chosen["audit"] = config.audit.model_copy(update={"path": chosen["audit"]})
        refuse_other_file(chosen.get("audit", config.audit).path)
        folders = {config.defaults.model, *(target.model for target in targets)}
        return config.model_copy(update=chosen), targets, {f: Model.load(f) for f in folders}

    def _reload(self) -> None:
        self._signals.reload = False
        self._notifier.send("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
        try:
            config, targets, models = self._load()
            # Trouble with the tier holds paging out back. It is no fault of the new file's.
            warnings = [] if self._watcher.holding else self._check(config, targets, moving=False)
            self._watcher.hold(bool(targets) or self._provider.open_ended)
        except (DamondError, OSError) as error:
            self._config_problem = f"the new configuration was refused, so the old holds: {error}"
            self._services.journal.note("config_refused", self._config_problem)
        else:
            self._adopt(config, targets, models, warnings)
        self._notifier.send("READY=1")

    def _adopt(
        self, config: Config, targets: Sequence[TargetConfig], models: Models, warnings: list[str]
    ) -> None:
        services = self._services
        if config.audit != self._config.audit:
            services.journal.audit = LiveAuditLog(config.audit.path, config.audit.max_bytes)
        self._config, self._api.default_model = config, models[config.defaults.model]
        self._tiers.disk.writes.limit_bytes = config.disk_bytes_per_day
        late = [k for k in _FIXED_AT_START if getattr(config, k) != getattr(self._first_config, k)]
        self._config_problem = f"a restart is needed to change {', '.join(late)}" if late else None
        for warning in warnings:
            say(warning)
        _log_config(services.journal, config, targets, models)
        services.recorder.record_to(config.recording, config.recording_max_bytes)
        self._configured, self._models = targets, models
        self._follow(reloaded=True)
        self._publish()

    def _follow(self, *, reloaded: bool = False) -> None:
        """Take up the provider's targets."""
        wanted, before = self._provider.current(self._config, self._configured), self._targets
        if not (reloaded or self._roster.is_behind(wanted)):
            return
        self._roster.follow(wanted, lambda config: self._models[config.model])
        configs = [target.config for target in self._targets.values()]
        if reloaded:
            self._roots = self._provider.roots(configs, self._services.folder)
            self._watcher.follow(configs, self._roots, self._config.cells)
        else:
            self._watcher.scanner.follow(configs, self._roots)
        named, note = {target.name for target in self._configured}, self._services.journal.note
        for name in sorted(before.keys() - self._targets.keys() if not reloaded else ()):
            note("target_removed", "is no longer a target", name)
        for name in sorted(self._targets.keys() - before.keys() - named):
            match = self._targets[name].config.match
            note("target_added", f"is a target: cgroup {match}", name)

    @property
    def _targets(self) -> dict[str, Target]:
        return self._roster.targets


def _log_config(
    journal: Journal, config: Config, targets: Sequence[TargetConfig], models: Models
) -> None:
    names = ", ".join(
        "each match of " * t.each + t.name + " (dry run)" * t.dry_run for t in targets
    )
    journal.note(
        "config",
        f"watching {names}" if targets else "no targets are configured",
        config=config.model_dump(mode="json"),
        targets=[
            asdict(t) | {"settings": t.settings.model_dump(), "model": t.model and str(t.model)}
            for t in targets
        ],
    )
    for folder, model in models.items():
        name, sha256 = str(folder or "embedded"), model.manifest.sha256
        reason = f"model {name}, checksum {sha256[:12]}"
        journal.audit.event("model", model=name, sha256=sha256, reason=reason)
