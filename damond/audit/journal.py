"""Events go to the audit log, and the ones that an operator should see to standard error too."""

import sys
from collections import deque
from contextlib import suppress
from typing import Any

from structlog import BoundLogger, WriteLogger

from damond.audit.log import LiveAuditLog
from damond.text import printable


def _render(_logger: object, _method: str, line: Any) -> str:
    target = f"{line['target']}: " if line.get("target") else ""
    return printable(f"damond: {target}{line['event']}")


def say(message: str, target: str | None = None) -> None:
    """Write a line of the service log. The journal adds the time."""
    with suppress(OSError):  # A closed or full standard error is no reason to stop.
        BoundLogger(WriteLogger(sys.stderr), [_render], {}).msg(message, target=target)


class Journal:
    """The loop's thread writes; other threads leave notes for it."""

    def __init__(self, audit: LiveAuditLog) -> None:
        self.audit = audit
        self._left = deque[tuple[str, str, str | None]]()
        self._said_problem: str | None = None

    def note(self, event: str, reason: str, target: str | None = None, **fields: object) -> None:
        say(reason, target)
        self.audit.event(event, **({"target": target} if target else {}), reason=reason, **fields)

    def note_soon(self, event: str, reason: str, target: str | None = None) -> None:
        """Safe from any thread."""
        self._left.append((event, reason, target))

    def catch_up(self) -> None:
        """Write the notes that were left, and try a failed audit log again."""
        self.audit.writable()
        while self._left:
            self.note(*self._left.popleft())
        if self.audit.problem != self._said_problem:
            say(self.audit.problem or "the audit log works again")
            self._said_problem = self.audit.problem
