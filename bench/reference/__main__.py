"""python -m bench.reference [--seeds N] [--html FILE] [--json]"""

from collections.abc import Iterable, Iterator
from typing import Annotated

import numpy as np
import typer

from bench.reference.experiment import COLUMNS, DEFAULT, NINE, STRICT, TEN, Analysis, Aucs, Draw
from damond.cli.modelling_options import HtmlOption, JsonOption
from damond.encoding import to_json
from damond.output import whole_file
from damond.report import terminal
from damond.report.document import Heading, ReportBlock, Table, Text, as_html, print_blocks
from damond.report.model.errors import error_blocks
from damond.report.model.explanation import dependence_blocks, importance_blocks
from damond.report.page import page_of

DESIGNS = (NINE, TEN, STRICT, DEFAULT)
PUBLISHED = {NINE: (0.865, 0.980, 0.953, 0.412), TEN: (0.868, 0.983, 0.962, 0.572)}
TARGETS = {"analytics": 0.002, "scan regions": 0.01}

_TITLE = "The reference experiment"


def _blocks(results: dict[str, list[Aucs]], analysis: Analysis) -> Iterator[ReportBlock]:
    yield Text("The analysis is of the nine-feature reference model, on the first draw.")
    yield from importance_blocks(analysis.explanation)
    yield from dependence_blocks(analysis.explanation.dependence)
    (phase,) = analysis.explanation.dependence
    before, after = np.interp((0.5, 0.9), phase.values, phase.mean)
    yield Text(
        f"From a phase of 0.5 to 0.9, p_hot goes from {before:.2f} to {after:.2f}. It peaks at a "
        f"phase of {phase.values[np.argmax(phase.mean)]:.2f}, and ends at {phase.mean[-1]:.2f}."
    )
    compared = "The model never saw analytics, and the reference saw its past."
    yield from error_blocks(analysis.errors, compared)

    unseen = {name: np.array([each.unseen for each in draws]) for name, draws in results.items()}
    lost = {name: [each.seen for each in draws] - unseen[name] for name, draws in results.items()}
    yield Heading(f"AUC on a workload never seen, the mean of {len(results[NINE])} draws")
    means = {f"{name}, published": aucs for name, aucs in PUBLISHED.items()}
    table: list[tuple[str, Iterable[float]]]
    table = [*means.items(), *((name, aucs.mean(axis=0)) for name, aucs in unseen.items())]
    table.append(("Gain from until_next", (unseen[TEN] - unseen[NINE]).mean(axis=0)))
    yield Table(["", *COLUMNS], [[name, *(f"{x:.4f}" for x in aucs)] for name, aucs in table])
    yield Heading("AUC lost by not having seen it: the mean, and the worst draw")
    yield Table(
        ["", *COLUMNS],
        [
            [name, *(f"{c.mean():z.4f} ({c.max():z.4f})" for c in each.T)]
            for name, each in lost.items()
        ],
    )
    for design in (STRICT, DEFAULT):
        for column, most in TARGETS.items():
            mean = lost[design][:, COLUMNS.index(column)].mean()
            outcome = "met" if mean <= most else "MISSED"
            yield Text(f"{design} loses {mean:z.4f} on {column}; target {most}: {outcome}.")


def main(
    seeds: Annotated[int, typer.Option(min=1, help="How many draws to average.")] = 5,
    html: HtmlOption = None,
    json: JsonOption = False,
) -> None:
    """Reproduce the reference experiment, and run damond on the same data."""
    results: dict[str, list[Aucs]] = {design: [] for design in DESIGNS}
    with terminal.progress() as progress:
        for seed in progress.track(range(seeds), description="Draws"):
            draw = Draw(seed)
            for design in DESIGNS:
                results[design].append(draw.aucs(design))
            if seed == 0:
                analysis = draw.analysis()
    blocks = list(_blocks(results, analysis))
    if html:
        with whole_file(html, page_of(_TITLE)) as file:
            file.write(as_html(_TITLE, blocks))
    if json:
        typer.echo(to_json({"columns": COLUMNS, "aucs": results, "analysis": analysis}))
    else:
        print_blocks(blocks)


if __name__ == "__main__":
    typer.run(main)
