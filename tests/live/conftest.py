"""Live tests change DAMON, swap and cgroups, so they run only in the guest."""

import pytest

import guest

REFUSAL = "live tests run only in the guest: python -m guest -- pytest tests/live"

if not guest.inside():
    collect_ignore_glob = ["*"]


def pytest_sessionstart():
    """Reached only when the command line names this folder or something in it."""
    if not guest.inside():
        raise pytest.UsageError(REFUSAL)


def pytest_runtest_setup():
    if not guest.inside():
        pytest.fail(REFUSAL)


def pytest_configure(config):
    config.addinivalue_line("markers", "smoke: also run on the newest kernel")
