"""Writing that a crash or a power cut leaves either done or undone."""

import errno
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


@contextmanager
def draft_of(path: Path, *, sole_writer: bool = False) -> Iterator[tuple[Path, IO[bytes]]]:
    """A new private file beside `path`, which is removed unless it is closed and committed.

    A sole writer's draft always has the same name, so those of killed writers don't pile up.
    """
    if sole_writer:
        (draft := path.with_name(f"{path.name}.new")).unlink(missing_ok=True)
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    else:
        descriptor, name = tempfile.mkstemp(prefix=".damond-", dir=path.parent)
        draft = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield draft, file
    finally:
        with suppress(OSError):
            draft.unlink()


def commit(draft: Path, path: Path, rename: Callable[[Path, Path], object] = os.replace) -> None:
    """Put a file, or a folder of files, in the place of `path`."""
    for each in (*draft.glob("*"), draft):
        sync(each)
    rename(draft, path)
    sync(path.parent)


def sync(path: Path) -> None:
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        # A folder may be writable but not readable, and some file systems can't sync one.
        if error.errno not in (errno.EACCES, errno.EINVAL):
            raise
