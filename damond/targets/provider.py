"""The seam for finding targets."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from damond.config.schema import Config, TargetConfig
from damond.daemon.state import StateFolder
from damond.kernel.process import Process
from damond.targets.scanner import TargetProcesses


class TargetProvider(Protocol):
    """Says which targets exist. A target's name is its identity: history and pauses go by it."""

    def load(self) -> tuple[Config, list[TargetConfig]]:
        """The targets as of now. Asked at the start and at each reload."""

    def roots(
        self, targets: Sequence[TargetConfig], folder: StateFolder | None
    ) -> dict[str, Process]:
        """By name, the process behind each target that is given as a pid."""

    def finished(self, found: Mapping[str, TargetProcesses]) -> bool:
        """Whether no target can ever have a process again."""

    def exit_status(self, signal_number: int | None) -> int:
        """What damond ends with."""
