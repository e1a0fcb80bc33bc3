import resource
import signal
import subprocess
import sys
from dataclasses import astuple

import numpy as np
import pytest

from damond.traces import frames, open_trace
from damond.traces.recording import RecordingWriter
from damond.traces.ticks import Sizes
from damond_policy.cells import Cells
from damond_policy.engine import Engine
from damond_policy.errors import DamondError, InputError
from damond_policy.observation import Feedback, Observation, Room
from damond_policy.predict.model import Model
from damond_policy.settings import Settings
from testkit.traces import as_text, synthetic


def observations(count, seed=0):
    rng = np.random.default_rng(seed)
    for index in range(count):
        if index % 3 == 0:
            size = int(rng.integers(0, 4)) * 2
            start = np.tile(np.arange(size // 2) << 45, 2)
            cells = Cells(np.repeat([41, 4_000_000], size // 2), start, start + 4096)
        accesses, *shares = rng.random((4, len(cells)), np.float32)
        accesses[:1] = np.nan
        rooms = (Room(np.inf), Room(-rng.random(), (41,)))[: index % 3]
        allowed = shares[0] > 0.5 if index % 3 else index % 2 == 0
        feedback = Feedback(*shares, rng.random(), rooms, allowed) if index % 5 else None
        own_share = shares[1] if index % 4 else None
        yield Observation(index * 1.04, rng.random(), cells, accesses, feedback, own_share)


def bits(seen):
    told = [repr(v) if isinstance(v, tuple) else v for v in astuple(seen.feedback or seen.cells)]
    own = () if seen.own_share is None else (seen.own_share,)
    values = seen.time_s, seen.covered_s, *astuple(seen.cells), seen.accesses, *told, *own
    return [(np.asarray(value).dtype, np.asarray(value).tobytes()) for value in values]


@pytest.fixture
def recorded(tmp_path):
    """A recording of six ticks, and its size after each."""
    with RecordingWriter(tmp_path / "six") as writer:
        writer.begin("db", Settings(), "sum")
        sizes = [writer.write("db", seen) or writer.size_bytes for seen in observations(6)]
    return (tmp_path / "six").read_bytes(), sizes


def test_everything_that_the_engine_was_told_comes_back_to_the_bit(tmp_path):
    state = {"ring": np.arange(6, dtype=np.float16).reshape(2, 3), "now": np.array(2.5)}
    changed = Settings(horizon_s=20.1, save_share=0.3)
    told = {"db": list(observations(20)), "caf\udce9": list(observations(20, seed=1))}
    with RecordingWriter(tmp_path / "r") as writer:
        writer.begin("db", Settings(), "one", state)
        writer.begin("caf\udce9", Settings(), "one")
        for index in range(20):
            writer.configure("db", *((changed, "two") if index >= 7 else (Settings(), "one")))
            for name, seen in told.items():
                writer.write(name, seen[index])
    with open_trace(tmp_path / "r") as trace:
        ticks = list(trace)
    db, other = ticks[::2], ticks[1::2]
    assert [bits(t.observation) for t in db + other] == [bits(o) for s in told.values() for o in s]
    assert (db[0].source, other[0].source) == ("db", "caf\\xe9")
    assert [(t.settings, t.model_checksum) for t in db[6:8]] == [
        (Settings(), "one"),
        (changed, "two"),
    ]
    np.testing.assert_equal(db[0].state, state)
    assert db[0].state["ring"].dtype == np.float16
    assert all(tick.state is None for tick in ticks[1:])
    assert db[0].observation.cells is db[2].observation.cells
    assert (trace.format, trace.snapshots, trace.residency_known) == ("recording", 40, True)


def test_a_restored_engine_decides_the_same_from_the_recording(read, tmp_path):
    def decided(plan):
        return plan.pageout.tolist(), plan.prefetch.tolist(), plan.p_hot.tobytes()

    told = [tick.observation for tick in read(as_text(synthetic(120, 40)), ticks=True).items]
    model, settings = Model.load(), Settings(save_share=0.5)
    live, replayed = Engine(model, settings), Engine(model, settings)
    for seen in told[:40]:
        live.step(seen)
    with RecordingWriter(tmp_path / "r") as writer:
        writer.begin("db", settings, "sum", live.state())
        expected = [writer.write("db", seen) or decided(live.step(seen)) for seen in told[40:]]
    ticks = read((tmp_path / "r").read_bytes(), ticks=True).items
    replayed.restore(ticks[0].state)
    assert [decided(replayed.step(tick.observation)) for tick in ticks] == expected
    assert any(pageout for pageout, _, _ in expected)


def test_a_target_that_begins_again_is_a_new_source(tmp_path):
    with RecordingWriter(tmp_path / "r") as writer:
        for known in (True, False, True):
            writer.begin("db", Settings(), "sum", residency_known=known)
            writer.write("db", next(observations(1)))
    with open_trace(tmp_path / "r") as trace:
        assert [tick.source for tick in trace] == ["db", "db #2", "db #3"]
    assert not trace.residency_known


def test_the_file_is_private_and_never_replaces_another(tmp_path):
    RecordingWriter(tmp_path / "r").close()
    assert (tmp_path / "r").stat().st_mode & 0o777 == 0o600
    (tmp_path / "link").symlink_to(tmp_path / "elsewhere")
    for name in ("r", "link"):
        with pytest.raises(InputError, match="already exists"):
            RecordingWriter(tmp_path / name)


@pytest.mark.parametrize("zeros", [0, 4096])
def test_a_torn_end_is_dropped_with_a_remark(read, recorded, zeros):
    data, sizes = recorded
    for size in range(sizes[-2] + 1, sizes[-1]):
        got = read(data[:size] + bytes(zeros), ticks=True)
        assert len(got.items) == 5
        assert f"cut off at byte {sizes[-2]:,}" in got.said


def test_any_changed_byte_within_is_reported_with_its_frame(read, recorded):
    data, sizes = recorded
    for at in range(sizes[2], sizes[3]):
        with pytest.raises(InputError, match=f"byte {sizes[2]:,}: the recording is damaged"):
            read(data[:at] + bytes([data[at] ^ 16]) + data[at + 1 :])


def test_a_newer_version_is_refused(read, recorded):
    with pytest.raises(InputError, match="version 3 recording"):
        read(frames.MAGIC + b"\3" + recorded[0][9:])


def test_frames_with_good_checksums_and_bad_content_are_refused(tmp_path):
    with RecordingWriter(tmp_path / "r") as writer:
        writer.begin("db", Settings(), "sum")
        writer.write("db", Observation(0, 1, Cells.uniform(3), np.zeros(2, np.float32)))
    with open_trace(tmp_path / "r") as trace, pytest.raises(InputError, match="for each cell"):
        list(trace)


def test_a_full_disk_stops_the_recording_and_leaves_it_whole(tmp_path):
    limits, written = resource.getrlimit(resource.RLIMIT_FSIZE), []
    writer = RecordingWriter(tmp_path / "r")
    writer.begin("db", Settings(), "sum")
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(DamondError, match="intact"):
            written.extend(writer.write("db", seen) for seen in observations(99))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    with pytest.raises(DamondError, match="has stopped"):
        writer.write("db", next(observations(1)))
    with open_trace(tmp_path / "r") as trace:
        assert len(list(trace)) == len(written) > 2
    assert "cut off" not in " ".join(trace.remarks)


def test_every_tick_written_survives_kill_9(tmp_path):
    code = """if True:
        import os, pathlib
        from damond.traces.recording import Cells, Observation, RecordingWriter, Settings, np
        writer = RecordingWriter(pathlib.Path("r"))
        writer.begin("db", Settings(), "sum")
        for time_s in range(7):
            writer.write("db", Observation(time_s, 1, Cells.uniform(3), np.ones(3, np.float32)))
        os.kill(os.getpid(), 9)
    """
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == -signal.SIGKILL
    with open_trace(tmp_path / "r") as trace:
        assert len(list(trace)) == 7


@pytest.mark.parametrize(("count", "share"), [(3e38, 0), (1, np.nan)])
def test_a_value_that_no_tier_reports_is_damage(read, tmp_path, count, share):
    feedback = Feedback(*np.full((3, 1), share, np.float32))
    with RecordingWriter(tmp_path / "made") as writer:
        writer.begin("db", Settings(), "")
        writer.write("db", Observation(0, 1, Cells.uniform(1), np.float32([count]), feedback))
    with pytest.raises(InputError, match="the recording is damaged"):
        read((tmp_path / "made").read_bytes())


def test_sizes_are_written_once_and_hold_until_the_next(read, tmp_path):
    first, second = Sizes(9, 4, {"shared": 5}, True, 3, 2, 7, 6, 8), Sizes(1)
    with RecordingWriter(tmp_path / "made") as writer:
        writer.begin("db", Settings(), "")
        for seen, sizes in zip(observations(5), (None, first, None, first, second), strict=True):
            writer.write("db", seen, sizes)
    ticks = read((tmp_path / "made").read_bytes(), ticks=True).items
    assert [tick.sizes for tick in ticks] == [None, first, first, first, second]
    assert ticks[1].sizes is ticks[3].sizes


@pytest.mark.parametrize(
    "sizes", [Sizes(-1), Sizes(1 << 60), Sizes(np.nan), Sizes(1, 2), Sizes(1, 0, {"shared": -1})]
)
def test_impossible_sizes_are_damage(read, tmp_path, sizes):
    with RecordingWriter(tmp_path / "made") as writer:
        writer.begin("db", Settings(), "")
        writer.write("db", next(observations(1)), sizes)
    with pytest.raises(InputError, match=r"byte \d+: the recording is damaged"):
        read((tmp_path / "made").read_bytes())
