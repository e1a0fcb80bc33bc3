"""The results as Markdown. A figure is the mean over seeds, with their range in brackets."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter
from statistics import fmean

from bench.live import score
from bench.live.results import EVICTED, USUAL_TIER, Copy, Job, Trial, by_tier, family, setting
from bench.live.score import Cost, Score
from bench.live.tiers import TIERS
from bench.workloads.services import EVERY_WORKLOAD, SERVICES

MAX_LATE_S = 10
# A guest this busy makes damond miss ticks, even if the load keeps time.
MAX_BUSY_SHARE = 0.9
SWAPINS: Cost = attrgetter("swapins")
FAULTS: Cost = attrgetter("major_faults")
SLOW_READS: Cost = attrgetter("slow_reads")
STALL: Cost = attrgetter("stall_share")

Groups = dict[tuple[str, str], list[Score]]
"""By workload and policy."""


def _table(header: str, rows: Iterable[Sequence[str]]) -> str:
    lines = [header, " | ".join("---" for _ in header.split("|")), *map(" | ".join, rows)]
    return "\n".join(f"| {line} |" for line in lines)


def _spread(values: Iterable[float], style: str, middle: float | None = None) -> str:
    values = list(values)
    text = format(fmean(values) if middle is None else middle, style)
    low, high = format(min(values), style), format(max(values), style)
    return text if low == high else f"{text} ({low} to {high})"


def _kind(workload: str) -> str:
    if workload in SERVICES:
        return workload
    return "recurring" if EVERY_WORKLOAD[workload].recurring else "unpredictable"


def _ratio(group: list[Score], cost: Cost) -> str:
    """The range is of the seeds that ran all the group's workloads."""
    mean, workloads = score.mean_ratio(group, cost), {one.copy.workload for one in group}
    seeds = [[one for one in group if one.seed == seed] for seed in {one.seed for one in group}]
    whole = [some for some in seeds if {one.copy.workload for one in some} == workloads]
    return _spread([score.mean_ratio(some, cost) for some in whole] or [mean], ".2f", mean)


def _headline(groups: Groups) -> str:
    kinds = defaultdict(list)
    for (workload, policy), group in groups.items():
        kinds[_kind(workload), policy].append(group)
    rows = [
        [
            ", ".join(group[0].copy.workload for group in alike),
            policy,
            f"{fmean(fmean(one.saved_share for one in group) for group in alike):.0%}",
            *(_ratio([one for group in alike for one in group], c) for c in (SWAPINS, FAULTS)),
        ]
        for (_, policy), alike in kinds.items()
    ]
    header = "Workloads | Policy | Memory saved | Times fewer swap-ins | Times fewer major faults"
    return _table(header, rows)


def _counts(group: list[Score], cost: Cost) -> list[str]:
    return [
        _spread((cost(one.copy) for one in group), ",.0f"),
        _spread((one.best_peer(cost) for one in group), ",.0f"),
        _ratio(group, cost),
    ]


def _data(group: list[Score]) -> str:
    return "intact" if all(one.intact for one in group) else "DIFFERS"


def _against_peers(groups: Groups) -> str:
    rows = [
        [
            *key,
            _spread((one.saved_share for one in group), ".0%"),
            *_counts(group, SWAPINS),
            *_counts(group, FAULTS),
            _data(group),
        ]
        for key, group in groups.items()
    ]
    header = (
        "Workload | Policy | Memory saved | Swap-ins | Best peer's | Times fewer"
        " | Major faults | Best peer's | Times fewer | Data"
    )
    return _table(header, rows)


def _added(group: list[Score], cost: Cost, style: str) -> str:
    own = fmean(cost(one.copy) - cost(one.alone) for one in group)
    peer = fmean(one.best_peer(cost) - cost(one.alone) for one in group)
    return f"{own:{style}} / {peer:{style}}"


def _added_ms(group: list[Score], kind: str, figure: str) -> str:
    timed = [one for one in group if kind in one.copy.latency]
    read = attrgetter(figure)
    return _added(timed, lambda copy: read(copy.latency[kind]), "+z.1f") if timed else "-"


def _freed_and_added(groups: Groups) -> str:
    rows = [
        [
            *key,
            _spread((one.freed_mib(one.copy) for one in group), "z.0f"),
            f"{fmean(one.alone.memory_mib for one in group):.0f}",
            _added(group, STALL, "z.3%"),
            _added_ms(group, "request", "median_ms"),
            _added_ms(group, "request", "p99_ms"),
            _added_ms(group, "job", "mean_ms"),
        ]
        for key, group in groups.items()
    ]
    header = (
        "Workload | Policy | MiB freed | Of | Stall share | Median request, ms"
        " | 99th percentile, ms | Mean job, ms"
    )
    note = "Pairs are what damond / the best peer at its size added to the copy left alone."
    return f"{_table(header, rows)}\n\n{note}"


