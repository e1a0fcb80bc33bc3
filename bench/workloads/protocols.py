"""Clients that cost the guest little. Each sends one command and returns the whole answer."""

import socket
import struct
from collections.abc import Callable
from itertools import islice

POSTGRES_VERSION_3 = 3 << 16


class RefusedError(Exception):
    """The program answered with an error, or not at all."""


class Connection:
    def __init__(self, connected: socket.socket) -> None:
        self.send = connected.sendall
        # A stream that also writes would copy its whole buffer for each line that it reads.
        self.answers = connected.makefile("rb")
        self._socket = connected

    def close(self) -> None:
        self.answers.close()
        self._socket.close()


type Protocol = Callable[[Connection, str], bytes]


def lines(server: Connection, command: str) -> bytes:
    """One line for a line, or an array of Redis's whose values have no line breaks."""
    server.send(f"{command}\n".encode())
    answer = server.answers.readline()
    if not answer or answer.startswith(b"-"):
        raise RefusedError(answer)
    if answer.startswith(b"*"):
        return b"".join(islice(server.answers, 2 * int(answer[1:])))
    return answer


def http(server: Connection, path: str) -> bytes:
    server.send(f"GET {path} HTTP/1.0\r\n\r\n".encode())
    head, _, body = server.answers.read().partition(b"\r\n\r\n")
    if not head.startswith(b"HTTP/1.0 200"):
        raise RefusedError(head)
    return body


def postgres(server: Connection, query: str) -> bytes:
    """A whole session. Starting psql for it would take longer than most reports do."""
    start = struct.pack("!i", POSTGRES_VERSION_3) + b"user\0postgres\0\0"
    messages = ((b"", start), (b"Q", query.encode() + b"\0"), (b"X", b""))
    server.send(b"".join(tag + (len(body) + 4).to_bytes(4) + body for tag, body in messages))
    values = []
    while head := server.answers.read(5):
        body = server.answers.read(int.from_bytes(head[1:]) - 4)
        if head.startswith(b"E"):
            raise RefusedError(body)
        if head.startswith(b"D"):
            values.append(body[6:])  # A row of one column, after their count and its length.
    if not values:
        raise RefusedError("no rows")
    return b" ".join(values)
