import os
import subprocess
import time
from dataclasses import replace

import pytest

from damond.config.schema import Config, TargetSection
from damond.targets import scanner
from damond.targets.scanner import ProcessScanner

NOBODY = scanner._Crowd(0, 0)


def test_a_target_that_matches_nothing_is_named_once(capsys):
    looking = ProcessScanner()
    looking.follow([Config().resolve("db", TargetSection(process="no-such-name"))], {})
    deadline_s = time.monotonic() + 30
    while not looking.found and time.monotonic() < deadline_s:
        time.sleep(0.01)
    looking.close()
    looking.look()
    assert capsys.readouterr().err == "damond: db: no process matches process no-such-name yet\n"


def test_a_newcomer_is_in_its_cgroup_before_it_is_surveyed(monkeypatch):
    monkeypatch.setattr(scanner.cgroups, "of", lambda _: scanner.cgroups.ROOT / "app")
    found = scanner._track({os.getpid()}, scanner.TargetProcesses(), 9, set(), (NOBODY, NOBODY))
    (new,) = found.objects.values()
    assert (new.cgroup.name, new.survey.size_bytes) == ("app", 0)


@pytest.mark.parametrize("grown_bytes", [0, 1 << 30])
def test_a_crowd_of_processes_shares_the_cpu_for_surveys(grown_bytes):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as cat:
        os.write(cat.stdin.fileno(), b"ready")
        cat.stdout.read(1)
        (old,) = scanner._track({cat.pid}, None, 9, set(), (NOBODY, NOBODY)).tracked.values()
        old = replace(old, surveyed_s=time.monotonic() - 100, survey_cost_s=0.01)
        old = replace(old, used_bytes=old.used_bytes - grown_bytes)

        def is_surveyed_among(count):
            crowd = scanner._Crowd.of([old] * count)
            new = scanner._surveyed(old, old.kin, scanner._NONE, (crowd, crowd))
            return new.surveyed_s > old.surveyed_s

        assert (is_surveyed_among(50), is_surveyed_among(200)) == (True, False)


def test_a_target_with_too_many_processes_leaves_some_to_the_next(monkeypatch):
    monkeypatch.setattr(scanner, "MAX_PROCESSES", 6)
    sleepers = [subprocess.Popen(["sleep", "60"]) for _ in range(7)]
    pids = {"many": {each.pid for each in sleepers[1:]}, "few": {sleepers[0].pid}}
    monkeypatch.setattr(scanner.Host, "matching", lambda _, target: pids[target.name])
    looking = ProcessScanner()
    looking.close()
    looking.follow([Config().resolve(name, TargetSection(process=name)) for name in pids], {})
    try:
        looking.look()
    finally:
        for each in sleepers:
            each.kill()
            each.wait()
    assert looking.found["many"].problem == "only 3 of its 6 processes are followed"
    assert looking.found["few"].tracked.keys() == pids["few"]
