"""A web application whose tables are loaded before gunicorn forks, and only read afterwards.

Debian's gunicorn runs it on Debian's Python, so it keeps to older syntax.
"""

import gc
import zlib
from collections.abc import Callable
from pathlib import Path

PAGE = 4096
READS = 128


def load(text: str, **sizes_mib: int) -> Callable[..., list[bytes]]:
    one_mib = Path(text).read_bytes()
    # Flat tables stay shared. Reading an object would write its reference count, and copy it.
    tables = {name: one_mib * size_mib for name, size_mib in sizes_mib.items()}
    gc.freeze()

    def answer(verb: str, name: str = "", nonce: str = "") -> int:
        if verb == "checksum":
            return sum(map(zlib.crc32, tables.values()))
        table = tables[name]
        if verb == "report":
            return zlib.crc32(table[::PAGE])
        return sum(table[int(nonce) * read % len(table)] for read in range(1, READS + 1))

    def application(request: dict[str, str], respond: Callable[..., object]) -> list[bytes]:
        body = b"%d" % answer(*request["PATH_INFO"].split("/")[1:])
        respond("200 OK", [])
        return [body]

    return application
