import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.live import curve, guests, policies, results, score, tables, tiers
from bench.live.results import Copy, Job, Latency, Plan, Trial
from damond_policy.settings import Settings


def copy(workload, policy, mib, swapins):
    job_ms = 10 + swapins / 100
    return Copy(
        workload=workload,
        policy=policy,
        memory_mib=mib,
        pool_gaps_mib=0,
        swapins=swapins,
        major_faults=swapins // 4,
        pages_out=0,
        swapin_share=swapins / 1e6,
        psi_share=0,
        cpu_s=1,
        latency={"job": Latency(3, job_ms, job_ms, job_ms)},
        late_s=0,
        answers_crc=7,
        checksum="same",
    )


def trial(seed, damond_swapins, checksum="same", workload="redis-cron", more=None):
    points = {"none": (100, 0), "damos-5s": (40, 6000), "damond-60%": (70, damond_swapins)}
    points |= more or {}
    copies = [copy(workload, policy, *point) for policy, point in points.items()]
    copies[2].checksum = checksum
    plan = Plan(f"live-seed{seed}", {workload: list(points)}, seed, 10, 100)
    return Trial(plan, "6.12", copies, {"damos-5s": 2, "damond": 3, "damond-kdamond": 4}, 80, 0.5)


@pytest.mark.parametrize(
    ("points", "expected"),
    [
        pytest.param([(40, 600), (100, 0)], 300, id="between two peers"),
        pytest.param([(40, 600), (70, 500), (100, 0)], 300, id="a poor peer at the same size"),
        pytest.param([(40, 600), (70, 100), (100, 0)], 100, id="a good peer at the same size"),
        pytest.param([(40, 50), (100, 900)], 50, id="a peer both smaller and better"),
        pytest.param([(80, 200), (100, 0)], 200, id="no peer as small"),
    ],
)
def test_best_peer_gets_the_benefit_of_every_doubt(points, expected):
    assert score.best_at(points, 70) == expected


@settings(derandomize=True, max_examples=50)
@given(st.lists(st.tuples(st.integers(1, 99), st.integers(0, 999)), min_size=1))
def test_another_peer_never_makes_damond_look_better(points):
    base = [(1, 1000), (100, 0)]
    assert score.best_at(base + points, 50) <= score.best_at(base, 50)


def test_a_perfect_run_counts_as_fifty_in_the_mean():
    scores = score.scores([trial(1, 0), trial(2, 1500)])
    assert score.mean_ratio(scores, tables.SWAPINS) == pytest.approx(10)


def test_a_workload_counts_once_however_often_it_ran():
    scores = score.scores([trial(1, 3000), trial(2, 3000), trial(1, 750, workload="jvm-tasks")])
    assert score.mean_ratio(scores, tables.SWAPINS) == pytest.approx(2)


def test_a_copy_meets_only_the_peers_of_its_own_guest_and_a_dry_run_is_no_peer():
    more = {"damond-default": (80, 40), "senpai-default": (70, 1200), "damond-dry": (60, 0)}
    trials = [trial(1, 600), trial(2, 600, more=more)]
    assert [one.ratio(tables.SWAPINS) for one in score.scores(trials)] == [5, 2, 20]
    text = tables.render(trials)
    assert (
        "| redis-cron | damond-default | 20 | 100 | 0.004% / 0.080% | - | - | +0.4 / +8.0 |" in text
    )
    assert "| redis-cron | damond-default | 20 | 30 | 0.004% | 0.120% |" in text


def test_each_judged_copy_gets_a_peer_at_its_own_size():
    assert guests.policies("redis-cron=damond-40%,damond-dry+node-zipf=damond-x7,senpai-x7") == {
        "redis-cron": ["none", "damond-40%", "damond-dry", "memory-high-40%"],
        "node-zipf": ["none", "damond-x7", "senpai-x7", "memory-high-x7"],
    }
    assert all(map(guests.policies, guests.GUESTS))


