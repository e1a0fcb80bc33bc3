"""A model folder appears whole or not at all, and replaces only a model, and only if asked."""

import ctypes
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError

from damond import atomic
from damond_policy.errors import DamondError, InputError
from damond_policy.predict.analysis.stored import DIAGNOSTICS_FILE, EXPLANATION_FILE, REPORT_FILE
from damond_policy.predict.model import MANIFEST_FILE, MAX_FILE_BYTES, MODEL_FILE, Manifest

_OWN_FILES = {MODEL_FILE, MANIFEST_FILE, DIAGNOSTICS_FILE, EXPLANATION_FILE, REPORT_FILE}
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def whole_folder(path: Path, *, replace: bool = False) -> Iterator[Path]:
    """A draft folder, which takes the place of `path` if the block ends without an error."""

    def rename(draft: Path, real: Path) -> None:
        _check_replaceable(path, replace)  # Training takes long enough for someone to add a file.
        _put_in_place(draft, real)

    real = path.resolve()
    _check_replaceable(path, replace)
    try:
        real.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=".damond-", dir=real.parent))
    except OSError as error:
        raise InputError(f"{path} can't be created: {error.strerror}.") from None
    try:
        (draft := scratch / "new").mkdir()
        yield draft
        atomic.commit(draft, real, rename)
    except OSError as error:
        raise DamondError(f"{path} was not written: {error.strerror}.") from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _check_replaceable(path: Path, replace: bool) -> None:
    if not path.exists():
        return
    if not path.is_dir():
        raise InputError(f"{path} is not a folder. Name a new folder for the model.")
    if path.resolve().is_mount():
        raise InputError(f"{path} is a mount point. Name a folder inside it.")
    entries = sorted(path.iterdir())
    foreign = [each for each in entries if each.name not in _OWN_FILES or not each.is_file()]
    if entries and not foreign and not _is_manifest(path / MANIFEST_FILE):
        foreign = entries
    if foreign:
        raise InputError(
            f"{path} holds {foreign[0].name}, which is no part of a damond model and would be "
            "lost. Name a new or empty folder."
        )
    if entries and not replace:
        raise InputError(
            f"{path} already holds a model, which may be in use, and the new one may be worse. "
            "Name a new folder, or add --replace."
        )


def _is_manifest(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            Manifest.model_validate_json(file.read(MAX_FILE_BYTES))
    except OSError, ValidationError:
        return False
    return True


def _put_in_place(draft: Path, path: Path) -> None:
    if not path.exists():
        draft.rename(path)
        return
    shutil.copymode(path, draft)
    old, new = os.fsencode(path), os.fsencode(draft)
    if ctypes.CDLL(None).renameat2(_AT_FDCWD, new, _AT_FDCWD, old, _RENAME_EXCHANGE) == 0:
        return
    # NFS can't exchange two names, so there the folder is absent for an instant.
    aside = path.rename(draft.with_name("old"))
    try:
        draft.rename(path)
    except BaseException:
        aside.rename(path)
        raise
