"""Which model a new one has to beat."""

import re
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Literal

from damond.api.client import status_if_running
from damond.config.load import load_config
from damond.config.schema import Config, TargetConfig
from damond.targets.names import of_selector
from damond_policy.errors import InputError
from damond_policy.predict.model import Model
from damond_policy.training.workloads import Workload

EMBEDDED = "embedded"

NamedBy = Literal["--against", "daemon", "configuration"] | None


@dataclass(frozen=True)
class Rival:
    """The model that one workload is compared with."""

    workload: str
    folder: Path | None
    """None for the embedded model."""
    sha256: str
    named_by: NamedBy


class Deployed:
    """The running daemon's model for a target, or the configuration's, or the embedded one."""

    def __init__(self, against: str | None, config_file: Path | None, socket: Path | None) -> None:
        self.remarks: list[str] = []
        self.model = cache(Model.load)
        self._against, self._socket, self._config = against, socket, Config()
        if against:
            self.model(_folder(against))  # Before any trace is read.
            return
        try:
            self._config = load_config(config_file)
        except (InputError, OSError) as error:
            if config_file:
                raise
            self.remarks.append(f"The configuration's models are unknown: {error}")

    @cached_property
    def _running(self) -> dict[str, Path | None]:
        unknown = "The running daemon's models"
        status = status_if_running(self._socket, self._config.socket, self.remarks, unknown)
        return {t.name: _folder(t.model.name) for t in status.targets} if status else {}

    def rival(self, workload: Workload) -> Rival:
        folder, named_by = self._find(re.sub(r" #\d+$", "", workload.source))
        try:
            return Rival(workload.name, folder, self.model(folder).manifest.sha256, named_by)
        except InputError as error:
            raise InputError(
                f"the deployed model can't be read: {error}\nName a copy of it with --against DIR."
            ) from None

    def _find(self, name: str) -> tuple[Path | None, NamedBy]:
        if self._against:
            return _folder(self._against), "--against"
        targets = sorted(self._config.enabled_targets(), key=lambda target: target.name != name)
        configured = next((target for target in targets if name in _names(target)), None)
        for each in (name, configured.name if configured else name):
            if each in self._running:
                return self._running[each], "daemon"
        folder = configured.model if configured else self._config.defaults.model
        return folder, "configuration" if configured or folder else None


def _folder(name: str) -> Path | None:
    return None if name == EMBEDDED else Path(name).absolute()


def _names(target: TargetConfig) -> set[str]:
    """Its own, and those that `record` gives it when it is selected on the command line."""
    matches = target.match, target.match.removesuffix(".service")
    return {target.name, *(of_selector(target.kind, match) for match in matches)}