@pytest.mark.parametrize(
    "guest", ["redis", "redis-cron", "redis-cron=damond-40", "redis-cron=evicted"]
)
def test_a_mistyped_guest_is_refused_before_it_boots(guest):
    with pytest.raises(ValueError, match=guest):
        guests.policies(guest)


def test_senpai_is_given_damonds_budget():
    assert policies.stall_share("senpai-default") == Settings().stall_share
    assert policies.stall_share("senpai-x7") == pytest.approx(7 * Settings().stall_share)


def test_changed_data_shows_in_the_table():
    assert "DIFFERS" in tables.render([trial(1, 600), trial(2, 600, checksum="other")])


def test_stored_trials_become_a_table_and_a_curve(tmp_path):
    for one in (trial(1, 1500), trial(2, 375)):
        one.save(tmp_path / f"{one.plan.name}.json")
    trials = results.load(tmp_path)
    text = tables.render(trials)
    assert "| redis-cron | damond-60% | 30% | 4.00 (2.00 to 8.00) |" in text
    assert "| damond-60% | redis-cron | 1.0% | 4.0% | 3.0% | 8.0% |" in text
    curve.draw(trials, tmp_path / "live.svg")
    assert "redis-cron" in (tmp_path / "live.svg").read_text()


def on(tier, one):
    return msgspec.structs.replace(one, plan=msgspec.structs.replace(one.plan, tier=tier))


def test_tiers_are_never_pooled():
    usual = tables.render([trial(1, 1500)])
    both = tables.render([on("zram", trial(1, 375)), trial(1, 1500)])
    assert both.startswith(f"{usual}\n\n## Tier: zram")
    assert "| redis-cron | damond-60% | 30% | 8.00 |" in both.removeprefix(usual)


def test_a_guest_on_another_tier_gets_that_tiers_follower_and_is_not_usual():
    assert guests.policies("numa")["scanner-cron"][-1] == "balancing-60%"
    assert guests.policies("zram:redis-cron=damond-40%")["redis-cron"][-1] == "memory-high-40%"
    assert guests.policies("bursts")["redis-bursts"][-1] == "evicted"
    assert set(map(guests.tier, guests.USUAL)) == {"zswap"}


@pytest.mark.parametrize("guest", ["tape:redis-cron=damond-40%", "numa:redis-cron=damond-40%"])
def test_a_tier_that_cannot_be_measured_is_refused(guest):
    with pytest.raises(ValueError, match=r"not a tier|can't count"):
        guests.policies(guest)


def test_zram_is_shared_out_by_swap_use():
    assert tiers.shared_out(30, [0, 10, 50]) == [0, 5, 25]
    assert tiers.shared_out(1, [0, 0]) == [0, 0]


def test_a_disk_gives_job_time_beside_memory_saved():
    text = tables.render([on("zswap-disk", trial(1, 500))])
    assert "| redis-cron | damond-60% | 70 | 30% | 15 | 1.50 |" in text


def test_a_job_that_stayed_in_ram_is_no_quick_fetch():
    one = on("disk", trial(1, 0, more={"evicted": (20, 9000)}))
    own, peer = one.copies[2:]
    own.jobs = [Job(1, "scan", 500, 30), Job(2, "scan", 100, 2), Job(3, "other", 100, 0)]
    peer.jobs = [Job(1, "scan", 1500, 32), Job(2, "scan", 1500, 32), Job(3, "other", 900, 32)]
    text = tables.render([one])
    assert "| scan | as much from swap | 1 | 30.0 / 32.0 | 500 / 1,500 | 3.00 | intact |" in text
    assert "| scan | all | 2 | 16.0 / 32.0 | 300 / 1,500 | 5.00 |" in text
    assert "| other | as much from swap | 0 | - | - | - |" in text


def test_slow_reads_meet_the_better_peer_at_equal_fast_memory():
    one = on("numa", trial(1, 0, more={"balancing-60%": (70, 0)}))
    for each, reads in zip(one.copies, (0, 8000, 500, 3000), strict=True):
        each.slow_reads = reads
    assert "| redis-cron | damond-60% | 30% | 500 | 3,000 | 6.00 | intact |" in tables.render([one])
