"""A web application: a catalogue that is loaded before the fork, and a cache in each worker."""

import random
import zlib

CATALOGUE_MIB, CACHE_MIB = 32, 16


def _pages(mib):
    one = b"".join(random.randbytes(1024).ljust(4096) for _ in range(256))
    return one * mib


catalogue = _pages(CATALOGUE_MIB)
checksums = [zlib.crc32(catalogue)]
cache = []


def post_fork(_server, _worker):
    cache.append(_pages(CACHE_MIB))
    checksums.append(zlib.crc32(cache[0]))


def application(request, respond):
    respond("200 OK", [])
    if request["PATH_INFO"] != "/check":
        return [catalogue[:16]]
    return [b"intact" if list(map(zlib.crc32, [catalogue, *cache])) == checksums else b"damaged"]