def _against_senpai(groups: Groups) -> str:
    rows = []
    for (workload, policy), group in groups.items():
        rival = f"senpai-{setting(policy)}"
        if pairs := [(one, one.others[rival]) for one in group if rival in one.others]:
            rows.append(
                [
                    workload,
                    policy,
                    _spread((one.freed_mib(one.copy) for one, _ in pairs), "z.0f"),
                    _spread((one.freed_mib(senpai) for one, senpai in pairs), "z.0f"),
                    _spread((one.copy.stall_share for one, _ in pairs), ".3%"),
                    _spread((senpai.stall_share for _, senpai in pairs), ".3%"),
                ]
            )
    return _table("Workload | Policy | MiB freed | Senpai's | Stall share | Senpai's", rows)


def _latency(copies: list[Copy], kind: str) -> str:
    found = [copy.latency[kind] for copy in copies if kind in copy.latency]
    if not found:
        return "-"
    return f"{fmean(x.median_ms for x in found):.1f} / {fmean(x.p99_ms for x in found):.1f}"


def _every_policy(trials: list[Trial]) -> str:
    rows = [
        [
            workload,
            policy,
            str(len(copies)),
            _spread((copy.memory_mib for copy in copies), ".0f"),
            _spread((copy.swapins for copy in copies), ",.0f"),
            _spread((copy.major_faults for copy in copies), ",.0f"),
            f"{fmean(copy.pages_out for copy in copies):,.0f}",
            f"{fmean(copy.swapin_share for copy in copies):.3%}",
            f"{fmean(copy.psi_share for copy in copies):.3%}",
            _latency(copies, "job"),
            _latency(copies, "request"),
        ]
        for workload, by_policy in score.by_workload_and_policy(trials).items()
        for policy, copies in by_policy.items()
    ]
    header = (
        "Workload | Policy | Runs | MiB | Swap-ins | Major faults | Pages out | Swap-in delay"
        " | PSI | Job ms | Request ms"
    )
    return _table(header, rows) + "\n\nLatencies are the median / the 99th percentile."


def _job_ms(copy: Copy) -> float:
    return copy.latency["job"].mean_ms


def _job_times(trials: list[Trial]) -> str:
    runs = defaultdict(list)
    for trial in trials:
        alone = {copy.workload: copy for copy in trial.copies if copy.policy == "none"}
        for copy in trial.copies:
            if "job" in copy.latency:
                runs[copy.workload, copy.policy].append((copy, alone[copy.workload]))
    rows = [
        [
            *key,
            _spread((copy.memory_mib for copy, _ in pairs), ".0f"),
            _spread((1 - copy.memory_mib / alone.memory_mib for copy, alone in pairs), "z.0%"),
            _spread((_job_ms(copy) for copy, _ in pairs), ",.0f"),
            _spread((_job_ms(copy) / _job_ms(alone) for copy, alone in pairs), ".2f"),
        ]
        for key, pairs in runs.items()
    ]
    return _table(
        "Workload | Policy | MiB | Memory saved | Mean job, ms | Times that of none", rows
    )


def _job_figures(pairs: list[tuple[Job, Job]]) -> list[str]:
    if not pairs:
        return ["0", "-", "-", "-"]
    sides = list(zip(*pairs, strict=True))
    return [
        str(len(pairs)),
        " / ".join(f"{fmean(job.from_swap_mib for job in side):.1f}" for side in sides),
        " / ".join(f"{fmean(job.ms for job in side):,.0f}" for side in sides),
        f"{score.times_quicker(pairs):.2f}",
    ]


def _bursts(groups: Groups) -> str:
    rows = []
    for key, group in groups.items():
        data = _data(group)
        for kind in sorted({job.kind for one in group for job in one.copy.jobs}):
            pairs = [pair for one in group for pair in one.job_pairs(kind)]
            rows.append([*key, kind, "as much from swap", *_job_figures(score.alike(pairs)), data])
            rows.append([*key, kind, "all", *_job_figures(pairs), data])
    header = "Workload | Policy | Job | Which | Jobs | MiB from swap | Ms | Times quicker | Data"
    return _table(header, rows) + "\n\nPairs are the means of damond's copy / the evicted one."


