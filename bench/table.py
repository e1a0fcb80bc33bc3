"""Printing a Markdown table, each row as soon as it is measured."""

from collections.abc import Iterable

Row = tuple[str | float, ...]


def print_table(header: Row, rows: Iterable[Row]) -> None:
    _print(header)
    print("|---" * len(header) + "|")
    for row in rows:
        _print(row)


def _print(row: Row) -> None:
    """Timings are too noisy for a third digit."""
    cells = (one if isinstance(one, str) else f"{float(f'{one:.2g}'):g}" for one in row)
    print("|", " | ".join(cells), "|", flush=True)
