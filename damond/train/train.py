"""A run of `damond train`: read, train, write and report."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import typer

from damond.encoding import to_json
from damond.output import whole_file
from damond.report import terminal
from damond.report.document import as_html, print_blocks, report_note
from damond.report.model.training import (
    detail_blocks,
    finding_text,
    trial_blocks,
    validation_blocks,
    verdict_blocks,
)
from damond.report.page import page_of
from damond.text import printable
from damond.train.deployed import Deployed, Rival
from damond.train.folder import whole_folder
from damond.train.reading import Reader
from damond_policy.errors import InputError
from damond_policy.predict.analysis.stored import REPORT_FILE
from damond_policy.training.pipeline import Options, Trained, Training
from damond_policy.training.workloads import Sampling


@dataclass(frozen=True)
class Request:
    traces: Sequence[Path]
    tests: Sequence[Path]
    options: Options
    max_rows: int
    out: Path | None
    """Without it, the run ends before the test period."""
    replace: bool
    html: Path | None
    json: bool


def run(request: Request, deployed: Deployed) -> None:
    options, out, inputs = request.options, request.out, [*request.traces, *request.tests]
    trained = None
    with ExitStack() as stack:
        pages, draft = _open_outputs(request, stack)
        progress = stack.enter_context(terminal.progress())
        sampling = Sampling(options.horizon_s, request.max_rows, options.seed)
        reader = Reader(inputs, sampling, progress)
        training = Training(
            reader.read(request.traces), reader.read(request.tests), options, reader.steps()
        )
        for finding in training.leaks.findings:
            progress.console.print(printable(finding_text(finding).text), markup=False)
        rivals = [deployed.rival(each) for each in training.workloads if draft]
        known = training.validate()
        if draft:
            trained = training.finish(known, [deployed.model(each.folder) for each in rivals])
            if trained.verdict.use != "new" and any(each.folder for each in rivals):
                trained = replace(trained, verdict=replace(trained.verdict, use="deployed"))
            reader.remarks += deployed.remarks
            trained.save(draft)
        opening = reader.opening("Traces:", training.workloads)
        details = [*detail_blocks(known, trained, options.horizon_s)]
        comparison, verdict = verdict_blocks(trained, rivals, out, options.simulator)
        summary = [*verdict, *opening, *comparison]
        page = as_html("damond train", [*summary, *details]) if pages else b""
        for file in pages:
            file.write(page)
            file.flush()
    if request.json:
        read = reader.as_json(training.workloads)
        typer.echo(to_json({**read, "validation": known, **_model_as_json(trained, rivals, out)}))
    elif out:
        trial = trial_blocks(known.trial) if known.trial else ()
        print_blocks([*summary, *trial, report_note(out / REPORT_FILE)])
    else:
        scores = validation_blocks(known, options.horizon_s)
        print_blocks([*summary, *scores, report_note(request.html)])


def _model_as_json(
    trained: Trained | None, rivals: list[Rival], out: Path | None
) -> dict[str, object]:
    if not (trained and out):
        return {}
    return {
        "model": out.resolve(),
        "model_sha256": trained.model.manifest.sha256,
        "compared_with": rivals,
        "verdict": trained.verdict,
        "explanation": trained.explanation,
    }


def _open_outputs(request: Request, stack: ExitStack) -> tuple[list[IO[bytes]], Path | None]:
    """Before the work, so that a bad name costs no time."""
    out, html = request.out, request.html
    if out and html and html.resolve().is_relative_to(out.resolve()):
        if html.resolve() != out.resolve() / REPORT_FILE:
            raise InputError(
                f"--html {html} is inside the model's folder, which gets a {REPORT_FILE} anyway. "
                "Leave out --html, or name a file elsewhere."
            )
        html = None
    pages = [stack.enter_context(whole_file(html, page_of("damond train")))] if html else []
    if not out:
        return pages, None
    draft = stack.enter_context(whole_folder(out, replace=request.replace))
    return [*pages, stack.enter_context(whole_file(draft / REPORT_FILE))], draft
