"""Recording while the daemon runs. A recording that fails ends; the daemon goes on."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from damond.audit.journal import Journal, say
from damond.daemon.sizes import SizeMeter
from damond.memory.savings import Savings
from damond.targets.scanner import TargetProcesses
from damond.traces.recording import RecordingWriter
from damond_policy.engine import Engine
from damond_policy.errors import DamondError
from damond_policy.observation import Observation


class Recorder:
    """Does nothing until it is given a path."""

    def __init__(self, journal: Journal) -> None:
        self.problem: str | None = None
        self._journal = journal
        self._path: Path | None = None
        self._writer: RecordingWriter | None = None
        self._begun: dict[str, SizeMeter] = {}

    def record_to(self, path: Path | None) -> None:
        """Start, change or stop. A file from before a restart is kept, and a new one is dated."""
        if path == self._path and not self.problem:
            return
        if self._writer:
            say("the recording is complete")
        self.close()
        self._path, self.problem = path, None
        if path is None:
            return
        if os.path.lexists(path):
            path = path.with_stem(path.stem + time.strftime("-%Y%m%dT%H%M%SZ", time.gmtime()))
        with self._guarded():
            self._writer = RecordingWriter(path)
            self._journal.note("recording", f"recording to {path}")

    def close(self) -> None:
        if self._writer:
            self._writer.close()
        self._writer, self._begun = None, {}

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except DamondError as error:
            self.close()
            self.problem = str(error)
            self._journal.note("recording_stopped", self.problem)

    def write(
        self,
        name: str,
        engine: Engine,
        observation: Observation,
        found: TargetProcesses,
        savings: Savings | None,
        *,
        fresh: bool,
    ) -> None:
        """Call it before the engine's step. `fresh` says that the engine has learned nothing."""
        if self._writer is None:
            return
        about = (name, engine.settings, engine.model.manifest.sha256)
        with self._guarded():
            if name not in self._begun:
                self._writer.begin(*about, None if fresh else engine.state())
                self._begun[name] = SizeMeter()
            self._writer.configure(*about)
            sizes = self._begun[name].read(found, observation.time_s, savings)
            self._writer.write(name, observation, sizes)

    def end(self, name: str) -> None:
        if self._writer and name in self._begun:
            del self._begun[name]
            with self._guarded():
                self._writer.end(name)
