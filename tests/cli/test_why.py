import json
import random
from datetime import datetime, timedelta
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from damond import paths
from damond.api.client import Client
from damond.cli.main import app
from damond_policy.errors import InputError

BASE = 0x7F0000000000


def decision(number, live=True, **changes):
    line = {
        "v": 1,
        "target": "db",
        "action": "pageout",
        "time_s": 60.0 * number,
        "space": 7,
        "start": BASE + 4096 * number,
        "end": BASE + 4096 * (number + 1),
        "features": {"a": 1.0, "b": None, "c": 3.0, "d": 4.0, "e": 5.0},
        "contributions": {"a": -2.0, "b": 1.0, "c": 0.5, "d": 0.1, "e": 0.15},
        "bias": -1.0,
        "margin": -1.25,
        "reason": f"reason {number}",
    }
    if live:
        line["time"] = (datetime.now().astimezone() - timedelta(hours=5 - number)).isoformat()
    return json.dumps(line | changes) + "\n"


@pytest.fixture
def log(tmp_path):
    """Five decisions, an hour apart, over three files."""
    path = tmp_path / "audit.jsonl"
    (tmp_path / "audit.jsonl.10").write_text(decision(0))
    (tmp_path / "audit.jsonl.2").write_text(decision(1, target="web", space=8) + decision(2))
    path.write_text(decision(3, action="prefetch") + decision(4))
    return path


def why(path, *arguments):
    return CliRunner().invoke(app, ["why", "--audit", str(path), *arguments])


def numbers(path, *arguments):
    result = why(path, "--json", *arguments)
    assert result.exit_code == 0, result.exception
    return [json.loads(line)["time_s"] // 60 for line in result.stdout.splitlines()]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], [0, 1, 2, 3, 4]),
        (["-n", "2"], [3, 4]),
        (["web"], [1]),
        (["--pid", "8"], [1]),
        (["--pid", "8", "--pid", "99"], [1]),
        (["--action", "Prefetch"], [3]),
        (["--action", "prefetch", "--action", "pageout", "--pid", "8"], [1]),
        (["--action", "prefetch", "--action", "protect"], [3]),
        (["--address", "0x7F0000001000", "--address", "7f0000000fff"], [0, 1]),
        (["--address", "0x7F0000001000"], [1]),
        (["--address", "7f0000000fff"], [0]),
        (["--address", str(BASE + 8192)], [2]),
        (["--since", "150min"], [3, 4]),
        (["db", "--until", "150 min ago"], [0, 2]),
        (["--since", "2001-02-03 04:05", "--until", "+1min"], [0, 1]),
        (["nobody"], []),
    ],
)
def test_decisions_are_found_across_rotated_files_oldest_first(log, arguments, expected):
    assert numbers(log, *arguments) == expected


def test_a_decision_is_shown_with_its_reason_and_effects_that_add_up(log):
    text = why(log, "web").stdout
    for part in ("pid 8", "0x7f0000001000-0x7f0000002000", "reason 1", "+1.00  b = unknown"):
        assert part in text
    assert "+0.25  2 other features" in text


def test_a_feature_that_stands_for_nothing_expected_is_not_shown_as_a_number(log):
    features = {"gap_due": -1e6, "since_last": 86400.0}
    log.write_text(decision(3, features=features, contributions=dict.fromkeys(features, 1.0)))
    assert "gap_due = none\n    +1.00  since_last = 86,400 s\n" in why(log).stdout


def test_events_are_shown_only_when_asked_for(log):
    log.write_text('{"v":1,"event":"pause","reason":"asked \\u001b[2J"}\n')
    assert "pause" not in why(log).stdout
    assert "[pause] asked \\x1b[2J" in why(log, "--events").stdout


def test_damaged_lines_are_counted_and_the_rest_is_read(log):
    log.write_bytes((decision(3) + "\0" * 99 + "\n\n" + decision(4) + '{"v":1,"ta').encode())
    assert numbers(log) == [0, 1, 2, 3, 4]
    assert "skipped: 2" in why(log).stderr


def test_a_line_with_an_impossible_date_counts_as_damaged(log):
    log.write_text(decision(3, time="0001-01-01T00:00:00+23:00") + decision(4))
    result = why(log)
    assert "reason 4" in result.stdout
    assert "skipped: 1" in result.stderr


def test_a_replays_log_is_searched_by_trace_time_and_not_by_the_clock(tmp_path):
    path = tmp_path / "replay.jsonl"
    path.write_text("".join(decision(number, live=False) for number in range(3)))
    assert numbers(path, "--since", "+90s") == [2]
    assert "like +90s" in str(why(path, "--since", "5min").exception)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(b'{"v":2}\n', "newer damond", id="newer"),
        pytest.param(random.Random(0).randbytes(9999), "not an audit log", id="noise"),
        pytest.param(b'{"x":' + b"[" * 99999, "not an audit log", id="deep"),
    ],
)
def test_a_file_that_this_version_cannot_read_is_refused(tmp_path, content, message):
    (tmp_path / "file").write_bytes(content)
    error = why(tmp_path / "file").exception
    assert isinstance(error, InputError)
    assert message in str(error)


@pytest.mark.parametrize(
    "arguments", [["--since", "01/02/2027"], ["--since", "1430"], ["--address", "555555554000"]]
)
def test_an_ambiguous_time_or_address_is_refused(log, arguments):
    assert why(log, *arguments).exit_code == 2


def test_without_a_log_the_answer_is_that_the_daemon_writes_one(tmp_path, monkeypatch):
    (tmp_path / "c.toml").write_text('[audit]\npath = "absent/audit.jsonl"')
    monkeypatch.setattr(paths, "CONFIG", tmp_path / "c.toml")
    error = CliRunner().invoke(app, ["why", "--socket", str(tmp_path / "none")]).exception
    assert isinstance(error, InputError)
    assert f"no audit log at {tmp_path}/absent/audit.jsonl. The daemon writes one" in str(error)


@pytest.mark.parametrize(
    ("target", "remark"),
    [("cache", "cache is warming up."), ("cahce", "no target called cahce. It has: cache.")],
)
def test_an_empty_answer_is_explained_by_the_running_daemon(log, monkeypatch, target, remark):
    cache = SimpleNamespace(name="cache", state="warming_up", why=None)
    status = SimpleNamespace(audit_log=str(log), targets=[cache])
    monkeypatch.setattr(Client, "status", lambda _: status)
    assert remark in CliRunner().invoke(app, ["why", target, "--socket", "unused"]).stderr


def test_an_outcome_is_told_in_sizes_with_its_error(log):
    outcome = {"v": 1, "event": "outcome", "move": "pageout", "error": "paused", "time_s": 999}
    with log.open("a") as file:
        print(json.dumps(outcome | {"asked_bytes": 8 << 20, "moved_bytes": 4 << 20}), file=file)
    assert "pageout moved 4.0 MiB of 8.0 MiB: paused" in why(log, "--events").stdout
