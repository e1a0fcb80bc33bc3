"""Tying a configured pid to one process for good, since the number will be reused."""

from collections.abc import Sequence
from contextlib import suppress

from damond.audit.journal import say
from damond.config.schema import TargetConfig
from damond.daemon.state import PidBindings, StateFolder
from damond.kernel.ownership import boot_id
from damond.kernel.process import Process
from damond_policy.errors import InputError

_NOBODY = "nobody"


def of_child(pid: int) -> Process | None:
    """A child of ours, or None if it has already ended. A script's exec may get in the way."""
    for _ in range(10):
        with suppress(ProcessLookupError):
            return Process(pid)
    return None


def bind(targets: Sequence[TargetConfig], folder: StateFolder | None) -> dict[str, Process]:
    """The process of each pid target, if it is still the one that the pid first meant."""
    pids = {target.name: int(target.match) for target in targets if target.kind == "pid"}
    try:
        saved = folder.load("pids", PidBindings).processes if folder else {}
    except InputError as error:
        say(f"{error}, so pid targets are left alone. Remove it to follow them again.")
        return {}
    roots, bindings = {}, {}
    for name, pid in pids.items():
        process = None
        with suppress(ProcessLookupError, PermissionError):
            process = Process(pid)
        found = f"{boot_id()} {process.identity[1]}" if process else _NOBODY
        bindings[pid] = saved.get(pid, found)
        if process and bindings[pid] == found:
            roots[name] = process
        else:
            say(f"the process that had pid {pid} is gone, so the target is left alone", name)
    if folder and bindings != saved:
        folder.save("pids", PidBindings(processes=bindings))
    return roots
