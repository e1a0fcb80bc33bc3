"""The cap on what is written to disk in a day."""

import time

DAY_S, _HOUR_S = 86400, 3600
DEFAULT_BYTES = 32 << 30
"""Over five years that is 63 TB, or a tenth of what a 1 TB consumer SSD is commonly rated for."""


class WriteCap:
    """The mover adds to it. `by_hour` is replaced whole, for other threads to read."""

    def __init__(self) -> None:
        self.limit_bytes = DEFAULT_BYTES
        self.by_hour: dict[int, int] = {}
        """Bytes, by hours since 1970."""

    def _recent(self) -> dict[int, int]:
        """With the hour that is a day ago, so that no 24 hours hold more than the cap."""
        now = int(time.time() // _HOUR_S)
        return {h: size for h, size in self.by_hour.items() if abs(now - h) <= DAY_S // _HOUR_S}

    @property
    def written_bytes(self) -> int:
        return sum(self._recent().values())

    def add(self, size_bytes: int) -> None:
        recent, now = self._recent(), int(time.time() // _HOUR_S)
        self.by_hour = recent | {now: recent.get(now, 0) + size_bytes}
