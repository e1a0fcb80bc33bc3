"""The results as Markdown. A figure is the mean over seeds, with their range in brackets."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

from bench.live import score
from bench.live.results import Copy, Trial, family
from bench.workloads.catalogue import WORKLOADS

MAX_LATE_S = 10


def _table(header: str, rows: Iterable[Sequence[str]]) -> str:
    lines = [header, " | ".join("---" for _ in header.split("|")), *map(" | ".join, rows)]
    return "\n".join(f"| {line} |" for line in lines)


def _spread(values: Iterable[float], style: str, middle: float | None = None) -> str:
    values = list(values)
    text = format(fmean(values) if middle is None else middle, style)
    low, high = format(min(values), style), format(max(values), style)
    return text if low == high else f"{text} ({low} to {high})"


def _kind(workload: str) -> str:
    return "recurring" if WORKLOADS[workload].recurring else "unpredictable"


def _ratio(group: list[score.Score]) -> str:
    return _spread(score.mean_ratio_by_seed(group), ".2f", score.mean_ratio(group))


def _headline(scores: list[score.Score]) -> str:
    groups = defaultdict(list)
    for one in scores:
        groups[_kind(one.copy.workload), one.copy.policy].append(one)
    rows = [
        [
            f"{kind} ({len({one.copy.workload for one in group})})",
            policy,
            f"{fmean(one.saved_share for one in group):.0%}",
            _ratio(group),
        ]
        for (kind, policy), group in groups.items()
    ]
    return _table("Workloads | Policy | Memory saved | Times fewer swap-ins", rows)


def _against_peers(scores: list[score.Score]) -> str:
    groups = defaultdict(list)
    for one in scores:
        groups[one.copy.workload, one.copy.policy].append(one)
    rows = [
        [
            workload,
            policy,
            _spread((one.saved_share for one in group), ".0%"),
            _spread((one.copy.swapins for one in group), ",.0f"),
            _spread((one.peer_swapins for one in group), ",.0f"),
            _ratio(group),
            "intact" if all(one.intact for one in group) else "DIFFERS",
        ]
        for (workload, policy), group in groups.items()
    ]
    header = "Workload | Policy | Memory saved | Swap-ins | Best peer's | Times fewer | Data"
    return _table(header, rows)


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
            _spread((copy.memory_mib for copy in copies), ".0f"),
            _spread((copy.swapins for copy in copies), ",.0f"),
            f"{fmean(copy.pages_out for copy in copies):,.0f}",
            f"{fmean(copy.psi_share for copy in copies):.2%}",
            _latency(copies, "job"),
            _latency(copies, "request"),
        ]
        for workload, by_policy in score.by_workload_and_policy(trials).items()
        for policy, copies in by_policy.items()
    ]
    header = "Workload | Policy | MiB | Swap-ins | Pages out | PSI | Job ms | Request ms"
    return _table(header, rows) + "\n\nLatencies are the median / the 99th percentile."


def _cpu_shares(trial: Trial, policy: str) -> tuple[float, float, float]:
    """Of one core: in the programs, in kdamonds, and in the policy's own process."""
    agents = trial.agent_cpu_s
    programs_s = sum(copy.cpu_s for copy in trial.copies if copy.policy == policy)
    kdamond_s, process_s = 0.0, agents.get(policy, 0.0)
    if family(policy) == "damos":
        kdamond_s, process_s = process_s, 0.0
    elif family(policy) == "damond":
        ways = len(trial.plan.damond_policies)
        kdamond_s, process_s = agents["damond-kdamond"] / ways, agents["damond"] / ways
    seconds = trial.plan.measure_s
    return programs_s / seconds, kdamond_s / seconds, process_s / seconds


def _cost(trials: list[Trial]) -> str:
    rows = []
    for policy in trials[0].plan.policies:
        shares = [_cpu_shares(trial, policy) for trial in trials]
        parts = [f"{fmean(column):.1%}" for column in zip(*shares, strict=True)]
        rows.append([policy, *parts, _spread(map(sum, shares), ".1%")])
    late_s = max(copy.late_s for trial in trials for copy in trial.copies)
    return (
        f"Shares of one emulated core, for {', '.join(trials[0].plan.workloads)} together:\n\n"
        + _table("Policy | Programs | kdamonds | Policy's process | All", rows)
        + f"\n\ndamond's RSS was {_spread((t.damond_rss_mib for t in trials), '.0f')} MiB. "
        f"The guest was {_spread((t.guest_busy_share for t in trials), '.0%')} busy, "
        f"and no step began more than {late_s:.1f} s late."
    )


def _starved(trial: Trial) -> bool:
    return max(copy.late_s for copy in trial.copies) > MAX_LATE_S


def _warning(trial: Trial) -> str:
    return f"**{trial.plan.name} lacked CPU, and steps began over {MAX_LATE_S} s late. Repeat it.**"


def render(trials: list[Trial]) -> str:
    trials = sorted(trials, key=lambda trial: trial.plan.copy_mib)
    scores = score.scores(trials)
    alike = defaultdict(list)
    for trial in trials:
        alike[*trial.plan.workloads, *trial.plan.policies].append(trial)
    sections = [
        *map(_warning, filter(_starved, trials)),
        "### At equal memory",
        _headline(scores),
        _against_peers(scores),
        "### Every policy",
        _every_policy(trials),
        "### CPU and damond's memory",
        *map(_cost, alike.values()),
    ]
    return "\n\n".join(sections)
