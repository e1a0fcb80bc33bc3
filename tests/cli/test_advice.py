"""A refusal says what to do next."""

import os
import sys

import pytest
from typer.testing import CliRunner

from damond import extras
from damond.cli.main import app
from damond.daemon import checks
from damond_policy.errors import DamondError, InputError


@pytest.mark.parametrize(
    "words", ["replay", "train --out m", "explain", "predict --out p.csv", "export --out e"]
)
def test_another_users_recording_is_refused_with_the_way_to_read_it(tmp_path, monkeypatch, words):
    (trace := tmp_path / "a.damond").touch()
    # Root can read any file, whatever its mode.
    monkeypatch.setattr(os, "access", lambda _path, mode: mode != os.R_OK)
    error = CliRunner().invoke(app, [*words.split(), str(trace)]).exception
    assert isinstance(error, InputError)
    assert f'sudo chown "$USER" {trace}' in str(error)


@pytest.mark.parametrize(
    ("installed", "advice"), [({"pip"}, f"{sys.executable}'? -m pip install"), (set(), "make dev")]
)
def test_a_missing_extra_comes_with_advice_that_fits_the_install(monkeypatch, installed, advice):
    monkeypatch.setattr(extras, "find_spec", lambda name: name if name in installed else None)
    with pytest.raises(DamondError, match=advice):
        extras.require("--html", "jinja2")


@pytest.mark.parametrize(
    ("failed", "last_words"), [(["DAMON"], "This host suits"), (["DAMON", "root"], "can't start")]
)
def test_doctor_tells_a_busy_host_from_an_unfit_one(monkeypatch, failed, last_words):
    findings = [checks.Finding(topic, "watching", "found", "fix") for topic in failed]
    monkeypatch.setattr("damond.cli.doctor.examine", lambda *_: findings)
    result = CliRunner().invoke(app, ["doctor"])
    assert result.exit_code == 1
    assert last_words in result.stdout
