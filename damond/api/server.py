"""Serve the API on its Unix socket, and the metrics on TCP if asked, from background threads."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Event, Thread
from typing import Any

from waitress import wasyncore
from waitress.server import create_server

from damond.api.daemon import Daemon
from damond.api.routes import api_app, metrics_app
from damond_policy.errors import DamondError

MAX_BODY_BYTES = 1 << 20


@contextmanager
def serve(daemon: Daemon, path: Path, metrics: tuple[str, int] | None = None) -> Iterator[None]:
    """Answer requests until the block ends. Refuses a socket that another daemon answers on."""
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    with ExitStack() as stack:
        listener = stack.enter_context(_unix_listener(path))
        stack.enter_context(_running(api_app(daemon), listener, threads=4))
        if metrics:
            listener = stack.enter_context(_tcp_listener(*metrics))
            stack.enter_context(_running(metrics_app(daemon), listener, threads=1))
        yield


def _remove_if_stale(path: Path) -> None:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(str(path))
        except ConnectionRefusedError:
            path.unlink()
            return
        except BlockingIOError:
            pass
    raise DamondError(f"another damond is answering on {path}. Stop it first.")


@contextmanager
def _unix_listener(path: Path) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.is_socket():
                _remove_if_stale(path)
            # Linux gives the file this mode at bind, so it is never open to others.
            os.fchmod(listener.fileno(), 0o600)
            listener.bind(str(path))
            listener.listen()
        except OSError as error:
            raise DamondError(f"can't listen on {path}: {error.strerror or error}") from None
        try:
            yield listener
        finally:
            path.unlink(missing_ok=True)


def _tcp_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise DamondError(f"can't serve metrics: {error.strerror}") from None


@contextmanager
def _running(app: Any, listener: socket.socket, threads: int) -> Iterator[None]:
    channels: dict[int, Any] = {}
    server: Any = create_server(
        app,
        map=channels,
        sockets=[listener],
        threads=threads,
        ident="damond",
        max_request_body_size=MAX_BODY_BYTES,
        max_request_header_size=16 << 10,
        channel_timeout=30,
    )
    stopping = Event()

    def poll() -> None:
        while not stopping.is_set():
            wasyncore.loop(timeout=10, use_poll=True, map=channels, count=1)

    thread = Thread(target=poll, name="api", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.task_dispatcher.shutdown(timeout=2)
        stopping.set()
        server.pull_trigger()
        thread.join(timeout=2)
        # Closed last: waking the loop writes to a pipe that is among these channels.
        wasyncore.close_all(channels)