def _slow_node(groups: Groups, trials: list[Trial]) -> str:
    scored = [
        [
            *key,
            _spread((one.saved_share for one in group), "z.0%"),
            *_counts(group, SLOW_READS),
            _data(group),
        ]
        for key, group in groups.items()
    ]
    every = [
        [
            workload,
            policy,
            _spread((copy.memory_mib for copy in copies), ".0f"),
            _spread(map(SLOW_READS, copies), ",.0f"),
        ]
        for workload, by_policy in score.by_workload_and_policy(trials).items()
        for policy, copies in by_policy.items()
    ]
    header = "Workload | Policy | Fast memory saved | Slow reads | Best peer's | Times fewer | Data"
    return (
        f"{_table(header, scored)}\n\n{_table('Workload | Policy | Fast MiB | Slow reads', every)}"
        "\n\nThe emulated node is not slower, so reads from it are counted and not timed."
    )


def _cpu_shares(trial: Trial, policy: str) -> tuple[float, float, float]:
    """Of one core: in the programs, in kdamonds, and in the policy's own process."""
    agents, agent = trial.agent_cpu_s, family(policy)
    own = [copy for copy in trial.copies if copy.policy == policy]
    programs_s = sum(copy.cpu_s for copy in own)
    if agent == "damos":
        kdamond_s, process_s = agents[policy], 0.0
    else:
        part = len(own) / sum(family(copy.policy) == agent for copy in trial.copies)
        kdamond_s, process_s = (part * agents.get(key, 0) for key in (f"{agent}-kdamond", agent))
    seconds = trial.plan.measure_s
    return programs_s / seconds, kdamond_s / seconds, process_s / seconds


def _cost(trials: list[Trial]) -> str:
    rows = []
    for policy in dict.fromkeys(copy.policy for copy in trials[0].copies):
        workloads = ", ".join(copy.workload for copy in trials[0].copies if copy.policy == policy)
        shares = [_cpu_shares(trial, policy) for trial in trials]
        parts = [f"{fmean(column):.1%}" for column in zip(*shares, strict=True)]
        rows.append([policy, workloads, *parts, _spread(map(sum, shares), ".1%")])
    late_s = max(copy.late_s for trial in trials for copy in trial.copies)
    return (
        f"Shares of one emulated core, in the guest with {', '.join(trials[0].plan.policies)}:\n\n"
        + _table("Policy | Workloads | Programs | kdamonds | Policy's process | All", rows)
        + f"\n\ndamond's RSS was {_spread((t.damond_rss_mib for t in trials), '.0f')} MiB. "
        f"The guest was {_spread((t.guest_busy_share for t in trials), '.0%')} busy, "
        f"and no step began more than {late_s:.1f} s late."
    )


def starved(trial: Trial) -> bool:
    # A copy that thrashes, or waits for a disk, is late with CPU to spare.
    late_s = max(copy.late_s for copy in trial.copies if copy.policy == "none")
    return late_s > MAX_LATE_S or trial.guest_busy_share > MAX_BUSY_SHARE


def _short_of_cpu(trials: list[Trial]) -> str:
    groups = {
        (
            f"{one.copy.workload} on {trial.plan.tier}, seed {one.seed}, "
            f"{trial.guest_busy_share:.0%} busy",
            one.copy.policy,
        ): [one]
        for trial in trials
        for one in score.scores([trial])
    }
    return f"## Guests that lacked CPU\n\nThese are in no table above.\n\n{_against_peers(groups)}"


def _comparisons(tier: str, trials: list[Trial]) -> list[str]:
    groups: Groups = defaultdict(list)
    bursts: Groups = defaultdict(list)
    for one in score.scores(trials):
        (bursts if EVICTED in one.others else groups)[one.copy.workload, one.copy.policy].append(
            one
        )
    if tier == "numa":
        return ["### At equal fast memory", _slow_node(groups, trials)]
    sections = []
    if groups:
        sections += ["### RAM freed and latency added", _freed_and_added(groups)]
        sections += ["### At equal memory", _headline(groups), _against_peers(groups)]
    if tier == USUAL_TIER or any(
        copy.policy.startswith("senpai-") for t in trials for copy in t.copies
    ):
        sections += ["### At equal pressure", _against_senpai(groups)]
    if TIERS[tier].has_disk:
        sections += ["### Memory and job time", _job_times(trials)]
    if bursts:
        sections += ["### Against the kernel's own swap-in", _bursts(bursts)]
    return [*sections, "### Every policy", _every_policy(trials)]


def render(trials: list[Trial]) -> str:
    """Each tier has tables of its own."""
    sections = []
    for tier, some in by_tier([trial for trial in trials if not starved(trial)]).items():
        alike = defaultdict(list)
        for trial in some:
            alike[*((copy.workload, copy.policy) for copy in trial.copies)].append(trial)
        if tier != USUAL_TIER:
            sections.append("## Without DAMON" if tier == "faults" else f"## Tier: {tier}")
        sections += _comparisons(tier, some)
        sections += ["### CPU and damond's memory", *map(_cost, alike.values())]
    if short := list(filter(starved, trials)):
        sections.append(_short_of_cpu(short))
    return "\n\n".join(sections)
