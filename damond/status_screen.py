"""A frame of `damond top`: a table of targets, and a heatmap of each one's recent accesses."""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from damond.api.status import HEAT_BINS, Status, TargetStatus
from damond.status_text import daemon_lines, hit_text, stall_text, state_text
from damond.text import printable
from damond.units import format_share, format_size

_MAX_PAST_ROWS = 30
_SHADES = "·░▒▓█"
_HEADINGS = ("saved", "watched", "stalls", "budget", "hits", "AUC")


def _strip(label: str, shares: Sequence[float], colour: str) -> Text:
    """Only zero is a dot, so that one access in a large range still shows."""
    shades = "".join(_SHADES[0 if share <= 0 else min(1 + int(share * 4), 4)] for share in shares)
    wide = "".join(shade * max(HEAT_BINS // max(len(shares), 1), 1) for shade in shades)
    return Text.assemble(f"{label:>13} ", (wide, colour), no_wrap=True)


def _table(targets: list[TargetStatus]) -> Table:
    numbers = (Column(heading, justify="right") for heading in _HEADINGS)
    table = Table("target", "state", *numbers, box=None, pad_edge=False)
    # Columns may shrink, but the heatmaps' height counts on one line for each target.
    cell = partial(Text, no_wrap=True)
    for target in targets:
        budgeted = target.save_share is None
        over = budgeted and (target.stall_share or 0) > target.stall_budget_share
        auc = "-" if target.model.auc is None else f"{target.model.auc:.3f}"
        table.add_row(
            cell(printable(target.name)),
            cell(state_text(target)),
            cell("-" if target.dry_run else format_size(target.saved_bytes)),
            cell(format_size(target.watched_bytes)),
            cell(stall_text(target), "bold red" if over else ""),
            cell(format_share(target.stall_budget_share) if budgeted else "-"),
            cell(hit_text(target)),
            cell("idle age" if target.model.by_idle_age else auc),
        )
    return table


class Screen:
    """Keeps the snapshots that the heatmaps' past rows come from."""

    def __init__(self, only: str | None, *, cropped: bool) -> None:
        """`cropped` leaves out what is below the screen: drawing it would take most of the time."""
        self._only, self._cropped = only, cropped
        self._past: deque[Status] = deque(maxlen=_MAX_PAST_ROWS)

    def frame(self, status: Status, height: int) -> Group:
        # Ages are in uptime, which begins again with each daemon.
        last = self._past[-1] if self._past else status
        if status.pid != last.pid or status.uptime_s < last.uptime_s:
            self._past.clear()
        if not self._past or self._past[-1].unix_time_s != status.unix_time_s:
            self._past.append(status)
        targets = sorted(status.select(self._only), key=lambda target: -target.watched_bytes)
        header = [Text(line) for line in daemon_lines(status)]
        mapped = [target for target in targets if target.heat.far]
        free = height - len(header) - len(targets) - 2
        rows = max(free // max(len(mapped), 1) - 4, 1)
        maps = (line for target in mapped for line in self._heatmap(target, rows))
        if self._cropped:
            return Group(*header, "", _table(targets[:height]), *islice(maps, max(free + 1, 0)))
        return Group(*header, "", _table(targets), *maps)

    def _heatmap(self, target: TargetStatus, rows: int) -> Iterator[Text]:
        yield Text()
        held = [f"{format_size(tier.far_bytes)} in {tier.name}" for tier in target.tiers]
        title = f"{target.name}: {', '.join([*held, target.why or 'low addresses on the left'])}"
        yield Text(printable(title), "bold", no_wrap=True, overflow="ellipsis")
        for status in list(self._past)[-rows:]:
            age_s = round(self._past[-1].uptime_s - status.uptime_s)
            label = "accessed now" if status is self._past[-1] else f"{age_s} s ago"
            for then in status.select(target.name):
                yield _strip(label, then.heat.accessed, "red")
        yield _strip("predicted hot", target.heat.p_hot, "yellow")
        yield _strip("paged out", target.heat.far, "blue")
