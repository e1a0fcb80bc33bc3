import pytest
from typer.testing import CliRunner

from damond.cli.main import app
from damond_policy.errors import InputError
from damond_policy.predict.model import Model


@pytest.fixture
def check(tmp_path):
    (tmp_path / "c.toml").write_text('[targets.db]\nprocess="db"\nhorizon="90s"\nmodel="mine"')
    (tmp_path / "mine").mkdir()
    Model.load().save(tmp_path / "mine")
    return lambda: CliRunner().invoke(app, ["check-config", str(tmp_path / "c.toml")])


def test_a_valid_file_is_shown_with_the_settings_that_apply(check):
    assert "db: process db\n  horizon 1min 30s, stall_budget 0.1%" in check().stdout


def test_a_damaged_model_fails_the_check(check, tmp_path):
    (tmp_path / "mine/model.txt").write_text("tree")
    error = check().exception
    assert isinstance(error, InputError)
    assert str(error).startswith("targets.db.model: ")
