"""Lines of the audit log, for a person."""

from datetime import datetime

import msgspec

from damond import spaces
from damond.report.model.figures import feature_amount
from damond.text import printable
from damond.units import format_size

_SHOWN_FEATURES = 3


class _Line(msgspec.Struct):
    time: datetime | None = None
    time_s: float | None = None
    target: str = "damond"
    event: str | None = None
    action: str | None = None
    reason: str | None = None
    dry_run: bool = False
    space: int = 0
    start: int = 0
    end: int = 0
    margin: float = 0.0
    bias: float = 0.0
    features: dict[str, float | None] = {}
    contributions: dict[str, float] = {}
    move: str = ""
    asked_bytes: int = 0
    moved_bytes: int = 0
    error: str | None = None
    tier: str | None = None


def _when(line: _Line) -> str:
    if line.time:
        return f"{line.time.astimezone():%Y-%m-%d %H:%M:%S}"
    return "-" if line.time_s is None else f"+{line.time_s:.1f}s"


def _value(name: str, value: float | None) -> str:
    return "unknown" if value is None else feature_amount(name, value)


def _effects(line: _Line, count: int | None) -> list[str]:
    """The largest SHAP contributions, and the rest together, so that they add up."""
    ranked = sorted(line.contributions.items(), key=lambda item: -abs(item[1]))
    rows = []
    for name, effect in ranked[:count]:
        rows.append((effect, f"{name} = {_value(name, line.features.get(name))}"))
    if rest := ranked[len(rows) :]:
        rows.append((sum(effect for _, effect in rest), f"{len(rest)} other features"))
    return [f"  {effect:+z7.2f}  {text}" for effect, text in rows]


def _outcome(line: _Line) -> str:
    sizes = f"{line.move} moved {format_size(line.moved_bytes)} of {format_size(line.asked_bytes)}"
    sizes += f" ({line.tier})" if line.tier else ""
    return f"{sizes}: {line.error}" if line.error else sizes


def describe(raw: bytes, *, all_features: bool = False) -> str | None:
    """A decision with its reason and evidence, or one line for another event. None if damaged."""
    try:
        return _described(raw, all_features)
    except msgspec.DecodeError, ValueError, OverflowError, RecursionError:
        return None


def _described(raw: bytes, all_features: bool) -> str:
    line = msgspec.json.decode(raw, type=_Line)
    title = f"{_when(line)}  {line.target}"
    if line.action is None and line.end:
        where = f"{spaces.name(line.space)}  {line.start:#x}-{line.end:#x}"
        return "\n".join(map(printable, [f"{title}  {line.event}  {where}", f"  {line.reason}"]))
    if line.action is None:
        fields = msgspec.json.decode(raw)
        told = [key for key in fields if key not in ("v", "time", "time_s", "target", "event")]
        details = line.reason or " ".join(f"{key}={fields[key]}" for key in told)
        if line.event == "outcome":
            details = _outcome(line)
        return printable(f"{title}  [{line.event}] {details}")
    space = spaces.name(line.space) if line.time else f"space {line.space}"
    lines = [
        f"{title}  {line.action}{' (dry run)' if line.dry_run else ''}"
        f"  {space}  {line.start:#x}-{line.end:#x}",
        f"  {line.reason}",
        f"  log-odds of use {line.margin:+.2f}, from an average of {line.bias:+.2f} and",
        *_effects(line, None if all_features else _SHOWN_FEATURES),
    ]
    return "\n".join(map(printable, lines))
