from types import SimpleNamespace

import pytest

from damond.api.server import serve
from damond.api.status import ModelHealth, Status, TargetStatus
from damond.train.deployed import Deployed
from damond_policy.errors import InputError
from damond_policy.predict.model import Model

CONFIG = """
socket = "socket"
[targets.redis]
unit = "redis-server"
model = "configured"
[targets.web]
process = "nginx"
[targets.lost]
pid = 7
model = "missing"
"""


@pytest.fixture
def config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("etc")
    for name in ("configured", "running"):
        (folder / name).mkdir()
        Model.load().save(folder / name)
    (folder / "damond.toml").write_text(CONFIG)
    return folder / "damond.toml"


def rival(deployed, source):
    found = deployed.rival(SimpleNamespace(name="a.damond", source=source))
    return found.folder and found.folder.name, found.named_by


def test_without_a_daemon_the_configuration_names_the_model(config):
    deployed = Deployed(None, config, None)
    for source in ("redis", "redis #2", "redis-server", "redis-server.service"):
        assert rival(deployed, source) == ("configured", "configuration")
    assert rival(deployed, "web") == (None, "configuration")
    assert rival(deployed, "kdamond 12") == (None, None)
    assert not deployed.remarks
    with pytest.raises(InputError, match="--against"):
        rival(deployed, "pid-7")


def test_the_running_daemon_outranks_the_configuration_and_the_option_both(config):
    model = ModelHealth(name=str(config.with_name("running")))
    target = TargetStatus(name="redis", state="active", stall_budget_share=0, model=model)
    status = Status(pid=1, unix_time_s=0, uptime_s=0, cell_budget=16, targets=[target])
    with serve(SimpleNamespace(status=lambda: status), config.with_name("socket")):
        assert rival(Deployed(None, config, None), "redis-server") == ("running", "daemon")
        assert rival(Deployed("embedded", config, None), "redis") == (None, "--against")
    with pytest.raises(InputError):
        Deployed(str(config.with_name("missing")), config, None)


def test_a_daemon_that_does_not_answer_is_remarked_on(config):
    config.with_name("socket").touch()
    deployed = Deployed(None, config, None)
    assert rival(deployed, "redis") == ("configured", "configuration")
    assert "The running daemon's models are unknown" in deployed.remarks[0]
