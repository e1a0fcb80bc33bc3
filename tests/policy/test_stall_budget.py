"""A stall is charged to the memory that caused it, in full, and to no other."""

import numpy as np
import pytest

from damond_policy.cells import Cells
from damond_policy.engine import Engine
from damond_policy.observation import Observation
from damond_policy.settings import Settings
from tests.policy.scenes import block, model, run

BUDGET, MIB_COST_S = 0.001, 256 * 6e-6
DEAR = {"page_cost_s": 45e-6}


def test_one_surprise_brings_no_dormant_memory_back_and_its_hold_ends_when_it_says():
    accesses = np.hstack([block(1000, 8, 1, level=8), block(1000, 64, 9999, 200), block(1000, 64)])
    result = run(accesses, **DEAR)
    assert result.far[199:, 80:].all()
    assert result.events() == ["over_budget", "within_budget"]
    plan = next(plan for plan in result.plans if plan.held_bytes == 64 << 20)
    assert result.ticks_of("pageout", 40)[1] == pytest.approx(plan.time_s + plan.hold_s, abs=2)


def test_on_64_gib_dormant_memory_keeps_leaving_after_early_stalls():
    accesses = block(700, 512)
    accesses[90, :8] = 1
    result = run(accesses, cell_mib=128)
    assert result.refaults.sum() == 8
    assert result.far[-1, 16:].all()


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_8_gib_that_is_read_whole_at_random_stalls_once(seed):
    accesses = np.hstack([block(4000, 2, 1, level=8), block(4000, 38)])
    reads = np.random.default_rng(seed).integers(360, 900, 12).cumsum()
    accesses[reads[reads < 4000]] = 1
    stall_s = run(accesses, cell_mib=205).refaults.sum(axis=1) * 205 * MIB_COST_S
    assert stall_s[reads[0]] > 10
    assert stall_s[reads[0] + 1 :].sum() <= BUDGET * 4000


def test_a_rhythm_excuses_one_surprise_but_not_a_second():
    accesses = block(1200, 64, 40)
    accesses[[625, 817]] = 1
    result = run(accesses, **DEAR)
    assert result.refaults[[625, 817]].mean() > 0.9
    assert result.far[690:800].mean() > 0.6
    assert not result.far[820:].any()


def test_a_queue_whose_memory_is_always_new_keeps_to_the_budget():
    """Each cell appears, idles for 160 s, is read once and is freed."""
    engine, grid, refaults = Engine(model(), Settings()), Cells.uniform(400, 32 << 20), []
    for tick in range(3000):
        if tick % 10 == 0:
            cells = grid.take(slice(tick // 10, tick // 10 + 16))
        accesses = np.zeros(16, np.float32)
        accesses[0] = tick % 10 == 9
        refaults.append(accesses[0] and engine.planner.simulated_tier.far[0])
        engine.step(Observation(tick, 1, cells, accesses))
    assert 0.3 * BUDGET < np.mean(refaults) * 32 * MIB_COST_S < 1.2 * BUDGET


def test_replay_charges_by_the_byte_whatever_the_page_size():
    assert Settings().refault_cost_s(64 << 10) == pytest.approx(16 * 6e-6)
