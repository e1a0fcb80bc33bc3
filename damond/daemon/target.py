"""One target: its engine, its memory, and a tick's steps for it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from damond.access.watcher import Tick
from damond.audit.journal import Journal
from damond.config.schema import TargetConfig
from damond.daemon.bursts import Bursts
from damond.daemon.controls import Controls
from damond.daemon.holds import STARVED_IDLE_S, Holds
from damond.daemon.recorder import Recorder
from damond.daemon.restore import Restorer
from damond.daemon.saved_history import SavedHistory
from damond.daemon.state import StateFolder
from damond.kernel.cpu import SpareCpu
from damond.kernel.memory import Memory
from damond.kernel.stalls import SwapinDelays
from damond.memory.bursts import Watch
from damond.memory.mover import Mover
from damond.memory.objects import MemoryObject
from damond.memory.process_counters import StallMeter
from damond.memory.tracker import MemoryTracker
from damond.targets.scanner import TargetProcesses
from damond.tiers.host import HostTiers
from damond.tiers.ladder import Ladder
from damond_policy.decide.reasons import explain, explain_step
from damond_policy.engine import Engine
from damond_policy.observation import Observation, TierTerms
from damond_policy.plan import Plan, Step
from damond_policy.predict.model import Model

# The cells that all targets together may probe in a tick, each with 2 KiB of pagemap.
PROBES_PER_TICK = 2048


@dataclass(frozen=True)
class Services:
    """What all targets share."""

    journal: Journal
    controls: Controls
    folder: StateFolder
    recorder: Recorder
    mover: Mover
    tiers: HostTiers
    delays: SwapinDelays
    cpu: SpareCpu
    sample_s: float
    asked_for_faults: bool
    """Whether the user has named the source that moves pages, which a dry run then allows."""


class Target:
    """Lives for as long as the configuration selects the same processes under its name."""

    def __init__(self, config: TargetConfig, model: Model, services: Services) -> None:
        self.name, self.services = config.name, services
        self.engine = Engine(model, config.settings)
        self.holds = Holds(self.name, services.controls, services.journal)
        ladder = Ladder.of(services.tiers, config.tiers, TargetProcesses(), Memory(), node=False)
        self.tracker = MemoryTracker(
            services.mover, services.delays, services.sample_s, self.holds.reason, ladder
        )
        self.bursts = Bursts(self.name, services.journal, self.holds.reason)
        self.restorer = Restorer(self.name, services.controls, self.tracker, self.holds)
        self.history = SavedHistory(self.name, services.folder, services.journal, self.engine)
        self.stalls = StallMeter()
        self.found = TargetProcesses()
        self.observation: Observation | None = None
        self.plan: Plan | None = None
        self._objects: Mapping[int, MemoryObject] = {}
        self._fresh, self._unmeasured_s = True, 0.0
        self.reconfigure(config, model)

    def reconfigure(self, config: TargetConfig, model: Model) -> None:
        self.config, self.engine.settings, self.engine.model = config, config.settings, model
        self.holds.dry_run, self._may_rest = config.dry_run, False
        self.tracker.reclaim.file_cache = config.file_cache

    def retire(self) -> None:
        """It has left the configuration."""
        self.holds.retired = True
        self.services.recorder.end(self.name)
        self.services.folder.remove_history(self.name)

    @property
    def must_stay(self) -> bool:
        """Whether not even the source may move a page."""
        held = self.holds.by_space.keys() >= self.tracker.watched_spaces and self.holds.by_space
        unasked = self.config.dry_run and not self.services.asked_for_faults
        return bool(unasked or self.holds.paused or held)

    def log_outcomes(self) -> None:
        for outcome in self.tracker.collect():
            if outcome.move != "mark":
                self.services.journal.audit.event("outcome", target=self.name, **vars(outcome))
            self.restorer.take(outcome, self.found)
        self._log_bursts()

    def _log_bursts(self) -> None:
        if self.plan and (fetched := self.bursts.log(self.plan.time_s)):
            self.tracker.note_burst(fetched, self.plan.time_s)

    def rests(self, tick: Tick, found: TargetProcesses, memory: Memory) -> bool:
        """If the tick shows nothing new and nothing is due, learn from it and probe nothing."""
        last, counts, origin_s = self.observation, tick.counts.get(self.name), self.history.origin_s
        if last is None or counts is None or origin_s is None or not found.same_as(self.found):
            return False
        watched, rest = tick.watched[self.name], (last.feedback, last.own_share, last.tiers)
        seen = Observation(tick.end_s - origin_s, tick.covered_s, watched.cells, counts, *rest)
        if not (self._may_rest and self.engine.would_rest(seen)):
            return False
        if not (self.config.dry_run or self.tracker.is_still(watched, memory)):
            return False
        self._unmeasured_s += tick.covered_s * (not self.config.dry_run)
        self.observation, self.found = seen, found
        self.decide(seen)
        return True

    def observe(self, tick: Tick, found: TargetProcesses, memory: Memory) -> Observation | None:
        """What this tick shows of the target; None if it wasn't seen."""
        self.found, seen, tracker, self._may_rest = found, None, self.tracker, False
        # A dry run shows what would happen if the tiers were there.
        placed = TargetProcesses() if self.config.dry_run else found
        had_node = tracker.ladder.node is not None
        tracker.ladder = Ladder.of(
            self.services.tiers, self.config.tiers, placed, memory, node=had_node
        )
        if self.name in tick.counts and found.among(tick.watched[self.name].objects):
            seen = self.observation = self._see(tick, memory)
            self._may_rest = True
        if not self.config.dry_run:
            tracker.measure_savings(found, memory, just_read=seen is not None)
        return seen

    def _see(self, tick: Tick, memory: Memory) -> Observation:
        self._objects = tick.watched[self.name].objects
        if self.history.origin_s is None:
            self._fresh = not self.history.begin(self._objects, tick.end_s)
            if self._fresh:
                self.engine = Engine(self.engine.model, self.engine.settings)
        self.tracker.lay_over(tick.watched[self.name], self.found)
        seen = tick.observation(self.name, self.history.origin_s or tick.end_s)
        seen = replace(seen, tiers=self.terms())
        if self.config.dry_run:
            return seen
        tracker, share = self.tracker, len(seen.cells) / sum(map(len, tick.counts.values()))
        probes = int(PROBES_PER_TICK * share) + 1
        accesses, feedback = tracker.measure(
            seen.accesses, tick.end_s, memory, probes, self.config.settings
        )
        nominal_s = self.config.settings.refault_cost_s(1)
        elapsed_s, self._unmeasured_s = self._unmeasured_s + tick.covered_s, 0.0
        stall_s = self.stalls.add(feedback.stall_s, tracker.refaulted_bytes, nominal_s, elapsed_s)
        reasons, watched = tracker.hold_reasons(), tracker.watched_spaces
        self.holds.update({s: why for s, why in reasons.items() if s in watched}, watched)
        resting = self.holds.paused or tracker.disk_busy
        allowed = not resting and tracker.outside(self.holds.by_space)
        reclaim = tracker.reclaimable(reasons | self.holds.by_space, feedback)
        reclaim = reclaim._replace(allowed=reclaim.allowed and not resting)
        feedback = replace(feedback, stall_s=stall_s, may_page_out=allowed, reclaim=reclaim)
        return replace(seen, accesses=accesses, feedback=feedback)

    def terms(self) -> tuple[TierTerms, ...]:
        least_s = STARVED_IDLE_S * self.services.cpu.short
        every = self.tracker.terms()
        return tuple(one._replace(least_idle_s=max(one.least_idle_s, least_s)) for one in every)

    def decide(self, observation: Observation) -> Plan:
        """The recording gets exactly what the engine does, so that replay decides the same."""
        savings = None if self.config.dry_run else self.tracker.savings
        sizes = self.found, savings
        self.services.recorder.write(self.name, self.engine, observation, *sizes, fresh=self._fresh)
        self.plan, self._fresh = self.engine.step(observation), False
        self.holds.missing_ticks = self.engine.planner.blind
        return self.plan

    def record(self, plan: Plan) -> bool:
        """Log a plan. Returns whether its decisions are on record."""
        journal = self.services.journal
        for notice in plan.notices:
            journal.note(notice.event, notice.reason, self.name, time_s=plan.time_s)
        if self.holds.paused:
            return False
        decisions = explain(plan, self.engine.model)
        return journal.audit.decisions(self.name, decisions, dry_run=self.config.dry_run)

    def act(self, plan: Plan, on_record: bool) -> None:
        """Queue a plan's moves. Bringing memory back does no harm, so it needs no record."""
        if self.config.dry_run or self.holds.paused:
            return
        self.tracker.carry_out("prefetch", plan.prefetch, plan)
        used = self.tracker.to_promote
        if len(used) and len(used := np.setdiff1d(used, plan.prefetch)):
            reason = "it is in use on the slow node, which wasn't foreseen"
            self.bursts.note("promote", plan.cells.take(used), reason, plan.time_s)
            self.tracker.submit("promote", used, plan.time_s)
        self.tracker.submit("refresh", plan.refresh, plan.time_s)
        # The pages of a burst that began during this tick look stranded.
        self._log_bursts()
        self.tracker.remap_stranded(self.holds.by_space, plan)
        if on_record:
            self.tracker.carry_out("pageout", plan.pageout, plan)
            self.tracker.carry_out("sink", plan.sink, plan)
            if plan.time_s >= self.config.settings.warmup_s:
                self.tracker.mark_shared(self.holds.by_space, plan.time_s)
        if plan.step:
            self._ask_kernel(plan.step, plan.time_s)

    def burst_watch(self) -> Watch | None:
        """What it takes to react to a burst from disk, until the next tick."""
        seen, plan = self.observation, self.plan
        if not (seen and seen.feedback and plan and self.tracker.ladder.has("disk")):
            return None
        objects = self.found.among(self._objects)
        return self.bursts.watch(self.engine, seen.feedback, plan, objects, self.found.tracked)

    def _ask_kernel(self, step: Step, time_s: float) -> None:
        for request in self.tracker.ask_kernel(step, time_s):
            reason = explain_step(step, request.left_bytes, page_cache=request.kind == "uncache")
            fields = {"cgroup": str(request.cgroup), "asked_bytes": request.left_bytes}
            audit = self.services.journal.audit
            if audit.event(request.kind, target=self.name, time_s=time_s, **fields, reason=reason):
                self.tracker.queue(request, request.left_bytes)

    def save(self, now_s: float | None = None) -> None:
        self.history.save(self.engine, self._objects, now_s)
