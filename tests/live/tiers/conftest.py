import pytest

from damond.tiers.zswap import ZSWAP
from testkit import swaps
from tests.live.daemon.conftest import daemon, rig, shared_daemon, shared_rig  # noqa: F401


@pytest.fixture
def no_zswap(rig):  # noqa: F811
    rig.set(ZSWAP / "enabled", "N")


@pytest.fixture
def disk(rig):  # noqa: F811
    return rig.enter_context(swaps.slow_disk(512))
