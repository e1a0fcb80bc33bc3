"""`damond export`."""

from pathlib import Path
from typing import Annotated

import typer

from damond.cli.trace_options import trace_argument
from damond.output import whole_file
from damond.text import printable
from damond.units import format_count
lazy from damond.report.terminal import progress
lazy from damond.traces import open_trace
lazy from damond.traces.export import write_damo


def command(
    recording: Annotated[
        Path, trace_argument("A recording or any other trace; - is standard input.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The damo record to create.")],
) -> None:
    """Write a recording in damo's format, for `damo report`."""
    # An export can't be told from a record of damo's own, so it replaces neither.
    with open_trace(recording) as trace, whole_file(out) as file, progress() as bars:
        snapshots = bars.track(trace.raw_snapshots(), description="Exporting")
        write_damo(snapshots, file, out.resolve().parent, live=trace.format == "recording")
    for remark in trace.remarks:
        typer.echo(printable(remark), err=True)
    typer.echo(printable(f"Wrote {format_count(trace.snapshots, 'snapshot')} to {out}."))
