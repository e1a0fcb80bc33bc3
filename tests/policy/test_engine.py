import re
from dataclasses import replace

import numpy as np
import pytest

from damond_policy.cells import Cells
from damond_policy.decide.reasons import explain
from damond_policy.engine import Engine
from damond_policy.errors import InputError
from damond_policy.observation import Feedback, Observation, Room
from damond_policy.settings import Settings
from damond_policy.training.simulator import simulate
from tests.policy.scenes import MIB, block, model, observations, run

HOT, RECURRING, IDLE = 4, 20, 50


def service(ticks):
    return np.hstack([block(ticks, 8, 1, level=8), block(ticks, 24, 45), block(ticks, 32)])


def mixed(seed, ticks):
    return np.array([o.accesses for o in simulate(seed, ticks, 150)])


def moves(plan):
    return [cells.tolist() for cells in (plan.pageout, plan.prefetch, plan.protect)]


@pytest.fixture(scope="module")
def steady():
    return run(service(500))


def test_recurring_memory_is_out_between_bursts_and_back_just_before(steady):
    assert not steady.refaults[100:].any()
    assert steady.far[200:, RECURRING].mean() > 0.8
    assert all(45 - tick % 45 <= 5 for tick in steady.ticks_of("prefetch", RECURRING)[2:])


def test_idle_memory_leaves_once_and_hot_memory_never(steady):
    assert len(steady.ticks_of("pageout", IDLE)) == 1
    assert steady.far[120:, IDLE].all()
    assert not steady.far[:, HOT].any()


def test_nothing_leaves_during_the_warm_up():
    assert run(block(120, 8), warmup_s=100, save_share=1).ticks_of("pageout", 0) == [99]


def test_every_decision_has_exact_contributions_and_a_sentence(steady):
    decisions = [d for plan in steady.plans for d in explain(plan, model())]
    for decision in decisions:
        assert decision.bias + sum(decision.contributions.values()) == decision.margin
        assert 1 / (1 + np.exp(-decision.margin)) == pytest.approx(decision.p_hot, 1e-3)
        assert decision.start <= decision.cell_start < decision.cell_end <= decision.end
    for action in ("pageout", "prefetch"):
        told = sum(d.end - d.start for d in decisions if d.action == action)
        assert told == MIB * sum(len(getattr(plan, action)) for plan in steady.plans)
    sentence = r"prefetched \d+ MiB: next burst expected in \d s \(period 45 s\)"
    assert any(re.match(sentence, decision.reason) for decision in decisions)


def test_a_decisions_short_features_give_the_same_contributions_again(steady):
    decisions = [d for plan in steady.plans for d in explain(plan, model())]
    rows = np.array([[*each.features.values()] for each in decisions], np.float32)
    again = model().contributions(rows)[:, :-1].tolist()
    assert again == [[*each.contributions.values()] for each in decisions]
    lengths = [len(str(value)) for each in decisions for value in each.features.values()]
    assert np.mean(lengths) < 5.5


