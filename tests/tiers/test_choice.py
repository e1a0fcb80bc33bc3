"""Which tiers serve, and the cap on writes, from stand-ins for the kernel's files."""

from types import SimpleNamespace

import pytest

from damond.kernel import overrides
from damond.kernel.swap import Area
from damond.tiers import wear, zswap
from damond.tiers.disk import Disk
from damond.tiers.host import HostTiers
from damond.tiers.names import DEFAULT, NAMES, parse_tiers
from damond.tiers.swapped import device_store

MIB = 1 << 20
ZRAM, DISK = Area("/dev/zram0", False, 100 * MIB, 0, 100), Area("/swap", True, 100 * MIB, 0, -2)


def memory(*areas, total_mib=None):
    return SimpleNamespace(areas=areas, host={"SwapTotal": (total_mib or 100 * len(areas)) * MIB})


@pytest.mark.parametrize(
    ("names", "zswap_on", "areas", "serving"),
    [
        (DEFAULT, True, [ZRAM], ["zswap"]),
        (DEFAULT, False, [ZRAM, DISK], ["zram"]),
        (DEFAULT, False, [DISK], ["zswap"]),
        (NAMES, True, [DISK], ["numa", "zswap", "disk"]),
    ],
)
def test_the_hosts_own_compressed_tier_serves(monkeypatch, names, zswap_on, areas, serving):
    monkeypatch.setattr(zswap, "enabled", lambda: zswap_on)
    assert [tier.name for tier in HostTiers().named(names, memory(*areas))] == serving


def test_a_device_has_room_only_if_the_kernel_fills_it_first():
    assert device_store(memory(ZRAM, DISK), zram=True)[0] == 90 * MIB
    assert device_store(memory(ZRAM, DISK), zram=False) == (
        0,
        "the kernel swaps to zram before disk swap",
    )
    assert device_store(memory(ZRAM, DISK._replace(priority=100)), zram=True)[0] == 0
    assert device_store(memory(ZRAM, DISK, total_mib=130), zram=True) == (
        0,
        "swap is being turned off",
    )


def test_names_may_come_in_any_case_and_order():
    assert (
        parse_tiers(" Disk, zswap") == parse_tiers(["zswap", "DISK", "disk"]) == ("zswap", "disk")
    )


@pytest.mark.parametrize("value", [[], "", 3, ["ssd"], [1], {"disk": True}, [["disk"]]])
def test_other_values_are_refused(value):
    with pytest.raises(ValueError, match="tier"):
        parse_tiers(value)


def test_writes_count_for_a_whole_day_and_make_the_disk_choosier(monkeypatch):
    clock = SimpleNamespace(time=lambda: 1e9)
    monkeypatch.setattr(wear, "time", clock)
    disk, idles_s = Disk(), []
    for _ in range(4):
        idles_s.append(disk.least_idle_s)
        disk.writes.add(disk.writes.limit_bytes // 4)
    assert idles_s[0] == 0 < idles_s[1] < 10 < idles_s[2] < 120 < idles_s[3] < 3600
    for hours, left in ((24, disk.writes.limit_bytes), (25, 0)):
        clock.time = lambda: 1e9 + hours * 3600  # noqa: B023
        assert disk.writes.written_bytes == left


def test_a_setting_that_somebody_changed_meanwhile_is_left(tmp_path, monkeypatch):
    monkeypatch.setattr(overrides, "NOTE", tmp_path / "note")
    monkeypatch.setattr(
        overrides.files, "write", lambda path, value: overrides.Path(path).write_text(value)
    )
    (limit := tmp_path / "memory.zswap.max").write_text("max\n")
    changer = overrides.Overrides()
    changer._guard = SimpleNamespace(poll=lambda: None)
    with changer.setting(limit, "0"):
        assert (limit.read_text(), changer.hidden(limit)) == ("0", "max")
    assert limit.read_text() == "max"
    with changer.setting(limit, "0"):
        limit.write_text("4096")
    assert (limit.read_text(), overrides.put_back()) == ("4096", False)
