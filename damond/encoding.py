"""JSON as the audit log and the API write it: compact, with NaN as null."""

import re
from typing import Any

import msgspec

from damond.text import printable

# JSON may leave these controls as they are, but some terminals obey them.
_C1 = re.compile(rb"\xc2([\x80-\x9f])")


def _plain(value: Any) -> Any:
    """numpy values become lists and numbers; paths and the like become text."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _escaped(value: Any) -> Any:
    if isinstance(value, dict):
        return {_escaped(key): _escaped(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_escaped(item) for item in value]
    return printable(value) if isinstance(value, str) else value


def to_json(value: object) -> bytes:
    try:
        data = msgspec.json.encode(value, enc_hook=_plain)
    except UnicodeEncodeError:  # A process may name itself with bytes that aren't UTF-8.
        data = msgspec.json.encode(_escaped(msgspec.to_builtins(value, enc_hook=_plain)))
    return _C1.sub(lambda found: b"\\u%04x" % ord(found[1]), data)
