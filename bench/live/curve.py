"""Memory against stalls, as a panel for each workload."""

from operator import attrgetter
from pathlib import Path
from statistics import fmean

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from bench.live import score
from bench.live.results import Copy, Trial, family
from bench.workloads.services import EVERY_WORKLOAD

COLUMNS = 3
STYLES = {
    "none": ("no policy", "#555555", "x"),
    "damos": ("DAMOS, by idle age", "#0072b2", "o"),
    "senpai": ("Senpai", "#009e73", "s"),
    "memory-high": ("memory.high", "#cc79a7", "^"),
    "balancing": ("NUMA balancing", "#cc79a7", "^"),
    "evicted": ("evicted", "#e69f00", "v"),
    "damond": ("damond", "#d55e00", "D"),
}


def _panel(axes: Axes, by_policy: dict[str, list[Copy]], cost: score.Cost) -> None:
    for name, (label, colour, marker) in STYLES.items():
        groups = [copies for policy, copies in by_policy.items() if family(policy) == name]
        means = sorted(
            (fmean(copy.memory_mib for copy in copies), fmean(map(cost, copies)))
            for copies in groups
        )
        if means:
            axes.plot(*zip(*means, strict=True), color=colour, marker=marker, label=label)
            seeds = [(copy.memory_mib, cost(copy)) for copies in groups for copy in copies]
            axes.plot(*zip(*seeds, strict=True), ".", color=colour, alpha=0.35, markersize=4)
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)


def draw(trials: list[Trial], path: Path) -> None:
    """The trials are of one tier."""
    on_node = trials[0].plan.tier == "numa"
    grouped = score.by_workload_and_policy(trials)
    rows = -(-len(grouped) // COLUMNS)
    figure = Figure(figsize=(9.5, 0.8 + 2.3 * rows), layout="constrained")
    for number, (workload, by_policy) in enumerate(grouped.items(), 1):
        axes = figure.add_subplot(rows, COLUMNS, number)
        _panel(axes, by_policy, attrgetter("slow_reads" if on_node else "swapins"))
        remark = "" if EVERY_WORKLOAD[workload].recurring else " (unpredictable)"
        axes.set_title(workload + remark, fontsize=10)
    lines = {str(line.get_label()): line for axes in figure.axes for line in axes.lines}
    keys = [lines[label] for label, _, _ in STYLES.values() if label in lines]
    figure.legend(handles=keys, loc="outside upper center", ncols=len(keys), frameon=False)
    figure.supxlabel("Mean memory, MiB. Small dots are single seeds.", fontsize=10)
    counted = "Reads from the slow node" if on_node else "Pages swapped in by the application"
    figure.supylabel(counted, fontsize=10)
    with matplotlib.rc_context({"svg.hashsalt": "damond", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
