"""A pod, as far as damond reads it.

The client's own model has every field, so one pod that doesn't fit it would fail the whole list.
"""

from lightkube.core.resource import ApiInfo, NamespacedResourceG, ResourceDef
from msgspec import Struct


class Metadata(Struct, frozen=True):
    namespace: str
    name: str
    uid: str
    resourceVersion: str
    annotations: dict[str, str] = {}
    deletionTimestamp: str | None = None


class Resources(Struct, frozen=True):
    requests: dict[str, str] = {}
    limits: dict[str, str] = {}


class Container(Struct, frozen=True):
    name: str
    resources: Resources = Resources()


class Spec(Struct, frozen=True, rename="camel"):
    containers: list[Container] = []
    init_containers: list[Container] = []
    priority: int = 0


class ContainerStatus(Struct, frozen=True, rename={"container_id": "containerID"}):
    name: str
    container_id: str = ""
    """RUNTIME://ID."""
    state: dict[str, object] = {}


class Status(Struct, frozen=True, rename="camel"):
    qos_class: str = ""
    container_statuses: list[ContainerStatus] = []
    init_container_statuses: list[ContainerStatus] = []


class Pod(NamespacedResourceG, Struct, frozen=True):
    _api_info = ApiInfo(ResourceDef("", "v1", "Pod"), "pods", ["global_list", "global_watch"])

    metadata: Metadata
    spec: Spec = Spec()
    status: Status = Status()

    def running(self) -> dict[str, str]:
        """The id of each running container, by name. A sidecar is an init container."""
        statuses = self.status.init_container_statuses + self.status.container_statuses
        return {
            each.name: each.container_id.rpartition("/")[2]
            for each in statuses
            if "running" in each.state
        }
