"""Questions about a model. Those that take real work are answered one at a time."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Lock
from typing import Annotated

import msgspec
import numpy as np
from falcon import HTTPConflict, HTTPNotFound, HTTPServiceUnavailable, Request, Response

from damond.api.daemon import Daemon
from damond.api.requests import target_of
from damond.encoding import to_json
from damond_policy.arrays import Floats
from damond_policy.errors import InputError
from damond_policy.predict.analysis.dependence import partial_dependence
from damond_policy.predict.analysis.stored import DIAGNOSTICS_FILE, EXPLANATION_FILE
from damond_policy.predict.features import NAMES
from damond_policy.predict.model import Model, probability

MAX_ROWS = 100
RETRY_AFTER_S = 1

_Value = Annotated[float, msgspec.Meta(ge=-1e38, le=1e38)]


class _Rows(msgspec.Struct, forbid_unknown_fields=True):
    rows: Annotated[list[dict[str, _Value | None]], msgspec.Meta(min_length=1, max_length=MAX_ROWS)]


def _matrix(body: bytes, model: Model) -> Floats:
    """Rows in the form of the audit log's `features`. A feature left out is not guessed at."""
    try:
        rows = msgspec.json.decode(body.decode("utf-8-sig"), type=_Rows).rows
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        shape = f'{{"rows": [{{FEATURE: VALUE, ...}}, ...]}} with 1 to {MAX_ROWS} rows'
        raise InputError(f"the body must be {shape}: {error}") from None
    for number, row in enumerate(rows):
        if unknown := row.keys() - NAMES:
            raise InputError(f"rows[{number}]: no feature is called {min(unknown)!r}")
        if missing := [name for name in model.names if name not in row]:
            raise InputError(f"rows[{number}] lacks {', '.join(missing)}")
    return np.array([[row.get(name) for name in NAMES] for row in rows], np.float32)


class ModelRoutes:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._busy = Lock()

    @contextmanager
    def _alone(self) -> Iterator[None]:
        if not self._busy.acquire(blocking=False):
            raise HTTPServiceUnavailable(
                description="another heavy request is running", retry_after=RETRY_AFTER_S
            )
        try:
            yield
        finally:
            self._busy.release()

    def _model(self, request: Request) -> Model:
        return self._daemon.model(target_of(request, self._daemon))

    def _stored(self, request: Request, name: str) -> bytes:
        if folder := self._model(request).folder:
            with suppress(FileNotFoundError):
                return (folder / name).read_bytes()
        raise HTTPNotFound(description=f"this model has no {name}: `damond train` writes one")

    def on_get(self, request: Request, response: Response) -> None:
        model = self._model(request)
        response.data = to_json({"folder": model.folder, **model.manifest.model_dump()})

    def on_get_diagnostics(self, request: Request, response: Response) -> None:
        response.data = self._stored(request, DIAGNOSTICS_FILE)

    def on_get_explanation(self, request: Request, response: Response) -> None:
        response.data = self._stored(request, EXPLANATION_FILE)

    def on_get_dependence(self, request: Request, response: Response) -> None:
        target = target_of(request, self._daemon, "feature")
        feature = request.get_param("feature", required=True)
        with self._alone():
            rows = self._daemon.recent_rows(target)
            if not len(rows):
                raise HTTPConflict(description="no cell is being watched, so there are no rows")
            response.data = to_json(partial_dependence(self._daemon.model(target), rows, feature))

    def on_post_contributions(self, request: Request, response: Response) -> None:
        model = self._model(request)
        with self._alone():
            shap = model.contributions(_matrix(request.bounded_stream.read(), model))
        margins = shap.sum(axis=1)
        rows = [
            {
                "p_hot": p_hot,
                "margin": margin,
                "bias": bias,
                "contributions": dict(zip(NAMES, effects, strict=True)),
            }
            for (*effects, bias), margin, p_hot in zip(
                shap.tolist(), margins.tolist(), probability(margins).tolist(), strict=True
            )
        ]
        response.data = to_json({"rows": rows})
