"""Numbers as damo spells them: `4,194,304`, `4.000 MiB`, `1 m 3 s 250 ms`, `35 %`."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress

import msgspec
import numpy as np

from damond_policy.arrays import Ints

Number = int | float | str

_AMOUNT = r"(\d{1,30}(?:\.\d{1,30})?) ?"
_SIZE = re.compile(_AMOUNT + r"(?:([KMGTPE])i?)?B?")
_TIME_PART = re.compile(_AMOUNT + r"(ns|us|ms|s|m|h|d) ?")
_UNITS_S = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86400}
_decode_integers = msgspec.json.Decoder(list[int]).decode


def sizes(values: Sequence[Number]) -> Ints:
    # Nearly always these are all strings of digits and commas, which can be decoded in one go.
    with suppress(TypeError, msgspec.DecodeError):
        joined = ";".join(values).replace(",", "").replace(";", ",")  # type: ignore[arg-type]
        if len(integers := _decode_integers(f"[{joined}]")) == len(values):
            return np.array(integers, np.int64)
    return np.array([_size(each) for each in values], np.int64)


def counts(values: Sequence[Number | None]) -> Ints:
    with suppress(msgspec.ValidationError):
        return np.array(msgspec.convert(values, list[int]), np.int64)
    return np.array([math.ceil(_plain(each)) for each in values], np.int64)


def percent(value: Number | None) -> float:
    share = _plain(value.removesuffix("%") if isinstance(value, str) else value)
    if not 0 <= share <= 1e6:
        raise ValueError(f"{share} is not a percentage")
    return share


def seconds(value: Number, bare_unit_s: float) -> float:
    if isinstance(value, str) and value[-1:].isalpha():
        text = value.replace(",", "").removeprefix("-")
        if len(text) > 200 or _TIME_PART.sub("", text):
            raise ValueError(f"{value[:40]!r} is not a time")
        total = sum(float(amount) * _UNITS_S[unit] for amount, unit in _TIME_PART.findall(text))
        return -total if value.startswith("-") else total
    return _plain(value) * bare_unit_s


def _plain(value: Number | None) -> float:
    if value is None:
        raise ValueError("a region has no access count")
    try:
        number = float(str(value).replace(",", ""))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{str(value)[:40]!r} is not a number")
    return number


def _size(value: Number) -> int:
    if not isinstance(value, str):
        return int(value)
    if not (match := _SIZE.fullmatch(value.replace(",", ""))):
        raise ValueError(f"{value[:40]!r} is not an address")
    # damo's units are all binary, KB and K included.
    unit = 1 << 10 * " KMGTPE".index(match[2] or " ")
    return int(float(match[1]) * unit) if "." in match[1] else int(match[1]) * unit
