"""The frames of `damond top`."""

import re

import pytest
from msgspec.structs import replace
from rich.console import Console

from damond.status_screen import Screen


def drawn(screen, status, width=80):
    console = Console(width=width)
    with console.capture() as capture:
        console.print(screen.frame(status, 24))
    return capture.get()


@pytest.mark.parametrize(("new_pid", "lasted_s"), [(1, 60), (2, 1)])
def test_the_past_begins_again_with_a_restarted_daemon(loop, new_pid, lasted_s):
    screen, first = Screen("db", cropped=True), loop.status()
    for time_s, pid, uptime_s in ((0, 1, lasted_s), (9, new_pid, 3), (11, new_pid, 5)):
        text = drawn(screen, replace(first, unix_time_s=time_s, pid=pid, uptime_s=uptime_s))
    assert [line.split()[0] for line in text.splitlines() if " ago " in line] == ["2"]


def test_a_narrow_table_keeps_the_targets_name_and_state_in_one_line(loop):
    text = drawn(Screen("db", cropped=True), loop.status(), width=45)
    assert re.search(r"^db +act.*\n\ndb: low", text, re.MULTILINE)
