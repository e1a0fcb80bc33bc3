"""The terminal: results on standard output, progress on standard error."""

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn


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
