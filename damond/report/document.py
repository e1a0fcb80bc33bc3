"""A report that is written once, and shown in a terminal or as a page."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from rich import box, table
lazy from matplotlib.axes import Axes

from damond.report import page, terminal
from damond.text import printable

_TERMINAL_STYLES = {"verdict": "bold", "warning": "yellow", "muted": "dim"}

type Drawing = Callable[[Axes], object]


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2


@dataclass(frozen=True)
class Text:
    text: str
    style: str = ""
    """`verdict`, `warning`, `muted` or none."""


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1
    """How many of the first columns hold words. The others hold numbers."""

    @staticmethod
    def of[T](items: Iterable[T], *columns: tuple[str, Callable[[T], str]], text: int = 1) -> Table:
        """A row for each item. A column is its title, and what it shows of an item."""
        rows = [[show(item) for _, show in columns] for item in items]
        return Table([title for title, _ in columns], rows, text)


@dataclass(frozen=True)
class Chart:
    caption: str
    draw: Drawing


@dataclass(frozen=True)
class Charts:
    """Charts for the page, and the same results as a terminal can show them."""

    charts: Sequence[Chart]
    instead: Sequence[Text | Table] = ()


ReportBlock = Heading | Text | Table | Charts


def report_note(path: Path | None) -> Text:
    where = f"The full report is in {path}" if path else "For the full report, add --html FILE."
    return Text(where, "muted")


def print_blocks(blocks: Iterable[ReportBlock]) -> None:
    console = terminal.console()
    for block in blocks:
        if isinstance(block, Heading):
            style = "bold underline" if block.level == 2 else "bold"
            console.print("\n" + printable(block.text), style=style)
        elif isinstance(block, Text):
            console.print(printable(block.text), style=_TERMINAL_STYLES.get(block.style))
        elif isinstance(block, Charts):
            print_blocks(block.instead)
        else:
            grid = table.Table(box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 1, 0, 0))
            for index, name in enumerate(block.header):
                words = index < block.text_columns
                grid.add_column(name, justify="left" if words else "right", overflow="fold")
            for row in block.rows:
                grid.add_row(*map(printable, row))
            console.print(grid)


def as_html(title: str, blocks: Iterable[ReportBlock]) -> bytes:
    kinds = [(type(block).__name__, block) for block in blocks]
    return page.render(
        "document.html", title, blocks=kinds, image=lambda chart: page.chart(chart.draw, 5.2, 3.2)
    )
