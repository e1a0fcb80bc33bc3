"""What a conftest.py imports so that its folder's tests run only in the guest."""

import pytest

from testkit import guest

__all__ = ["collect_ignore_glob", "pytest_runtest_setup", "pytest_sessionstart"]

_REFUSAL = "live tests run only in the guest: python -m testkit.guest -- pytest tests/live"

collect_ignore_glob = [] if guest.inside() else ["*"]


def pytest_sessionstart() -> None:
    """Reached only when the command line names the folder or something in it."""
    if not guest.inside():
        raise pytest.UsageError(_REFUSAL)


def pytest_runtest_setup() -> None:
    if not guest.inside():
        pytest.fail(_REFUSAL)
