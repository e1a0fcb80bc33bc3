"""The block-wise accounting, against a loop over cells that follows the definitions."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from damond_policy.cells import Cells
from damond_policy.observation import MIN_BURST, Observation
from damond_policy.replay import blocks, ledger, picture
from damond_policy.replay.account import Account
from damond_policy.replay.comparison import Comparison, mean_ratio, refault_ratio

MIB = 1 << 20
NOTHING = SimpleNamespace(pageout=[], prefetch=[])


def random_run(seed, length):
    """Cells come and go, and counts may be missing or a trickle. Times are exact in binary."""
    rng = np.random.default_rng(seed)
    sizes, busy = rng.integers(1, 9, 6) * 4096, rng.random(6) ** 2
    run, time_s, cells = [], 0.0, None
    for _ in range(length):
        if cells is None or rng.random() < 0.05:
            ids = np.flatnonzero(rng.random(6) < 0.85)
            cells = Cells(np.zeros(len(ids), np.int64), ids * MIB, ids * MIB + sizes[ids])
        covered_s = rng.choice([0.5, 1.0, 1.0, 3.0])
        time_s += covered_s + rng.choice([0, 100], p=[0.95, 0.05])
        counts = rng.choice([0, 0.125, np.nan], len(ids), p=[0.9, 0.05, 0.05])
        counts = np.where(rng.random(len(ids)) < busy[ids], 2, counts).astype(np.float32)
        move = rng.integers(0, 6, len(ids))
        plan = SimpleNamespace(pageout=np.flatnonzero(move < 2), prefetch=np.flatnonzero(move == 2))
        run.append((Observation(time_s, covered_s, cells, counts), plan))
    return run


def account_of(run, horizon_s=4.0, drawn=None):
    account = Account(1, horizon_s, drawn)
    for seen, plan in run:
        account.add(seen, [plan])
    return account.finish()


def naive(run, horizon_s, decide):
    """`decide(tick, cell, facts)` gives True to page a cell out, and False to prefetch it."""
    ticks = [dict(zip(s.cells.start.tolist(), s.accesses.tolist(), strict=True)) for s, _ in run]
    total_s, clock_s = sum(seen.covered_s for seen, _ in run), 0
    sums, far, idle_s = np.zeros(5), set(), {}

    def unneeded(tick, cell):
        quiet_s = 0
        for later in range(tick + 1, len(run)):
            if not ticks[later].get(cell, np.nan) < MIN_BURST:
                break
            quiet_s += run[later][0].covered_s
        return bool(quiet_s >= horizon_s)

    for tick, (seen, _) in enumerate(run):
        clock_s += seen.covered_s
        counts, row = ticks[tick], np.zeros(5)
        size = dict(zip(counts, seen.cells.size_bytes.tolist(), strict=True))
        far &= set(counts)
        idle_s = {cell: idle_s.get(cell, 0) for cell in counts}
        watched = [cell for cell in counts if not np.isnan(counts[cell])]
        for cell in watched:
            used = counts[cell] >= MIN_BURST
            idle_s[cell] = 0 if used else idle_s[cell] + seen.covered_s
            if cell in far:
                row[ledger.FAR] += size[cell] * seen.covered_s
                row[ledger.REFAULT] += size[cell] * (1 if used else counts[cell])
                far -= {cell} if used else set()
        facts = SimpleNamespace(
            idle_s=idle_s, size=size, watched=watched, unneeded=unneeded, ticks=ticks
        )
        for cell in counts:
            move = decide(tick, cell, facts)
            if move is True and cell not in far:
                far.add(cell)
                row[ledger.PAGEOUT] += size[cell]
            elif move is False and cell in far:
                far.remove(cell)
                row[ledger.PREFETCH] += size[cell]
                row[ledger.WASTED] += size[cell] * unneeded(tick, cell)
        sums += row * (clock_s > total_s / 4)
    return sums


@settings(derandomize=True, deadline=None, max_examples=80)
@given(st.integers(0, 1 << 30), st.integers(1, 70), st.sampled_from([1, 3, 128]), st.integers(2, 9))
def test_every_policy_is_accounted_as_a_loop_over_cells_would(seed, length, block_ticks, horizon_s):
    run = random_run(seed, length)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK_TICKS", block_ticks)
        row = account_of(run, horizon_s)

    def planned(tick, cell, facts):
        place, plan = list(facts.size).index(cell), run[tick][1]
        return True if place in plan.pageout else False if place in plan.prefetch else None

    def oracle(tick, cell, facts):
        if tick + 1 < length and facts.ticks[tick + 1].get(cell, 0) >= MIN_BURST:
            return False
        return facts.unneeded(tick, cell) or None

    def by_age(age_s):
        return lambda tick, cell, facts: bool(facts.idle_s[cell] >= age_s) or None

    def lru(share):
        def decide(tick, cell, facts):
            if cell not in facts.watched:
                return None
            order = sorted(facts.watched, key=lambda each: -facts.idle_s[each])
            sizes = [facts.size[each] for each in order]
            return bool(sum(sizes[: order.index(cell) + 1]) <= share * sum(sizes) + 1e-6) or None

        return decide

    assert row["damond"][0] == pytest.approx(naive(run, horizon_s, planned))
    assert row["oracle"] == pytest.approx(naive(run, horizon_s, oracle))
    for index in (0, 20, 48, 64, 70):
        expected = naive(run, horizon_s, by_age(ledger.AGES_S[index]))
        assert ledger.swept(row["idle_age"])[:, index] == pytest.approx(expected)
    for index in (0, 25, 50, 83):
        expected = naive(run, horizon_s, lru(ledger.LRU_SHARES[index]))
        assert ledger.swept(row["lru"])[:, index] == pytest.approx(expected)


def steady(length, counts, cells=None, plan=lambda tick: NOTHING):
    cells = cells or Cells.uniform(len(counts(0)))
    return [
        (Observation(tick, 1.0, cells, np.array(counts(tick), np.float32)), plan(tick))
        for tick in range(length)
    ]


def test_the_baselines_are_brought_to_the_saving_that_damond_reached():
    def plan(tick):
        return SimpleNamespace(pageout=[0] * (tick % 40 == 2), prefetch=[0] * (tick % 40 == 32))

    row = account_of(steady(800, lambda tick: [tick % 40 == 0, 1], plan=plan))
    policies = Comparison([row], 6e-6).policies()
    assert policies["damond"].saved_share == pytest.approx(0.5 * 30 / 40, abs=1e-3)
    assert policies["damond"].wasted_prefetch_bytes == policies["damond"].prefetch_bytes > 0
    for name in ("idle_age", "lru"):
        assert policies[name].saved_share == pytest.approx(policies["damond"].saved_share)
    assert policies["idle_age"].age_s == pytest.approx(10, abs=0.5)
    assert policies["idle_age"].refault_bytes == 15 * MIB
    assert policies["idle_age"].stall_share == pytest.approx(15 * 256 * 6e-6 / 600)
    assert policies["damon_reclaim"].saved_share == policies["oracle"].refault_bytes == 0
    assert refault_ratio(policies) == np.inf


def test_missing_data_is_not_idleness_for_any_baseline():
    row = account_of(steady(400, lambda tick: [1 if tick % 200 == 199 else np.nan, 1]))
    assert not ledger.swept(row["idle_age"]).any()
    assert not row["oracle"].any()


def test_a_long_traces_warm_up_is_found_with_a_bounded_number_of_marks():
    account = Account(1, 10.0)
    for seen, plan in steady(12_000, lambda tick: [0]):
        account.add(seen, [plan])
    assert 9000 <= account.finish()["watched_s"] <= 9000 + 12_000 * 0.0005
    assert len(account._sum._marks) < 720


def test_the_oracle_brings_back_a_cell_that_splits_as_it_is_used():
    whole, halves = Cells.uniform(1, 2 * MIB), Cells.uniform(2)
    row = account_of(steady(50, lambda _: [0], whole) + steady(1, lambda _: [1, 0], halves))
    assert row["oracle"][ledger.PREFETCH] == 2 * MIB
    assert row["oracle"][ledger.REFAULT] == 0


def test_a_picture_stays_bounded_and_keeps_a_lone_refault_in_its_place(monkeypatch):
    monkeypatch.setattr(picture, "MAX_COLUMNS", 16)
    out = SimpleNamespace(pageout=[900], prefetch=[])
    run = steady(200, lambda t: (np.arange(1000) == 900) * (t == 150), plan=lambda _: out)
    drawn = picture.Picture()
    account_of(run, drawn=drawn)
    image = drawn.finish()
    assert image.layers["refault"].shape == (picture.ROWS, 13)
    rows, columns = np.nonzero(image.layers["refault"])
    (column,) = set(columns)
    for row in rows:
        assert image.bands.start[row] <= 900 * MIB < image.bands.end[row]
    assert image.time_s[column] <= 150 < image.time_s[column + 1]


def test_a_mean_counts_no_ratio_above_twenty():
    assert mean_ratio([np.inf, 5]) == pytest.approx(10)
    assert mean_ratio([]) is None
