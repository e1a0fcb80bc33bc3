import numpy as np
import pytest

from damond_policy.cells import Cells
from damond_policy.observation import Observation
from damond_policy.training.workloads import Sampling, collect


def _scene(seed=0, ticks=400):
    """Eight cells each: hot, periodic, bursty and idle."""
    rng = np.random.default_rng(seed)
    tick = np.arange(ticks)[:, None]
    hot = rng.poisson(4, (ticks, 8))
    periodic = (tick + rng.integers(30, size=8)) % rng.integers(20, 31, 8) == 0
    bursty = rng.random((ticks, 8)) < 0.06
    return np.hstack([hot, periodic, bursty, np.zeros((ticks, 8))])


def _observations(accesses):
    cells = Cells.uniform(accesses.shape[1])
    return [Observation(float(i), 1.0, cells, row) for i, row in enumerate(np.float32(accesses))]


def _workload(accesses, name="a", **sampling):
    return collect(name, (("", each) for each in _observations(accesses)), Sampling(**sampling))[0]


@pytest.fixture(scope="session")
def scene():
    return _scene


@pytest.fixture(scope="session")
def observations():
    return _observations


@pytest.fixture(scope="session")
def workload_of():
    return _workload


@pytest.fixture(scope="session")
def workload():
    return _workload(_scene())
