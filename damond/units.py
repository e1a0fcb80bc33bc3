"""Durations, sizes and shares as people write them: `10s`, `64MiB`, `60%`.

The parsers raise ValueError. For a typer option, use `duration_option` or `share_option`; for a
pydantic field, `BeforeValidator(parse_duration)`.
"""

import re
from collections.abc import Callable
from typing import Any

import humanize
import typer
lazy import pytimeparse2
lazy from pydantic import ByteSize, TypeAdapter

from damond_policy.durations import duration_text

_NUMBER = r"(?:\d+\.?\d*|\.\d+)"
_MAX_CHARACTERS = 40


def _match(pattern: str, value: object, what: str) -> re.Match[str]:
    """The libraries read a prefix or skip a bad part, so the whole shape is checked first."""
    text = str(value).strip()
    found = len(text) <= _MAX_CHARACTERS and re.fullmatch(pattern, text, re.IGNORECASE)
    if not found:
        raise ValueError(f"{text[:_MAX_CHARACTERS]!r} is not {what}")
    return found


def parse_duration(value: object) -> float:
    """Seconds from `10s`, `1h 30min` or `6us`. A bare number is seconds, as in systemd."""
    what = "a duration: write it like 10s, 5min or 1h30min"
    text = _match(rf"{_NUMBER}|(?:{_NUMBER}\s*[a-zµ]+\s*)+", value, what)[0]
    if re.search(r"[\d\s]M\b", text):
        raise ValueError(f"{text!r} could be minutes or months: write min")
    if micro := re.fullmatch(rf"({_NUMBER})\s*[uµ]s", text, re.IGNORECASE):
        return float(micro[1]) / 1e6
    seconds = pytimeparse2.parse(" ".join(text.split()))
    if seconds is None:
        raise ValueError(f"{text!r} is not {what}")
    return float(seconds)


def parse_size(value: object) -> int:
    """Bytes from `64MiB` or `1.5GB`. A bare number is bytes."""
    what = "a size: write it like 64MiB or 2GiB"
    number, unit = _match(rf"({_NUMBER})\s*(b|[kmgtp](?:i?b)?|)", value, what).groups()
    if (unit := unit.upper()) in set("KMGTP"):
        raise ValueError(f"{value!r} is ambiguous: write {number}{unit}iB or {number}{unit}B")
    return int(TypeAdapter(ByteSize).validate_python(number.rstrip(".") + unit))


def parse_rate(value: object) -> int:
    """Bytes a second from `128MiB/s`."""
    return parse_size(str(value).strip().removesuffix("/s").removesuffix("/S"))


def parse_share(value: object) -> float:
    """A share from 0 to 1, from `60%`. The sign is required: 0.1 could be 10% or 0.1%."""
    number, sign = _match(rf"({_NUMBER})\s*(%?)", value, "a share: write it like 60%").groups()
    percent = float(number)
    if percent > 100:
        raise ValueError(f"{value!r} is more than 100%")
    if percent and not sign:
        other = f" or {format_share(percent)}" if percent <= 1 else ""
        raise ValueError(f"{value!r} needs a percent sign: write {number}%{other}")
    return percent / 100


def format_size(size_bytes: float) -> str:
    """`24.0 MiB`."""
    return humanize.naturalsize(size_bytes, binary=True).replace("Bytes", "B").replace("Byte", "B")


def format_duration(seconds: float) -> str:
    """`45s` or `1min 30s`, as a setting is written. In a sentence, use `duration_text`."""
    return duration_text(seconds, gap="")


def format_count(count: int, noun: str) -> str:
    """`1 gap` or `1,200 gaps`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_share(share: float) -> str:
    """`60%` or `0.1%`, to three digits."""
    return f"{round(share * 100, 4):.3g}%"


def option(parse: Callable[[str], object], metavar: str) -> Callable[..., Any]:
    """Make a kind of `typer.Option` that parses what is typed. A numeric default passes as is."""

    def convert(value: object) -> object:
        try:
            return parse(value) if isinstance(value, str) else value
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None

    return lambda *names, **more: typer.Option(*names, parser=convert, metavar=metavar, **more)


duration_option = option(parse_duration, "DURATION")
share_option = option(parse_share, "PERCENT")
