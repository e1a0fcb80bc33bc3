"""`damond predict`."""

from pathlib import Path
from typing import Annotated
lazy from contextlib import closing

import typer

from damond import extras
from damond.cli.trace_options import Horizon, ModelFolder, settings_from, trace_argument
from damond.output import whole_file
from damond.text import printable
from damond.units import format_count
from damond_policy.errors import InputError
lazy from damond.replay.predictions import predictions
lazy from damond.replay.tables import PREDICTIONS, CsvTable, ParquetTable, write_rows
lazy from damond.report.terminal import shown
lazy from damond.traces import open_trace
lazy from damond_policy.predict.model import Model


def command(
    trace: Annotated[Path, trace_argument("A recording or a DAMON trace; - is standard input.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .csv or .parquet file to write.")],
    horizon: Horizon = None,
    model: ModelFolder = None,
    contributions: Annotated[
        bool,
        typer.Option("--contributions", help="Add each feature's part in p_hot, in probability."),
    ] = False,
) -> None:
    """Write each cell's chance of being accessed within the horizon, for every snapshot."""
    kind = out.suffix.lower()
    if kind not in (".csv", ".parquet"):
        raise InputError(f"--out {out}: the name must end in .csv or .parquet.")
    if kind == ".parquet":
        extras.require("Parquet", "pyarrow")
    horizon_s = settings_from(horizon_s=horizon).horizon_s

    loaded = Model.load(model)
    with (
        open_trace(trace) as opened,
        whole_file(out, PREDICTIONS) as file,
        closing(shown(opened, "Predicting")) as ticks,
        closing(
            (CsvTable if kind == ".csv" else ParquetTable)(file, out.resolve().parent)
        ) as table,
    ):
        rows = write_rows(predictions(ticks, loaded, horizon_s, contributions), table)
    for remark in opened.remarks:
        typer.echo(printable(remark), err=True)
    snapshots = format_count(opened.snapshots, "snapshot")
    typer.echo(printable(f"Wrote {rows:,} rows for {snapshots} to {out}."))
