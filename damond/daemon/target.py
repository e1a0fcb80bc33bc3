"""One target: its engine, its tier, and a tick's steps for it."""

from dataclasses import dataclass, replace

from damond.access.layout import Watched
from damond.access.watcher import Tick
from damond.audit.journal import Journal
from damond.config.schema import TargetConfig
from damond.daemon.controls import Controls
from damond.daemon.recorder import Recorder
from damond.daemon.state import HistoryHeader, StateFolder
from damond.kernel.memory import Memory
from damond.kernel.ownership import boot_id
from damond.kernel.stalls import SwapinDelays
from damond.memory import savings
from damond.memory.mover import Kind, Mover
from damond.memory.tracker import Tier
from damond.targets.scanner import TargetProcesses
from damond_policy.decide.reasons import explain
from damond_policy.engine import Engine
from damond_policy.errors import InputError
from damond_policy.observation import Observation
from damond_policy.plan import Plan
from damond_policy.predict.model import Model

# The cells that all targets together may probe in a tick, each with 2 KiB of pagemap.
PROBES_PER_TICK = 2048
FIRST_SAVE_S, SAVE_EVERY_S = 30.0, 300.0
RESTORE_RETRY_S = 5.0
STALL_MEMORY_S = 60.0


@dataclass(frozen=True)
class Services:
    """What all targets share."""

    journal: Journal
    controls: Controls
    folder: StateFolder
    recorder: Recorder
    mover: Mover
    delays: SwapinDelays


