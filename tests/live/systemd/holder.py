"""A target: it holds idle, compressible memory, and checks it on SIGUSR1."""

import random
import signal
import sys
import zlib
from pathlib import Path

signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
noise = random.Random(0)
data = b"".join(noise.randbytes(512) * 8 for _ in range(int(sys.argv[1]) * 256))
checksum = zlib.crc32(data)
while True:
    Path(sys.argv[2]).write_text("intact" if zlib.crc32(data) == checksum else "damaged")
    signal.sigwait([signal.SIGUSR1])
