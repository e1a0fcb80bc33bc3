"""`damond top`."""

import os
import select
import sys
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated

lazy from rich.console import Console
lazy from rich.live import Live
lazy from rich.text import Text

from damond.cli.daemon_options import SocketOption, TargetArgument
from damond.text import printable
from damond.units import duration_option
from damond_policy.errors import DamondError, InputError
lazy from damond.api.client import Client
lazy from damond.status_screen import Screen


@contextmanager
def _single_keys() -> Iterator[None]:
    before = termios.tcgetattr(sys.stdin)
    tty.setcbreak(sys.stdin)
    try:
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSADRAIN, before)


def _quits_within(seconds: float) -> bool:
    ready, _, _ = select.select([sys.stdin], [], [], seconds)
    return bool(ready) and os.read(sys.stdin.fileno(), 1).lower() in (b"q", b"")


def command(
    target: TargetArgument = None,
    interval_s: Annotated[float, duration_option("--interval", help="Time between frames.")] = 1,
    socket: SocketOption = None,
) -> None:
    """Watch the targets live, with a heatmap. q quits. Without a terminal, print one frame."""
    if not 0.1 <= interval_s <= 3600:
        raise InputError("--interval must be from 100ms to 1h")
    interactive = sys.stdout.isatty() and sys.stdin.isatty()
    client, console, screen = Client(socket), Console(), Screen(target, cropped=interactive)
    status = client.status()
    status.check_name(target)
    if not interactive:
        console.print(screen.frame(status, console.height))
        return
    live = Live(screen.frame(status, console.height), screen=True, auto_refresh=False)
    with suppress(KeyboardInterrupt), _single_keys(), live:
        live.refresh()
        while not _quits_within(interval_s):
            try:
                live.update(screen.frame(client.status(), console.height), refresh=True)
            except DamondError as error:  # Outlast a restart of the daemon.
                live.update(Text(printable(str(error))), refresh=True)
