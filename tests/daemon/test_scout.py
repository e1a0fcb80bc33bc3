import time

from damond.config.schema import Config, TargetSection
from damond.live.scout import Scout


def test_a_target_that_matches_nothing_is_named_once(capsys):
    scout = Scout()
    scout.follow([Config().resolve("db", TargetSection(process="no-such-name"))], {})
    deadline_s = time.monotonic() + 30
    while not scout.censuses and time.monotonic() < deadline_s:
        time.sleep(0.01)
    scout.close()
    scout.look()
    assert capsys.readouterr().err == "damond: db: no process matches process no-such-name yet\n"
