import numpy as np
import pytest

from damond_policy.errors import InputError
from damond_policy.training.leaks import check_columns, check_sides, check_windows, without_repeats

ROWS = 3000
RNG = np.random.default_rng(0)
HOT = RNG.random(ROWS) < 0.3
NOISE = RNG.normal(size=(6, ROWS))
ONE_IN_50 = np.arange(ROWS) % 50 == 0


def findings(control=None, **columns):
    columns = {"weak": NOISE[0] + HOT, **columns}
    found = check_columns(np.column_stack([*columns.values()]), HOT, [*columns], control=control)
    return {each.subject: (each.kind, each.left_out) for each in found.findings}


@pytest.mark.parametrize(
    ("column", "kind", "left_out"),
    [
        (HOT * 1.0, "exact", True),
        (np.where(HOT, RNG.uniform(0, 10, ROWS), RNG.uniform(10.1, 99, ROWS)), "exact", True),
        (np.where(HOT, 2, RNG.choice([1, 3], ROWS)), "exact", True),
        (np.arange(ROWS), "identifier", True),
        (RNG.permutation(ROWS) + 5000, "identifier", True),
        (np.where(HOT ^ ONE_IN_50, np.nan, NOISE[1]), "missingness", False),
        (HOT ^ (np.arange(ROWS) % 500 == 0), "correlation", False),
        (HOT ^ ONE_IN_50, "auc", False),
        (np.where(HOT ^ ONE_IN_50, 0, RNG.choice([-1, 1], ROWS)), "auc", False),
    ],
)
def test_a_planted_leak_is_found(column, kind, left_out):
    assert findings(planted=column) == {"planted": (kind, left_out)}


def test_an_honest_strong_feature_among_good_ones_raises_nothing():
    strong, good = NOISE[1] + 2.7 * HOT, NOISE[2] + 2 * HOT
    assert findings(strong=strong) == {"strong": ("auc", False)}
    assert findings(strong=strong, good=good) == {}


def test_a_nearly_perfect_feature_is_named_in_any_company_and_stays_in():
    found = findings(best=NOISE[1] + 4 * HOT, good=NOISE[2] + 2.1 * HOT)
    assert found == {"best": ("auc", False)}


def test_constants_and_values_missing_at_random_are_no_leaks():
    patchy = np.where(NOISE[3] > 0, np.nan, NOISE[4])
    assert findings(flat=np.ones(ROWS), patchy=patchy, empty=np.full(ROWS, np.nan)) == {}


def test_a_feature_that_is_exact_only_on_a_simple_workload_stays_in():
    elsewhere = np.column_stack([NOISE[0], NOISE[1] + HOT]), HOT
    assert findings(elsewhere, idle=HOT * 1.0) == {"idle": ("correlation", False)}
    leaking = np.column_stack([NOISE[0], HOT]), HOT
    assert findings(leaking, idle=HOT * 1.0) == {"idle": ("exact", True)}


@pytest.mark.parametrize(("rows", "checked", "used"), [(199, False, 199), (30_000, True, 10_000)])
def test_few_rows_are_not_checked_and_many_are_sampled(rows, checked, used):
    found = check_columns(np.ones((rows, 1)), np.arange(rows) % 2 == 0, ["flat"])
    assert (found.checked, found.rows) == (checked, used)


def test_a_copy_or_a_part_of_a_trace_is_recognised(scene, workload, workload_of):
    copy, part = workload_of(scene(), "copy"), workload_of(scene()[250:], "part")
    other = workload_of(scene(seed=1, ticks=200), "other")
    with pytest.raises(InputError, match="copy is the same as the training trace a"):
        check_sides([workload], [copy])
    with pytest.raises(InputError, match="part overlaps the training trace a"):
        check_sides([other, workload], [part])
    kept, found = without_repeats([part, workload, copy, other])
    assert [each.name for each in kept] == ["a", "other"]
    assert {each.subject for each in found} == {"copy", "part"}


def test_two_runs_of_a_clockwork_program_are_not_the_same_trace(workload_of):
    clockwork = np.arange(300)[:, None] % 12 == np.arange(12)
    runs = [workload_of(clockwork[:200]), workload_of(clockwork[5:])]
    assert len(without_repeats(runs)[0]) == 2


def test_labels_that_reach_into_the_test_window_are_caught(workload):
    rows = workload.rows[workload.rows.at_horizon(10)]
    test = rows[rows.time_s >= 300]
    check_windows(rows[rows.time_s < 290], test)
    with pytest.raises(InputError, match="windows overlap"):
        check_windows(rows[rows.time_s < 295], test)
