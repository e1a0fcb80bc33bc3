"""The container of a recording: a version, then checksummed, compressed frames."""

import errno
import os
import shutil
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from damond.traces.snapshot import Remarks, TraceError
from damond.traces.stream import Stream
from damond_policy.errors import DamondError, InputError

MAGIC = b"\x89damond\n"
VERSION = 2
MAX_FRAME_BYTES = 128 << 20
# A recording has no end of its own, so it leaves this much of its disk to everyone else.
SPARE_SHARE, MAX_SPARE_BYTES = 0.05, 1 << 30

_WORD = struct.Struct("<I")
# The payload's size and checksum. These have a checksum too, or a damaged size would look like
# a torn end.
_FIELDS = struct.Struct("<II")
_HEADER_BYTES = _FIELDS.size + _WORD.size


class FrameWriter:
    """Appends frames to a new file. Nothing is buffered, so a killed writer loses one at most."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size_bytes = 0
        try:
            self._file = open(  # noqa: SIM115
                path, "xb", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600)
            )
        except FileExistsError:
            raise InputError(f"{path} already exists. Remove it, or choose another name.") from None
        except OSError as error:
            raise InputError(f"{path} can't be created: {error.strerror}.") from None
        try:
            self._write(MAGIC + _WORD.pack(VERSION))
        except DamondError:
            path.unlink()
            raise

    def append(self, message: bytes) -> None:
        payload = zlib.compress(message, 3)
        if max(len(message), len(payload)) > MAX_FRAME_BYTES:
            self.close()
            raise DamondError(f"Recording to {self.path} stopped: there are too many cells.")
        fields = _FIELDS.pack(len(payload), zlib.crc32(payload))
        self._write(fields + _WORD.pack(zlib.crc32(fields)) + payload)

    def close(self) -> None:
        self._file.close()

    def _require_spare_disk(self) -> None:
        disk = shutil.disk_usage(self._file.fileno())
        if disk.free < min(disk.total * SPARE_SHARE, MAX_SPARE_BYTES):
            raise OSError(errno.ENOSPC, "the disk is nearly full")

    def _write(self, data: bytes) -> None:
        if self._file.closed:
            raise DamondError(f"Recording to {self.path} has stopped.")
        try:
            if (self.size_bytes + len(data)) >> 20 > self.size_bytes >> 20:
                self._require_spare_disk()
            rest = memoryview(data)
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            # Frames after a missing one couldn't give the live run's decisions, so this is final.
            with suppress(OSError), self._file:
                self._file.truncate(self.size_bytes)
            raise DamondError(
                f"Recording to {self.path} stopped: {error.strerror}. "
                "What was recorded until now is intact."
            ) from None
        self.size_bytes += len(data)


def read_frames(stream: Stream, remarks: Remarks) -> Iterator[tuple[str, bytes]]:
    """Each frame's place and message. A torn last frame is dropped."""
    version = int.from_bytes(stream.read(len(MAGIC) + _WORD.size)[len(MAGIC) :], "little")
    if version > VERSION:
        raise TraceError(
            f"this is a version {version} recording, and this damond reads up to version "
            f"{VERSION}. Upgrade damond."
        )
    while stream.peek(1):
        place = f"byte {stream.offset:,}"
        payload, whole = _payload(stream, place)
        if payload is None:
            # After a power cut, the blocks that never reached the disk read as zeros.
            if whole or any(any(chunk) for chunk in stream):
                raise TraceError(
                    f"{place}: the recording is damaged. `head -c` can keep the part before."
                )
            remarks.cut_off(place)
            return
        inflater = zlib.decompressobj()
        try:
            message = inflater.decompress(payload, MAX_FRAME_BYTES)
        except zlib.error as error:
            raise TraceError(f"{place}: the recording is damaged ({error}).") from None
        if not inflater.eof:
            raise TraceError(
                f"{place}: a frame is unfinished, or over {MAX_FRAME_BYTES >> 20} MiB."
            )
        yield place, message


def _payload(stream: Stream, place: str) -> tuple[bytes | None, bool]:
    """The next payload if it is sound, and whether what was read looks completely written."""
    header = stream.read(_HEADER_BYTES)
    if len(header) < _HEADER_BYTES:
        return None, False
    if _WORD.pack(zlib.crc32(header[: _FIELDS.size])) != header[_FIELDS.size :]:
        return None, header[-1] != 0
    size, checksum = _FIELDS.unpack_from(header)
    if size > MAX_FRAME_BYTES:
        raise TraceError(f"{place}: a frame is over {MAX_FRAME_BYTES >> 20} MiB.")
    payload = stream.read(size)
    if len(payload) < size:
        return None, False
    return payload if zlib.crc32(payload) == checksum else None, not payload.endswith(b"\0")
