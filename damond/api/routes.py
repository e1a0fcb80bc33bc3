"""The API's paths."""

import falcon
from falcon import Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from damond.api.daemon import Daemon
from damond.api.metrics import render_metrics
from damond.encoding import to_json


class _Metrics:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon

    def on_get(self, _request: Request, response: Response) -> None:
        response.content_type = CONTENT_TYPE_PLAIN_0_0_4
        response.data = render_metrics(self._daemon.status())


class _Controls:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon

    def on_get(self, _request: Request, response: Response) -> None:
        response.data = to_json(self._daemon.status())


def metrics_app(daemon: Daemon) -> falcon.App:
    """Only `/metrics`: this is all that TCP ever serves."""
    app = falcon.App()
    app.add_route("/metrics", _Metrics(daemon))
    return app


def api_app(daemon: Daemon) -> falcon.App:
    app = metrics_app(daemon)
    app.add_route("/v1/status", _Controls(daemon))
    return app
