import pytest
from typer.testing import CliRunner

from damond.cli.main import app
from damond.cli.running_units import near_miss, running_services
from damond.kernel import cgroups


@pytest.fixture(autouse=True)
def units(tmp_path, monkeypatch):
    for name in ("redis-server.service", "system-postgresql.slice/postgresql@15-main.service"):
        (tmp_path / "system.slice" / name).mkdir(parents=True)
    monkeypatch.setattr(cgroups, "ROOT", tmp_path)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("redis-sever", "redis-server"),
        ("redis.service", "redis-server"),
        ("postgresql", "postgresql@15-main"),
    ],
)
def test_a_typo_or_an_alias_is_told_the_running_unit(typed, meant):
    assert f"is not running, but {meant}.service is" in near_miss(typed, running_services())


@pytest.mark.parametrize("typed", ["redis-server", "redis-*", "nginx", "redis.slice", "a b"])
def test_nothing_is_said_of_a_unit_that_runs_or_resembles_none(typed):
    assert near_miss(typed, running_services()) is None


def test_check_config_remarks_on_a_near_miss_and_still_passes(tmp_path):
    (tmp_path / "c.toml").write_text('[targets.db]\nunit="redis"')
    result = CliRunner().invoke(app, ["check-config", str(tmp_path / "c.toml")])
    assert result.exit_code == 0
    assert "redis.service is not running, but redis-server.service is." in result.stdout
