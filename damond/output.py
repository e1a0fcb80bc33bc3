"""Output files, which appear whole or not at all."""

import os
import signal
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from damond_policy.errors import DamondError, InputError


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """A kill or a closed terminal ends the command as Ctrl-C does, so that drafts are removed."""
    with ExitStack() as stack:
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, lambda caught, _: sys.exit(128 + caught))
                stack.callback(signal.signal, number, signal.SIG_DFL)
        yield


def _check(path: Path, inputs: Iterable[Path]) -> None:
    if str(path) == "-":
        raise InputError("this output can't go to standard output. Name a file for it.")
    with suppress(FileNotFoundError):
        if not stat.S_ISREG(path.stat().st_mode):
            raise InputError(f"{path} is not a regular file. Name a file for the output.")
        if any(each.exists() and path.samefile(each) for each in inputs):
            raise InputError(f"{path} is also an input. Choose another name for the output.")


@contextmanager
def whole_file(path: Path, inputs: Iterable[Path] = ()) -> Iterator[IO[bytes]]:
    """A private draft, which takes the place of `path` if the block ends without an error."""
    try:
        _check(path, inputs)
        real = path.resolve()
        descriptor, draft = tempfile.mkstemp(prefix=".damond-", dir=real.parent)
    except OSError as error:
        raise InputError(f"{path} can't be created: {error.strerror}.") from None
    try:
        with _unwinding_on_signals(), os.fdopen(descriptor, "wb") as file:
            yield file
        Path(draft).replace(real)
    except OSError as error:
        raise DamondError(f"{error.filename or path}: {error.strerror}.") from None
    finally:
        Path(draft).unlink(missing_ok=True)
