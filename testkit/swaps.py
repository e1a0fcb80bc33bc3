"""Swap devices that come and go, in the guest."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from testkit import guest

ZRAM_CONTROL = Path("/sys/class/zram-control")
CONFIGFS = Path("/sys/kernel/config")
# This is to an emulated CPU about what an SSD's latency is to a real one.
DISK_REQUEST_NS = 1_000_000
COMPLETE_BY_TIMER = 2


def _run(*command: str | Path) -> None:
    subprocess.run(command, check=True)


@contextmanager
def _swapping(device: Path, priority: int) -> Iterator[Path]:
    _run("mkswap", "-q", device)
    _run("swapon", "--priority", str(priority), device)
    try:
        yield device
    finally:
        if str(device) in Path("/proc/swaps").read_text().split():
            _run("swapoff", device)


@contextmanager
def zram(size_mib: int, priority: int = 100) -> Iterator[Path]:
    """Swap on a new zram device. zswap stays in front of it, unless the caller turns that off."""
    guest.require_guest()
    _run("modprobe", "zram", "num_devices=0")
    number = (ZRAM_CONTROL / "hot_add").read_text().strip()
    try:
        Path(f"/sys/block/zram{number}/disksize").write_text(f"{size_mib}M")
        with _swapping(Path(f"/dev/zram{number}"), priority) as device:
            yield device
    finally:
        (ZRAM_CONTROL / "hot_remove").write_text(number)


@contextmanager
def slow_disk(size_mib: int, priority: int = 100) -> Iterator[Path]:
    """Swap on a new disk of 1 ms a request. What is written takes guest RAM, in no cgroup."""
    guest.require_guest()
    _run("modprobe", "null_blk", "nr_devices=0")
    if not CONFIGFS.is_mount():
        _run("mount", "-t", "configfs", "configfs", CONFIGFS)
    folders = (CONFIGFS / f"nullb/nullb{number}" for number in count())
    folder = next(folder for folder in folders if not folder.exists())
    settings = {
        "size": size_mib,
        "memory_backed": 1,
        "irqmode": COMPLETE_BY_TIMER,
        "completion_nsec": DISK_REQUEST_NS,
        "power": 1,
    }
    folder.mkdir()
    try:
        for name, value in settings.items():
            (folder / name).write_text(str(value))
        with _swapping(Path("/dev", folder.name), priority) as device:
            yield device
    finally:
        folder.rmdir()
