"""Rewrites the lines of `perf trace` as ftrace prints them.

Its times are in milliseconds. With `--libtraceevent_print` the kernel's text stands in the
brackets. Without it perf names each field, and leaves out those that are zero:

    250.000 kdamond.0/811 damon:damon_aggregated(target_id=0 nr_regions=4 4096-8192: 0 2)
    250.000 kdamond.0/811 damon:damon_aggregated(nr_regions: 4, start: 4096, end: 8192, age: 2)
"""

import re

_LINE = re.compile(rb"(?m)^([^#\n][^\n]{0,255}?)damon:(damon_(?:region_)?aggregated)\((.*)")
_TIME = re.compile(rb"(?<!\S)(\d{1,14})\.(\d{3})\s")
_THREAD = re.compile(rb"/(\d{1,10})\s")
_FIELD = re.compile(rb"\s*(\w+):\s+(-?\d{1,20}|0x[0-9a-f]{1,16})\s*")
_NAMES = (b"target_id", b"nr_regions", b"start", b"end", b"nr_accesses")


def has_perf_trace(text: bytes) -> bool:
    # The search for one byte is much the faster, and settles it for most other traces.
    return b"(" in text and b"aggregated(" in text


def as_ftrace(text: bytes) -> bytes:
    """Line for line. A damaged event stays one, so that it is reported with its line's number."""
    return _LINE.sub(_rewritten, text)


def _rewritten(line: re.Match[bytes]) -> bytes:
    head, event, rest = line.groups()
    time, thread = _TIME.search(head), _THREAD.search(head)
    fields, closed, _ = rest.rpartition(b")")
    if closed and b"nr_regions=" not in fields:
        fields = _as_the_kernel_prints(fields)
    task = b"kdamond-" + thread[1] if thread else b"kdamond.0"
    return b"%s [0] %sus: %s: %s" % (task, time[1] + time[2] if time else b"", event, fields)


def _as_the_kernel_prints(fields: bytes) -> bytes:
    values = dict.fromkeys(_NAMES, 0)
    for part in fields.partition(b"probe_hits")[0].rstrip(b", \t").split(b","):
        if not (field := _FIELD.fullmatch(part)):
            return b""
        values[field[1]] = int(field[2], 16 if field[2].startswith(b"0x") else 10)
    # Before Linux 5.18 the id was a kernel pointer, which perf prints with a sign.
    values[b"target_id"] %= 1 << 64
    return b"target_id=%d nr_regions=%d %d-%d: %d" % tuple(values[name] for name in _NAMES)
