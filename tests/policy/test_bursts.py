"""The reaction to a burst, against a program that faults once a millisecond."""

import numpy as np
import pytest

from damond_policy.cells import Cells
from damond_policy.decide.bursts import BurstDetector, Habits
from damond_policy.predict.rhythm import LONG_AGO_S

MIB, PAGE, CELLS = 1 << 20, 4096, 200


def habits(*groups, times=2):
    used_s = np.full((2, CELLS), LONG_AGO_S)
    for number, group in enumerate(groups):
        for later_s, part in enumerate(group):
            used_s[:times, part] = np.array([[500.0], [300.0]])[:times] + 50 * number + later_s
    return Habits(Cells.uniform(CELLS), np.ones(CELLS, bool), used_s, used_s[0] > 0)


def play(known, addresses, gaps_s=0.001, most_bytes=128 * MIB):
    """Returns the faults that the program took, and the cells in the order fetched."""
    detector, fetched, faults = BurstDetector(CELLS), [], 0
    times_s = 1000 + np.broadcast_to(gaps_s, len(addresses)).cumsum()
    for address, now_s in zip(addresses, times_s, strict=True):
        if address // MIB not in fetched:
            faults += 1
            fault = np.array([address // MIB]), np.array([address]), np.array([now_s])
            if burst := detector.notice(known, *fault, most_bytes):
                fetched += burst.cells.tolist()
    return faults, fetched


def pages(cells, step=PAGE):
    return (np.array(cells)[:, None] * MIB + np.arange(0, MIB, step)).ravel()


@pytest.mark.parametrize("way", [1, -1])
def test_a_first_run_is_followed_and_little_is_fetched_past_its_end(way):
    faults, fetched = play(habits(), pages(range(80, 112), 8 * PAGE)[::way])
    assert faults < 40
    assert set(range(80, 112)) <= set(fetched)
    assert len(fetched) < 1.5 * 32


def test_a_first_run_in_no_order_fetches_only_what_it_reads():
    faults, fetched = play(habits(), np.random.default_rng(0).permutation(pages(range(80, 112))))
    assert (faults < 300, sorted(fetched)) == (True, [*range(80, 112)])


def test_a_known_job_is_fetched_at_once_in_its_order_and_without_its_neighbours():
    job = [range(150, 160), range(20, 30)]
    faults, fetched = play(habits(job, [range(30, 40)]), pages([*job[0], *job[1]], 8 * PAGE))
    assert (faults, fetched) == (12, [*job[0], *job[1]])


def test_a_known_job_in_no_order_is_known_by_its_first_faults():
    addresses = np.random.default_rng(0).permutation(pages(range(80, 112)))
    assert play(habits([range(80, 112)]), addresses)[0] == 16


def test_a_lookup_in_what_was_only_loaded_together_fetches_little():
    assert len(play(habits([range(CELLS)], times=1), pages([50], 8 * PAGE))[1]) <= 5


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("batch", [1, 200])
def test_scattered_reads_do_not_set_it_off(seed, batch):
    rng = np.random.default_rng(seed)
    gaps_s = np.where(
        np.arange(2000) % batch, 0.001, rng.exponential(0.01 * batch, 2000) + 0.06 * (batch > 1)
    )
    addresses = rng.choice(pages(range(CELLS)), 2000, replace=False)
    assert play(habits([range(CELLS)]), addresses, gaps_s)[1] == []


def test_no_more_is_fetched_than_there_is_room_for():
    job = range(80, 112)
    assert len(play(habits([job]), pages(job, 8 * PAGE)[:12], most_bytes=5 * MIB)[1]) == 5
