import json

import numpy as np
import pytest
from msgspec.structs import replace

from damond import spaces
from damond.traces.recording import RecordingWriter
from damond.traces.ticks import Sizes
from damond_policy.cells import Cells
from damond_policy.observation import Feedback, Observation
from damond_policy.settings import Settings

MIB, CELLS, TICKS = 1 << 20, 200, 320
IDLE = np.zeros((TICKS, CELLS), np.float32)
IDLE[:, :20] = 10
ALONE = Sizes(250 * MIB, CELLS * MIB, {}, True, damond_bytes=90 * MIB)
NEIGHBOURED = replace(ALONE, own_cgroups=False)
MOVED = replace(ALONE, far_bytes=40 * MIB, pool_bytes=10 * MIB)


def about(size_mib):
    return pytest.approx(size_mib * MIB, rel=0.001)


def trickle(rate_per_s):
    return np.random.default_rng(0).binomial(10, rate_per_s / 10, IDLE.shape).astype(np.float32)


def feedback(far_share=0.2, may_page_out=True):
    shares = np.float32([1 - far_share, far_share, 0])[:, None].repeat(CELLS, axis=1)
    return Feedback(*shares, may_page_out=may_page_out)


@pytest.fixture
def write(tmp_path):
    """Each target is its accesses, its sizes and, if it acted, its feedback."""

    def written(space=0, **targets):
        (path := tmp_path / "sized.rec").unlink(missing_ok=True)
        cells = Cells.uniform(CELLS)
        cells.space[:] = space
        with RecordingWriter(path) as writer:
            for name in targets:
                writer.begin(name, Settings(), "sum")
            for tick in range(max(len(each[0]) for each in targets.values())):
                for name, (accesses, sizes, *told) in targets.items():
                    writer.write(name, Observation(tick, 1, cells, accesses[tick], *told), sizes)
        return path

    return written


@pytest.fixture
def replayed(damond, write):
    def run(*target, options=()):
        return json.loads(damond("replay", write(db=target), "--json", *options).stdout)

    return run


def test_the_forecast_allows_for_the_pool_and_for_damond_itself(replayed):
    result = replayed(IDLE, ALONE)
    freed = result["forecast"]
    assert result["saving_bytes"] == result["targets"]["db"]["saving_bytes"] == about(117)
    assert freed["low_bytes"] < 117 * MIB < freed["high_bytes"] < 180 * MIB
    assert (freed["watched_share"], freed["net_bytes"]) == (0.8, about(27))
    for words in ("about 117 MiB of RAM (54 to ", "80% of 250 MiB", "net gain of 27 MiB"):
        assert words in result["verdict"]["text"]


def test_shared_memory_that_looks_idle_may_be_read_by_processes_that_were_not_seen(damond, write):
    path = write(spaces.of_file(1, 1, system_v=True), db=(IDLE, ALONE))
    freed = json.loads(damond("replay", path, "--json").stdout)["forecast"]
    assert freed["saving_bytes"] == about(0.7 * 117)
    assert freed["high_bytes"] > 117 * MIB


def test_the_hosts_compression_replaces_the_assumed_one(replayed):
    sizes = replace(ALONE, host_far_bytes=100 * MIB, host_pool_bytes=90 * MIB)
    freed = replayed(IDLE, sizes)["forecast"]
    assert freed["low_bytes"] <= freed["saving_bytes"] == about(18)


def test_what_was_in_swap_already_is_no_gain(replayed):
    assert replayed(IDLE, MOVED)["saving_bytes"] == about((180 - 40) * 0.75)


def test_paged_out_cells_with_a_trickle_fill_up_again(replayed):
    result = replayed(trickle(0.03), NEIGHBOURED, options=("--save", "60%"))
    assert 0 < result["saving_bytes"] < 0.65 * result["policies"]["damond"]["saved_bytes"] / 2


def test_a_job_that_reads_whole_cells_is_no_trickle(replayed):
    accesses = IDLE.copy()
    accesses[::30, 50:150] = 1
    result = replayed(accesses, NEIGHBOURED, options=("--save", "60%"))
    far_bytes = result["policies"]["damond"]["saved_bytes"]
    assert result["saving_bytes"] == pytest.approx(0.65 * far_bytes, rel=0.01)


def test_the_kernel_takes_scattered_memory_within_the_budget_if_it_can_be_asked(replayed):
    shared, busy, calm = (
        replayed(trickle(rate), sizes)["saving_bytes"]
        for rate, sizes in ((0.2, NEIGHBOURED), (0.2, ALONE), (0.02, ALONE))
    )
    assert shared < 5 * MIB < busy < calm


def test_unwatched_shared_memory_widens_the_range_if_the_kernel_can_be_asked(replayed):
    sizes = replace(ALONE, service_bytes=1000 * MIB, skipped_bytes={"shared": 800 * MIB})
    result = replayed(IDLE + 10, sizes)
    assert result["forecast"]["low_bytes"] == 0 < result["saving_bytes"] < 200 * MIB
    assert "20% of 1,000 MiB, and not 800 MiB shared" in result["verdict"]["text"]
    assert result["verdict"]["code"] == "no_better"
    result = replayed(IDLE + 10, replace(sizes, own_cgroups=False))
    assert (result["saving_bytes"], result["verdict"]["code"]) == (0, "nothing_to_save")


def test_a_measurement_outranks_the_simulation(replayed):
    result = replayed(IDLE, MOVED, feedback())
    assert (result["saving_bytes"], result["forecast"]["basis"]) == (30 * MIB, "measured")
    assert "net loss of 60 MiB" in result["verdict"]["text"]
    assert replayed(IDLE, ALONE, feedback(0))["verdict"]["code"] == "nothing_to_save"


def test_another_goal_is_simulated_with_the_measured_compression(replayed):
    result = replayed(IDLE, MOVED, feedback(), options=("--save", "50%"))
    assert result["saving_bytes"] == pytest.approx(75 * MIB, rel=0.02)
    assert "the live run freed 30 MiB with another goal" in result["verdict"]["text"]


def test_a_paused_run_is_no_measurement(replayed):
    assert replayed(IDLE, ALONE, feedback(0, may_page_out=False))["saving_bytes"] == about(117)


def test_an_older_recording_gives_its_far_memory_with_an_assumed_pool(replayed):
    result = replayed(IDLE, None, feedback())
    assert result["saving_bytes"] == pytest.approx(26 * MIB)
    assert result["forecast"]["watched_share"] is None


def test_a_foreign_trace_or_a_moment_has_no_forecast_and_says_why(damond, short, replayed):
    foreign = json.loads(damond("replay", short, "--json").stdout)
    for result, why in ((foreign, "what was resident"), (replayed(IDLE[:40], ALONE), "too short")):
        assert result["saving_bytes"] is result["forecast"] is None
        assert why in result["verdict"]["text"]


def test_targets_add_up_under_one_daemon_and_each_is_shown(damond, write, tmp_path):
    path = write(dry=(IDLE, ALONE), live=(IDLE, MOVED, feedback()))
    freed = json.loads(damond("replay", path, "--json").stdout)["forecast"]
    assert (freed["saving_bytes"], freed["net_bytes"]) == (about(147), about(57))
    output = damond("replay", path, "--html", tmp_path / "page.html").stdout
    assert "live 250 80% 30 30 to 30 -60 measured" in " ".join(output.split())
    assert max(map(len, output.splitlines()[1:])) <= 80
    assert "<td>30 to 30</td>" in (tmp_path / "page.html").read_text()
