"""A trace's bytes, in bounded chunks, from a file or a pipe, compressed or not."""

import codecs
import zlib
from collections.abc import Iterator
from io import BufferedIOBase

from damond.traces.snapshot import Remarks, TraceError

CHUNK_BYTES = 1 << 20


class Stream:
    """Chunks of bytes that can also be peeked at and read by count."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._buffer = bytearray()
        self.offset = 0
        """How many bytes `read` has returned."""

    def peek(self, size: int) -> bytes:
        while len(self._buffer) < size and (chunk := next(self._chunks, None)) is not None:
            self._buffer += chunk
        return bytes(self._buffer[:size])

    def read(self, size: int) -> bytes:
        """`size` bytes, or fewer at the end."""
        data = self.peek(size)
        del self._buffer[:size]
        self.offset += len(data)
        return data

    def __iter__(self) -> Iterator[bytes]:
        if self._buffer:
            yield self.read(len(self._buffer))
        yield from self._chunks


def chunks_of(file: BufferedIOBase) -> Iterator[bytes]:
    return iter(lambda: file.read(CHUNK_BYTES), b"")


def is_compressed(head: bytes) -> bool:
    """Whether this is the header of gzip, or of zlib at one of its four levels."""
    return head[:2] in (b"\x1f\x8b", b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda")


def inflated(stream: Stream, remarks: Remarks) -> Iterator[bytes]:
    """Decompress gzip or zlib. Unlike the gzip module, this keeps what precedes a cut."""
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
    while data := stream.read(CHUNK_BYTES // 16):
        chunk = b""
        while data or len(chunk) == CHUNK_BYTES:
            if inflater.eof:
                # Another gzip member may follow, or padding.
                if not (data := data.lstrip(b"\0\r\n")):
                    break
                inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
            try:
                chunk = inflater.decompress(data, CHUNK_BYTES)
            except zlib.error as error:
                raise TraceError(
                    f"the compressed data is damaged before byte {stream.offset:,} ({error})."
                ) from None
            data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            yield chunk
    if not inflater.eof:
        remarks.add("inflate", f"The compressed data is cut off at byte {stream.offset:,}.")


def as_utf8(stream: Stream) -> Stream:
    """Text without its byte order mark. PowerShell saves a command's output as UTF-16."""
    if stream.peek(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return Stream(text.encode() for text in codecs.iterdecode(stream, "utf-16", "replace"))
    if stream.peek(3) == codecs.BOM_UTF8:
        stream.read(3)
    return stream
