"""The terminal: results on standard output, progress on standard error."""

from collections.abc import Generator
from contextlib import nullcontext

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

lazy from damond.traces import Tick, Trace


def console() -> Console:
    """Text is never read as markup. Pass users' text through `damond.text.printable` as well."""
    return Console(markup=False, emoji=False, highlight=False)


def progress() -> Progress:
    """Bars that vanish when the work ends, and show only on a terminal."""
    errors = Console(stderr=True)
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=errors,
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
        disable=not errors.is_terminal,
    )


def shown(trace: Trace, verb: str, bars: Progress | None = None) -> Generator[Tick]:
    """A trace's ticks, under a bar that follows how much of it has been read."""
    with nullcontext(bars) if bars else progress() as bars:
        task = bars.add_task(verb, total=None)
        for tick in trace:
            if not bars.disable and (share := trace.progress) is not None:
                bars.update(task, total=1, completed=share)
            yield tick
        bars.remove_task(task)
