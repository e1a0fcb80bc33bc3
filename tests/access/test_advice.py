from types import SimpleNamespace

import pytest

from damond.access import ASK_FOR_FAULTS, findings_of
from damond.daemon import checks
from damond.findings import Finding
from damond.kernel import ownership
from damond_policy.errors import DamondError

BROKEN = SimpleNamespace(findings=lambda: [Finding("any", "watching", "It is missing", "Add it.")])


@pytest.mark.parametrize(
    ("sources", "other_damond", "suggested"),
    [([BROKEN], False, True), ([BROKEN], True, False), ([BROKEN, BROKEN], False, False)],
)
def test_faults_are_suggested_only_if_they_may_help(monkeypatch, sources, other_damond, suggested):
    monkeypatch.setattr(ownership, "other_damond", lambda: other_damond)
    with pytest.raises(DamondError, match="It is missing") as refusal:
        checks.require(findings_of(sources), [])
    assert str(refusal.value).endswith(ASK_FOR_FAULTS) == suggested
