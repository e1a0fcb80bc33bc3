import json

import numpy as np
import pytest
from msgspec.structs import replace

from damond.config.load import load_config
from damond.tiers.terms import NOMINAL
from damond.traces.recording import RecordingWriter
from damond.traces.ticks import Sizes
from damond_policy.cells import Cells
from damond_policy.errors import InputError
from damond_policy.observation import Feedback, Observation, TierTerms
from damond_policy.settings import Settings

MIB, CELLS, TICKS = 1 << 20, 41, 320
IDLE = np.zeros((TICKS, CELLS), np.float32)
IDLE[:, 0] = 10
SIZES = Sizes(CELLS * MIB, CELLS * MIB, {}, True)
ZSWAP, DISK, NUMA = NOMINAL["zswap"], NOMINAL["disk"], NOMINAL["numa"]
ACTING = Feedback(*np.float32([1, 0, 0])[:, None].repeat(CELLS, axis=1))


def about(size_mib):
    return pytest.approx(size_mib * MIB, rel=0.02)


@pytest.fixture
def replayed(damond, tmp_path):
    """`later` are the recorded tiers from half way."""

    def run(*options, accesses=IDLE, sizes=SIZES, tiers=None, later=None, told=None):
        (path := tmp_path / "tiers.rec").unlink(missing_ok=True)
        cells, tiers = Cells.uniform(CELLS), tiers or (TierTerms(),)
        with RecordingWriter(path) as writer:
            writer.begin("db", Settings(), "")
            for tick, row in enumerate(accesses):
                now = later if later and tick >= TICKS / 2 else tiers
                writer.write("db", Observation(tick, 1, cells, row, told, tiers=now), sizes)
        return json.loads(damond("replay", path, "--json", *options).stdout)

    return run


@pytest.mark.parametrize(("name", "freed_mib"), [("zram", 26), ("numa", 40)])
def test_only_a_compressed_tier_keeps_a_pool(replayed, name, freed_mib):
    result = replayed("--tiers", name)
    assert result["tier_bytes"] == {name: 40 * MIB}
    assert (result["saving_bytes"], result["disk_bytes_per_day"]) == (about(freed_mib), None)


def test_long_idle_memory_sinks_to_disk_and_is_written_once(replayed, damond, tmp_path):
    result = replayed("--tiers", "disk,zswap")
    assert result["tier_bytes"] == {"zswap": about(40 / 3), "disk": about(80 / 3)}
    assert result["saving_bytes"] == about(0.65 * 40 / 3 + 80 / 3)
    assert result["disk_bytes_per_day"] == 40 * MIB
    (tmp_path / "c.toml").write_text(result["verdict"]["config"])
    assert load_config(tmp_path / "c.toml").defaults.tiers == ("zswap", "disk")
    page = tmp_path / "page.html"
    text = damond("replay", tmp_path / "tiers.rec", "--tiers", "disk", "--html", page).stdout
    for shown in (" ".join(text.split()), page.read_text()):
        assert "at most 40.0 MiB a day to disk, within the default cap of 32.0 GiB" in shown
        assert "bursts from disk" in shown
        assert "zswap" not in shown


def test_a_job_that_is_fetched_from_disk_each_time_passes_the_cap(replayed):
    accesses = IDLE.copy()
    accesses[::30] = 1
    result = replayed("--tiers", "disk", accesses=accesses)
    per_day = result["policies"]["damond"]["pageout_bytes"] * 86400 / result["scored_s"]
    assert result["disk_bytes_per_day"] == pytest.approx(per_day)
    assert "may pass the cap" in " ".join(result["remarks"])


@pytest.mark.parametrize(
    ("tiers", "tick", "dearness"),
    [("zswap,disk", 140, 1), ("zswap,disk", 300, 16), ("disk", 300, 16), ("numa", 300, 0.4)],
)
def test_every_policy_stalls_at_the_cost_of_the_tier(replayed, tiers, tick, dearness):
    accesses = IDLE.copy()
    accesses[tick] = 1
    result = replayed("--tiers", tiers, accesses=accesses)
    stall_share = 40 * 256 * 6e-6 * dearness / result["scored_s"]
    for name in ("damond", "damon_reclaim"):
        assert result["policies"][name]["stall_share"] == pytest.approx(stall_share)


def test_a_simulation_takes_the_recorded_tiers_but_not_what_held_them_back(replayed):
    held = ZSWAP._replace(closed_spaces=(0,)), DISK._replace(least_idle_s=9000)
    assert replayed(tiers=held)["tier_bytes"] == replayed("--tiers", "zswap,disk")["tier_bytes"]
    assert replayed("--as-recorded", tiers=held)["tier_bytes"] == {"zswap": 0, "disk": 0}


def test_a_tier_may_be_added_during_a_recording(replayed):
    result = replayed(tiers=(ZSWAP,), later=(ZSWAP, DISK))
    assert result["tier_bytes"] == {"zswap": about(40 / 3), "disk": about(80 / 3)}


def test_a_measurement_counts_every_tier_and_holds_only_for_those(replayed):
    far = {"far_bytes": 30 * MIB, "uncompressed_bytes": 20 * MIB, "node_bytes": 4 * MIB}
    sizes = replace(SIZES, pool_bytes=5 * MIB, **far)
    live = {"sizes": sizes, "tiers": (NUMA, ZSWAP, DISK), "told": ACTING}
    same = replayed("--tiers", "zswap,disk,numa", **live)["forecast"]
    assert (same["basis"], same["saving_bytes"]) == ("measured", 29 * MIB)
    other = replayed("--tiers", "zswap", **live)
    assert other["saving_bytes"] == about(20)
    assert "the live run freed 29 MiB with other tiers" in other["verdict"]["text"]


def test_tiers_that_cannot_be_replayed_are_refused(damond, short):
    assert "'tape' is not a tier" in damond("replay", short, "--tiers", "tape", status=2).output
    with pytest.raises(InputError, match="Use zswap,disk"):
        damond("replay", short, "--tiers", "zram,disk")
    with pytest.raises(InputError, match="tiers from the recording"):
        damond("replay", short, "--tiers", "disk", "--as-recorded")
