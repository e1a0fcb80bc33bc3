"""A replay's audit log."""

import os
import re
from collections.abc import Callable
from typing import IO

from damond.audit.log import AuditLog
from damond.output import OutputKind
from damond_policy.decide.reasons import explain
from damond_policy.plan import Plan
from damond_policy.predict.model import Model

_FIRST_LINE = re.compile(rb'\{"v":\d+,"sha256":"\w+","reason":"replayed with model ')
_TAIL_BYTES = 1 << 16


def _is_of_a_replay(file: IO[bytes]) -> bool:
    """A daemon may have carried on in such a log. Only its lines have a wall-clock time."""
    head = file.read(256)
    file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
    return bool(_FIRST_LINE.match(head)) and b'"time":' not in file.read()


REPLAY_LOG = OutputKind("an earlier replay's audit log", _is_of_a_replay)


class Auditor:
    """Writes every decision, as the daemon would."""

    def __init__(self, write: Callable[[bytes], object], model: Model) -> None:
        self._log, self._model = AuditLog(write), model
        sha256 = model.manifest.sha256
        self._log.event("model", sha256=sha256, reason=f"replayed with model {sha256[:12]}")

    def __call__(self, target: str, plan: Plan) -> None:
        for notice in plan.notices:
            self._log.event(notice.event, target=target, reason=notice.reason, time_s=plan.time_s)
        self._log.decisions(target, explain(plan, self._model))
