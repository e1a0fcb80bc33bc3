import os
import subprocess
import time

from damond.config.schema import Config, TargetSection
from damond.targets import scanner
from damond.targets.scanner import ProcessScanner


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
    (new,) = scanner._track({os.getpid()}, scanner.TargetProcesses(), 9, set()).objects.values()
    assert (new.cgroup.name, new.survey.size_bytes) == ("app", 0)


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
