"""Where a pod's containers are on this node, and why one may not swap."""

import re
from pathlib import Path

from damond.kernel import cgroups
from damond.kubernetes.pod import Pod, Resources

# As the systemd and cgroupfs drivers name them, under containerd, CRI-O and cri-dockerd.
_IN_POD = re.compile(
    r".*pod(?P<uid>[0-9a-f_-]{36})(?:\.slice)?/"
    r"(?:cri-containerd-|crio-|docker-)?(?P<id>[0-9a-f]{64})(?:\.scope)?"
)
# That of system-cluster-critical.
_CRITICAL_PRIORITY = 2_000_000_000


class ContainerCgroups:
    """A container counts only below its own pod's cgroup, whatever the pod's status claims."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, str], Path] = {}
        self._walked = False

    def begin_round(self) -> None:
        """The pods have changed, so the next container that isn't known is looked for."""
        self._walked = False

    def find(self, pod_uid: str, container_id: str) -> Path | None:
        if (pod_uid, container_id) not in self._known and not self._walked:
            # The shallowest wins: a container can make cgroups of any name below its own.
            self._known = {
                (found["uid"].replace("_", "-"), found["id"]): path
                for path in reversed(cgroups.below(cgroups.ROOT, lambda _: True))
                if (found := _IN_POD.fullmatch(f"{path.parent.name}/{path.name}"))
            }
            self._walked = True
        return self._known.get((pod_uid, container_id))


def why_no_swap(pod: Pod, name: str, cgroup: Path) -> str | None:
    """The cgroup says whether. The kubelet's rules say why."""
    if all(cgroups.number(each, "memory.swap.max") for each in cgroups.lineage(cgroup)):
        return None
    if pod.status.qos_class != "Burstable":
        return f"the pod is {pod.status.qos_class}, and the kubelet lets only Burstable pods swap"
    if pod.spec.priority >= _CRITICAL_PRIORITY:
        return "the kubelet lets no pod of a system-critical priority swap"
    containers = pod.spec.init_containers + pod.spec.containers
    resources = next((each.resources for each in containers if each.name == name), Resources())
    if not (request := resources.requests.get("memory")):
        return "it requests no memory, and the kubelet shares swap out by that request"
    if request == resources.limits.get("memory"):
        return "its memory request equals its limit, and the kubelet gives such a container none"
    return "its memory.swap.max is 0. Set the kubelet's memorySwap.swapBehavior to LimitedSwap"
