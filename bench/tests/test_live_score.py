import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.live import curve, results, score, tables
from bench.live.results import Copy, Plan, Trial


def trial(seed, damond_swapins, checksum="same"):
    points = {"none": (100, 0), "damos-5s": (40, 6000), "damond-60%": (70, damond_swapins)}
    copies = [
        Copy("redis-cron", policy, mib, swapins, 0, 0, 1, {}, 0, 7, "same")
        for policy, (mib, swapins) in points.items()
    ]
    copies[-1].checksum = checksum
    plan = Plan(f"live-seed{seed}", ["redis-cron"], list(points), seed, 10, 100)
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


def test_a_perfect_run_counts_as_twenty_in_the_mean():
    assert score.mean_ratio(score.scores([trial(1, 0), trial(2, 600)])) == pytest.approx(10)


def test_changed_data_shows_in_the_table():
    assert "DIFFERS" in tables.render([trial(1, 600), trial(2, 600, checksum="other")])


def test_stored_trials_become_a_table_and_a_curve(tmp_path):
    for one in (trial(1, 1500), trial(2, 375)):
        one.save(tmp_path / f"{one.plan.name}.json")
    trials = results.load(tmp_path)
    text = tables.render(trials)
    assert "| recurring (1) | damond-60% | 30% | 4.00 (2.00 to 8.00) |" in text
    assert "| damond-60% | 1.0% | 4.0% | 3.0% | 8.0% |" in text
    curve.draw(trials, tmp_path / "live.svg")
    assert "redis-cron" in (tmp_path / "live.svg").read_text()
