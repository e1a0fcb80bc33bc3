"""The error analysis of a report."""

from collections.abc import Iterator

from damond.report.document import Heading, ReportBlock, Table, Text
from damond.report.model.figures import address_range, feature_value, number
from damond_policy.training.blame import Blame, CellLoss


def error_blocks(found: Blame | None, compared: str) -> Iterator[ReportBlock]:
    """`compared` says what the model and its reference are."""
    yield Heading("Error analysis")
    if found is None:
        yield Text("There is too little data to train a reference model.")
        return
    yield Text(
        f"{compared} Excess is the model's log loss less the reference's: what seeing the workload "
        "would have taught it. Behaviours and periods are derived from each cell's last bursts."
    )
    yield Table.of(
        (found.whole, *found.slices),
        ("By", lambda part: part.by),
        ("Slice", lambda part: part.name),
        ("Rows", lambda part: f"{part.model.rows:,}"),
        ("Loss", lambda part: number(part.model.log_loss)),
        ("Excess", lambda part: f"{part.excess_loss:+z.3f}"),
        ("AUC", lambda part: number(part.model.auc)),
        ("Ref. AUC", lambda part: number(part.reference.auc)),
        text=2,
    )
    yield from _guilty(found)
    yield Heading("Worst cells by raw loss, which may be unpredictable", 3)
    yield _cells(found.worst_by_loss)
    yield Heading("Worst cells by excess loss, which could be learned", 3)
    yield _cells(found.worst_by_excess)


def _guilty(found: Blame) -> Iterator[ReportBlock]:
    if not (guilty := found.guilty):
        yield Text("No slice stands out: none loses more than its share to the reference.")
        return
    yield Heading(f"Where it fails most, by {guilty.by}: {guilty.name}", 3)
    yield Text(
        f"It has {guilty.model.rows / found.whole.model.rows:.0%} of the rows and an excess loss "
        f"of {guilty.excess_loss:+.3f}, against {found.whole.excess_loss:+z.3f} overall. These "
        "features move its predictions most; a negative SHAP value pushes toward cold."
    )
    yield Table.of(
        found.clues,
        ("Feature", lambda clue: clue.feature),
        ("Mean SHAP", lambda clue: f"{clue.mean_shap:+.3f}"),
        ("Elsewhere", lambda clue: f"{clue.mean_shap_elsewhere:+.3f}"),
        ("Median", lambda clue: feature_value(clue.feature, clue.median)),
        ("Elsewhere", lambda clue: feature_value(clue.feature, clue.median_elsewhere)),
    )


def _cells(cells: list[CellLoss]) -> Table:
    return Table.of(
        cells,
        ("Workload", lambda cell: cell.workload),
        ("Cell", lambda cell: address_range(cell.start, cell.end)),
        ("Behaviour", lambda cell: cell.behaviour),
        ("Loss", lambda cell: f"{cell.log_loss:.3f}"),
        ("Excess", lambda cell: f"{cell.excess_loss:+.3f}"),
        text=3,
    )
