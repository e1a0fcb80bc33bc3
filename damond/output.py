"""Output files, which appear whole or not at all, and replace only an earlier one of their kind."""

import signal
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from damond import atomic
from damond.text import printable
from damond_policy.errors import DamondError, InputError


@dataclass(frozen=True)
class OutputKind:
    """What a command writes, and may write over when it is run again."""

    name: str
    """As it reads in a sentence, with its article."""
    recognises: Callable[[IO[bytes]], bool]


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """A kill or a closed terminal ends the command as Ctrl-C does, so that drafts are removed."""
    with ExitStack() as stack:
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, lambda caught, _: sys.exit(128 + caught))
                stack.callback(signal.signal, number, signal.SIG_DFL)
        yield


def _check(path: Path, replaces: OutputKind | None) -> OutputKind | None:
    """Raise unless `path` may be written. Returns the kind of output that is there, if any."""
    if str(path) == "-":
        raise InputError("this output can't go to standard output. Name a file for it.")
    try:
        found = path.stat()
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(found.st_mode):
        raise InputError(f"{path} is not a regular file. Name a file for the output.")
    if not found.st_size:
        return None
    with path.open("rb") as file:
        if replaces and replaces.recognises(file):
            return replaces
    other = f", and is not {replaces.name}" if replaces else ""
    raise InputError(f"{path} already exists{other}. Remove it, or choose another name.")


@contextmanager
def whole_file(path: Path, replaces: OutputKind | None = None) -> Iterator[IO[bytes]]:
    """A private draft, which takes the place of `path` if the block ends without an error.

    A file that is there already must be empty, or of the kind `replaces`.
    """

    def rename(draft: Path, real: Path) -> None:
        earlier = _check(path, replaces)  # The work takes long enough for a file to appear.
        draft.replace(real)
        if earlier:
            print(printable(f"Replaced {path}, {earlier.name}."), file=sys.stderr)

    with _unwinding_on_signals(), ExitStack() as stack:
        try:
            _check(path, replaces)
            draft, file = stack.enter_context(atomic.draft_of(real := path.resolve()))
        except OSError as error:
            raise InputError(f"{path} can't be created: {error.strerror}.") from None
        try:
            with file:
                yield file
            atomic.commit(draft, real, rename)
        except OSError as error:
            raise DamondError(f"{error.filename or path}: {error.strerror}.") from None
