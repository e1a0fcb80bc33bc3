"""Talk to a running daemon."""

import socket
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from urllib.parse import urlencode

import msgspec

from damond import paths
from damond.api.status import VERSION, Status
from damond_policy.errors import DamondError, InputError
lazy from damond.config.load import load_config

TIMEOUT_S = 20


def _configured_socket() -> Path:
    """The configuration is read last: that is slow, and a broken one must not block `pause`."""
    if paths.SOCKET.exists():
        return paths.SOCKET

    try:
        return load_config().socket
    except InputError as error:
        raise DamondError(
            f"damond is not answering on {paths.SOCKET}. If it listens elsewhere, give --socket,"
            f" because the configuration can't be read:\n{error}"
        ) from None


class Client:
    """The daemon on a socket, or on the configured one."""

    def __init__(self, path: Path | None) -> None:
        try:
            self.path = path or _configured_socket()
        except PermissionError:
            self.path = paths.SOCKET

    def status(self) -> Status:
        return self._ask("GET", "/v1/status")

    def control(self, verb: str, target: str | None) -> Status:
        """`pause`, `resume` or `restore`. Returns the status after it."""
        query = "" if target is None else "?" + urlencode({"target": target}, errors="replace")
        return self._ask("POST", f"/v1/{verb}{query}")

    def _ask(self, method: str, url: str) -> Status:
        try:
            code, body = self._request(method, url)
            answer = msgspec.json.decode(body)
            if code != 200:
                raise (InputError if code < 500 else DamondError)(answer["error"])
            if answer["version"] > VERSION:
                raise DamondError("the running daemon is newer than this command")
            return msgspec.convert(answer, Status)
        except FileNotFoundError, ConnectionRefusedError:
            problem = "damond is not running there. Start it with: systemctl start damond"
        except PermissionError:
            problem = "permission denied. Run this as root."
        except ConnectionError:
            problem = "damond hung up without an answer. It may be stopping or restarting."
        except TimeoutError:
            problem = f"no answer in {TIMEOUT_S} s. To stop the daemon: systemctl stop damond"
        except OSError as error:
            problem = str(error.strerror or error)
        except HTTPException, msgspec.DecodeError, KeyError, TypeError:
            problem = "the answer is not damond's"
        raise DamondError(f"{self.path}: {problem}")

    def _request(self, method: str, url: str) -> tuple[int, bytes]:
        connection = HTTPConnection("localhost")
        with socket.socket(socket.AF_UNIX) as connection.sock:
            connection.sock.settimeout(TIMEOUT_S)
            connection.sock.connect(str(self.path))
            connection.request(method, url)
            with connection.getresponse() as response:
                return response.status, response.read()


def status_if_running(
    given: Path | None, configured: Path, remarks: list[str], unknown: str
) -> Status | None:
    """For what works without a daemon. If one is expected but silent, a remark names `unknown`."""
    try:
        if not given:
            configured.stat()  # Unlike `exists`, this tells a missing socket from a forbidden one.
        return Client(given or configured).status()
    except FileNotFoundError:
        pass
    except (DamondError, OSError) as error:
        remarks.append(f"{unknown} are unknown: {error}")
    return None
