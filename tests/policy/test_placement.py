"""Which tier the engine sends memory to."""

from dataclasses import replace

import numpy as np
import pytest

from damond_policy.cells import Cells
from damond_policy.decide.reasons import explain
from damond_policy.engine import Engine
from damond_policy.observation import Feedback, Observation, TierTerms
from damond_policy.settings import Settings
from tests.policy import scenes

QUICK, SLOW = TierTerms("quick"), TierTerms("slow", dearness=16.0)


def play(accesses, tiers, **settings):
    engine = Engine(scenes.model(), Settings(**settings))
    plans = [engine.step(replace(seen, tiers=tiers)) for seen in scenes.observations(accesses)]
    return scenes.Run(plans, None, None)


def test_short_idles_stay_in_the_quick_tier_and_long_ones_go_on():
    parts = [scenes.block(1300, 8, period) for period in (40, 300, None)]
    run = play(np.hstack(parts), (QUICK, SLOW))
    for cell, tier in ((4, 0), (12, 1)):
        assert run.plans[run.ticks_of("pageout", cell)[-1]].tier[cell] == tier
    (left,), (sunk,) = run.ticks_of("pageout", 20), run.ticks_of("sink", 20)
    assert left < 60 < 150 < sunk < 170
    said = explain(run.plans[sunk], scenes.model())[-1]
    assert (said.action, said.tier) == ("pageout", "slow")
    assert "MiB on to slow: " in said.reason


@pytest.mark.parametrize(
    ("tiers", "settings", "first_s", "last_s"),
    [
        ((SLOW,), {}, 150, 170),
        ((SLOW,), {"save_share": 1}, 29, 40),
        ((SLOW._replace(least_idle_s=100),), {"save_share": 1}, 99, 110),
        ((QUICK._replace(closed_spaces=(0,)), SLOW), {}, 150, 170),
    ],
)
def test_a_slow_tier_waits_for_longer_unless_a_goal_needs_it(tiers, settings, first_s, last_s):
    (left,) = play(scenes.block(200, 8), tiers, **settings).ticks_of("pageout", 4)
    assert first_s <= left <= last_s


def test_a_tiers_threshold_follows_what_its_refaults_are_measured_to_cost():
    settings, cells, tiers = Settings(), Cells.uniform(32), (QUICK, SLOW)
    engine, (none, whole) = (
        Engine(scenes.model(), settings),
        np.eye(2, dtype=np.float32)[:, [1] * 32],
    )
    engine.step(Observation(0.0, 1.0, cells, none, Feedback(none, whole, none), tiers=tiers))
    placement = engine.planner.decider.placement
    placement.tier[:] = 1
    told = Feedback(whole, none, whole, stall_s=100 * settings.refault_cost_s(32 << 20))
    engine.step(Observation(1.0, 1.0, cells, whole, told, tiers=tiers))
    assert placement.dearness(tiers) == pytest.approx([1, 100], rel=0.05)
    assert placement.least_idle_s(tiers, settings) == pytest.approx([0, 1000], rel=0.05)


def test_while_tiers_take_only_long_idles_a_job_stays_and_a_goal_runs_up_no_debt():
    engine = Engine(scenes.model(), Settings(save_share=0.5))
    for seen in scenes.observations(scenes.block(200, 8, 40)):
        assert not len(
            engine.step(replace(seen, tiers=(QUICK._replace(least_idle_s=600),))).pageout
        )
    assert engine.planner.save_goal.debt_s == 0
