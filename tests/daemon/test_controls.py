from types import SimpleNamespace

import pytest

from damond.daemon.controls import Controls
from damond.daemon.holds import Holds
from damond.daemon.state import StateFolder
from damond_policy.errors import DamondError


@pytest.fixture
def journal():
    events = []

    def note(event, *_):
        events.append(event)

    audit = SimpleNamespace(problem=None)
    return SimpleNamespace(note=note, note_soon=note, events=events, audit=audit)


def test_a_targets_own_switch_outranks_the_general_one_and_outlasts_a_restart(tmp_path, journal):
    controls = Controls(StateFolder(tmp_path), journal)
    controls.pause(None)
    controls.resume("a")
    again = Controls(StateFolder(tmp_path), journal)
    assert [again.paused(name) for name in ("a", "b", None)] == [False, True, True]


def test_a_pause_that_cannot_be_saved_holds_fails_aloud_and_is_saved_later(tmp_path, journal):
    (blocked := tmp_path / "state").touch()
    controls = Controls(folder := StateFolder(blocked), journal)
    with pytest.raises(DamondError, match="paused for now, but a restart would undo that"):
        controls.pause("a")
    assert controls.paused("a")
    blocked.unlink()
    controls.catch_up()
    assert not folder.problems
    assert Controls(StateFolder(blocked), journal).paused("a")


def test_a_restore_moves_nothing_else_and_a_resume_calls_it_off(tmp_path, journal):
    controls = Controls(StateFolder(tmp_path), journal)
    holds = Holds("a", controls, journal)
    controls.restore(None, ["a", "b"])
    assert [holds.reason(kind) for kind in ("restore", "prefetch")] == [None, "paused"]
    controls.resume("a")
    assert (holds.reason("restore"), controls.restoring) == ("the restore was called off", {"b"})


def test_a_failed_audit_log_holds_only_pageouts_and_each_change_is_logged_once(tmp_path, journal):
    holds = Holds("a", Controls(StateFolder(tmp_path), journal), journal)
    for problem in ("full", "full", None):
        journal.audit.problem = problem
        holds.update({}, {1})
        assert (holds.reason("pageout"), holds.reason("prefetch")) == (problem, None)
    assert journal.events == ["held", "released"]
