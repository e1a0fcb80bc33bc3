"""Any model on any traces: how it does, what it relies on and where it fails."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel, ValidationError

from damond_policy.errors import InputError
from damond_policy.predict.features import COLUMN
from damond_policy.predict.model import Model
from damond_policy.training.blame import Blame, blame, reference_predictions
from damond_policy.training.diagnostics import Diagnostics, diagnose
from damond_policy.training.explanation import Breakdown, Explanation, break_down, explain
from damond_policy.training.leaks import Finding, without_repeats
from damond_policy.training.workloads import Workload, WorkloadRows, pooled


@dataclass(frozen=True)
class Question:
    horizon_s: float = 10.0
    seed: int = 0
    features: Sequence[str] = ()
    """Those to draw the partial dependence of; by default, the top ten."""
    split_s: float | None = None
    at_s: float | None = None
    address: int | None = None


@dataclass(frozen=True)
class OnePrediction:
    workload: str
    time_s: float
    start: int
    end: int
    breakdown: Breakdown


@dataclass(frozen=True)
class Study:
    rows: int
    trained_on: list[str]
    """Workloads that the model was trained on. Only their test periods count."""
    held_out: bool
    """False if it was trained on every row, so that they all count, and flatter it."""
    repeats: list[Finding]
    diagnostics: Diagnostics
    explanation: Explanation
    prediction: OnePrediction
    errors: Blame | None


class _Seen(BaseModel):
    fingerprint: str
    trained_until_s: float


class _Provenance(BaseModel):
    workloads: list[_Seen]


def study(
    model: Model,
    workloads: Sequence[Workload],
    question: Question,
    doing: Callable[[str], object] = lambda step: None,
) -> Study:
    """Answer `question` on the rows of `workloads` that the model did not train on."""
    workloads, repeats = without_repeats(workloads)
    rows, names = pooled(workloads), [each.name for each in workloads]
    if not len(rows):
        raise InputError(
            f"too little data: no cell was watched for a whole horizon of {question.horizon_s:g} s."
        )
    seen = _trained_until(model)
    from_s = np.array([seen.get(each.fingerprint.digest, 0) for each in workloads])
    held_out = rows.time_s >= from_s[rows.workload]
    counted = held_out if held_out.any() else ~held_out
    scored = rows[counted]
    prediction = _one_prediction(model, workloads, scored, question)
    doing("Explaining the model")
    p_hot = model.predict(scored.features)
    explanation = explain(model, scored, question.features, question.seed)
    doing("Training a reference model")
    p_reference = reference_predictions(rows, question.horizon_s, question.seed)[counted]
    errors = blame(
        scored,
        p_hot,
        p_reference,
        lambda r: model.contributions(r.features),
        names,
        question.split_s,
    )
    trained_on = [name for name, start_s in zip(names, from_s, strict=True) if start_s]
    diagnostics = diagnose(scored, p_hot)
    parts = diagnostics, explanation, prediction, errors
    return Study(len(scored), trained_on, bool(held_out.any()), repeats, *parts)


def _trained_until(model: Model) -> dict[str, float]:
    try:
        workloads = _Provenance.model_validate(model.manifest.training).workloads
    except ValidationError:  # Only `damond train` lists them.
        return {}
    return {each.fingerprint: each.trained_until_s for each in workloads}


def _most_telling(model: Model, features: np.ndarray) -> int:
    """The idle cell that is most expected back, since those are the decisions that matter."""
    idle = features[:, COLUMN["since_last"]] >= features[:, COLUMN["horizon"]]
    return int(np.argmax(model.predict(features) + idle))


def _one_prediction(
    model: Model, workloads: Sequence[Workload], rows: WorkloadRows, question: Question
) -> OnePrediction:
    if question.at_s is None:
        row = _most_telling(model, rows.features)
        place = float(rows.time_s[row]), int(rows.start[row]), int(rows.end[row])
        name = workloads[rows.workload[row]].name
        return OnePrediction(name, *place, break_down(model, rows.features[row]))
    moments = [(each.name, each.moment) for each in workloads if each.moment]
    if not moments:
        last_s = max(each.end_s for each in workloads)
        raise InputError(f"there is no tick at {question.at_s:g} s: the last is at {last_s:.1f} s.")
    for name, moment in moments:
        cells, address = moment.cells, question.address
        found = np.arange(len(cells))
        if address is not None:
            found = found[(cells.start <= address) & (address < cells.end)]
        if len(found):
            cell = found[_most_telling(model, moment.features[found])]
            place = moment.time_s, int(cells.start[cell]), int(cells.end[cell])
            return OnePrediction(name, *place, break_down(model, moment.features[cell]))
    what = "any memory" if question.address is None else f"the address {question.address:#x}"
    raise InputError(f"no cell holds {what} at {question.at_s:g} s. `damond predict` lists cells.")
