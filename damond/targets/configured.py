"""What to watch: the configuration's targets, or those that the command line names."""

import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from shutil import which
from typing import Any

import psutil
import pydantic

from damond.audit.journal import say
from damond.config.load import load_config
from damond.config.schema import MAX_TARGETS, Config, TargetConfig, TargetSection
from damond.config.tunables import show
from damond.daemon import signals
from damond.daemon.state import StateFolder
from damond.kernel.process import Process
from damond.targets import pid_bindings
from damond.targets.each import Matches
from damond.targets.names import of_selector, unique
from damond.targets.scanner import TargetProcesses
from damond_policy.errors import InputError
from damond_policy.settings import Settings


@dataclass
class ConfiguredTargets:
    """A `TargetProvider`. The command line's choices hold through reloads."""

    config_file: Path | None
    selectors: Mapping[str, Sequence[Any]]
    """What was given for `pid`, `unit`, `cgroup` and `process`. Each value is a target."""
    command: Sequence[str] = ()
    settings: dict[str, Any] = field(default_factory=dict)
    overrides: dict[str, Any] = field(default_factory=dict)
    """Fields of `TargetConfig`."""
    named: dict[int, Process | None] = field(default_factory=dict)
    """The process that each `--pid`, or the command, meant. None if it couldn't be opened."""
    child: subprocess.Popen[bytes] | None = None
    open_ended = False
    _matches: Matches = field(default_factory=Matches)

    def __post_init__(self) -> None:
        if self.selectors and self.command:
            raise InputError("give a command, or --pid, --unit, --cgroup and --process, not both")
        if sum(map(len, self.selectors.values())) > MAX_TARGETS:
            raise InputError(f"give at most {MAX_TARGETS:,} targets")
        if self.command and not which(self.command[0]):
            raise InputError(f"{self.command[0]}: no such command, or it is not executable")

    def load(self) -> tuple[Config, list[TargetConfig]]:
        """Read the configuration afresh. Targets on the command line replace the file's."""
        config = load_config(self.config_file)
        targets = self._own_targets(config) or config.enabled_targets()
        return config, [self._overridden(target) for target in targets]

    def current(self, _config: Config, targets: Sequence[TargetConfig]) -> Sequence[TargetConfig]:
        return self._matches.expand(targets)

    @property
    def problem(self) -> str | None:
        return self._matches.targets.problem

    def _own_targets(self, config: Config) -> list[TargetConfig]:
        if self.command:
            # Its pid isn't known yet, and is never looked up by number.
            return [config.resolve(unique(Path(self.command[0]).name), TargetSection(pid=1))]
        names: dict[TargetSection, str] = {}
        for kind, matches in self.selectors.items():
            for match in matches:
                section = _section(kind, match)
                if kind == "pid" and match not in self.named:
                    self.named[match] = _open(match)
                names.setdefault(section, of_selector(kind, match, taken=names.values()))
        return [config.resolve(name, section) for section, name in names.items()]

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
            self.named[self.child.pid] = pid_bindings.of_child(self.child.pid)
        if not (self.command or self.selectors):
            return pid_bindings.bind(targets, folder)
        names = [target.name for target in targets if target.kind == "pid"]
        return {name: root for name, root in zip(names, self.named.values(), strict=True) if root}

    def finished(self, found: Mapping[str, TargetProcesses]) -> bool:
        """Whether every pid, or the command, has ended, and all descendants that were seen."""
        # A unit, a cgroup or a name may always get another process.
        if not self.named or self.selectors.keys() - {"pid"}:
            return False
        if any(root and not root.exited() for root in self.named.values()):
            return False
        return not any(each.tracked for each in found.values())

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


def _section(kind: str, match: object) -> TargetSection:
    try:
        return TargetSection.model_validate({kind: match})
    except pydantic.ValidationError as error:
        why = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise InputError(f"--{kind}: {why}") from None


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
