"""The older parts of an audit log: their names, their order and their compression."""

import io
import os
import re
import shutil
import stat
from compression import zstd
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from damond import atomic

PART_BYTES = 4 << 20
"""The most that a part holds before compression, which the loop waits for."""
SUFFIX = ".zst"
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
OLD_NUMBERS = range(1, 8)
"""Up to 0.2.0 the parts were plain, and moved from `.1` to `.7` as they aged."""

_DIGITS = 9
_LINE_START = b'{"v":'
_HEAD_BYTES = 1 << 16
_OPTIONS: dict[int, int] = {
    # Higher levels take several times as long, for a few percent.
    zstd.CompressionParameter.compression_level: 9,
    # The level's own tables would add over 10 MiB to the daemon, and gain little on these lines.
    zstd.CompressionParameter.window_log: 18,
    zstd.CompressionParameter.hash_log: 15,
    zstd.CompressionParameter.checksum_flag: 1,
}


def numbered(path: Path) -> list[tuple[int, str]]:
    """The parts' numbers and names, newest first. A plain part precedes its compressed copy."""
    pattern = re.compile(rf"{re.escape(path.name)}\.([0-9]{{{_DIGITS}}})(?:\{SUFFIX})?")
    # Hundreds of `Path`s at once would add to the daemon's memory.
    with os.scandir(path.parent) as entries:
        found = [(int(m[1]), m[0]) for each in entries if (m := pattern.fullmatch(each.name))]
    return sorted(found, key=lambda pair: (-pair[0], pair[1]))


def next_part(path: Path) -> Path:
    """Numbers only rise, so that a rotation renames one file and overwrites none."""
    newest = max((number for number, _ in numbered(path)), default=0)
    return Path(f"{path}.{newest + 1:0{_DIGITS}}")


def begins_as_log(file: BinaryIO | zstd.ZstdFile) -> bool:
    head = file.read(_HEAD_BYTES).lstrip(b"\0")  # A power cut can leave zeros.
    return _LINE_START in head or _LINE_START.startswith(head)


def is_own(part: Path) -> bool:
    """Whether damond wrote it. A damaged part counts, or it would never be aged out."""
    with suppress(OSError):
        if stat.S_ISREG(part.lstat().st_mode):
            with part.open("rb") as file:
                try:
                    return begins_as_log(zstd.ZstdFile(file) if is_compressed(file) else file)
                except zstd.ZstdError, EOFError:
                    return True
    return False


def is_compressed(file: BinaryIO) -> bool:
    return os.pread(file.fileno(), len(ZSTD_MAGIC), 0) == ZSTD_MAGIC


def compress(part: Path) -> None:
    """Replace a plain part, but only once its copy is whole and on the disk."""
    packed = Path(f"{part}{SUFFIX}")
    if is_own(packed):
        packed.unlink()  # A crash left it.
    descriptor = os.open(packed, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        with (
            os.fdopen(descriptor, "wb") as file,
            zstd.ZstdFile(file, "w", options=_OPTIONS) as packer,
            part.open("rb") as plain,
        ):
            shutil.copyfileobj(plain, packer, _HEAD_BYTES)
        atomic.sync(packed)
        atomic.sync(part.parent)
    except OSError:
        packed.unlink()
        raise
    part.unlink()


def unpacked(file: BinaryIO) -> BinaryIO:
    """A compressed part's lines, in memory. Raises ValueError with what is wrong with it."""
    try:
        data = zstd.ZstdFile(file).read(PART_BYTES + 1)
    except zstd.ZstdError, EOFError:
        raise ValueError("it is damaged") from None
    if len(data) > PART_BYTES:
        raise ValueError("it is larger than damond's own parts. Unpack it with `zstd -d`")
    return io.BytesIO(data)
