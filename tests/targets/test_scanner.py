import time

from damond.config.schema import Config, TargetSection
from damond.targets.scanner import ProcessScanner


def test_a_target_that_matches_nothing_is_named_once(capsys):
    scanner = ProcessScanner()
    scanner.follow([Config().resolve("db", TargetSection(process="no-such-name"))], {})
    deadline_s = time.monotonic() + 30
    while not scanner.found and time.monotonic() < deadline_s:
        time.sleep(0.01)
    scanner.close()
    scanner.look()
    assert capsys.readouterr().err == "damond: db: no process matches process no-such-name yet\n"
