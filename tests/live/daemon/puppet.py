"""A process whose memory does what a test says: a JSON call a line in, a JSON answer a line out."""

import ctypes
import json
import mmap
import os
import random
import sys
import threading
import time
import zlib

MIB, PAGE, HUGE_PAGE = 1 << 20, mmap.PAGESIZE, 2 << 20
MAP_NORESERVE = 0x4000
libc = ctypes.CDLL(None)
# Each page compresses about four to one.
FILLING = b"".join(random.randbytes(PAGE // 4).ljust(PAGE, b".") for _ in range(MIB // PAGE))
regions = {}


class Region:
    def __init__(self, mib, flags, stride_mib):
        self.map = mmap.mmap(-1, mib * MIB + HUGE_PAGE, flags)
        base = ctypes.addressof(ctypes.c_char.from_buffer(self.map))
        self.first = -base % HUGE_PAGE
        self.address = base + self.first
        self.offsets = range(self.first, self.first + mib * MIB, stride_mib * MIB)
        for offset in self.offsets:
            self.map[offset : offset + MIB] = FILLING
            self.map[offset : offset + 8] = offset.to_bytes(8, "little")


def allocate(name, mib, shared=False, locked=False, stride_mib=1):
    """Fill one MiB in every `stride_mib`. Returns the address."""
    flags = mmap.MAP_SHARED if shared else mmap.MAP_PRIVATE | MAP_NORESERVE
    region = regions[name] = Region(mib, flags, stride_mib)
    if locked:
        assert libc.mlock(ctypes.c_void_p(region.address), ctypes.c_size_t(mib * MIB)) == 0
    return region.address


def refuse_new_huge_pages(name):
    """The ones that it has stay."""
    regions[name].map.madvise(mmap.MADV_NOHUGEPAGE)


def free(name):
    regions.pop(name).map.close()


def touch(name, step=1):
    """Read every `step`th page."""
    region = regions[name]
    # DAMON clears accessed bits without a TLB flush. A busy machine has plenty of those.
    with mmap.mmap(-1, 64 * PAGE, mmap.MAP_PRIVATE | mmap.MAP_POPULATE):
        pass
    for offset in region.offsets:
        region.map[offset : offset + MIB : step * PAGE]


def repeat(name, period_s, step=1):
    """Touch a region at every multiple of the period on the monotonic clock."""

    def run():
        while name in regions:
            touch(name, step)
            time.sleep(period_s - time.monotonic() % period_s)

    threading.Thread(target=run, daemon=True).start()


def trickle(name, pages_a_second):
    """Read single pages of a region at random."""

    def run():
        while region := regions.get(name):
            region.map[random.choice(region.offsets) + random.randrange(MIB)]
            time.sleep(1 / pages_a_second)

    threading.Thread(target=run, daemon=True).start()


def damaged():
    """The names of the regions whose content is no longer what was written."""
    expected = zlib.crc32(FILLING[8:])
    return [
        name
        for name, region in regions.items()
        if any(
            region.map[offset : offset + 8] != offset.to_bytes(8, "little")
            or zlib.crc32(region.map[offset + 8 : offset + MIB]) != expected
            for offset in region.offsets
        )
    ]


def fork(life_s, own_mib=0, rewrite=None):
    """A child that may add memory or take its own copy of a region, and then sleeps."""
    if pid := os.fork():
        return pid
    if own_mib:
        allocate("child", own_mib)
    if rewrite:
        regions[rewrite].map[:] = regions[rewrite].map[:]
    time.sleep(life_s)
    os._exit(0)


def storm(duration_s):
    """Fork children that live for a moment, one after another."""
    count, end_s = 0, time.monotonic() + duration_s
    while time.monotonic() < end_s:
        os.waitpid(fork(random.random() / 20, own_mib=1), 0)
        count += 1
    return count


def execute():
    os.execv(sys.executable, sys.orig_argv)


if __name__ == "__main__":
    print("null", flush=True)
    for line in sys.stdin:
        function, arguments, options = json.loads(line)
        print(json.dumps(globals()[function](*arguments, **options)), flush=True)
