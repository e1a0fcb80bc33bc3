"""What outlasts a restart: learned history, the pause switches, and whom each pid meant."""

import io
import json
import threading
import zipfile
import zlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np
import psutil
import pydantic

from damond import atomic
from damond.kernel.ownership import boot_id
from damond_policy.errors import InputError


class Switches(pydantic.BaseModel):
    """Who is paused."""

    version: Literal[1] = 1
    everything: bool = False
    targets: dict[str, bool] = {}
    """Targets that differ from `everything`."""


class PidBindings(pydantic.BaseModel):
    """The process that each configured pid meant when it was first seen."""

    version: Literal[1] = 1
    processes: dict[int, str] = {}


class DiskWrites(pydantic.BaseModel):
    """What was written to disk swap, by hours since 1970."""

    version: Literal[1] = 1
    bytes_by_hour: dict[int, pydantic.NonNegativeInt] = {}


class HistoryHeader(pydantic.BaseModel):
    """Whose history a file holds, and the start of its time base."""

    version: Literal[1] = 1
    boot_id: str
    origin_s: float
    identities: list[tuple[int, int, int]]


class StateFolder:
    """Every file is replaced whole and synced, so a power cut leaves the old or the new one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.problems: dict[str, str] = {}
        """By file, until it has been written. It is replaced whole, for other threads to read."""
        self._lock = threading.Lock()
        self._writer = ThreadPoolExecutor(1, "state")

    def close(self) -> None:
        self._writer.shutdown()

    def _write(self, name: str, data: bytes | memoryview) -> str | None:
        problem = None
        try:
            if not self.path.is_dir():
                self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
                atomic.sync(self.path.parent)
            with atomic.draft_of(self.path / name, sole_writer=True) as (draft, file):
                file.write(data)
                file.close()
                atomic.commit(draft, self.path / name)
        except OSError as error:
            problem = f"{name} can't be saved in {self.path}: {error.strerror}"
        self._note(name, problem)
        return problem

    def _note(self, name: str, problem: str | None) -> None:
        with self._lock:
            self.problems = {k: v for k, v in (self.problems | {name: problem}).items() if v}

    def save(self, name: str, document: pydantic.BaseModel) -> str | None:
        """Returns what went wrong, if anything did."""
        return self._write(f"{name}.json", document.model_dump_json().encode())

    def save_soon(self, name: str, document: pydantic.BaseModel) -> None:
        self._writer.submit(self.save, name, document)

    def load[Document: pydantic.BaseModel](self, name: str, kind: type[Document]) -> Document:
        """A saved document, or a blank one if there is none. Raises InputError if it is damaged."""
        path = self.path / f"{name}.json"
        try:
            return kind.model_validate_json(path.read_bytes())
        except FileNotFoundError, NotADirectoryError:
            return kind()
        except OSError, pydantic.ValidationError:
            raise InputError(f"{path} is damaged, or from a newer damond") from None

    def save_history(self, target: str, header: HistoryHeader, state: Mapping[str, Any]) -> None:
        """Written in the background, so that a slow disk doesn't hold a tick up."""

        def write() -> None:
            archive = io.BytesIO()
            np.savez_compressed(archive, header=header.model_dump_json(), **state)
            self._write(f"{target}.history.npz", archive.getbuffer())

        self._writer.submit(write)

    def load_history(self, target: str) -> tuple[HistoryHeader, dict[str, Any]] | None:
        """A history of this boot, if there is one. Raises InputError if it is damaged."""
        path = self.path / f"{target}.history.npz"
        if not path.exists():
            return None
        try:
            with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                # numpy parses an array's header before its checksum is known, and fails oddly.
                if archive.zip is None or archive.zip.testzip():
                    raise zipfile.BadZipFile
                state = dict(archive)
            header = HistoryHeader.model_validate_json(str(state.pop("header")))
        except _DAMAGE:
            raise InputError(f"{path} is damaged, or from a newer damond") from None
        return (header, state) if header.boot_id == boot_id() else None

    def remove_histories_of_the_dead(self) -> None:
        """A target from the command line, or one match of many, is never asked for again."""
        with suppress(OSError):
            for path in self.path.glob("*.history.npz"):
                if path.stat().st_mtime < psutil.boot_time() or _has_ended(path):
                    path.unlink()

    def remove_history(self, target: str) -> None:
        name = f"{target}.history.npz"
        self._writer.submit((self.path / name).unlink, missing_ok=True)
        self._writer.submit(self._note, name, None)


def _has_ended(history: Path) -> bool:
    """A damaged one is reported when its target loads it."""
    with suppress(*_DAMAGE), history.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        pids = [each[0] for each in json.loads(str(archive["header"]))["identities"]]
        return bool(pids) and not any(map(psutil.pid_exists, pids))
    return False


_DAMAGE = (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)
