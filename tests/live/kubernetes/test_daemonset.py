"""The shipped image and manifests on a real node. The tests share one run, in this order."""

import os
import signal
import subprocess
import tomllib
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import httpx2
import pytest
from prometheus_client.parser import text_string_to_metric_families

from damond import paths
from damond.api.client import Client
from damond_policy.errors import DamondError
from testkit.rig import CGROUPS, MIB, START_S, Cgroup, kdamonds, until
from tests.live.kubernetes.cluster import IMAGE, NODE, ROOT, Cluster, patiently, run, show_logs

# The first test waits for the cluster too.
pytestmark = pytest.mark.timeout(1800)

PODS = "/api/v1/namespaces/default/pods"
DATA_BYTES = 24 * MIB
EAGER = {
    "damond/enabled": "true",
    "damond/save": "90%",
    "damond/warmup": "2s",
    "damond/horizon": "2s",
}
BURSTABLE = {"requests": {"memory": "128Mi"}, "limits": {"memory": "256Mi"}}
GUARANTEED = {"limits": {"memory": "128Mi", "cpu": "500m"}}
LIMITS = ("memory.max", "memory.high", "memory.swap.max", "memory.swap.high", "memory.zswap.max")


class Redis:
    """A pod of another user than root."""

    def __init__(self, cluster, name, port, resources, annotations):
        self.cluster, self.name, self.port = cluster, name, str(port)
        self.path, self.target = f"{PODS}/{name}", f"default.{name}.redis"
        options = f"--port {port} --bind 127.0.0.1 --hz 1 --enable-debug-command yes"
        container = {
            "name": "redis",
            "image": IMAGE,
            "command": ["/usr/bin/redis-server", "--save", "", *options.split()],
            "resources": resources,
            "securityContext": {"runAsUser": 999},
            "volumeMounts": [{"name": "usr", "mountPath": "/usr", "readOnly": True}],
        }
        spec = {
            "nodeName": NODE,
            "hostNetwork": True,
            "automountServiceAccountToken": False,
            "containers": [container],
            "volumes": [{"name": "usr", "hostPath": {"path": "/usr"}}],
        }
        cluster.create(PODS, {"metadata": {"name": name, "annotations": annotations}, "spec": spec})

    def fill(self, size_bytes):
        state = patiently(lambda: (s := container(self.cluster, self.path)).get("ready") and s)
        (folder,) = CGROUPS.glob(f"kubepods.slice/**/*{state['containerID'].rpartition('/')[2]}*/")
        self.cgroup = Cgroup(folder.relative_to(CGROUPS))
        until(lambda: self.ask("debug", "populate", str(size_bytes // 4096), "k", "4000") == "OK")
        self.digest, self.first_limits = self.ask("debug", "digest"), self.limits()
        assert len(self.digest) == 40

    def ask(self, *words):
        command = ["redis-cli", "-p", self.port, *words]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()

    def limits(self):
        return [(self.cgroup.path / name).read_text() for name in LIMITS]

    def swapped_bytes(self):
        """What is in swap, and not in RAM too."""
        number = self.cgroup.number
        return number("memory.swap.current") - number("memory.stat", "swapcached")

    def wait_until_shrunk(self):
        until(lambda: self.swapped_bytes() > 0.7 * DATA_BYTES, START_S)

    def annotate(self, annotations):
        until(lambda: self.cluster.patch(self.path, {"metadata": {"annotations": annotations}}))

    def events(self):
        """damond's, as reasons and messages."""
        query = f"fieldSelector=source=damond,involvedObject.name={self.name}"
        found = until(lambda: self.cluster.get(f"/api/v1/namespaces/default/events?{query}"))
        return {each["reason"]: each["message"] for each in found["items"]}


def container(cluster, pod):
    return cluster.get(pod).get("status", {}).get("containerStatuses", [{}])[0]


def status():
    """None while the daemon isn't listening."""
    with suppress(DamondError):
        return Client(paths.SOCKET).status()


def targets():
    return {each.name: each for each in until(status).targets}


@pytest.fixture(scope="module")
def logs(request):
    yield
    if request.session.testsfailed:
        show_logs()


@pytest.fixture(scope="module")
def node(logs):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    (archive,) = ROOT.glob(f"dist/damond_{version}_*.oci.tar")
    cluster = Cluster()
    cluster.start_runtime(archive)
    cluster.start_control_plane()
    cluster.apply(ROOT / "packaging/kubernetes")
    cache = Redis(cluster, "cache", 7001, BURSTABLE, EAGER)
    neighbour = Redis(cluster, "neighbour", 7002, BURSTABLE, {})
    guaranteed = Redis(cluster, "guaranteed", 7003, GUARANTEED, EAGER)
    cluster.start_kubelet()
    damond = cluster.schedule("damond")
    cache.fill(DATA_BYTES)
    neighbour.fill(4 * MIB)
    guaranteed.fill(4 * MIB)
    until(status, 2 * START_S)
    return SimpleNamespace(**locals())


def test_it_runs_with_five_capabilities_and_may_not_change_a_pod(node):
    held = Path(f"/proc/{until(status).pid}/status").read_text().split("CapBnd:")[1].split()[0]
    assert int(held, 16).bit_count() == 5
    as_damond = {"Impersonate-User": "system:serviceaccount:damond:damond"}
    answer = until(lambda: node.cluster.ask("DELETE", node.cache.path, [403], headers=as_damond))
    assert answer.status_code == 403


def test_an_annotated_pod_shrinks(node):
    node.cache.wait_until_shrunk()
    node.cache.cgroup.check_saving(lambda: targets()[node.cache.target].saved_bytes)
    assert targets()[node.cache.target].save_share == 0.9


def test_it_is_ready_and_its_metrics_name_the_namespace_pod_and_container(node):
    patiently(lambda: container(node.cluster, node.damond).get("ready"))
    address = until(lambda: node.cluster.get(node.damond))["status"]["podIP"]
    text = httpx2.get(f"http://{address}:9477/metrics", trust_env=False, timeout=120).text
    (saved,) = (f for f in text_string_to_metric_families(text) if f.name == "damond_saved_bytes")
    labels = {"namespace": "default", "pod": "cache", "container": "redis"}
    (sample,) = (each for each in saved.samples if labels.items() <= each.labels.items())
    assert sample.value > 0


def test_a_pod_that_may_not_swap_is_told_why_and_keeps_its_limits(node):
    pod = node.guaranteed
    assert "the pod is Guaranteed" in until(pod.events)["SwapNotAllowed"]
    until(lambda: (one := targets().get(pod.target)) and "memory.swap.max is 0" in str(one.why))
    assert pod.limits() == pod.first_limits
    assert pod.cgroup.number("memory.swap.max") == 0


def test_a_bad_annotation_is_reported_on_its_pod_alone(node):
    node.neighbour.annotate(EAGER | {"damond/cgroup": str(node.cache.cgroup.name)})
    assert "can't set damond/cgroup" in until(node.neighbour.events)["BadAnnotation"]
    assert targets().keys() == {node.cache.target, node.guaranteed.target}
    assert node.cache.events() == {}


def test_tiering_goes_on_while_the_api_server_is_away(node):
    cache = node.cache
    with node.cluster.api_server_away():
        until(lambda: "pods can't be watched" in str(until(status).problems))
        before_bytes = targets()[cache.target].paged_out_bytes_total
        # This reads it all, and so brings it back.
        assert cache.ask("debug", "digest") == cache.digest
        until(
            lambda: targets()[cache.target].paged_out_bytes_total > before_bytes + DATA_BYTES / 2,
            START_S,
        )


def test_the_pod_takes_over_from_itself_after_a_kill(node):
    node.cache.wait_until_shrunk()
    os.kill(killed := until(status).pid, signal.SIGKILL)
    until(lambda: (now := status()) and now.pid != killed, 2 * START_S)
    until(lambda: (one := targets().get(node.cache.target)) and one.far_bytes, START_S)
    assert (until(status).source, kdamonds()) == ("damon", 1)
    patiently(lambda: container(node.cluster, node.damond).get("restartCount"))


def test_taking_the_annotation_away_restores_the_memory(node):
    cache = node.cache
    cache.wait_until_shrunk()
    cache.annotate({"damond/enabled": None})
    until(lambda: cache.target not in targets(), START_S)
    assert cache.swapped_bytes() < MIB
    assert cache.ask("debug", "digest") == cache.digest


def test_the_neighbour_was_never_touched(node):
    pod = node.neighbour
    assert pod.cgroup.number("memory.swap.max") > 0
    assert pod.cgroup.number("memory.swap.peak") == 0
    assert pod.ask("debug", "digest") == pod.digest


def test_deleting_it_leaves_only_its_state_and_log(node):
    pid = until(status).pid
    assert kdamonds() == 1
    # No garbage collector runs here to delete the pod after its owner.
    node.cluster.delete("/apis/apps/v1/namespaces/damond/daemonsets/damond")
    node.cluster.delete(node.damond)
    until(lambda: not Path(f"/proc/{pid}").exists(), START_S)
    assert kdamonds() == 0
    assert run("find", paths.SOCKET.parent, "-mindepth", "1", "!", "-empty") == ""
    assert paths.STATE_DIR.is_dir()
    assert '"event":"stopped"' in paths.AUDIT_LOG.read_text()
    for pod in (node.cache, node.neighbour, node.guaranteed):
        assert pod.limits() == pod.first_limits
        assert container(node.cluster, pod.path).get("restartCount", 0) == 0
