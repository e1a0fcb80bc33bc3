"""Each folder here was written by the release that it is named after. Never regenerate one."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from damond.config.load import load_config
from damond.daemon import state
from damond.traces import open_trace
from damond_policy.engine import Engine
from damond_policy.predict.features import NAMES
from damond_policy.predict.model import Model
from damond_policy.settings import Settings


@pytest.fixture(params=sorted(Path(__file__).parent.glob("[0-9]*")), ids=lambda path: path.name)
def stored(request):
    return request.param


def test_a_recording_opens_whole(stored):
    with open_trace(stored / "recording.damond") as trace:
        ticks = list(trace)
    assert [len(tick.observation.cells) for tick in ticks] == [8] * 40 + [10] * 20
    assert all(tick.observation.feedback for tick in ticks)
    engine = Engine(Model.load(), ticks[0].settings)
    engine.restore(ticks[0].state)
    assert engine.history.time_s == 99


def test_a_model_scores(stored):
    rows = np.array([[0] * len(NAMES), [1] * len(NAMES)], np.float32)
    cold, hot = Model.load(stored / "model").predict(rows)
    assert cold < hot


def test_why_finds_every_decision_of_an_audit_log(stored):
    log = stored / "audit.jsonl"
    command = [sys.executable, "-m", "damond", "why", "--audit", log, "--json", "--limit", "99"]
    found = subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def decisions(text):
        return [line for line in map(json.loads, text.splitlines()) if "action" in line]

    assert decisions(found) == decisions(log.read_text()) != []


def test_a_configuration_keeps_its_meaning(stored):
    (target,) = load_config(stored / "damond.toml").enabled_targets()
    assert (target.match, target.dry_run) == ("redis-server.service", True)
    assert (target.settings.save_share, target.settings.horizon_s) == (0.4, 20)


def test_saved_state_is_taken_up(stored, monkeypatch):
    monkeypatch.setattr(state, "boot_id", lambda: "boot")
    folder, engine = state.StateFolder(stored / "state"), Engine(Model.load(), Settings())
    engine.restore(folder.load_history("db")[1])
    assert engine.history.gap_median_s[0] == 30
    assert folder.load("paused", state.Switches).targets == {"db": True}
    assert folder.load("pids", state.PidBindings).processes == {7: "boot 2"}
