"""`damond explain`."""

from contextlib import ExitStack, suppress
from typing import Annotated

import typer

from damond.cli import modelling_options as shared
from damond.cli.trace_options import Horizon, ModelFolder
from damond.units import duration_option, option
from damond_policy.errors import InputError
lazy from damond.encoding import to_json
lazy from damond.output import whole_file
lazy from damond.report import terminal
lazy from damond.report.document import as_html, print_blocks, report_note
lazy from damond.report.model.study import (
    answer_blocks,
    caveat_blocks,
    study_blocks,
    summary_blocks,
)
lazy from damond.report.page import page_of
lazy from damond.train.reading import Reader
lazy from damond_policy.predict.model import Model
lazy from damond_policy.training.study import Question, study
lazy from damond_policy.training.workloads import Sampling


def _parse_address(text: str) -> int:
    """Hexadecimal with 0x, or decimal as `predict` and the audit log write it."""
    with suppress(ValueError):
        if 0 <= (address := int(text.strip()[:40], 0)) < 2**63:
            return address
    raise ValueError(f"{text[:40]!r} is not an address: write it like 0x7f3a00000000")


def command(
    traces: shared.TracesArgument,
    model: ModelFolder = None,
    feature: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Draw its dependence.", show_default="the top ten"),
    ] = None,
    at: Annotated[float | None, duration_option(help="Explain a prediction at this time.")] = None,
    address: Annotated[
        int | None, option(_parse_address, "ADDRESS")(help="With --at: the cell to explain.")
    ] = None,
    horizon: Horizon = None,
    split_at: shared.SplitOption = None,
    max_rows: shared.MaxRowsOption = shared.MAX_ROWS // 2,
    seed: shared.SeedOption = 0,
    html: shared.HtmlOption = None,
    json: shared.JsonOption = False,
) -> None:
    """Show what a model relies on, and where it fails on your traces."""
    horizon = shared.prepare("damond explain", horizon)
    if address is not None and at is None:
        raise InputError("--address needs --at, the time of the prediction.")
    features = shared.feature_names(feature)

    loaded = Model.load(model)
    with ExitStack() as stack:
        page = html and stack.enter_context(whole_file(html, page_of("damond explain")))
        progress = stack.enter_context(terminal.progress())
        sampling = Sampling(horizon, max_rows, seed, for_training=False, moment_s=at)
        reader = Reader(traces, sampling, progress)
        workloads = reader.read(traces)
        question = Question(horizon, seed, features, split_at, at, address)
        found = study(loaded, workloads, question, reader.steps())
        whose = f"The model in {model}" if model else "The embedded model"
        opening = reader.opening(f"{whose}, at a horizon of {horizon:g} s, on", workloads)
        summary = [*summary_blocks(found), *opening, *caveat_blocks(found)]
        if page:
            page.write(as_html("damond explain", [*summary, *study_blocks(found)]))
    if json:
        about = {**reader.as_json(workloads), "model_sha256": loaded.manifest.sha256}
        typer.echo(to_json(about | vars(found)))
    else:
        print_blocks([*summary, *answer_blocks(found, question), report_note(html)])
