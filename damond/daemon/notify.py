"""The sd_notify protocol, by which systemd learns that the daemon is ready and alive."""

import os
import socket
from contextlib import suppress


class Notifier:
    """Does nothing outside systemd."""

    def __init__(self) -> None:
        # Taken out of the environment, so that a command that we start can't speak for us.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address

    def send(self, *assignments: str) -> None:
        if not self._address:
            return
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.sendto("\n".join(assignments).encode(), socket.MSG_DONTWAIT, self._address)
