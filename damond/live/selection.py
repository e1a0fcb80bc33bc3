"""What to watch: the configuration's targets, or the one that the command line names."""

import re
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from shutil import which
from typing import Any

import psutil
import pydantic

from damond.config.load import load_config
from damond.config.schema import Config, TargetConfig, TargetSection
from damond.config.tunables import show
from damond.kernel.process import Process
from damond.live import roots, signals
from damond.live.journal import say
from damond.live.scout import Census
from damond.live.state import StateFolder
from damond_policy.errors import InputError
from damond_policy.settings import Settings


@dataclass
class Selection:
    """The command line's choices. They hold through reloads."""

    config_file: Path | None
    selector: dict[str, Any]
    """At most one of `pid`, `unit`, `cgroup` and `process`."""
    command: Sequence[str] = ()
    settings: dict[str, Any] = field(default_factory=dict)
    overrides: dict[str, Any] = field(default_factory=dict)
    """Fields of `TargetConfig`."""
    root: Process | None = None
    child: subprocess.Popen[bytes] | None = None

    def __post_init__(self) -> None:
        if len(self.selector) + bool(self.command) > 1:
            raise InputError("give only one of --pid, --unit, --cgroup, --process and a command")
        if self.command and not which(self.command[0]):
            raise InputError(f"{self.command[0]}: no such command, or it is not executable")

    def load(self) -> tuple[Config, list[TargetConfig]]:
        """Read the configuration afresh. A target on the command line replaces the file's."""
        config = load_config(self.config_file)
        own = self._own_target(config)
        return config, [self._overridden(t) for t in ([own] if own else config.enabled_targets())]

    def _own_target(self, config: Config) -> TargetConfig | None:
        if self.command:
            # Its pid isn't known yet, and is never looked up by number.
            return config.resolve(_name(Path(self.command[0]).name), TargetSection(pid=1))
        for kind, match in self.selector.items():
            try:
                section = TargetSection.model_validate({kind: match})
            except pydantic.ValidationError as error:
                why = error.errors()[0]["msg"].removeprefix("Value error, ")
                raise InputError(f"--{kind}: {why}") from None
            if kind == "pid" and self.root is None:
                self.root = _open(match)
            return config.resolve(f"pid-{match}" if kind == "pid" else _name(match), section)
        return None

    def _overridden(self, target: TargetConfig) -> TargetConfig:
        values = target.settings.model_dump()
        if "stall_share" in self.settings:
            values["save_share"] = None
        try:
            settings = Settings(**values | self.settings)
        except pydantic.ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
            given, why = show(name, self.settings[name]), error.errors()[0]["msg"].lower()
            raise InputError(f"{given} is out of range for {name}: {why}") from None
        return replace(target, settings=settings, **self.overrides)

    def roots(
        self, targets: Sequence[TargetConfig], folder: StateFolder | None
    ) -> dict[str, Process]:
        """The process behind each pid target. The first call starts the command, if any."""
        if self.command and self.child is None:
            with signals.as_inherited():
                self.child = subprocess.Popen(self.command)
            self.root = roots.of_child(self.child.pid)
        if self.command or self.selector:
            return {targets[0].name: self.root} if self.root else {}
        return roots.bind(targets, folder)

    def finished(self, censuses: Mapping[str, Census]) -> bool:
        """Whether the pid or command has ended, and all of its descendants that were seen."""
        if not (self.root or self.child) or (self.root and not self.root.exited()):
            return False
        return not any(census.members for census in censuses.values())

    def exit_status(self, signal_number: int | None) -> int:
        """Like other wrappers, pass a signal on to the command, and its status back."""
        if self.child is None:
            return 0
        if signal_number:
            # The command may take its time, or need telling twice.
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, self._pass_on)
            self._pass_on(signal_number)
        elif self.child.poll() is None:
            say(f"the command is still running, as pid {self.child.pid}")
            return 0
        status = self.child.wait()
        return status if status >= 0 else 128 - status

    def _pass_on(self, number: int, _frame: object = None) -> None:
        # A terminal's Ctrl-C has reached the command already, and a second may force it.
        if self.child and not (number == signal.SIGINT and signals.in_foreground()):
            self.child.send_signal(number)


def _name(text: str) -> str:
    """A target's name, which is also part of a file's."""
    return re.sub(r"[^\w.@:-]+", "-", text).strip(".@:-")[:64] or "target"


def _open(pid: int) -> Process | None:
    if pid == psutil.Process().pid:
        raise InputError(f"--pid {pid} is damond itself")
    try:
        return Process(pid)
    except ProcessLookupError:
        if psutil.pid_exists(pid):
            raise InputError(f"--pid {pid} is a thread, a kernel thread or a zombie") from None
        raise InputError(f"--pid {pid}: there is no such process") from None
    except PermissionError:
        return None  # The checks that follow say which privilege is missing.
