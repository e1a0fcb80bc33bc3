"""A process whose memory does what a test says: a JSON call a line in, a JSON answer a line out."""

import ctypes
import fcntl
import json
import mmap
import os
import random
import resource
import struct
import sys
import threading
import time
import zlib

MIB, PAGE, HUGE_PAGE = 1 << 20, mmap.PAGESIZE, 2 << 20
MAP_NORESERVE, MREMAP_TO, MPOL_BIND = 0x4000, 3, 2
PR_SET_THP_DISABLE = 41
EXIT_THREAD, MBIND, SET_MEMPOLICY, MOVE_PAGES, USERFAULTFD = 60, 237, 238, 279, 323
UFFDIO_REGISTER, UFFDIO_WRITEPROTECT, UFFDIO_POISON, UFFDIO_API = 0, 6, 8, 0x3F
libc = ctypes.CDLL(None)
# Each page compresses about four to one.
noise = random.Random(0)
FILLING = b"".join(noise.randbytes(PAGE // 4).ljust(PAGE, b".") for _ in range(MIB // PAGE))
regions, job_faults = {}, []


class Region:
    def __init__(self, mib, flags, stride_mib, filling, file=-1):
        self.filling = filling
        self.map = mmap.mmap(file, mib * MIB + HUGE_PAGE, flags)
        base = ctypes.addressof(ctypes.c_char.from_buffer(self.map))
        self.first = -base % HUGE_PAGE if flags & mmap.MAP_PRIVATE else 0
        self.address = base + self.first
        self.offsets = range(self.first, self.first + mib * MIB, stride_mib * MIB)
        for offset in self.offsets:
            self.map[offset : offset + MIB] = filling
            self.map[offset : offset + 8] = (offset - self.first).to_bytes(8)


def allocate(name, mib, shared=False, locked=False, stride_mib=1, secret=False, path=None):
    """Fill one MiB in every `stride_mib`. A secret doesn't compress. Returns the address."""
    flags = mmap.MAP_SHARED if shared else mmap.MAP_PRIVATE | MAP_NORESERVE
    file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600) if path else -1
    if path:
        os.ftruncate(file, mib * MIB + HUGE_PAGE)
    filling = os.urandom(MIB) if secret else FILLING
    region = regions[name] = Region(mib, flags, stride_mib, filling, file)
    if locked:
        assert libc.mlock(ctypes.c_void_p(region.address), ctypes.c_size_t(mib * MIB)) == 0
    return region.address


def refuse_new_huge_pages(name):
    """The ones that it has stay."""
    regions[name].map.madvise(mmap.MADV_NOHUGEPAGE)


def refuse_huge_pages():
    """For all later memory, as Redis does."""
    assert libc.prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0) == 0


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


def job(name, scattered=False):
    """Read every page. Returns the seconds and the major faults that it took."""
    region = regions[name]
    places = [at for offset in region.offsets for at in range(offset, offset + MIB, PAGE)]
    if scattered:
        noise.shuffle(places)
    began = time.monotonic(), resource.getrusage(resource.RUSAGE_SELF).ru_majflt
    for at in places:
        region.map[at]
    return time.monotonic() - began[0], resource.getrusage(resource.RUSAGE_SELF).ru_majflt - began[
        1
    ]


