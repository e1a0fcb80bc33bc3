"""Rewrites the lines of `perf trace` as ftrace prints them.

Its times are in milliseconds. With `--libtraceevent_print` the kernel's text stands in the
brackets. Without it perf names each field, and leaves out those that are zero:

    250.000 kdamond.0/811 damon:damon_aggregated(target_id=0 nr_regions=4 4096-8192: 0 2)
    250.000 kdamond.0/811 damon:damon_aggregated(nr_regions: 4, start: 4096, end: 8192, age: 2)

Templates do the work, since a call of Python for each line would take longer than all the rest.
"""

import re

# Before Linux 5.18 the id was a kernel pointer, which perf prints with a sign.
_NOT_DECIMAL = re.compile(rb": (0x[0-9a-f]{1,16}|-[1-9]\d{0,18})\b")
_NO_TARGET = re.compile(rb"aggregated\((?! *target_id)")
# In the order of either event's structure.
_FIELDS = re.compile(
    rb"aggregated\( *target_id: +(\d+) *, *(?:nr_regions: +(\d+) *, *)?"
    rb"(?:start: +(\d+) *, *)?end: +(\d+) *(?(2)|, *nr_regions: +(\d+) *)"
    rb"(?:, *nr_accesses: +(\d+) *)?(?:, *age: +\d+ *)?(?:, *probe_hits[^\n()]*)?\)"
)
_LINE = re.compile(
    rb"(?m)^(?!#)(?:[^\n:]{0,64}?(?<!\S)(\d{1,14})\.(\d{3})(?=\s))?+"
    rb"(?:(?:(?!damon:)[^\n]){0,190}?/(\d{1,10})(?=\s))?+[^\n]{0,255}?"
    rb"damon:(damon_(?:region_)?aggregated)\((?:([^\n()]*)\)[^\n(]*$)?[^\n]*"
)


def has_perf_trace(text: bytes) -> bool:
    # The search for one byte is much the faster, and settles it for most other traces.
    return b"(" in text and b"aggregated(" in text


def as_ftrace(text: bytes) -> bytes:
    """Line for line. A damaged event stays one, so that it is reported with its line's number."""
    text = _NOT_DECIMAL.sub(lambda number: b": %d" % (int(number[1], 0) % (1 << 64)), text)
    text = _NO_TARGET.sub(b"aggregated(target_id: 0, ", text)
    # A leading 0 stands for a field that is left out.
    text = _FIELDS.sub(rb"aggregated(target_id=\1 nr_regions=\2\5 0\3-\4: 0\6)", text)
    return _LINE.sub(rb"kdamond.0-\3 [0] \1\2us: \4: \5", text)
