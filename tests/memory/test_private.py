"""These only read procfs, about this process and its children."""

import ctypes
import errno
import io
import mmap
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from damond.kernel import pagemap, ranges, smaps
from damond.kernel.process import Process
from damond.memory.private import survey

MIB = 1 << 20


def no_pagemap_scan(*_):
    raise OSError(errno.ENOTTY, "Inappropriate ioctl for device")


@pytest.mark.parametrize("old_kernel", [False, True])
def test_only_the_used_part_of_a_reservation_is_found(monkeypatch, old_kernel):
    if old_kernel:
        monkeypatch.setattr(pagemap.fcntl, "ioctl", no_pagemap_scan)
    with mmap.mmap(-1, 512 * MIB, mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        base = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        used = 300 * MIB - base % MIB
        memory[used : used + 3 * MIB] = b"x" * (3 * MIB)
        memory[100 * MIB] = 1
        found = survey(Process(os.getpid())).extents
    inside = ranges.intersection(found, ranges.from_pairs([(base, base + 512 * MIB)]))
    assert (inside - base).tolist() == [[used, used + 3 * MIB]]


def test_what_a_fork_shares_gets_no_cells_unless_it_had_them():
    program = "import os; d = b'x'*2**25; print(); input(); p = os.fork(); p and print(p); input()"
    with subprocess.Popen([sys.executable, "-Suc", program], stdin=-1, stdout=-1, stderr=-3) as run:
        run.stdout.readline()
        alone = survey(parent := Process(run.pid))
        os.write(run.stdin.fileno(), b"\n")
        child = Process(int(run.stdout.readline()))
        both = survey(parent, alone.extents), survey(child)
    assert both[0].size_bytes >= 32 * MIB > 8 * MIB > both[1].size_bytes
    counted_bytes = sum(
        each.own_bytes.sum() + each.forked_bytes.sum() + each.skipped_bytes["forked"]
        for each in both
    )
    assert counted_bytes == pytest.approx(alone.own_bytes.sum(), abs=4 * MIB)


def test_a_handle_does_not_follow_its_pid_through_an_exec():
    script = "echo; read line; exec cat"
    with subprocess.Popen(["sh", "-c", script], stdin=-1, stdout=-1, bufsize=0) as child:
        child.stdout.readline()
        process = Process(child.pid)
        child.stdin.write(b"go\nechoed\n")
        child.stdout.readline()
        assert (process.alive(), process.exited()) == (False, False)
        with pytest.raises(ProcessLookupError):
            pagemap.read(process, ranges.from_pairs([(MIB, 2 * MIB)]))
    assert process.exited()


def test_mappings_that_merge_while_smaps_is_read_do_not_overlap():
    sizes = "".join(f"{name.decode()}: 4 kB\n" for name in smaps._SIZES)
    spans = "1000-2000", "1000-3000", "2000-3000"
    text = "".join(f"{span} rw-p 0 0:0 0\n{sizes}VmFlags: rd\n" for span in spans)
    process = SimpleNamespace(open=lambda _: io.BytesIO(text.encode()), require_alive=bool)
    found = [(each.start, each.end) for each in smaps.mappings(process)]
    assert found == [(0x1000, 0x2000), (0x2000, 0x3000)]
