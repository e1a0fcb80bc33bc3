"""The engine over single pages, with a kernel that reclaims the least recently used."""


import numpy as np
import pytest

from damond_policy.cells import Cells
from damond_policy.decide.reasons import explain_step
from damond_policy.engine import Engine
from damond_policy.observation import Feedback, Observation, Reclaim, TierTerms
from damond_policy.settings import Settings
from tests.policy import scenes

PAGES, PAGE, FAULT_S, SCORED = 256, 4096, 45e-6, slice(200, None)


def scattered(cells, ticks, pages_a_tick=150, seed=1):
    """For each tick, pages drawn by a Zipf law, whose ranks lie anywhere."""
    rng = np.random.default_rng(seed)
    weight = rng.permutation(1 / np.arange(1, cells * PAGES + 1))
    return list(rng.choice(len(weight), (ticks, pages_a_tick), p=weight / weight.sum()))


def with_job(uses, cells, period):
    job = np.arange(cells.start * PAGES, cells.stop * PAGES)
    return [np.append(pages, job) if t % period == 5 else pages for t, pages in enumerate(uses)]


class Host:
    def __init__(self, cells):
        self.rng = np.random.default_rng(0)
        self.far, self.used = np.zeros(cells * PAGES, bool), -self.rng.random(cells * PAGES)
        self.faults, self.far_shares, self.plans = [], [], []

    def use(self, pages, tick):
        """Returns the shares of each cell that were touched, and that came back."""
        touched = np.zeros(len(self.far), bool)
        touched[pages] = True
        returned, self.used[touched] = touched & self.far, tick
        self.far &= ~touched
        self.faults.append(returned.sum())
        self.far_shares.append(self.far.mean())
        return self.shares(touched), self.shares(returned)

    def shares(self, pages):
        return pages.reshape(-1, PAGES).mean(axis=1, dtype=np.float32)

    def reclaim(self, count):
        near = np.flatnonzero(~self.far)
        self.far[near[np.argsort(self.used[near])[: max(count, 0)]]] = True

    def under_limit(self, uses, far_share):
        for tick, pages in enumerate(uses):
            self.use(pages, tick)
            self.reclaim(int(far_share * len(self.far)) - self.far.sum())
        return self

    def under_damond(self, uses, allowed=lambda _: True, **settings):
        engine = Engine(scenes.model(), Settings(**settings))
        cells, by_cell = Cells.uniform(len(self.far) // PAGES), self.far.reshape(-1, PAGES)
        for tick, pages in enumerate(uses):
            were_far = self.shares(self.far)
            touched, returned = self.use(pages, tick)
            sampled = (self.rng.random(len(cells)) < touched) & (were_far <= 0.5)
            accesses = np.maximum(sampled, returned / np.where(were_far > 0.5, were_far, 1))
            far, stall_s = self.shares(self.far), self.faults[-1] * FAULT_S
            told = Feedback(1 - far, far, returned, stall_s, reclaim=Reclaim(allowed(tick)))
            self.plans.append(plan := engine.step(Observation(tick, 1.0, cells, accesses, told)))
            by_cell[plan.pageout], by_cell[plan.prefetch] = True, False
            self.used.reshape(-1, PAGES)[np.append(plan.prefetch, plan.refresh)] = tick
            self.reclaim(plan.step.size_bytes // PAGE if plan.step else 0)
        return self

    @property
    def saved(self):
        return np.mean(self.far_shares[SCORED])

    @property
    def steps(self):
        return [plan.step for plan in self.plans if plan.step and plan.step.size_bytes]

    def times_fewer_faults_than_lru(self, uses):
        peer = Host(len(self.far) // PAGES).under_limit(uses, self.saved)
        return sum(peer.faults[SCORED]) / sum(self.faults[SCORED])


@pytest.mark.parametrize("settings", [{"save_share": 0.4}, {}], ids=["goal", "budget"])
def test_on_scattered_reads_it_does_as_well_as_the_kernel(settings):
    uses = scattered(96, 450)
    host = Host(96).under_damond(uses, **settings)
    assert host.times_fewer_faults_than_lru(uses) > 0.9
    if settings:
        assert host.saved == pytest.approx(0.4, abs=0.03)
    else:
        assert host.saved > 0.25
        assert np.mean(host.faults) * FAULT_S < Settings().stall_share
    reason = explain_step(host.steps[-1], host.steps[-1].size_bytes, page_cache=False)
    assert "of whole ranges" in reason


def test_a_timed_job_beside_scattered_reads_is_still_predicted():
    uses = with_job(scattered(64, 500), slice(64, 96), 40)
    host = Host(96).under_damond(uses, save_share=0.5)
    assert host.steps
    assert host.times_fewer_faults_than_lru(uses) > 3
    # The kernel met the goal before the rhythm was known, and gives its part back.
    assert np.mean(host.far_shares[-80:]) < 0.56


def test_a_jobs_third_run_is_prefetched_though_its_memory_has_scattered_reads_too():
    uses = with_job(scattered(64, 330, pages_a_tick=100), slice(20, 44), 100)[:330]
    host = Host(64).under_damond(uses[:5] + scattered(64, 1) + uses[6:], save_share=0.6)
    assert host.faults[305] < 0.3 * host.faults[105]


def test_a_few_busy_pages_in_each_cell_do_not_give_it_to_the_kernel():
    busy = np.arange(0, 48 * PAGES, PAGES // 4)
    host = Host(48).under_damond([busy] * 150, save_share=0.7)
    assert sum(len(plan.pageout) for plan in host.plans) > 16


def test_a_short_hold_on_steps_sends_no_scattered_memory_out_as_ranges():
    host = Host(48).under_damond(scattered(48, 130), lambda tick: tick < 70, save_share=0.6)
    assert host.steps
    assert sum(len(plan.pageout) for plan in host.plans[70:]) <= 2


def test_the_kernel_is_not_asked_where_it_may_not_be_or_ranges_do_the_job():
    assert not Host(48).under_damond(scattered(48, 120), lambda _: False, save_share=0.4).steps
    uses = with_job([np.arange(2 * PAGES)] * 300, slice(2, 26), 40)
    assert not Host(48).under_damond(uses, save_share=0.6).steps


@pytest.mark.parametrize(
    ("bytes_per_s", "missed", "least_s"),
    [(np.inf, (), 0), (8 << 20, (), 4), (np.inf, (3, 4, 5), 3)],
)
def test_slow_prefetches_and_late_ticks_lengthen_the_lead(bytes_per_s, missed, least_s):
    engine, cells = Engine(scenes.model(), Settings(save_share=0.8)), Cells.uniform(32)
    far, fetched_s = np.zeros(32, np.float32), []
    for tick in (each for each in range(201) if each % 40 - 20 not in missed):
        used = np.full(32, tick % 40 == 0, np.float32)
        told = Feedback(1 - far * (1 - used), far * (1 - used), far * used)
        far = told.far_share.copy()
        tiers = (TierTerms(fetch_bytes_per_s=bytes_per_s),)
        plan = engine.step(Observation(tick, 1.0, cells, used, told, tiers=tiers))
        far[plan.pageout], far[plan.prefetch] = 1, 0
        fetched_s += [tick] * len(plan.prefetch)
    assert least_s + 1 <= 200 - fetched_s[-1] <= least_s + 3
