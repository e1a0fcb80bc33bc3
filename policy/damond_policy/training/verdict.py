"""A new model against the deployed one on the test period, and which of them to use.

Fields called `embedded` hold the deployed model's figures. They are keys of the released JSON.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from damond_policy.arrays import Floats
from damond_policy.engine import Engine
from damond_policy.predict.model import Model
from damond_policy.replay.account import WARMUP_SHARE
from damond_policy.replay.blocks import Future, TickBlock, TickBlocks
from damond_policy.replay.ledger import FAR, PAGEOUT, REFAULT, Ledger
from damond_policy.settings import Settings
from damond_policy.training.scores import Score, auc, difference, score
from damond_policy.training.splits import time_at
from damond_policy.training.tail import Tail
from damond_policy.training.workloads import Workload, WorkloadRows

MIN_CUT = 0.1
"""The share of the refaults that a new model must avoid, and that no workload may gain."""
MIN_CELLS = 20
"""A difference of fewer refaulted cells than this is luck."""
MAX_MORE_PAGEOUT = 0.25
MAX_AUC_LOSS = 0.002
"""At the other horizons."""
_SAVE_SPREAD = (0.93, 1.0, 1.07)
_SAME_SAVING = 0.005
_STRETCHES = 10
_SETTLE_S, _SETTLE_HORIZONS = 300.0, 10
"""How long the plans are made before they are scored. Earlier ticks only teach the history."""


@dataclass(frozen=True)
class Replayed:
    saved_share: float
    refault_bytes: int
    pageout_bytes: int


@dataclass(frozen=True)
class Replay:
    """Both models on one workload's test period, brought to the same saving."""

    workload: str
    scored_s: float
    cell_bytes: int
    new: Replayed
    embedded: Replayed


@dataclass(frozen=True)
class Scores:
    new: Score
    embedded: Score


@dataclass(frozen=True)
class Check:
    passed: bool
    text: str


@dataclass(frozen=True)
class Verdict:
    use: str
    """`new` if every check passed, or else `embedded`, which a caller may correct to `deployed`."""
    checks: list[Check]
    test: Scores
    other_horizons: Scores
    auc_gain: float | None
    auc_gain_error: float | None
    """One standard error."""
    replays: list[Replay]


def replay(
    workload: Workload, test_s: float, models: tuple[Model, Model], horizon_s: float, share: float
) -> Replay | None:
    """Replay the new and the deployed model near a saved `share`, scored from `test_s` on."""
    first_s, last_s = workload.tail.span_s
    from_s = max(test_s, first_s + WARMUP_SHARE * (last_s - first_s))
    if last_s <= from_s:
        return None
    new, embedded = (_curve(workload.tail, from_s, each, horizon_s, share) for each in models)
    common = (max(new[0, 0], embedded[0, 0]) + min(new[-1, 0], embedded[-1, 0])) / 2

    def at(curve: Floats) -> Replayed:
        saved, refaults, pageouts = (np.interp(common, curve[:, 0], each) for each in curve.T)
        return Replayed(float(saved), round(refaults), round(pageouts))

    cell_bytes = int(np.median(workload.rows.end - workload.rows.start))
    return Replay(workload.name, last_s - from_s, cell_bytes, at(new), at(embedded))


def _curve(tail: Tail, from_s: float, model: Model, horizon_s: float, share: float) -> Floats:
    """Saved share, refaulted bytes and paged-out bytes: a row for each goal, by rising saving."""
    goals = [Settings(horizon_s=horizon_s, save_share=min(share * x, 1)) for x in _SAVE_SPREAD]
    ledger, sums, monitored = Ledger(len(goals), horizon_s), np.zeros((len(goals), 5)), 0.0
    for block, future in _planned(tail, from_s, model, goals):
        rows = ledger.enter(block, future)[0][block.time_s >= from_s]
        sums += rows["damond"].sum(axis=0)
        monitored += rows["monitored"].sum()
    curve = sums[:, [FAR, REFAULT, PAGEOUT]] / (monitored or 1, 1, 1)
    return curve[curve[:, 0].argsort()]


def _planned(
    tail: Tail, from_s: float, model: Model, goals: list[Settings]
) -> Iterator[tuple[TickBlock, Future]]:
    horizon_s = goals[0].horizon_s
    engine, blocks = Engine(model, goals[0], goals[1:]), TickBlocks(len(goals), horizon_s)
    for observation in tail:
        fill_s = observation.cells.size_bytes.sum() / goals[0].move_bytes_per_s
        plan_from_s = from_s - max(_SETTLE_S, _SETTLE_HORIZONS * horizon_s, 2 * fill_s)
        # A new layout takes the whole step, so that every part follows the cells.
        if observation.time_s < plan_from_s and observation.cells is engine.history.cells:
            engine.history.observe(observation)
        else:
            yield from blocks.add(observation, engine.step_all(observation))
    yield from blocks.finish()