class Target:
    """Lives for as long as the configuration selects the same processes under its name."""

    def __init__(self, config: TargetConfig, model: Model, services: Services) -> None:
        self.name, self.config, self.services = config.name, config, services
        self.engine = Engine(model, config.settings)
        self.tier = Tier(services.mover, services.delays)
        self.census = TargetProcesses()
        self.watched: Watched | None = None
        self.observation: Observation | None = None
        self.plan: Plan | None = None
        self.obstacles: dict[int, str] = {}
        """Why nothing of a process may be paged out now, by pid."""
        self.savings = savings.Savings()
        self.restore_error: str | None = None
        self.stall_share = self.stall_s_total = 0.0
        self._refaulted_bytes = 0
        self._origin_s: float | None = None
        self._save_at_s = self._restore_at_s = 0.0
        self._retired, self._fresh = False, True
        self._saved = self._load_history()

    def reconfigure(self, config: TargetConfig, model: Model) -> None:
        self.config, self.engine.settings, self.engine.model = config, config.settings, model

    def retire(self) -> None:
        """It has left the configuration."""
        self._retired = True
        self.services.recorder.end(self.name)
        self.services.folder.remove_history(self.name)

    def _veto(self, kind: Kind) -> str | None:
        """Called on the mover's thread: whatever has happened since a move was queued."""
        controls = self.services.controls
        if self._retired:
            return "the target was removed"
        if kind == "restore":
            return None if self.name in controls.restoring else "the restore was called off"
        if controls.paused(self.name):
            return "paused"
        if self.config.dry_run:
            return "it is now a dry run"
        return self.services.journal.audit.problem or self.doubt() if kind == "pageout" else None

    def doubt(self) -> str | None:
        """Why the engine has stopped paging out, if it has."""
        return "most ticks are missed; give damond more CPU" if self.engine.planner.blind else None

    def log_outcomes(self) -> None:
        for outcome in self.tier.collect():
            fields = {key: value for key, value in vars(outcome).items() if key != "pending"}
            self.services.journal.audit.event("outcome", target=self.name, **fields)
            if outcome.move == "restore" and self.name in self.services.controls.restoring:
                self.restore_error = outcome.error or self.census.problem
                if self.restore_error is None:
                    self.services.controls.restored(self.name)

    def observe(self, tick: Tick, census: TargetProcesses, memory: Memory) -> Observation | None:
        """What this tick shows of the target; None if it wasn't seen."""
        self.census = census
        seen = self._see(tick, census, memory)
        samples = self.tier.counters.samples if seen and seen.feedback else {}
        if not self.config.dry_run:
            self.savings = savings.measure(census, samples, memory)
        return seen

    def _see(self, tick: Tick, census: TargetProcesses, memory: Memory) -> Observation | None:
        if self.name not in tick.counts or not census.among(tick.watched[self.name].members):
            return None
        self.watched = tick.watched[self.name]
        if self._origin_s is None:
            self._origin_s = self._recall(self.watched) or tick.end_s
            self._save_at_s = tick.end_s + FIRST_SAVE_S
        self.tier.lay_over(self.watched, census)
        seen = tick.observation(self.name, self._origin_s)
        if not self.config.dry_run:
            seen = self._with_feedback(seen, tick, memory)
        self.observation = seen
        return seen

    def _with_feedback(self, seen: Observation, tick: Tick, memory: Memory) -> Observation:
        share = len(seen.cells) / sum(map(len, tick.counts.values()))
        probes = int(PROBES_PER_TICK * share) + 1
        accesses, feedback = self.tier.measure(seen.accesses, tick.end_s, memory, probes)
        # A floor, for waits that neither delay accounting nor PSI saw.
        back_bytes = self.tier.refaulted_bytes - self._refaulted_bytes
        self._refaulted_bytes += back_bytes
        stall_s = max(feedback.stall_s, self.config.settings.refault_cost_s(back_bytes))
        self.stall_s_total += stall_s
        self.stall_share += (stall_s - self.stall_share * tick.covered_s) / STALL_MEMORY_S
        problem = self.services.journal.audit.problem
        self._set_obstacles(
            dict.fromkeys(self.tier.pids, problem) if problem else self.tier.obstacles(memory)
        )
        paused = self.services.controls.paused(self.name)
        allowed = not paused and self.tier.unobstructed(self.obstacles)
        feedback = replace(feedback, stall_s=stall_s, may_page_out=allowed)
        return replace(seen, accesses=accesses, feedback=feedback)

    def _set_obstacles(self, obstacles: dict[int, str]) -> None:
        old, self.obstacles = set(self.obstacles.values()), obstacles
        for why in sorted(set(obstacles.values()) - old):
            part = "" if obstacles.keys() >= self.tier.pids else " for part of it"
            self.services.journal.note("held", f"paging out stops{part}: {why}", self.name)
        if old and not obstacles:
            self.services.journal.note("released", "paging out resumes", self.name)

    def decide(self, observation: Observation) -> Plan:
        """The recording gets exactly what the engine does, so that replay decides the same."""
        self.services.recorder.write(self.name, self.engine, observation, fresh=self._fresh)
        self.plan, self._fresh = self.engine.step(observation), False
        return self.plan

    def record(self, plan: Plan) -> bool:
        """Log a plan. Returns whether its decisions are on record."""
        journal = self.services.journal
        for notice in plan.notices:
            journal.note(notice.event, notice.reason, self.name, time_s=plan.time_s)
        if self.services.controls.paused(self.name):
            return False
        decisions = explain(plan, self.engine.model)
        return journal.audit.decisions(self.name, decisions, dry_run=self.config.dry_run)

    def act(self, plan: Plan, on_record: bool) -> None:
        """Queue a plan's moves. Bringing memory back does no harm, so it needs no record."""
        if self.config.dry_run or self.services.controls.paused(self.name):
            return
        self.tier.submit("prefetch", plan.prefetch, plan.time_s, self._veto)
        self.tier.submit("refresh", plan.refresh, plan.time_s, self._veto)
        if not self.obstacles.keys() >= self.tier.pids:
            allowed = self.tier.unobstructed(self.obstacles)
            self.tier.remap_stranded(self.savings, allowed, plan.time_s, self._veto)
        if on_record:
            self.tier.submit("pageout", plan.pageout, plan.time_s, self._veto)

    def continue_restore(self, now_s: float, *, known: bool) -> None:
        """Bring everything back once earlier moves have ended, and try again while that fails.

        `known` says that the target's processes have been looked for.
        """
        untouched = self.config.dry_run and not self.tier.moved_bytes["pageout"]
        if untouched or (known and not self.census.members and not self.census.problem):
            self.services.controls.restored(self.name)
        elif self.tier.idle and now_s >= self._restore_at_s:
            self._restore_at_s, self.restore_error = now_s + RESTORE_RETRY_S, self.census.problem
            self.tier.restore(self.census, now_s - (self._origin_s or now_s), self._veto)

    def _load_history(self) -> HistoryHeader | None:
        """Before any cells are laid out, so that those of a large target go where they were."""
        try:
            if saved := self.services.folder.load_history(self.name):
                self.engine.restore(saved[1])
                return saved[0]
        except InputError as error:
            reason = f"{error}; learning starts afresh"
            self.services.journal.note("state_refused", reason, self.name)
        return None

    def _recall(self, watched: Watched) -> float | None:
        """Keep the saved history if it is of these very processes. Returns its time origin."""
        if self._saved is None:
            return None
        same = [
            watched.members[identity[0]].process.identity == identity
            for identity in self._saved.identities
            if identity[0] in watched.members
        ]
        if not (same and all(same)):
            self.engine = Engine(self.engine.model, self.engine.settings)
            return None
        self._fresh = False
        reason = "continuing from its saved history"
        self.services.journal.note("history_restored", reason, self.name)
        return self._saved.origin_s

    def save(self, now_s: float | None = None) -> None:
        """Save what was learned if that is due at `now_s` or, without it, in any case."""
        if self.watched is None or self._origin_s is None:
            return
        if now_s is not None and now_s < self._save_at_s:
            return
        self._save_at_s = (now_s or 0) + SAVE_EVERY_S
        processes = [member.process for member in self.watched.members.values()]
        if not any(process.alive() for process in processes):
            self.services.folder.remove_history(self.name)
            return
        identities = [process.identity for process in processes]
        header = HistoryHeader(boot_id=boot_id(), origin_s=self._origin_s, identities=identities)
        self.services.folder.save_history(self.name, header, self.engine.state())
