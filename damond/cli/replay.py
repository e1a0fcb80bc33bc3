"""`damond replay`."""

from contextlib import ExitStack, closing
from os.path import realpath
from pathlib import Path
from typing import Annotated

import typer

from damond import extras
from damond.cli.tier_options import TiersOption
from damond.cli.trace_options import Horizon, ModelFolder, settings_from, trace_argument
from damond.output import whole_file
from damond.text import printable
from damond.units import duration_option, share_option
from damond_policy.errors import InputError
lazy from damond.encoding import to_json
lazy from damond.replay.auditor import REPLAY_LOG, Auditor
lazy from damond.replay.cluster import on_cluster
lazy from damond.replay.many import Summary, on_all_cores, summarise
lazy from damond.replay.result import Options, Result
lazy from damond.replay.run import Listener, replay
lazy from damond.replay.tiers import ZRAM_OR_DISK
lazy from damond.report import replay_text, terminal
lazy from damond.report.page import page_of, require_html
lazy from damond.report.replay_page import ReplayPage
lazy from damond.report.terminal import progress, shown
lazy from damond.traces import open_trace
lazy from damond_policy.predict.model import Model

_MAX_PAGE_COST_S = 0.1


def command(
    traces: Annotated[
        list[Path],
        trace_argument("Recordings or DAMON traces; - is standard input.", "TRACE..."),
    ],
    save: Annotated[
        float | None, share_option("--save", help="Keep this share of the memory paged out.")
    ] = None,
    stall_budget: Annotated[
        float | None,
        share_option(
            "--stall-budget", help="Or save what this share of time allows.", show_default="0.1%"
        ),
    ] = None,
    page_cost: Annotated[
        float | None,
        duration_option(
            "--page-cost", help="The stall of one compressed page.", show_default="6us"
        ),
    ] = None,
    tiers: TiersOption = None,
    horizon: Horizon = None,
    model: ModelFolder = None,
    as_recorded: Annotated[
        bool, typer.Option("--as-recorded", help="Repeat the decisions of a recorded live run.")
    ] = False,
    audit: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write each decision and its reasons.")
    ] = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a self-contained report.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
) -> None:
    """Show what damond would have saved on a trace, beside other policies. Moves nothing."""
    several = len(traces) > 1 or scheduler is not None
    if save is not None and stall_budget is not None:
        raise InputError("give --save or --stall-budget, not both.")
    if as_recorded and (save, stall_budget, horizon, tiers) != (None,) * 4:
        raise InputError("--as-recorded takes its goal, horizon and tiers from the recording.")
    if tiers and "zswap" not in tiers and {"zram", "disk"} <= set(tiers):
        raise InputError(ZRAM_OR_DISK)
    if several and (audit or html):
        raise InputError("--audit and --html are about one trace, replayed on this machine.")
    if audit and html and realpath(audit) == realpath(html):
        raise InputError("--audit and --html name the same file.")
    if page_cost and page_cost > _MAX_PAGE_COST_S:
        raise InputError("--page-cost is the stall of one 4 KiB page: write it like 6us.")
    settings = settings_from(
        save_share=save, stall_share=stall_budget, page_cost_s=page_cost, horizon_s=horizon
    )

    options = Options(settings, as_recorded=as_recorded, model_folder=model, tiers=tiers)
    if not several:
        result = _one(traces[0], options, audit, html)
        if as_json:
            typer.echo(to_json(result))
        else:
            replay_text.show_result(terminal.console(), result)
        return
    summary = _many(traces, options, scheduler)
    if as_json:
        typer.echo(to_json(summary))
    else:
        replay_text.show_summary(terminal.console(), summary)
    for failure in summary.failures:
        typer.echo(f"damond: {printable(failure.error)}", err=True)
    raise typer.Exit(max((failure.exit_status for failure in summary.failures), default=0))


def _one(path: Path, options: Options, audit: Path | None, html: Path | None) -> Result:
    if html:
        require_html()
    with ExitStack() as stack:
        trace = stack.enter_context(open_trace(path))
        model = Model.load(options.model_folder)
        listeners: list[Listener] = []
        if audit:
            log = stack.enter_context(whole_file(audit, REPLAY_LOG))
            listeners.append(Auditor(log.write, model))
        ticks = stack.enter_context(closing(shown(trace, "Replaying")))
        if not html:
            return replay(trace, ticks, options, model, listeners)
        file = stack.enter_context(whole_file(html, page_of("damond replay")))
        page = ReplayPage(model)
        options = page.with_curve(options)
        result = replay(trace, ticks, options, model, [*listeners, page.sample], page.picture_for)
        file.write(page.render(result))
        return result


def _many(paths: list[Path], options: Options, scheduler: str | None) -> Summary:
    model = Model.load(options.model_folder)
    if scheduler is None:
        answers = on_all_cores(paths, options, model)
    else:
        extras.require("--scheduler", "distributed")

        answers = on_cluster(paths, options, model, scheduler)
    with progress() as bars:
        return summarise(bars.track(answers, len(paths), description="Replaying"))
