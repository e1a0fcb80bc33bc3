"""Replay on a Dask cluster. Traces and the model are sent, so workers need no shared files."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import distributed

from damond.replay.many import Answer, Failure, attempt
from damond.replay.result import Options, Result
from damond_policy.errors import DamondError, InputError
from damond_policy.predict.model import Model

MAX_SENT_BYTES = 2 << 30
_WAIT_S = 10
# Dask has no type annotations to speak of.
_dask: Any = distributed


def on_cluster(
    paths: Sequence[Path], options: Options, model: Model, address: str
) -> Iterator[Answer]:
    with _connect(address) as client:
        slots = sum(client.nthreads().values())
        running, places = _dask.as_completed(loop=client.loop), dict[str, int]()

        def collect() -> Answer:
            future = next(running)
            place = places.pop(future.key)
            try:
                return place, future.result()
            except Exception as error:
                return place, _lost(paths[place], error)

        for place, path in enumerate(paths):
            try:
                # The first argument's worker is where the task will run.
                sent = client.scatter(_content(path), hash=False, timeout=_WAIT_S)
                future = client.submit(_replay_sent, sent, str(path), options, model, pure=False)
            except InputError as error:
                yield place, Failure(str(path), str(error), error.exit_status)
            except OSError as error:
                yield place, _lost(path, error)
            else:
                places[future.key] = place
                running.add(future)
            # Only what is being worked on, or is next, takes the workers' memory.
            if len(places) > slots:
                yield collect()
        while places:
            yield collect()


def _connect(address: str) -> Any:
    try:
        # A client that is given a bad address fails slowly, and noisily as it is collected.
        _dask.comm.get_address_host_port(address)
    except ValueError, NotImplementedError:
        raise InputError(f"--scheduler {address!r}: write it like tcp://HOST:8786.") from None
    try:
        client = _dask.Client(address, timeout=_WAIT_S, set_as_default=False)
    except (OSError, RuntimeError, TypeError) as error:
        raise DamondError(f"no Dask scheduler answers at {address}: {error}") from None
    try:
        client.wait_for_workers(1, timeout=_WAIT_S)
    except TimeoutError, _dask.exceptions.WorkerStartTimeoutError:
        client.close()
        raise DamondError(
            f"the Dask scheduler at {address} has no workers. Start one with `dask worker`."
        ) from None
    return client


def _content(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_SENT_BYTES:
            raise InputError(
                f"{path} is over the limit of {MAX_SENT_BYTES >> 30} GiB for a trace that is sent "
                "to a cluster. Compress it with gzip, or replay it without --scheduler."
            )
        if not path.is_file():
            raise InputError(f"{path}: only a regular file can be sent to a cluster.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def _lost(path: Path, error: Exception) -> Failure:
    return Failure(
        str(path),
        f"{path}: the cluster failed ({type(error).__name__}: {error}). "
        "Its scheduler and workers need this version of damond.",
    )


def _replay_sent(content: bytes, name: str, options: Options, model: Model) -> Result | Failure:
    with tempfile.NamedTemporaryFile(prefix="damond-") as file:
        file.write(content)
        file.flush()
        answer = attempt(Path(file.name), options, model)
    if isinstance(answer, Failure):
        answer = replace(answer, error=answer.error.replace(file.name, name))
    return replace(answer, trace=name)
