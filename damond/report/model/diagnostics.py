"""The diagnostics of a report."""

from collections.abc import Iterator

lazy from matplotlib.axes import Axes

from damond.report.document import Chart, Charts, Heading, ReportBlock, Table, Text
from damond.report.model.figures import number, numbered
from damond.report.page import GREY
from damond_policy.training.diagnostics import Bin, Curve, Diagnostics, Timing


def diagnostics_blocks(found: Diagnostics, source: str) -> Iterator[ReportBlock]:
    yield Heading("Diagnostics")
    yield Text(
        f"From {found.score.rows:,} {source}. A row is one cell at one tick. It is hot if the cell "
        f"was accessed within the horizon, and called hot if p_hot is {found.threshold} or more."
    )
    rows = []
    for each, counts in zip(found.classes, found.confusion, strict=True):
        called = (f"{count:,} ({count / found.score.rows:.1%})" for count in counts)
        rows.append([each.name, *called, *map(number, (each.precision, each.recall, each.f1))])
    yield Table(["Really", "Called cold", "Called hot", "Precision", "Recall", "F1"], rows)
    if found.roc and found.precision_recall:
        yield from _curves(found.roc, found.precision_recall)
    else:
        yield Text("All rows are of one class, so there is no ROC or precision-recall curve.")
    yield from _calibration(found.calibration)
    yield Heading("until_next against the next access", 3)
    if found.until_next:
        yield from _timing(found.until_next)
    else:
        yield Text("Too few rows had both an expected burst and a later access.")


def _diagonal(axes: Axes, end: float = 1) -> None:
    axes.plot([0, end], [0, end], color=GREY, linestyle=":")


def _curves(roc: Curve, precision_recall: Curve) -> Iterator[ReportBlock]:
    def draw_roc(axes: Axes) -> None:
        _diagonal(axes)
        axes.plot(roc.x, roc.y)
        axes.set(xlabel="cold rows called hot", ylabel="hot rows caught")

    def draw_precision(axes: Axes) -> None:
        axes.plot(precision_recall.x, precision_recall.y)
        axes.set(xlabel="recall", ylabel="precision", ylim=(0, 1.03))

    yield Text(
        f"AUC {roc.area:.4f}: the chance that a hot row scores above a cold one, where 0.5 is a "
        f"guess. Average precision {precision_recall.area:.4f}."
    )
    charts = [
        Chart("ROC curve. Nearer the top left is better.", draw_roc),
        Chart("Precision-recall curve. Nearer the top right is better.", draw_precision),
    ]
    yield Charts(charts)


def _calibration(bins: list[Bin]) -> Iterator[ReportBlock]:
    def draw(axes: Axes) -> None:
        _diagonal(axes)
        axes.plot(*zip(*((b.predicted, b.actual) for b in bins if b.rows), strict=True), "o-")
        axes.set(xlabel="mean p_hot", ylabel="share really hot")

    yield Heading("Calibration", 3)
    yield Charts([Chart("On the dotted line, p_hot means what it says.", draw)])
    yield Table.of(
        bins,
        ("p_hot", lambda each: f"{each.low:.1f} to {each.high:.1f}"),
        ("Rows", lambda each: f"{each.rows:,}"),
        ("Mean p_hot", lambda each: number(each.predicted)),
        ("Really hot", lambda each: number(each.actual)),
    )


def _timing(timing: Timing) -> Iterator[ReportBlock]:
    first, *closed, last = timing.histogram
    names = [f"< {first.high:g}", *(f"{b.low:g} to {b.high:g}" for b in closed), f"> {last.low:g}"]
    counts = [each.rows for each in timing.histogram]

    def draw_histogram(axes: Axes) -> None:
        axes.barh(names, counts)
        axes.set(xlabel="rows", ylabel="residual (s)")

    def draw_scatter(axes: Axes) -> None:
        _diagonal(axes, max(map(max, timing.scatter)))
        axes.plot(*zip(*timing.scatter, strict=True), ".", alpha=0.4)
        axes.set(xscale="symlog", yscale="symlog", xlabel="until_next (s)", ylabel="real (s)")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter("{x:g}")

    yield Text(
        f"In {timing.rows:,} rows a burst was expected and an access followed. The median error is "
        f"{timing.median_error_s:.1f} s. A residual is the real time less the expected one: below "
        "zero, the access came early, as it does in the midst of a burst."
    )
    charts = [
        Chart("Histogram of residuals.", draw_histogram),
        Chart("A sample of rows. On the dotted line, the burst came when expected.", draw_scatter),
    ]
    yield Charts(charts)
    header = ["Decile", "Mean until_next (s)", "Mean residual (s)", "Median residual (s)"]
    rows = [
        [f"{d.until_next_s:.1f}", f"{d.mean_residual_s:+z.1f}", f"{d.median_residual_s:+z.1f}"]
        for d in timing.deciles
    ]
    yield Table(header, numbered(rows))
