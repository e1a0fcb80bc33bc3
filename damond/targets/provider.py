"""The seam for finding targets."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from damond.config.schema import Config, TargetConfig
from damond.daemon.state import StateFolder
from damond.kernel.process import Process
from damond.targets.scanner import TargetProcesses


class TargetProvider(Protocol):
    """Says which targets exist. A target's name is its identity: history and pauses go by it."""

    open_ended: bool
    """Whether targets may come though none is configured."""

    @property
    def problem(self) -> str | None:
        """What keeps it from finding them all, for `status`."""

    def load(self) -> tuple[Config, list[TargetConfig]]:
        """What is configured. Asked at the start and at each reload, which may yet be refused."""

    def current(self, config: Config, targets: Sequence[TargetConfig], /) -> Sequence[TargetConfig]:
        """The targets as of now, given the last `load` that was accepted.

        Asked at every tick, so it must not block. It is the same object while nothing changes.
        """

    def roots(
        self, targets: Sequence[TargetConfig], folder: StateFolder | None
    ) -> dict[str, Process]:
        """By name, the process behind each target that is given as a pid."""

    def finished(self, found: Mapping[str, TargetProcesses]) -> bool:
        """Whether no target can ever have a process again."""

    def exit_status(self, signal_number: int | None) -> int:
        """What damond ends with."""
