"""How deep JSON nests. The decoder's only limit is the stack, whose size varies by host."""

import re

import numpy as np

_ESCAPE = re.compile(rb"\\.")
_NOT_MARKS = bytes(set(range(256)) - set(b'[]{}"'))
_STEPS = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)
_BLOCK_BYTES = 1 << 16


def nests_deeper(text: bytes | bytearray, limit: int) -> bool:
    """Whether more than `limit` lists and objects are ever open. The text may be cut off."""
    marks = np.frombuffer(_ESCAPE.sub(b"", text).translate(None, _NOT_MARKS), np.uint8)
    depth, in_string = 0, False
    for begin in range(0, len(marks), _BLOCK_BYTES):
        block = marks[begin : begin + _BLOCK_BYTES]
        quoted = np.logical_xor.accumulate(block == ord('"')) ^ in_string
        depths = depth + np.cumsum(_STEPS[block] * ~quoted)
        if depths.max() > limit:
            return True
        depth, in_string = int(depths[-1]), bool(quoted[-1])
    return False
