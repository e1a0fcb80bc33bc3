"""Write the audit log."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from structlog import BoundLogger

from damond.audit import VERSION
from damond.audit.files import RotatedFiles
from damond.encoding import to_json

_LOG_ODDS_PLACES = 2


def _render(_logger: object, _method: str, line: Any) -> bytes:
    return to_json(line) + b"\n"


def _shortened(decision: dict[str, Any]) -> dict[str, Any]:
    """With log-odds that are rounded and still add up. More digits would fill the log."""
    effects = {name: _log_odds(each) for name, each in decision["contributions"].items()}
    bias = _log_odds(decision["bias"])
    return decision | {
        "contributions": effects,
        "bias": bias,
        "margin": _log_odds(bias + sum(effects.values())),
    }


def _log_odds(value: float) -> float:
    return round(value, _LOG_ODDS_PLACES) or 0.0  # Never -0.0.


class AuditLog:
    """Lines go to `write`. Without a clock, the same decisions give the same bytes.

    Replay passes the `write` of a binary file, whose errors then reach its caller.
    """

    def __init__(self, write: Callable[[bytes], object], *, clock: bool = False) -> None:
        self._write, self._clock = write, clock
        # Lines are gathered, so that a tick's decisions take one write.
        self._pending: list[bytes] = []
        logger = SimpleNamespace(msg=self._pending.append)
        self._log = BoundLogger(logger, [_render], {"v": VERSION})

    def decisions(self, target: str, decisions: Iterable[object], *, dry_run: bool = False) -> bool:
        """Log `reasons.Decision`s. False means that they are not on record: don't page out."""
        mark = {"dry_run": True} if dry_run else {}
        stamp = self._stamp()
        for decision in decisions:
            self._log.msg(target=target, **mark, **_shortened(vars(decision)), **stamp)
        return self._flush()

    def event(self, event: str, /, **fields: object) -> bool:
        """Log anything else, such as `model`, `config` or `outcome`. `action` is not a field."""
        if "action" in fields:
            raise ValueError("only decisions have an action")
        self._log.msg(event, **fields | self._stamp())
        return self._flush()

    def _stamp(self) -> dict[str, Any]:
        return {"time": datetime.now(UTC)} if self._clock else {}

    def _flush(self) -> bool:
        data = b"".join(self._pending)
        self._pending.clear()
        if data:
            self._write(data)
        return True


class LiveAuditLog(AuditLog):
    """The daemon's log: stamped, private and rotated. A failed write is reported, not raised."""

    def __init__(self, path: Path, max_bytes: int) -> None:
        super().__init__(RotatedFiles(path, max_bytes).write, clock=True)
        self.path = path
        self.problem: str | None = None
        """Why the last write failed, as a sentence for `status`; None while the log works."""
        self.lost_lines = 0

    def writable(self) -> bool:
        """Whether the log works. Ask at each tick: after a failure, this is what tries again."""
        if self.problem:
            lost = self.lost_lines
            if self.event("audit_recovered", lost_lines=lost, reason=self.problem):
                self.problem, lost = None, 0
            self.lost_lines = lost
        return self.problem is None

    def _flush(self) -> bool:
        count = len(self._pending)
        try:
            return super()._flush()
        except OSError as error:
            self.problem = f"the audit log {self.path} can't be written: {error.strerror}"
            self.lost_lines += count
            return False
