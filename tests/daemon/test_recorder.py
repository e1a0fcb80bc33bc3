import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from damond.daemon.recorder import Recorder
from damond.targets.scanner import TargetProcesses
from damond.traces import open_trace
from damond_policy.engine import Engine
from damond_policy.settings import Settings
from damond_policy.training.workloads import Sampling, collect
from tests.policy import scenes

RELEASED = Path(__file__).parents[1] / "released/0.2.0/recording.damond"
LIMIT = 64 << 10


def record(path, ticks=150, limit=LIMIT, *, step=False):
    """One run of a daemon. Returns its recorder, its plans and the folder's largest size."""
    recorder = Recorder(SimpleNamespace(note=lambda *_: None))
    recorder.record_to(path, limit)
    engine, plans, peak_bytes = Engine(scenes.model(), Settings(warmup_s=2)), [], 0
    accesses = np.random.default_rng(0).random((ticks, 128), np.float32)
    accesses[:, :8] = 0
    for tick, seen in enumerate(scenes.observations(accesses)):
        seen = replace(seen, time_s=seen.time_s + 86400)
        recorder.write("db", engine, seen, TargetProcesses(), None, fresh=not (step and tick))
        if step:
            plans.append(engine.step(seen))
        peak_bytes = max(peak_bytes, sum(each.stat().st_size for each in path.parent.iterdir()))
    recorder.close()
    return recorder, plans, peak_bytes


def ticks_of(path):
    with open_trace(path) as trace:
        return list(trace)


def test_the_newest_ticks_are_kept_within_the_limit_across_restarts(tmp_path):
    for _ in range(3):
        recorder, _, peak_bytes = record(tmp_path / "a[1].damond")
        assert not recorder.problem
        assert 0.7 * LIMIT < peak_bytes <= LIMIT
        times_s = [t.observation.time_s for part in tmp_path.iterdir() for t in ticks_of(part)]
        assert sorted(times_s) == [*range(86550 - len(times_s), 86550)]


def test_each_part_repeats_the_live_plans_and_has_its_own_length(tmp_path):
    _, plans, _ = record(tmp_path / "a.damond", 80, 2 * LIMIT, step=True)
    parts = [ticks_of(path) for path in tmp_path.iterdir()]
    assert len(parts) > 1
    for ticks in parts:
        engine = Engine(scenes.model(), ticks[0].settings)
        if ticks[0].state:
            engine.restore(ticks[0].state)
        for tick in ticks:
            live = plans[int(tick.observation.time_s) - 86400]
            # A rest shows the scores from before it, which may be in another part.
            rests, plan = engine.would_rest(tick.observation), engine.step(tick.observation)
            assert rests or np.array_equal(plan.p_hot, live.p_hot)
            assert np.array_equal(plan.pageout, live.pageout)
        (workload,) = collect("a", (("db", tick.observation) for tick in ticks), Sampling())
        assert workload.duration_s == len(ticks)


def test_only_the_recordings_own_parts_are_ever_deleted(tmp_path):

    record(tmp_path / "a-2.damond", 5)
    record(path := tmp_path / "a.damond", 5)
    path.rename(tmp_path / "a-20200101T000001Z.damond")
    shutil.copy(RELEASED, path)
    shutil.copy(RELEASED, tmp_path / "a-20200101T000000Z.damond")
    (tmp_path / "a-link.damond").symlink_to(path)
    (tmp_path / "a-notes.damond").write_text("mine")
    (tmp_path / "a-empty.damond").touch()
    before = {each: each.read_bytes() for each in tmp_path.iterdir()}
    assert not record(path, 300)[0].problem
    assert {each: each.read_bytes() for each in before} == before
    assert sum(each.stat().st_size for each in {*tmp_path.iterdir()} - {*before}) <= LIMIT


def test_a_limit_that_no_part_can_keep_stops_the_recording(tmp_path):
    recorder, _, _ = record(tmp_path / "a.damond", 10, 2048, step=True)
    assert "Raise recording_max_size" in recorder.problem


@pytest.mark.parametrize("limit", [LIMIT, 2 * LIMIT])
def test_a_reload_begins_no_new_part(tmp_path, limit):
    recorder = Recorder(SimpleNamespace(note=lambda *_: None))
    recorder.record_to(tmp_path / "a", LIMIT)
    recorder.record_to(tmp_path / "a", limit)
    recorder.close()
    assert [each.name for each in tmp_path.iterdir()] == ["a"]
