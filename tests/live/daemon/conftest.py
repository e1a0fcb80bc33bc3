import pytest

from testkit.rig import Rig


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path, forked=True) as made:
        yield made
        for daemon in made.daemons:
            daemon.show()


@pytest.fixture(scope="module")
def shared_rig(tmp_path_factory):
    """For what a module's tests share."""
    with Rig(tmp_path_factory.mktemp("shared"), forked=True) as made:
        yield made


@pytest.fixture(scope="module")
def shared_daemon(shared_rig):
    return shared_rig.daemon().start()


@pytest.fixture
def daemon(shared_daemon):
    """Started with no targets; each test gives it its own by a reload."""
    yield shared_daemon
    shared_daemon.show()
