"""Lengths of time for a person to read."""

_SMALL_UNITS = (("s", 1), ("ms", 1e-3), ("us", 1e-6))
_LARGE_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


def duration_text(seconds: float, gap: str = " ") -> str:
    """`6 us`, `4.5 s`, `1 min 35 s` or `2 h 5 min`. `gap` parts a number from its unit."""
    if abs(seconds) < 60:
        unit, scale = next((pair for pair in _SMALL_UNITS if abs(seconds) >= pair[1]), ("s", 1))
        return f"{float(f'{seconds / scale:.3g}'):g}{gap}{unit}"
    step_s = 1 if abs(seconds) < 3600 else 60
    left_s, parts = round(abs(seconds) / step_s) * step_s, []
    for unit, scale in _LARGE_UNITS:
        count, left_s = divmod(left_s, scale)
        parts += [f"{count}{gap}{unit}"] * bool(count)
    return "-" * (seconds < 0) + " ".join(parts)
