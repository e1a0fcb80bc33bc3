"""The report of `damond explain`."""

from collections.abc import Iterator

from damond.report.document import Block, Text
from damond.report.model.diagnostics import diagnostics_blocks
from damond.report.model.errors import error_blocks
from damond.report.model.explanation import dependence_blocks, importance_blocks, prediction_blocks
from damond.report.model.training import finding_text
from damond_policy.training.study import Study


def study_blocks(found: Study) -> Iterator[Block]:
    yield from map(finding_text, found.repeats)
    if not found.held_out:
        yield Text("The model was trained on all of these rows, which flatters it.", "warning")
    for name in found.trained_on if found.held_out else ():
        yield Text(f"The model was trained on {name}, so only its test period counts.", "muted")
    yield from importance_blocks(found.explanation)
    yield from dependence_blocks(found.explanation.dependence)
    yield from prediction_blocks(found.prediction)
    yield from diagnostics_blocks(found.diagnostics, "rows")
    compared = "The reference model was trained on the other stretches of these traces."
    yield from error_blocks(found.errors, compared)
