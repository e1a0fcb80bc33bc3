"""Finds and parses the `damon_aggregated` lines of a block of text, all at once.

The kernel prints the event the same way for ftrace, perf and trace-cmd
(include/trace/events/damon.h); only what stands before it differs:

    damon_aggregated: target_id=0 nr_regions=11 4194304-15859712: 3 10

The last number, the age, came with Linux 5.17 and isn't used. `damon_region_aggregated` prints the
same, and more after it. A regular expression for each line would take longer than the rest of a
replay, so numbers are read eight bytes at a time.
"""

from dataclasses import dataclass
from string import ascii_letters

import numpy as np
from numpy.typing import NDArray

from damond_policy.arrays import Bools, Ints
from damond_policy.cells.projection import MAX_ADDRESS

_Words = NDArray[np.uint64]
_PADDING = 128
_POWERS = 10 ** np.arange(9, dtype=np.uint64)
_EACH_BYTE = 0x0101010101010101
_BLANK = np.isin(np.arange(256), list(b" \t\r"))
_LETTER = np.isin(np.arange(256), list(ascii_letters.encode()))


@dataclass(frozen=True)
class EventRows:
    """One entry for each line that names the event."""

    line: Ints
    """Its index among the block's lines."""
    line_at: Ints
    event_at: Ints
    valid: Bools
    target: _Words
    nr_regions: Ints
    start: Ints
    end: Ints
    accesses: Ints


class TextBlock:
    """Whole lines of text, joined from pieces."""

    def __init__(self, *pieces: bytes | memoryview) -> None:
        self.text = b"".join((b"\n", *pieces, bytes(_PADDING)))
        self._bytes = np.frombuffer(self.text, np.uint8)
        self._words: _Words = np.ndarray(len(self.text) - 7, "<u8", self.text, strides=(1,))
        self.newlines: Ints = (self._bytes == ord("\n")).nonzero()[0]

    def rows(self, event: bytes) -> EventRows:
        """`event` is its name, with the colon."""
        colons = (self._bytes == ord(":")).nonzero()[0]
        found = colons[colons >= len(event)] + 1 - len(event)
        found = found[self._words[found] == int.from_bytes(event[:8], "little")]
        found = found[self._holds(found, event)]
        line = self.newlines.searchsorted(found) - 1
        line_at = self.newlines[line] + 1
        # A comment, such as the command line in perf's header, may name the event too.
        is_row = (self._bytes[line_at] != ord("#")) & _BLANK[self._bytes[found + len(event)]]
        found, line, line_at = found[is_row], line[is_row], line_at[is_row]

        at, valid = found + len(event), np.ones(len(found), bool)
        numbers = []
        for blank, label, most_digits in (
            (True, b"target_id=", 20),
            (True, b"nr_regions=", 10),
            (True, b"", 19),
            (False, b"-", 19),
            (False, b":", 0),
            (True, b"", 10),
        ):
            if blank:
                valid &= self._skip_blanks(at)
            if label:
                valid &= self._holds(at, label)
                at += len(label) * valid
            if most_digits:
                value, digits = self._number(at)
                valid &= (digits > 0) & (digits <= most_digits)
                numbers.append(value)
        valid &= self._bytes[at] <= ord(" ")
        target, nr_regions, start, end, accesses = numbers
        valid &= (start < end) & (end <= MAX_ADDRESS) & (nr_regions > 0)
        signed = (each.view(np.int64) for each in (nr_regions, start, end, accesses))
        columns: list[np.ndarray] = [line, line_at, found, valid, target, *signed]
        if not valid.all():
            # An event follows its time. After a word, it is a pasted command such as grep's.
            is_row = valid | (self._bytes[found - 1] == ord(":")) | ~_LETTER[self._bytes[found - 2]]
            columns = [each[is_row] for each in columns]
        return EventRows(*columns)

    def same_beginning(self, line_at: Ints, width: int) -> Bools:
        """Whether each line but the first begins with the same `width` bytes as the one before."""
        same = np.ones(len(line_at) - 1, bool)
        for offset in range(0, width, 8):
            word = self._word(np.minimum(line_at + offset, len(self._words) - 1), width - offset)
            same &= word[1:] == word[:-1]
        return same

    def _word(self, at: Ints, size: int) -> _Words:
        return self._words[at] if size >= 8 else self._words[at] & np.uint64((1 << 8 * size) - 1)

    def _holds(self, at: Ints, text: bytes) -> Bools:
        holds = np.ones(len(at), bool)
        for offset in range(0, len(text), 8):
            part = text[offset : offset + 8]
            holds &= self._word(at + offset, len(part)) == int.from_bytes(part, "little")
        return holds

    def _skip_blanks(self, at: Ints) -> Bools:
        """Move `at` past blanks, and say where there were any."""
        blank = any_blank = _BLANK[self._bytes[at]]
        for _ in range(64):
            at += blank
            if not (blank := _BLANK[self._bytes[at]]).any():
                break
        return any_blank

    def _number(self, at: Ints) -> tuple[_Words, Ints]:
        """Move `at` past up to 24 digits. Returns their value, modulo 2**64, and their count."""
        value, begin = np.zeros(len(at), np.uint64), at.copy()
        for _ in range(3):
            word = self._words[at] ^ np.uint64(ord("0") * _EACH_BYTE)
            others = (word | word + np.uint64(0x76 * _EACH_BYTE)) & np.uint64(0x80 * _EACH_BYTE)
            digits = np.bitwise_count(~others & others - 1) >> 3
            word <<= 64 - 8 * digits
            # Join neighbouring digits into pairs, the pairs into fours, and those into one number.
            word = (word * 10 + (word >> 8)) & 0x00FF00FF00FF00FF
            word = (word * 100 + (word >> 16)) & 0x0000FFFF0000FFFF
            word = (word * 10000 + (word >> 32)) & 0x00000000FFFFFFFF
            value = value * _POWERS[digits] + word
            at += digits
            if not (digits == 8).any():
                break
        return value, at - begin
