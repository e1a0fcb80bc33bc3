"""Numbers as the model reports write them."""

from damond_policy.predict.features import FEATURES
from damond_policy.predict.rhythm import NEVER_S

DASH = "-"
_UNITS = {f.name: f.unit for f in FEATURES if f.unit not in ("share", "ratio", "probability")}
_MAY_BE_NONE = {"until_next", "next_in_horizons", "gap_due", "sweep_due"}


def number(value: float | None, form: str = ".3f") -> str:
    """A dash where the value is undefined."""
    return DASH if value is None else format(value, form)


def numbered(rows: list[list[str]]) -> list[list[str]]:
    return [[str(index), *row] for index, row in enumerate(rows, 1)]


def feature_value(feature: str, value: float) -> str:
    """Some features say "none expected" with a huge number, which may have been divided by H."""
    if feature in _MAY_BE_NONE and abs(value) >= NEVER_S / 10:
        return "none"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{round(value, 3):z.3g}"


def feature_amount(feature: str, value: float) -> str:
    """A value with its unit. A log may name a feature that this version lacks."""
    text, unit = feature_value(feature, value), _UNITS.get(feature)
    return f"{text} {unit}" if unit and text != "none" else text


def address_range(start: int, end: int) -> str:
    return f"{start:#x}-{end:#x}"
