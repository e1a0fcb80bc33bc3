"""All that damond asks of the API server: this node's pods, and to post events on them."""

import os
from collections.abc import Iterator
from datetime import UTC, datetime
from http import HTTPStatus
from typing import NamedTuple, Self

import httpx2
from lightkube import ALL_NS, ApiError, Client, ConfigError, KubeConfig, SingleConfig
from lightkube.config.client_adapter import verify_cluster
from lightkube.models.core_v1 import EventSource, ObjectReference
from lightkube.models.meta_v1 import ObjectMeta
from lightkube.resources.core_v1 import Event

from damond.kubernetes.pod import Pod
from damond_policy.errors import InputError

TIMEOUT_S = 30
# The server ends a watch after this long, so a longer silence is a lost connection.
WATCH_S = 300


class Complaint(NamedTuple):
    """Something that a pod's owner should know."""

    namespace: str
    pod: str
    uid: str
    reason: str
    message: str


class _Response(httpx2.Response):
    """A watch's events end only at a line feed, and may be as long as any pod.

    httpx2 also ends a line at U+0085 and limits its length, so any pod's text could end the watch.
    """

    def iter_lines(self, *_limit: object, **_named: object) -> Iterator[str]:
        rest = ""
        for text in self.iter_text():
            *lines, rest = (rest + text).split("\n")
            yield from lines


class _Transport(httpx2.HTTPTransport):
    """lightkube would wait for ever on a watch whose server vanished without a word."""

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        timeouts = request.extensions["timeout"]
        timeouts["read"] = timeouts["read"] or WATCH_S + TIMEOUT_S
        got = super().handle_request(request)
        return _Response(
            got.status_code, headers=got.headers, stream=got.stream, extensions=got.extensions
        )


class Cluster:
    """Its calls block, and raise whatever the client does."""

    def __init__(self, config: SingleConfig, node: str) -> None:
        if config.user is None:
            raise ConfigError(f"the context {config.context_name} has no user")
        transport = _Transport(verify_cluster(config.cluster, config.user, config.abs_file))
        self._client = Client(config, timeout=httpx2.Timeout(TIMEOUT_S), transport=transport)
        self._node = node

    @classmethod
    def from_environment(cls) -> Self:
        """With the pod's service account, or else a kubeconfig."""
        if not (node := os.environ.get("NODE_NAME")):
            raise InputError("--kubernetes needs the name of this node in NODE_NAME")
        try:
            config = KubeConfig.from_env().get()
            assert config  # It raises if there is none.
            return cls(config, node)
        except Exception as error:  # A malformed file raises whatever its parser does.
            raise InputError(
                f"--kubernetes needs a service account, or a kubeconfig in KUBECONFIG: {error}"
            ) from None

    def pods(self) -> Iterator[dict[str, Pod]]:
        """This node's pods by uid, then again at each change, until a new list is needed."""
        fields = {"spec.nodeName": self._node}
        listing = self._client.list(Pod, namespace=ALL_NS, fields={**fields})
        pods = {pod.metadata.uid: pod for pod in listing}
        yield pods
        try:
            for change, pod in self._client.watch(
                Pod,
                namespace=ALL_NS,
                fields={**fields},
                resource_version=listing.resourceVersion,
                server_timeout=WATCH_S,
            ):
                pods[pod.metadata.uid] = pod
                if change == "DELETED":
                    del pods[pod.metadata.uid]
                yield pods
        except ApiError as error:
            if error.status.code != HTTPStatus.GONE:
                raise

    def post(self, complaint: Complaint) -> None:
        namespace, name, uid, reason, message = complaint
        now = datetime.now(UTC).replace(microsecond=0)
        event = Event(
            metadata=ObjectMeta(namespace=namespace, generateName="damond-"),
            involvedObject=ObjectReference(
                apiVersion="v1", kind="Pod", namespace=namespace, name=name, uid=uid
            ),
            type="Warning",
            reason=reason,
            message=message,
            source=EventSource(component="damond", host=self._node),
            firstTimestamp=now,
            lastTimestamp=now,
            count=1,
        )
        self._client.create(event)
