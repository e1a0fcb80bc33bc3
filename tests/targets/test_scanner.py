import os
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
