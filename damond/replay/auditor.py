"""A replay's audit log."""

from collections.abc import Callable

from damond.audit.log import AuditLog
from damond_policy.model import Model
from damond_policy.plan import Plan
from damond_policy.reasons import explain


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
