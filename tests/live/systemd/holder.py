"""A target: it holds idle, compressible memory of three kinds, and checks it on SIGUSR1."""

import ctypes
import mmap
import os
import random
import signal
import sys
import zlib
from pathlib import Path

PR_SET_THP_DISABLE = 41


def filling(mib):
    return b"".join(noise.randbytes(512) * 8 for _ in range(256)) * mib


ctypes.CDLL(None).prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
noise = random.Random(0)
inherited = filling(16)
if not os.fork():
    signal.pause()
shared = mmap.mmap(-1, 4 << 20)
shared.write(filling(4))
parts = inherited, shared, filling(int(sys.argv[1]))
checksums = list(map(zlib.crc32, parts))
while True:
    intact = list(map(zlib.crc32, parts)) == checksums
    Path(sys.argv[2]).write_text("intact" if intact else "damaged")
    signal.sigwait([signal.SIGUSR1])
