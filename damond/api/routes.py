"""The API's paths, its status and controls, and its errors."""

import time

import falcon
from falcon import Request, Response
from msgspec.structs import replace
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from damond.api.daemon import Daemon
from damond.api.metrics import render_metrics
from damond.api.model_routes import ModelRoutes
from damond.api.requests import target_of
from damond.encoding import to_json
from damond_policy.errors import DamondError, InputError

# Longer than any tick of a loop that is only short of CPU.
STUCK_S = 60.0


class _Health:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon

    def on_get(self, _request: Request, response: Response) -> None:
        """Only a stuck loop fails it: a restart mends none of the problems in `status`."""
        if (age_s := time.time() - self._daemon.status().unix_time_s) > STUCK_S:
            raise falcon.HTTPServiceUnavailable(description=f"no tick for {age_s:.0f} s")
        response.data = to_json({"healthy": True})


class _Metrics:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon

    def on_get(self, _request: Request, response: Response) -> None:
        response.content_type = CONTENT_TYPE_PLAIN_0_0_4
        response.data = render_metrics(self._daemon.status())


class _Controls:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon

    def on_get(self, request: Request, response: Response) -> None:
        status = self._daemon.status()
        targets = status.select(target_of(request, self._daemon))
        response.data = to_json(replace(status, targets=targets))

    def on_post_pause(self, request: Request, response: Response) -> None:
        self._daemon.pause(self._target(request))
        self.on_get(request, response)

    def on_post_resume(self, request: Request, response: Response) -> None:
        self._daemon.resume(self._target(request))
        self.on_get(request, response)

    def on_post_restore(self, request: Request, response: Response) -> None:
        self._daemon.restore(self._target(request))
        self.on_get(request, response)

    def _target(self, request: Request) -> str | None:
        if request.content_length:  # Ignoring a target named there would act on all of them.
            raise InputError("this takes no body: name a target with ?target=NAME")
        return target_of(request, self._daemon)


def _write_error(_request: Request, response: Response, error: falcon.HTTPError) -> None:
    response.content_type = falcon.MEDIA_JSON
    response.data = to_json({"error": error.description or error.title})


def _refuse(_request: Request, _response: Response, error: DamondError, _params: object) -> None:
    raise falcon.HTTPError(400 if isinstance(error, InputError) else 500, description=str(error))


def metrics_app(daemon: Daemon) -> falcon.App[Request, Response]:
    """Only `/metrics` and `/healthz`: this is all that TCP ever serves."""
    app = falcon.App()
    app.set_error_serializer(_write_error)
    app.add_error_handler(DamondError, _refuse)
    app.add_route("/metrics", _Metrics(daemon))
    app.add_route("/healthz", _Health(daemon))
    return app


def api_app(daemon: Daemon) -> falcon.App[Request, Response]:
    app = metrics_app(daemon)
    controls, model = _Controls(daemon), ModelRoutes(daemon)
    app.add_route("/v1/status", controls)
    for verb in ("pause", "resume", "restore"):
        app.add_route(f"/v1/{verb}", controls, suffix=verb)
    app.add_route("/v1/model", model)
    for part in ("diagnostics", "explanation", "contributions", "dependence"):
        app.add_route(f"/v1/model/{part}", model, suffix=part)
    return app
