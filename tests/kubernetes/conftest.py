import pytest

from damond.kernel import cgroups
from damond.kubernetes import watcher
from testkit.pods import Node


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "ROOT", tmp_path / "cgroups")
    monkeypatch.setattr(watcher, "MIN_RETRY_S", 0.02)
    monkeypatch.setattr(watcher, "MAX_RETRY_S", 0.05)
    with Node(tmp_path).serving() as made:
        yield made
