import pytest

from bench.workloads import assets
from bench.workloads.catalogue import WORKLOADS


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_seed_fixes_the_script_and_another_seed_changes_it(name):
    assets.write_text()
    first, again, other = (WORKLOADS[name].script(seed, 300) for seed in (1, 1, 2))
    assert (first.setup, first.steps) == (again.setup, again.steps)
    assert first.steps != other.steps
    assert first.steps[0].at_s >= 0
    assert first.steps[-1].at_s < 300