def judge(
    test: WorkloadRows,
    model: Model,
    deployed: Sequence[Model],
    horizon_s: float,
    replays: list[Replay],
) -> Verdict:
    """`deployed` has a model for each workload. In doubt, those win."""

    def predictions(some: WorkloadRows) -> tuple[Floats, Floats]:
        old = np.empty(len(some))
        for index in np.unique(some.workload).tolist():
            own = some.workload == index
            old[own] = deployed[index].predict(some.features[own])
        return model.predict(some.features), old

    rows, others = test[test.at_horizon(horizon_s)], test[~test.at_horizon(horizon_s)]
    new, embedded = predictions(rows)
    scores = Scores(score(rows.hot, new), score(rows.hot, embedded))
    elsewhere = Scores(*(score(others.hot, p_hot) for p_hot in predictions(others)))
    gain = difference(scores.new.auc, scores.embedded.auc)
    error = _error_of_gain(rows, new, embedded, horizon_s)
    checks = [_auc_check(gain, error), *_horizon_checks(elsewhere), *_replay_checks(replays)]
    use = "new" if all(check.passed for check in checks) else "embedded"
    return Verdict(use, checks, scores, elsewhere, gain, error, replays)


def _error_of_gain(
    rows: WorkloadRows, new: Floats, embedded: Floats, horizon_s: float
) -> float | None:
    """A jackknife over stretches of time, since rows close in time are not independent."""
    edges = [time_at(rows, step / _STRETCHES, horizon_s) for step in range(1, _STRETCHES)]
    stretch = (rows.time_s >= np.array(edges)).sum(axis=0)
    gains = []
    for kept in (stretch != each for each in range(_STRETCHES)):
        gain = difference(auc(rows.hot[kept], new[kept]), auc(rows.hot[kept], embedded[kept]))
        if gain is None:
            return None
        gains.append(gain)
    return float(np.sqrt((_STRETCHES - 1) * np.var(gains)))


def _auc_check(gain: float | None, error: float | None) -> Check:
    if gain is None or error is None:
        return Check(False, "The test period has too few hot or cold rows to compare AUCs.")
    text = f"Its AUC is {_auc_change(gain)}. A gain of up to {2 * error:.4f} may be chance."
    return Check(gain > 2 * error, text)


def _horizon_checks(scores: Scores) -> Iterator[Check]:
    if (gain := difference(scores.new.auc, scores.embedded.auc)) is not None:
        text = f"At other horizons its AUC is {_auc_change(gain)}. It may lose {MAX_AUC_LOSS}."
        yield Check(gain >= -MAX_AUC_LOSS, text)


def _auc_change(gain: float) -> str:
    return f"{abs(gain):.4f} {'higher' if gain > 0 else 'lower'}" if round(gain, 4) else "the same"


def _change(new: int, old: int) -> str:
    if abs(new - old) <= 0.005 * old:
        return "about the same amount"
    if not old:
        return "more"
    return f"{abs(new / old - 1):.0%} {'less' if new < old else 'more'}"


def _is_worse(each: Replay) -> bool:
    more = each.new.refault_bytes - each.embedded.refault_bytes
    refaults_more = more > max(MIN_CUT * each.embedded.refault_bytes, MIN_CELLS * each.cell_bytes)
    return refaults_more or each.new.saved_share < each.embedded.saved_share - _SAME_SAVING


def _replay_checks(replays: Sequence[Replay]) -> Iterator[Check]:
    if not replays:
        yield Check(False, "No test period is long enough to replay.")
        return
    new = sum(each.new.refault_bytes for each in replays)
    old = sum(each.embedded.refault_bytes for each in replays)
    text = f"It refaults {_change(new, old)}. It needs at least {MIN_CUT:.0%} less."
    passed = new < old and new <= (1 - MIN_CUT) * old
    if passed and old - new < MIN_CELLS * min(each.cell_bytes for each in replays):
        text, passed = f"It avoids fewer than {MIN_CELLS} refaults, which may be luck.", False
    yield Check(passed, text)
    new = sum(each.new.pageout_bytes for each in replays)
    old = sum(each.embedded.pageout_bytes for each in replays)
    text = f"It pages out {_change(new, old)}. Up to {MAX_MORE_PAGEOUT:.0%} more is allowed."
    yield Check(new <= (1 + MAX_MORE_PAGEOUT) * old, text)
    worse = ", ".join(each.workload for each in replays if _is_worse(each))
    text = f"It saves less or clearly refaults more on {worse}."
    yield Check(not worse, text if worse else "No workload is clearly worse off.")