def on_node(name, node):
    """The share of a region's pages that are there."""
    address, size = (each.value for each in _place(name))
    pages = (ctypes.c_ulong * (size // PAGE))(*range(address, address + size, PAGE))
    nodes = (ctypes.c_int * len(pages))()
    assert libc.syscall(MOVE_PAGES, 0, ctypes.c_ulong(len(pages)), pages, None, nodes, 0) == 0
    return list(nodes).count(node) / len(pages)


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
    return [
        name
        for name, region in regions.items()
        if any(
            region.map[offset : offset + 8] != (offset - region.first).to_bytes(8)
            or zlib.crc32(region.map[offset + 8 : offset + MIB]) != zlib.crc32(region.filling[8:])
            for offset in region.offsets
        )
    ]


def fork(life_s, own_mib=0, rewrite=None, read=None):
    """A child that may add memory, copy a region or read one, and then sleeps."""
    if pid := os.fork():
        return pid
    if own_mib:
        allocate("child", own_mib)
    if rewrite:
        regions[rewrite].map[:] = regions[rewrite].map[:]
    if read:
        touch(read)
        regions[read].map.madvise(mmap.MADV_DONTNEED)  # As Redis's child does.
    time.sleep(life_s)
    os._exit(0)


def worker(name, period_s):
    """A child that lives on, and touches a region at every multiple of the period."""
    if pid := os.fork():
        return pid
    time.sleep(period_s - time.monotonic() % period_s)
    repeat(name, period_s)
    time.sleep(600)
    os._exit(0)


def jobs(name, period_s):
    """At every multiple of the period, a new child reads a region and exits."""

    def run():
        while name in regions:
            time.sleep(period_s - time.monotonic() % period_s)
            if not (pid := os.fork()):
                touch(name)
                os._exit(0)
            job_faults.append(os.wait4(pid, 0)[2].ru_majflt)

    threading.Thread(target=run, daemon=True).start()


def faults_of_jobs():
    """The major faults of each."""
    return job_faults


def unmap_pages(name):
    """Shared memory keeps its content."""
    regions[name].map.madvise(mmap.MADV_DONTNEED)


def snapshot(name):
    """Have a child read a region, as BGSAVE does, and wait for it."""
    os.waitpid(fork(0, read=name), 0)


def _place(name):
    region = regions[name]
    return ctypes.c_void_p(region.address), ctypes.c_size_t(len(region.offsets) * MIB)


def protect(name, protection):
    assert libc.mprotect(*_place(name), protection) == 0


def relocate(name):
    """Move a region with mremap. Returns its new address."""
    old, (address, size) = regions[name], _place(name)
    regions[name] = new = Region(len(old.offsets), mmap.MAP_PRIVATE, 1, old.filling)
    libc.mremap.restype = ctypes.c_void_p
    assert libc.mremap(address, size, size, MREMAP_TO, _place(name)[0]) == new.address
    return new.address


def userfault(name, poison=False):
    """Write-protect a region, or else fill half of it with entries that only look swapped."""
    faults, (address, size) = libc.syscall(USERFAULTFD, 0), _place(name)

    def request(number, *words):
        data = bytearray(struct.pack(f"{len(words)}Q", *words))
        fcntl.ioctl(faults, 0xC000AA00 | len(data) << 16 | number, data)

    request(UFFDIO_API, 0xAA, 0, 0)
    request(UFFDIO_REGISTER, address.value, size.value, 1 if poison else 2, 0)
    if poison:
        regions[name].map.madvise(mmap.MADV_DONTNEED, regions[name].first, size.value // 2)
        request(UFFDIO_POISON, address.value, size.value // 2, 0, 0)
        os.close(faults)
    else:
        request(UFFDIO_WRITEPROTECT, address.value, size.value, 1)


def bind_to_node(node, name=None):
    """A region, or else the process."""
    policy = MPOL_BIND, ctypes.byref(ctypes.c_ulong(1 << node)), ctypes.c_ulong(64)
    call = (MBIND, *_place(name), *policy, 0) if name else (SET_MEMPOLICY, *policy)
    assert libc.syscall(*call) == 0


def write_file(path, mib):
    with open(path, "wb") as file:  # noqa: PTH123
        file.write(FILLING * mib)


def fill_page_cache(path, mib, first_mib=0, times=3):
    """Read a file. Three times makes its clean pages active."""
    file = os.open(path, os.O_RDONLY)
    for offset in [*range(first_mib * MIB, (first_mib + mib) * MIB, MIB)] * times:
        os.pread(file, MIB, offset)


def end_main_thread():
    """Another thread answers this call, and the later ones."""
    threading.Thread(target=serve).start()
    libc.syscall(EXIT_THREAD, 0)


def storm(duration_s):
    """Fork children that live for a moment, one after another."""
    count, end_s = 0, time.monotonic() + duration_s
    while time.monotonic() < end_s:
        os.waitpid(fork(random.random() / 20, own_mib=1), 0)
        count += 1
    return count


def execute():
    os.execv(sys.executable, sys.orig_argv)


def serve():
    print("null", flush=True)
    for line in sys.stdin:
        function, arguments, options = json.loads(line)
        print(json.dumps(globals()[function](*arguments, **options)), flush=True)


if __name__ == "__main__":
    serve()