def test_protection_is_told_once_per_idle_spell():
    protected = run(block(400, 8, 40), save_share=0).ticks_of("protect", 4)
    assert [tick // 40 for tick in protected if tick > 160] == [4, 5, 6, 7, 8, 9]


def test_short_idles_cause_no_churn():
    assert not run(block(300, 8, 8)).far[50:].any()


def test_a_round_trip_too_short_to_repay_its_cpu_is_made_only_for_a_goal():
    assert not run(block(300, 8, 18)).far[150:].any()
    assert run(block(300, 8, 18), save_share=0.6).far[150:].mean() > 0.4


def test_an_hourly_job_is_prefetched_for_by_its_fourth_run():
    ticks = 3 * 3600 + 110
    hourly = run(np.hstack([block(ticks, 12, 3600, offset=100), block(ticks, 4)]))
    assert not hourly.refaults[3 * 3600 :].any()
    assert hourly.far[2 * 3600 + 200 :, 5].mean() > 0.95


def test_moves_keep_to_the_cap():
    plans = run(service(300), move_bytes_per_s=4 * MIB, save_share=0.7).plans
    assert max(len(plan.pageout) + len(plan.prefetch) for plan in plans) == 4


def test_a_large_range_sets_out_early_enough_to_arrive():
    large = run(block(700, 60, 100), move_bytes_per_s=6 * MIB)
    assert large.far[450].all()
    assert not large.refaults[400:].any()


@pytest.mark.parametrize("share", [0.2, 0.5, 0.7])
def test_the_saved_share_settles_at_the_goal_and_stays(share):
    saved = run(np.hstack([service(1500), mixed(2001, 1500)]), save_share=share).far.mean(axis=1)
    assert saved[300:].reshape(4, -1).mean(axis=1) == pytest.approx(share, abs=0.05)


def test_stalls_settle_within_a_tight_budget():
    rng = np.random.default_rng(0)
    accesses = (rng.random((3000, 200)) < np.geomspace(0.0002, 0.05, 200)).astype(np.float32)
    budget = 0.0002
    result = run(accesses, stall_share=budget)
    stall_share = result.refaults[600:].sum(axis=1).reshape(4, -1).mean(axis=1) * 256 * 6e-6
    assert stall_share == pytest.approx(budget, rel=0.3)
    assert result.far[600:].mean(axis=1).std() < 0.07


def run_on_tier(accesses, meddle, cells=None, **settings):
    """Drive an engine as the daemon does. `meddle(tick, far)` returns more of the feedback."""
    engine, far, plans = Engine(model(), Settings(**settings)), np.zeros(accesses.shape[1]), []
    for tick, observation in enumerate(observations(accesses, cells)):
        before = far.copy()
        far[observation.accesses > 0] = 0
        more = meddle(tick, far) or {}
        feedback = Feedback(1 - far, far.copy(), np.maximum(before - far, 0), **more)
        plans.append(engine.step(replace(observation, feedback=feedback)))
        far[plans[-1].pageout], far[plans[-1].prefetch] = 1, 0
    return plans


def test_a_stall_that_shows_after_its_pages_came_back_is_still_charged_to_them():
    accesses = block(400, 64)
    accesses[200, :32] = 1
    plans = run_on_tier(accesses, lambda tick, _: {"stall_s": 0.8 * (tick == 201)})
    assert plans[300].held_bytes == 32 * MIB
    assert plans[300].hold_s == pytest.approx(800 - 300 - 100, rel=0.1)


def test_nothing_is_paged_out_while_that_is_held_back():
    plans = run_on_tier(service(200), lambda *_: {"may_page_out": False, "rooms": [Room(-MIB)]})
    assert not any(len(plan.pageout) for plan in plans)


def test_nothing_is_paged_out_while_most_ticks_are_missed():
    engine, ticks = Engine(model(), Settings(save_share=0.9)), observations(block(700, 8))
    starved = [engine.step(observation) for observation in ticks[:600:5]]
    assert not any(len(plan.pageout) for plan in starved)
    fed = [engine.step(observation) for observation in ticks[600:]]
    assert any(len(plan.pageout) for plan in fed)
    events = [notice.event for plan in starved + fed for notice in plan.notices]
    assert events == ["missing_ticks", "keeping_time"]


def test_a_range_that_comes_straight_back_unseen_backs_off():
    plans = run_on_tier(block(900, 4), lambda _, far: far.fill(0))
    waits = np.diff([tick for tick, plan in enumerate(plans) if 0 in plan.pageout])
    assert len(waits) >= 4
    assert (waits[1:] > 1.8 * waits[:-1]).all()


def test_under_pressure_cold_memory_makes_room_and_hot_memory_is_refreshed():
    def squeeze(tick, far):
        return {"rooms": [Room((far.sum() - 20) * MIB)]} if tick == 310 else None

    plan = run_on_tier(service(311), squeeze, save_share=0)[-1]
    assert plan.pageout.min() >= 32
    assert len(plan.pageout) == 20
    assert RECURRING in plan.refresh


def test_a_limit_or_a_hold_affects_only_the_processes_under_it():
    grid = Cells.uniform(128)
    cells = Cells(np.repeat([1, 2], 64), grid.start, grid.end)
    accesses = np.hstack([service(400)] * 2)
    short = run_on_tier(accesses, lambda *_: {"rooms": [Room(-MIB, (1,))]}, cells, save_share=0)
    assert {*np.concatenate([plan.pageout for plan in short]) // 64} == {0}
    assert {*np.concatenate([plan.refresh for plan in short]) // 64} == {0}
    full = run_on_tier(accesses, lambda *_: {"rooms": [Room(0, (1,))]}, cells)
    assert {*np.concatenate([plan.prefetch for plan in full]) // 64} == {1}
    held = run_on_tier(accesses, lambda *_: {"may_page_out": cells.space == 2}, cells)
    assert {*np.concatenate([plan.pageout for plan in held]) // 64} == {1}


def test_prefetch_takes_no_more_than_the_room_there_is():
    plans = run_on_tier(service(400), lambda *_: {"rooms": [Room(5 * MIB)]})
    assert max(len(plan.prefetch) for plan in plans) == 5


def test_what_the_kernel_takes_from_a_protected_range_comes_straight_back():
    def reclaim(tick, far):
        far[RECURRING] = tick == 309

    assert RECURRING in run_on_tier(service(310), reclaim, save_share=0)[-1].prefetch


class Contrary:
    """A model that has it all backwards."""

    def predict(self, rows):
        return 1 - model().predict(rows)


def test_idle_age_takes_over_from_a_bad_model_until_it_recovers():
    engine, plans = Engine(Contrary(), Settings()), []
    for observation in observations(service(900)):
        engine.model = Contrary() if observation.time_s < 200 else model()
        plans.append(engine.step(observation))
    events = [n.event for plan in plans for n in plan.notices if "budget" not in n.event]
    assert events == ["fallback", "recovered"]
    assert plans[150].by_idle_age
    assert any(IDLE in plan.pageout for plan in plans[:200])
    assert engine.health.auc > engine.health.idle_age_auc - 0.005


def test_a_restored_engine_decides_as_the_original_does():
    ticks = observations(mixed(2002, 400))
    original, restored = (Engine(model(), Settings(save_share=0.5)) for _ in range(2))
    for observation in ticks[:250]:
        original.step(observation)
    restored.restore(original.state())
    for observation in ticks[250:]:
        assert moves(restored.step(observation)) == moves(original.step(observation))


@pytest.mark.parametrize("key", ["version", "cells", "predictor.history.idle_s"])
def test_damaged_state_is_refused(key):
    engine = Engine(model(), Settings())
    run(service(5), engine)
    with pytest.raises(InputError, match="saved history"):
        engine.restore({**engine.state(), key: np.array([7])})


@pytest.mark.parametrize("save_share", [None, 0.5])
def test_a_target_may_lose_all_its_memory_and_get_more(save_share):
    engine = Engine(model(), Settings(save_share=save_share))
    for tick, count in enumerate([0, 5, 0, 0, 1, 9]):
        plan = engine.step(Observation(tick, 1, Cells.uniform(count), np.ones(count, np.float32)))
        assert plan.p_hot.shape == (count,)


def test_ticks_longer_than_the_horizon_seldom_make_used_memory_look_cold():
    engine = Engine(model(), Settings())
    slow = [replace(o, time_s=o.time_s * 40, covered_s=40) for o in observations(block(60, 16, 3))]
    refaults = 0
    for observation in slow:
        far = engine.planner.simulated_tier.far
        refaults += observation.time_s > 800 and far.any() and observation.accesses.any()
        engine.step(observation)
    assert refaults <= 3  # Of 13 bursts.
