import io
import json
import os
import resource
import signal
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from damond.audit import search
from damond.audit.files import RotatedFiles, refuse_other_file
from damond.audit.log import AuditLog, LiveAuditLog
from damond_policy.errors import InputError

DECISION = SimpleNamespace(
    action="pageout",
    start=np.int64(4096),
    features={"a": float("nan")},
    margin=-0.87664,
    bias=-1.00004,
    contributions={"a": 0.12341, "b": -0.00001},
)


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@contextmanager
def files_limited_to(size):
    """The kernel writes what fits and then refuses, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.fixture
def log(tmp_path):
    return LiveAuditLog(tmp_path / "logs/audit.jsonl", 1 << 20)


def test_without_a_clock_a_line_depends_only_on_its_decision():
    out = io.BytesIO()
    AuditLog(out.write).decisions("db", [DECISION])
    assert out.getvalue() == (
        b'{"v":1,"target":"db","action":"pageout","start":4096,"features":{"a":null},'
        b'"margin":-0.88,"bias":-1.0,"contributions":{"a":0.12,"b":0.0}}\n'
    )


@given(st.lists(st.floats(-20, 20), min_size=1, max_size=29))
def test_rounded_contributions_still_add_up(values):
    named, out = {str(n): value for n, value in enumerate(values)}, io.BytesIO()
    decision = SimpleNamespace(contributions=named, bias=0.12345)
    AuditLog(out.write).decisions("db", [decision])
    line = json.loads(out.getvalue())
    assert line["contributions"] == pytest.approx(named, abs=0.00501, rel=0)
    total = line["bias"] + sum(line["contributions"].values())
    assert total == pytest.approx(line["margin"], abs=1e-6, rel=0)


def test_a_dry_runs_decisions_say_so(log):
    log.decisions("db", [DECISION], dry_run=True)
    assert lines(log.path)[0]["dry_run"] is True


def test_only_decisions_have_an_action(log):
    with pytest.raises(ValueError, match="only decisions"):
        log.event("outcome", action="pageout")


def test_any_process_name_stays_one_line_of_json(log):
    assert log.event("target", names=["a\nb\udcff"])
    assert lines(log.path)[0]["names"] == ["a\\nb\\udcff"]


def test_a_log_that_others_could_read_is_made_private(log):
    log.event("one")
    log.path.chmod(0o644)
    log.event("two")
    assert log.path.stat().st_mode & 0o777 == 0o600


def test_a_line_cut_by_a_crash_does_not_spoil_the_next(log):
    log.event("one")
    log.path.write_bytes(log.path.read_bytes()[:-9])
    log.event("two")
    assert json.loads(log.path.read_text().splitlines()[1])["event"] == "two"


def test_a_full_disk_is_reported_leaves_whole_lines_and_is_recovered_from(log):
    log.event("one")
    with files_limited_to(log.path.stat().st_size + 20):
        written, writable = log.decisions("db", [DECISION] * 3), log.writable()
    assert (written, writable) == (False, False)
    assert "can't be written: File too large" in log.problem
    assert log.writable()
    assert log.problem is None
    assert [line.get("lost_lines") for line in lines(log.path)] == [None, 3]


def test_a_deleted_log_starts_anew(log):
    log.event("one")
    log.path.unlink()
    log.event("two")
    assert [line["event"] for line in lines(log.path)] == ["two"]


def test_a_link_in_the_logs_place_is_not_followed(tmp_path):
    (tmp_path / "other").write_text("mine")
    (tmp_path / "audit").symlink_to(tmp_path / "other")
    assert not LiveAuditLog(tmp_path / "audit", 1 << 20).event("one")
    assert (tmp_path / "other").read_text() == "mine"


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.lists(st.integers(0, 200), min_size=1, max_size=9), min_size=1, max_size=25))
def test_rotated_files_are_private_bounded_and_hold_the_newest_lines(tmp_path_factory, batches):
    path = tmp_path_factory.mktemp("log") / "audit.jsonl"
    files, written = RotatedFiles(path, 4000), []
    for batch in batches:
        new = [b'{"v":1,"n":"%*d"}' % (n, len(written) + i) for i, n in enumerate(batch)]
        files.write(b"\n".join(new) + b"\n")
        written += new
    found = [file.stat() for file in path.parent.iterdir()]
    assert sum(file.st_size for file in found) <= 4000
    assert {file.st_mode & 0o777 for file in found} == {0o600}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "BLOCK_BYTES", 37)
        kept = list(search.Search(path, search.Query(events=True)))
    assert kept == written[::-1][: len(kept)]
    assert len(kept) >= min(len(written), 14)


def test_a_file_of_the_users_is_not_taken_for_the_log(tmp_path):
    (tmp_path / "notes").write_text("mine\n")
    (tmp_path / "link").symlink_to("notes")
    for name, why in (("notes", "an audit log"), ("link", "a regular file"), (".", "a regular")):
        with pytest.raises(InputError, match=f"is not {why}"):
            refuse_other_file(tmp_path / name)


@pytest.mark.parametrize("left", [b"", b'{"', bytes(99), bytes(99) + b'3}\n{"v":1}\n'])
def test_a_log_is_taken_up_again_whatever_a_crash_left_of_it(tmp_path, left):
    (path := tmp_path / "audit").write_bytes(left)
    refuse_other_file(path)
    assert LiveAuditLog(path, 1 << 20).event("one")
    refuse_other_file(path)


def test_a_file_that_rotation_would_delete_is_refused(tmp_path):
    (tmp_path / "run.7").write_text("mine\n")
    with pytest.raises(InputError, match=r"run\.7 is not an audit log"):
        refuse_other_file(tmp_path / "run")


def test_a_device_is_never_rotated(tmp_path):
    os.mkfifo(device := tmp_path / "null")
    RotatedFiles(device, 800).write(100 * b'{"v":1}\n')
    assert list(tmp_path.iterdir()) == [device]
    assert device.is_fifo()
