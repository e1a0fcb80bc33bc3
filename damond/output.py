"""Output files, which appear whole or not at all."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from damond_policy.errors import DamondError, InputError


@contextmanager
def whole_file(path: Path, inputs: Iterable[Path] = ()) -> Iterator[IO[bytes]]:
    """A private draft, which takes the place of `path` if the block ends without an error."""
    if path.exists() and any(each.exists() and path.samefile(each) for each in inputs):
        raise InputError(f"{path} is also an input. Choose another name for the output.")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a regular file. Name a file for the output.")
    real = path.resolve()
    try:
        descriptor, draft = tempfile.mkstemp(prefix=".damond-", dir=real.parent)
    except OSError as error:
        raise InputError(f"{path} can't be created: {error.strerror}.") from None
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
        Path(draft).replace(real)
    except OSError as error:
        raise DamondError(f"{error.filename or path}: {error.strerror}.") from None
    finally:
        Path(draft).unlink(missing_ok=True)
