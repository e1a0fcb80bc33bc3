from compression import zstd

import pytest

from bench.workloads import assets, cache_trace
from bench.workloads.services import EVERY_WORKLOAD


@pytest.fixture(autouse=True)
def _small_trace(tmp_path, monkeypatch):
    """Ninety seconds, in each of which three new keys are read."""
    assets.write_text()
    monkeypatch.setattr(cache_trace, "SNAPSHOT", tmp_path / "snapshot")
    monkeypatch.setattr(cache_trace, "KEYS_BY_SECOND", tmp_path / "keys")
    rows = "".join(f"{key // 3},{key},54\n" for key in range(270))
    (tmp_path / "load").write_bytes(zstd.compress(f"time_s,key,value_bytes\n{rows}".encode()))
    cache_trace.build(tmp_path / "load")


def test_each_seed_plays_every_request_of_its_own_part_of_the_trace_in_its_second():
    for seed, first in ((1, 0), (2, 90), (3, 180)):
        steps = EVERY_WORKLOAD["redis-trace"].script(seed, 30).steps
        played = [(int(step.at_s), int(key)) for step in steps for key in step.command.split()[1:]]
        assert played == [(number // 3, first + number) for number in range(90)]


@pytest.mark.parametrize("name", EVERY_WORKLOAD)
def test_a_seed_fixes_the_script_and_another_seed_changes_it(name):
    first, again, other = (EVERY_WORKLOAD[name].script(seed, 300) for seed in (1, 1, 2))
    assert (first.setup, first.steps) == (again.setup, again.steps)
    assert first.steps != other.steps
    assert first.steps[0].at_s >= 0
    assert first.steps[-1].at_s < 300
