"""The report of `damond explain`."""

from collections.abc import Iterator

from damond.report.document import ReportBlock, Text
from damond.report.model.diagnostics import diagnostics_blocks
from damond.report.model.errors import error_blocks
from damond.report.model.explanation import dependence_blocks, importance_blocks, prediction_blocks
from damond.report.model.training import finding_text
from damond_policy.predict.features import COLUMN, FEATURES
from damond_policy.training.study import Question, Study

_WORTH_TRAINING = 0.01
"""In excess log loss."""


def summary_blocks(found: Study) -> Iterator[ReportBlock]:
    """The report in three sentences."""
    if (auc := found.diagnostics.score.auc) is None:
        yield Text("All rows are of one class, so the model's ranking can't be judged.", "verdict")
    else:
        text = f"The model ranks needed memory above idle memory in {auc:.1%} of pairs."
        yield Text(f"{text} A guess gets 50%.", "verdict")
    # A feature that shifts every row alike has a large SHAP value, and decides nothing.
    most = max(found.explanation.importance, key=lambda each: each.permutation or 0)
    first = FEATURES[COLUMN[most.feature]]
    yield Text(f"It relies most on {first.name}: {first.meaning}")
    if not found.errors:
        return
    if found.errors.whole.excess_loss > _WORTH_TRAINING:
        advice = "`damond train --no-simulator`" if found.trained_on else "`damond train`"
        yield Text(f"A model of these traces alone predicts them better. Try {advice}.")
    else:
        yield Text("A quick model of these traces does not predict them clearly better.")


def caveat_blocks(found: Study) -> Iterator[ReportBlock]:
    yield from map(finding_text, found.repeats)
    if not found.held_out:
        yield Text("The model was trained on all of these rows, which flatters it.", "warning")
    for name in found.trained_on if found.held_out else ():
        yield Text(f"The model was trained on {name}, so only its test period counts.", "muted")


def answer_blocks(found: Study, question: Question) -> Iterator[ReportBlock]:
    """The parts that were asked for by name."""
    if question.features:
        yield from dependence_blocks(found.explanation.dependence)
    if question.at_s is not None:
        yield from prediction_blocks(found.prediction)


def study_blocks(found: Study) -> Iterator[ReportBlock]:
    yield from importance_blocks(found.explanation)
    yield from dependence_blocks(found.explanation.dependence)
    yield from prediction_blocks(found.prediction)
    yield from diagnostics_blocks(found.diagnostics, "rows")
    compared = "The reference model was trained on the other stretches of these traces."
    yield from error_blocks(found.errors, compared)
