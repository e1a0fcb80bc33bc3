"""What stops zswap, from files that stand in for the kernel's. Moves are tested in the guest."""

import pytest

from damond.kernel import cgroups
from damond.kernel.memory import Memory
from damond.kernel.overrides import Overrides
from damond.tiers import zswap

MIB = 1 << 20


@pytest.fixture
def capacity(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "ROOT", tmp_path)
    monkeypatch.setattr(zswap, "ZSWAP", tmp_path)
    (tmp_path / "pod/app").mkdir(parents=True)

    def find(files=(), **host_mib):
        for name, value in {"enabled": "Y", "max_pool_percent": 20, **dict(files)}.items():
            (tmp_path / name).write_text(str(value))
        memory, sizes = Memory(), {"MemTotal": 1000, "SwapTotal": 500, "SwapFree": 500} | host_mib
        memory.host = {name: mib * MIB for name, mib in sizes.items()}
        return zswap.Zswap(Overrides()).capacity(tmp_path / "pod/app", memory)

    return find


@pytest.mark.parametrize(
    ("files", "host_mib", "free_mib"),
    [
        ({}, {}, 180),
        ({}, {"SwapFree": 70}, 20),
        ({"pod/memory.swap.high": 100 * MIB, "pod/memory.swap.current": 80 * MIB}, {}, 10),
        ({"pod/app/memory.zswap.max": 10 * MIB, "pod/memory.swap.max": "max"}, {}, 9),
    ],
)
def test_the_tightest_store_sets_the_capacity(capacity, files, host_mib, free_mib):
    found = capacity(files, **host_mib)
    assert found.hold_reason is None
    assert (free_mib - 5) * MIB < found.free_bytes <= free_mib * MIB


@pytest.mark.parametrize(
    ("files", "host_mib", "reason"),
    [
        ({}, {"SwapTotal": 0, "SwapFree": 0}, "there is no swap"),
        ({}, {"SwapFree": 50}, "swap is full"),
        ({"enabled": "N"}, {}, "zswap is off"),
        ({}, {"Zswap": 180}, "zswap is full"),
        ({"pod/memory.swap.max": 0}, {}, "pod may not use swap"),
    ],
)
def test_what_stops_it_is_named(capacity, files, host_mib, reason):
    found = capacity(files, **host_mib)
    assert found.free_bytes == 0
    assert reason in found.hold_reason
