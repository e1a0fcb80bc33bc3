"""Recording while the daemon runs. A recording that fails ends; the daemon goes on."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from damond.audit.journal import Journal, say
from damond.daemon.recording_parts import PART_COUNT, Parts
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
        self._parts: Parts | None = None
        self._writer: RecordingWriter | None = None
        self._begun: dict[str, SizeMeter] = {}
        self._state_bytes = 0

    def record_to(self, path: Path | None, max_bytes: int) -> None:
        """Start, change or stop. A file from before a restart is kept, and a new one is dated."""
        if self._parts and path == self._parts.path and not self.problem:
            self._parts.max_bytes = max_bytes
            return
        if self._writer:
            say("the recording is complete")
        self.close()
        self._parts, self.problem = Parts(path, max_bytes) if path else None, None
        if self._parts:
            with self._guarded():
                self._begin_part(self._parts, first=True)

    def _begin_part(self, parts: Parts, *, first: bool) -> RecordingWriter:
        """Each target begins anew in it, with its engine's state, so that it stands alone."""
        self.close()
        path, self._writer = parts.begin(first=first)
        self._journal.note("recording", f"recording to {path}")
        return self._writer

    def close(self) -> None:
        if self._writer:
            self._writer.close()
        self._writer, self._begun, self._state_bytes = None, {}, 0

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
        if (writer := self._writer) is None or (parts := self._parts) is None:
            return
        about = (name, engine.settings, engine.model.manifest.sha256)
        with self._guarded():
            # If states counted, large ones would fill each part at once.
            if writer.size_bytes - self._state_bytes >= parts.max_bytes // PART_COUNT:
                writer = self._begin_part(parts, first=False)
            if name not in self._begun:
                before_bytes = writer.size_bytes
                writer.begin(*about, None if fresh else engine.state())
                self._state_bytes += (writer.size_bytes - before_bytes) * (not fresh)
                self._begun[name] = SizeMeter()
            writer.configure(*about)
            sizes = self._begun[name].read(found, observation.time_s, savings)
            writer.write(name, observation, sizes)
            parts.make_room(writer.size_bytes)

    def end(self, name: str) -> None:
        if self._writer and name in self._begun:
            del self._begun[name]
            with self._guarded():
                self._writer.end(name)
