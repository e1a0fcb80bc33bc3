"""Each folder here was written by the release that it is named after. Never regenerate one."""

import json
import subprocess
import sys
from compression import zstd
from pathlib import Path

import numpy as np
import pytest

from damond.config.load import load_config
from damond.daemon import state
from damond.traces import open_trace
from damond_policy.engine import Engine
from damond_policy.errors import InputError
from damond_policy.observation import Observation
from damond_policy.predict.features import NAMES
from damond_policy.predict.model import Model
from damond_policy.settings import Settings


@pytest.fixture(params=sorted(Path(__file__).parent.glob("[0-9]*")), ids=lambda path: path.name)
def stored(request):
    return request.param


of_version_1 = pytest.mark.parametrize(
    "stored", [Path(__file__).with_name(name) for name in ("0.1.0", "0.2.0")], indirect=True
)


def test_a_recording_opens_whole(stored):
    with open_trace(stored / "recording.damond") as trace:
        ticks = list(trace)
    assert [len(tick.observation.cells) for tick in ticks] == [8] * 40 + [10] * 20
    assert all(tick.observation.feedback for tick in ticks)
    engine = Engine(Model.load(), ticks[0].settings)
    engine.restore(ticks[0].state)
    assert engine.history.time_s == 99


def test_a_recording_carries_on_from_the_history_that_it_began_with(stored):
    with open_trace(stored / "recording.damond") as trace:
        ticks = list(trace)
    engine = Engine(Model.load(), ticks[0].settings)
    engine.restore(ticks[0].state)
    plans = [engine.step(tick.observation) for tick in ticks]
    # The recording shows no use before 120 s, so only its state can foretell that one.
    assert any(0 in plan.prefetch for plan in plans if 115 <= plan.time_s < 120)
    assert not any(0 in plan.prefetch for plan in plans if plan.time_s < 115)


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

    older = b"".join(zstd.decompress(part.read_bytes()) for part in sorted(stored.glob("*.zst")))
    assert decisions(found) == decisions(older + log.read_bytes()) != []


def test_a_configuration_keeps_its_meaning(stored):
    (target,) = load_config(stored / "damond.toml").enabled_targets()
    assert (target.match, target.dry_run) == ("redis-server.service", True)
    assert (target.settings.save_share, target.settings.horizon_s) == (0.4, 20)


@pytest.fixture
def history(stored, monkeypatch):
    """Of ten cells until 159 s. The first four are used every 30 s, and are paged out."""
    monkeypatch.setattr(state, "boot_id", lambda: "boot")
    return state.StateFolder(stored / "state").load_history("db")[1]


def test_switches_and_pids_are_taken_up(stored):
    folder = state.StateFolder(stored / "state")
    assert folder.load("paused", state.Switches).targets == {"db": True}
    assert folder.load("pids", state.PidBindings).processes == {7: "boot 2"}


def test_the_count_of_disk_writes_is_taken_up():
    folder = state.StateFolder(Path(__file__).with_name("0.3.0") / "state")
    assert folder.load("disk-writes", state.DiskWrites).bytes_by_hour == {500000: 4096}


def test_all_that_was_learned_is_taken_up(history):
    engine = Engine(Model.load(), Settings())
    engine.restore(history)
    kept = {key: value for key, value in history.items() if "stall_budget" not in key}
    del kept["version"]
    now = engine.state()
    np.testing.assert_equal({key: now[key] for key in kept}, kept)


@pytest.mark.parametrize("save_share", [None, 0.5])
def test_a_rhythm_learned_before_the_upgrade_is_prefetched_for(history, save_share):
    engine = Engine(Model.load(), Settings(save_share=save_share))
    engine.restore(history)
    cells, idle = engine.history.cells, np.zeros(10, np.float32)
    far = {}
    for time_s in range(160, 180):
        engine.step(Observation(time_s, 1, cells, idle))
        far[time_s] = engine.planner.simulated_tier.far[:4].tolist()
    assert far[160] == far[174] == [True] * 4
    assert far[179] == [False] * 4


@of_version_1
def test_a_stall_budget_of_the_old_kind_begins_as_a_new_targets_does(history):
    engine, new = (Engine(Model.load(), Settings()) for _ in range(2))
    engine.restore({**history, "planner.stall_budget.spent": np.array(True)})
    new.step(Observation(0, 1, engine.history.cells, np.zeros(10, np.float32)))
    assert not engine.planner.stall_budget.spent
    assert engine.planner.stall_budget.credit_s == new.planner.stall_budget.credit_s > 0


@of_version_1
def test_a_history_that_lacks_any_of_its_arrays_is_refused(history):
    engine = Engine(Model.load(), Settings())
    for lost in (key for key in history if "stall_budget" not in key):
        with pytest.raises(InputError, match="saved history"):
            engine.restore({key: value for key, value in history.items() if key != lost})
