"""Signals become flags, which the loop reads between ticks."""

import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_HANDLED = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_IGNORED_AT_START = [number for number in _HANDLED if signal.getsignal(number) == signal.SIG_IGN]


@contextmanager
def as_inherited() -> Iterator[None]:
    """For starting a command: under nohup it must ignore hangups, though we reload on them."""
    with ExitStack() as stack:
        for number in _IGNORED_AT_START:
            stack.callback(signal.signal, number, signal.signal(number, signal.SIG_IGN))
        yield


def in_foreground() -> bool:
    """Whether a terminal's Ctrl-C reaches this process group."""
    with suppress(OSError), Path("/dev/tty").open("rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


class Signals:
    """Installs its handlers when it is made."""

    def __init__(self, *, hangup_reloads: bool) -> None:
        self.stop: int | None = None
        self.reload = False
        self._hangup_reloads = hangup_reloads
        for number in _HANDLED:
            # Under nohup, only a daemon that reloads has a use for the hangup.
            if hangup_reloads or number not in _IGNORED_AT_START:
                signal.signal(number, self._handle)

    def _handle(self, number: int, _frame: object) -> None:
        if number == signal.SIGHUP and self._hangup_reloads:
            self.reload = True
        else:
            self.stop = number
