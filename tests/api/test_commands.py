"""The commands that are clients of the API."""

import os
import pty
import socket
import subprocess
import sys
import termios
from threading import Thread

import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from damond.cli.main import app
from damond_policy.errors import InputError


@pytest.fixture
def damond(path):
    return lambda *arguments: CliRunner().invoke(app, [*arguments, "--socket", str(path)])


def test_status_shows_savings_stalls_hits_and_model_health(damond):
    text = damond("status").stdout
    assert "40.0 MiB of 100.0 MiB (60.0 MiB paged out, less 20.0 MiB of zswap pool)" in text
    for part in (
        "0.02% of the time (budget 0.1%)",
        "90% of it used",
        "AUC 0.975",
        "1.0 MiB locked",
    ):
        assert part in text


@pytest.mark.parametrize("command", ["status", "top"])
def test_a_targets_name_cannot_drive_the_terminal(damond, command):
    text = damond(command).stdout
    assert "[red]\\x1b[2J" in text
    assert "\x1b" not in text


def test_status_loads_no_heavy_library(path):
    command = [sys.executable, "-X", "importtime", "-m", "damond", "status", "--socket", path]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.split("|")[-1].strip() for line in imports.splitlines()}
    assert "msgspec" in loaded
    assert not loaded & {"numpy", "lightgbm", "falcon", "structlog"}


def test_pause_and_resume_reach_a_target_whatever_it_is_called(loop, damond):
    odd = list(loop.states)[1]
    damond("pause")
    damond("resume", odd)
    assert loop.states == {"db": "paused", odd: "active"}


def test_restore_returns_when_the_memory_is_back(loop, damond):
    assert "0 B still paged out" in damond("restore", "db").stdout
    assert loop.states["db"] == "paused"


def change_targets(loop, **fields):
    status = loop.status

    def changed():
        now = status()
        return replace(now, targets=[replace(one, **fields) for one in now.targets])

    loop.status = changed


@pytest.mark.parametrize("command", ["status", "top"])
def test_a_share_to_save_is_shown_with_no_stall_budget(loop, damond, command):
    assert "0.1%" in damond(command).stdout
    change_targets(loop, save_share=0.6)
    assert "0.1%" not in damond(command).stdout


def test_restore_does_not_claim_that_a_dry_runs_memory_is_back(loop, damond):
    change_targets(loop, dry_run=True, paged_out_bytes_total=0)
    assert "nothing was brought back" in damond("restore", "db").stdout


@pytest.mark.parametrize("command", ["pause", "top"])
def test_an_unknown_target_is_refused_with_the_known_ones(damond, command):
    error = damond(command, "bd").exception
    assert isinstance(error, InputError)
    assert "The targets are: db" in str(error)


def test_a_daemon_that_is_not_running_is_said_to_be_so(tmp_path):
    result = CliRunner().invoke(app, ["status", "--socket", str(tmp_path / "s")])
    assert "not running" in str(result.exception)


def test_a_daemon_that_hangs_up_is_said_to_have(tmp_path):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(tmp_path / "s"))
        listener.listen()
        Thread(target=lambda: listener.accept()[0].close(), daemon=True).start()
        result = CliRunner().invoke(app, ["status", "--socket", str(tmp_path / "s")])
    assert "hung up" in str(result.exception)


def test_top_draws_a_heatmap_and_q_leaves_the_terminal_as_it_was(path):
    ours, theirs = pty.openpty()
    before = termios.tcgetattr(theirs)
    command = [sys.executable, "-m", "damond", "top", "db", "--socket", path]
    # Further frames would fill the terminal, which nothing reads, and block it.
    command += ["--interval", "1h"]
    environment = os.environ | {"TERM": "xterm", "PYTHONUTF8": "1"}
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, env=environment) as top:
        screen = b""
        while b"paged out" not in screen:
            screen += os.read(ours, 1 << 16)
        os.write(ours, b"q")
    assert top.returncode == 0
    assert ("·" * 32 + "█" * 32).encode() in screen
    assert termios.tcgetattr(theirs) == before
    os.close(ours)
    os.close(theirs)
