"""A replay in the terminal, within 80 columns."""

import textwrap
from collections.abc import Iterable, Sequence
from itertools import takewhile

from rich import box
from rich.console import Console
from rich.table import Table

from damond.replay.result import Figures, Result
from damond.replay.tiers import CAVEATS
from damond.replay.verdict import mib
from damond.report import replay_words as words
from damond.text import printable
from damond.units import format_size
from damond_policy.decide.reasons import Decision
lazy from damond.replay.many import Summary

_WIDTH = 80
_LISTED_TARGETS = 20
_COLOURS = {"helps": "green", "worse": "red"}
_VERDICTS = {
    "helps": "helps",
    "no_better": "no better",
    "worse": "worse",
    "nothing_to_save": "no saving",
    "cannot_judge": "can't judge",
}


def paragraph(console: Console, text: str, style: str | None = None, lead: str = "") -> None:
    """Wrapped at a width that reads well, and hanging under `lead`."""
    width = max(min(console.width, _WIDTH), 20)
    wrapped = textwrap.fill(
        printable(text),
        width,
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_on_hyphens=False,
        break_long_words=False,
    )
    console.print(wrapped, style=style, soft_wrap=True)


def heading(console: Console, text: str, style: str = "bold") -> None:
    console.print(f"\n{text}", style=style)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=0)
    table.add_column(headings[0], overflow="fold")
    for name in headings[1:]:
        table.add_column(name, justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*map(printable, row), style="bold" if row[0] == "damond" else None)
    return table


def show_comparison(console: Console, result: Result) -> None:
    paragraph(console, words.about(result))
    console.print()
    console.print(_table(words.HEADINGS, words.policy_rows(result)))
    console.print()
    paragraph(console, words.legend(result), "dim")
    if text := words.in_tiers(result):
        console.print()
        paragraph(console, text)


def show_verdict(console: Console, result: Result) -> None:
    heading(console, "Verdict", f"bold {_COLOURS.get(result.verdict.code, 'yellow')}")
    paragraph(console, result.verdict.text)


def show_reasons(console: Console, decisions: Sequence[Decision]) -> None:
    """The largest decision of each action, with its strongest contributions."""
    by_size = sorted(decisions, key=lambda each: each.end - each.start)
    largest = {each.action: each for each in by_size}
    heading(console, "A few of its reasons")
    for each in sorted(largest.values(), key=lambda each: each.time_s):
        lead = f"{each.time_s:6.0f} s  "
        paragraph(console, each.reason, lead=lead)
        effects = [f"{name} {effect:+.1f}" for name, effect in each.contributions.items()]
        paragraph(console, f"log-odds: {', '.join(effects[:3])}", "dim", " " * len(lead))


def show_result(console: Console, result: Result) -> None:
    console.print(printable(result.trace), style="bold", soft_wrap=True)
    show_comparison(console, result)
    targets = sorted(result.targets.items(), key=lambda pair: -pair[1].monitored_bytes)
    if len(targets) > 1:
        rows = [(name, *words.target_row(each)) for name, each in targets[:_LISTED_TARGETS]]
        console.print()
        console.print(_table(("Target", *words.TARGET_HEADINGS), rows))
        if len(targets) > len(rows):
            console.print(f"and {len(targets) - len(rows):,} smaller ones, which --json lists.")
    _show_remarks(console, result.remarks)
    show_verdict(console, result)
    if len(targets) > 1:
        _show_forecasts(console, targets[:_LISTED_TARGETS])
    _show_config(console, "Settings to use", result.verdict.config)


def _show_forecasts(console: Console, targets: Iterable[tuple[str, Figures]]) -> None:
    if rows := words.forecast_rows(targets):
        console.print("", _table(words.FORECAST_HEADINGS, rows))


def _show_remarks(console: Console, remarks: Sequence[str]) -> None:
    if remarks:
        heading(console, "Remarks")
    for remark in remarks:
        paragraph(console, remark, lead="- ")


def _show_config(console: Console, title: str, config: str) -> None:
    if config:
        heading(console, title)
        paragraph(console, words.WHERE_SETTINGS_GO, "dim")
        console.print(config, soft_wrap=True)


def show_summary(console: Console, summary: Summary) -> None:
    if not summary.traces:
        return
    rows = [
        (name, *words.target_row(each), _VERDICTS[each.verdict.code])
        for name, each in zip(_short_names(summary), summary.traces, strict=True)
    ]
    console.print(_table(("Trace", *words.TARGET_HEADINGS, "Verdict"), rows))
    for row, each in zip(rows, summary.traces, strict=True):
        if text := words.in_tiers(each):
            paragraph(console, f"{row[0]}: {text}", lead="- ")
    _show_remarks(console, _joint_remarks([row[0] for row in rows], summary.traces))
    heading(console, "Verdict")
    paragraph(console, _overall(summary))
    _show_forecasts(console, zip(_short_names(summary), summary.traces, strict=True))
    helped = [each.verdict.config for each in summary.traces if each.verdict.code == "helps"]
    _show_config(console, "Settings to use where it helps", helped[0] if helped else "")


def _joint_remarks(names: Sequence[str], results: Sequence[Result]) -> list[str]:
    pairs = zip(names, results, strict=True)
    judged = [(name, each) for name, each in pairs if each.verdict.code != "cannot_judge"]
    # A tier's caveat is the same for all.
    remarks = [
        remark if remark in CAVEATS.values() else f"{name}: {remark}"
        for name, each in judged
        for remark in each.remarks
    ]
    if unjudged := len(results) - len(judged):
        remarks.append(
            f"Too short, coarse or empty to judge: {unjudged} of the traces. "
            "Replay one alone to see why."
        )
    return list(dict.fromkeys(remarks))


def _short_names(summary: Summary) -> list[str]:
    """Without the folder that they share."""
    paths = [each.trace.split("/") for each in summary.traces]
    folders = zip(*(parts[:-1] for parts in paths), strict=False)
    shared = len(list(takewhile(lambda level: len(set(level)) == 1, folders)))
    return ["/".join(parts[shared:]) for parts in paths]


def _overall(summary: Summary) -> str:
    count, failed = len(summary.traces), len(summary.failures)
    text = f"damond would help on {summary.verdicts.get('helps', 0)} of {count} traces."
    if summary.mean_refault_ratio is not None:
        text += (
            f" Where they can be judged, it would page out {format_size(summary.saved_bytes)} of "
            f"{format_size(summary.monitored_bytes)}, and idle-age reclaim would refault "
            f"{summary.mean_refault_ratio:.1f}x as much (geometric mean, each at most 20x)."
        )
    if summary.saving_bytes is not None:
        text += f" The recordings' forecasts add up to {mib(summary.saving_bytes)} MiB of RAM."
    if any(each.forecast is None for each in summary.traces):
        text += " Only a recording of `damond record` or `run` can forecast RAM freed."
    return text + f" {failed} more could not be replayed." * bool(failed)
