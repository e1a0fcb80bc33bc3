from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest

from damond_policy.decide import rest
from damond_policy.engine import Engine
from damond_policy.observation import Feedback, Room
from damond_policy.settings import Settings
from tests.policy.scenes import block, model, observations, run

JOB, LUKEWARM, DORMANT = slice(8, 24), 26, 40


def service(ticks):
    """Hot cells, a job every two minutes, a cell with lone uses, and dormant memory."""
    parts = block(ticks, 8, 1, level=8), block(ticks, 16, 120), block(ticks, 24)
    accesses = np.hstack(parts)
    accesses[:, LUKEWARM] = np.random.default_rng(1).random(ticks) < 0.2
    return accesses


def moves(plan):
    return plan.pageout.tolist(), plan.prefetch.tolist()


def test_most_ticks_are_not_scored_and_nothing_is_lost_by_that():
    accesses = service(1000)
    rested = run(accesses)
    with patch.object(rest, "MAX_REST_S", 0):
        alert = run(accesses)
    assert len({id(plan.features) for plan in rested.plans}) < 500
    assert len({id(plan.features) for plan in alert.plans}) == 1000
    assert rested.refaults.sum() <= alert.refaults.sum()
    assert not rested.refaults[400:].any()
    assert rested.far.mean() == pytest.approx(alert.far.mean(), abs=0.01)


def test_other_goals_and_a_restore_in_the_midst_of_a_rest_change_no_decision():
    ticks, settings = observations(service(600)), Settings(save_share=0.6)
    alone, beside = Engine(model(), settings), Engine(model(), settings, [Settings(save_share=0.1)])
    rests = 0
    for number, seen in enumerate(ticks):
        if alone.would_rest(seen) and (rests := rests + 1) % 20 == 0:
            state, alone = alone.state(), Engine(model(), settings)
            alone.restore(state)
        assert moves(alone.step(seen)) == moves(beside.step(seen)), number
    assert rests > 100


def test_a_burst_a_refault_a_stall_a_shortage_or_a_change_of_place_ends_a_rest():
    far = (np.arange(48) >= DORMANT).astype(np.float32)
    told = Feedback(1 - far, far, 0 * far, may_page_out=False)
    *past, now = (replace(each, feedback=told) for each in observations(block(103, 48)))
    engine = Engine(model(), Settings())
    for seen in past:
        engine.step(seen)

    def used(*cells):
        return replace(now, accesses=np.isin(np.arange(48), cells).astype(np.float32))

    assert engine.would_rest(now)
    assert engine.would_rest(used(3, 20))
    assert not engine.would_rest(used(3, 4, 5))
    assert not engine.would_rest(used(DORMANT))
    for news in (
        {"returned_share": far / 100},
        {"stall_s": 0.001},
        {"rooms": (Room(-1),)},
        {"far_share": far / 2},
    ):
        assert not engine.would_rest(replace(now, feedback=replace(told, **news))), news
