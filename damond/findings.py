"""The result of checking one thing about the host."""

from dataclasses import dataclass
from typing import Literal

Need = Literal["watching", "moving", "best results"]


@dataclass(frozen=True)
class Finding:
    """It passed if there is no `fix`."""

    topic: str
    needed_for: Need
    found: str
    fix: str | None = None
    otherwise: str | None = None
    """How to do without it."""

    def __str__(self) -> str:
        return f"{self.found}. {self.fix}"


def either(topic: str, need: Need, passed: object, good: str, bad: str, fix: str) -> Finding:
    return Finding(topic, need, good) if passed else Finding(topic, need, bad, fix)
