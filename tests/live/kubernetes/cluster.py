"""A one-node Kubernetes in the guest: etcd, an API server, controllers, a kubelet, containerd."""

import json
import secrets
import shutil
import ssl
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2

from testkit import guest
from testkit.rig import START_S, until

ROOT = Path(__file__).parents[3]
PROGRAMS = ROOT / ".guest/kubernetes"
HOME = Path("/run/cluster")
NODE, NODE_IP, SERVICE_IP = "guest", "10.99.0.1", "10.96.0.1"
SERVER = "127.0.0.1:6443"
# It sleeps. A pod that mounts the guest's /usr can run any program in it.
IMAGE = "localhost/sleep:1"
KEY, CERTIFICATE, KUBECONFIG = HOME / "key.pem", HOME / "certificate.pem", HOME / "kubeconfig"
# Go's collector, signals and short sleeps are slow to emulate, as is each switch of process.
GO = ("GOGC=off", "GOMEMLIMIT=700MiB", "GODEBUG=asyncpreemptoff=1")
FEW_SWITCHES = ("TimerSlackNSec=10ms", "CPUSchedulingPolicy=batch")

CONTAINERD = f"""
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{IMAGE}"
cni = {{ bin_dir = "{PROGRAMS}/usr/lib/cni", conf_dir = "{HOME}/cni" }}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {{ SystemdCgroup = true }}
"""
NETWORK = {
    "cniVersion": "0.4.0",
    "name": "pods",
    "type": "ptp",
    "ipam": {"type": "host-local", "subnet": "10.88.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]},
}
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "failSwapOn": False,
    "memorySwap": {"swapBehavior": "LimitedSwap"},
    "cgroupDriver": "systemd",
    "enableServer": False,
    "tlsCertFile": str(CERTIFICATE),
    "tlsPrivateKeyFile": str(KEY),
    "resolvConf": "",
    "localStorageCapacityIsolation": False,
    "makeIPTablesUtilChains": False,
    "imageGCHighThresholdPercent": 100,
    "evictionHard": {"memory.available": "1Mi"},
    "nodeStatusUpdateFrequency": "1m",
    "nodeLeaseDurationSeconds": 600,
    "syncFrequency": "10m",
    "configMapAndSecretChangeDetectionStrategy": "Cache",
    "runtimeRequestTimeout": "10m",
    "crashLoopBackOff": {"maxContainerRestartPeriod": "2s"},
    "featureGates": {"KubeletCrashLoopBackOffMax": True},
}
# Each group that is served makes the start longer.
GROUPS = ("api/v1", "apps/v1", "rbac.authorization.k8s.io/v1", "scheduling.k8s.io/v1",
          "coordination.k8s.io/v1", "storage.k8s.io/v1", "node.k8s.io/v1", "networking.k8s.io/v1",
          "admissionregistration.k8s.io/v1", "authentication.k8s.io/v1", "authorization.k8s.io/v1",
          "apiextensions.k8s.io/v1", "apiregistration.k8s.io/v1",
          "discovery.k8s.io/v1")  # fmt: skip


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=START_S)
    assert done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
    return done.stdout


def succeeds(*command):
    """For what may come too early. Its complaints show if the test fails."""
    return subprocess.run(command, stdout=subprocess.DEVNULL, timeout=START_S).returncode == 0


def patiently(condition):
    """For the long waits. A request takes a third of a second from what is being waited for."""
    return until(lambda: condition() or time.sleep(3), 2 * START_S)


def start(name, program, *arguments):
    """It is restarted, since some of these give up if the host is slow."""
    properties = (
        "Restart=always",
        "StartLimitIntervalSec=0",
        "Delegate=yes",
        *FEW_SWITCHES,
        f"StandardOutput=append:{HOME}/{name}.log",
        f"Environment={' '.join(GO)}",
        f"Environment=PATH={PROGRAMS}/usr/bin:{PROGRAMS}/usr/sbin:/usr/bin:/usr/sbin",
    )
    options = [f"--property={each}" for each in properties]
    print(f"{time.monotonic():.0f} s: starting {name}")
    run("systemd-run", f"--unit={name}", *options, PROGRAMS / program, *arguments)


class Cluster:
    def __init__(self):
        guest.require_guest()
        assert Path("/run/systemd/system").is_dir(), "start the guest with --systemd"
        assert PROGRAMS.is_dir(), "run this with: make test-kubernetes"
        (HOME / "cni").mkdir(parents=True)
        for address in (NODE_IP, SERVICE_IP):
            run("/run/busybox", "ip", "address", "add", f"{address}/32", "dev", "lo")
        # An overlay can't be made on the guest's root, which is one.
        for folder in map(Path, ("/var/lib/containerd", "/var/lib/kubelet")):
            folder.mkdir(exist_ok=True)
            run("mount", "-t", "tmpfs", "none", folder)
        self._http = httpx2.Client(
            base_url=f"https://{SERVER}",
            headers={"Authorization": f"Bearer {_make_credentials()}"},
            verify=ssl.create_default_context(cafile=CERTIFICATE),
            timeout=60,
            trust_env=False,
        )

    def start_runtime(self, archive):
        (HOME / "containerd.toml").write_text(CONTAINERD)
        (HOME / "cni/pods.conf").write_text(json.dumps(NETWORK))
        start("containerd", "usr/bin/containerd", f"--config={HOME}/containerd.toml")
        until(Path("/run/containerd/containerd.sock").exists, START_S)
        for each in (_make_image(), archive):
            load = "env", *GO, PROGRAMS / "usr/bin/ctr", "-n", "k8s.io", "images", "import", each
            until(lambda load=load: succeeds(*load), START_S)

    def start_control_plane(self):
        start("etcd", "bin/etcd", f"--data-dir={HOME}/etcd")
        start(
            "apiserver",
            "bin/kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            f"--advertise-address={NODE_IP}",
            f"--service-cluster-ip-range={SERVICE_IP}/24",
            f"--tls-cert-file={CERTIFICATE}",
            f"--tls-private-key-file={KEY}",
            f"--token-auth-file={HOME}/tokens",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={KEY}",
            f"--service-account-signing-key-file={KEY}",
            "--enable-priority-and-fairness=false",
            "--watch-cache=false",
            "--feature-gates=SizeBasedListCostEstimate=false",
            "--endpoint-reconciler-type=none",
            f"--runtime-config=api/all=false,{','.join(f'{each}=true' for each in GROUPS)}",
        )
        # This is the last of its checks to pass, and much cheaper to ask for than all.
        patiently(lambda: self.ask("GET", "/readyz/poststarthook/rbac/bootstrap-roles"))
        until(lambda: self.get("/api/v1/namespaces/default/services/kubernetes"))
        _open_service_address()
        start(
            "controllers",
            "bin/kube-controller-manager",
            f"--kubeconfig={KUBECONFIG}",
            f"--root-ca-file={CERTIFICATE}",
            "--controllers=daemonset,serviceaccount,root-ca-cert-publisher",
            "--leader-elect=false",
            "--secure-port=0",
        )

    def start_kubelet(self):
        (HOME / "kubelet.json").write_text(json.dumps(KUBELET))
        options = f"--config={HOME}/kubelet.json", f"--kubeconfig={KUBECONFIG}"
        start(
            "kubelet",
            "bin/kubelet",
            *options,
            f"--node-ip={NODE_IP}",
            "--housekeeping-interval=10m",
        )
        # With no node controller, nothing else lifts the taint that a new node gets.
        patiently(lambda: self.patch(f"/api/v1/nodes/{NODE}", {"spec": {"taints": []}}))

    def apply(self, base):
        kubectl = "env", *GO, PROGRAMS / "bin/kubectl", f"--kubeconfig={KUBECONFIG}"
        # The server still refuses an unknown field.
        until(lambda: succeeds(*kubectl, "apply", "--server-side", "-k", base), START_S)

    def schedule(self, namespace):
        """Bind the namespace's one pod to the node, as a scheduler would. Returns its path."""
        pods = f"/api/v1/namespaces/{namespace}/pods"
        (pod,) = patiently(lambda: self.get(pods).get("items"))
        name = pod["metadata"]["name"]
        self.create(
            f"{pods}/{name}/binding", {"metadata": {"name": name}, "target": {"name": NODE}}
        )
        return f"{pods}/{name}"

    def ask(self, method, path, accept=(), **options):
        """The answer, or None if the server is away or refuses."""
        with suppress(httpx2.TransportError):
            answer = self._http.request(method, path, **options)
            if answer.is_success or answer.status_code in accept:
                return answer
            print(method, path, answer.status_code, repr(answer.text[-200:]))
        return None

    def get(self, path):
        answer = self.ask("GET", path)
        return answer.json() if answer else {}

    def create(self, path, body):
        """A try that timed out may have succeeded, so a conflict will do."""
        until(lambda: self.ask("POST", path, accept=[409], json=body), START_S)

    def patch(self, path, body):
        kind = {"Content-Type": "application/merge-patch+json"}
        return self.ask("PATCH", path, json=body, headers=kind)

    def delete(self, path):
        until(lambda: self.ask("DELETE", path, accept=[404]))

    @contextmanager
    def api_server_away(self):
        """Pods are cut off and refused. Stopping it would swamp the one CPU when it came back."""
        run("systemctl", "stop", "service-address.socket", "service-address.service")
        try:
            yield
        finally:
            _open_service_address()


def show_logs():
    for log in (*HOME.glob("*.log"), *Path("/var/log/pods").glob("*/*/*.log")):
        lines = log.read_text(errors="replace").splitlines()[-25:]
        print(f"--- {log}", *(line[:400] for line in lines), sep="\n")


def _open_service_address():
    """What kube-proxy does for the address at which pods find the API server."""
    listen = f"--socket-property=ListenStream={SERVICE_IP}:443"
    proxy = "/lib/systemd/systemd-socket-proxyd", SERVER
    until(lambda: succeeds("systemd-run", "--collect", "--unit=service-address", listen, *proxy))


def _make_credentials():
    """One key serves everything, and one administrator's token all but the pods."""
    run("openssl", "ecparam", "-genkey", "-name", "prime256v1", "-noout", "-out", KEY)
    names = "-subj", "/CN=cluster", "-addext", f"subjectAltName=IP:127.0.0.1,IP:{SERVICE_IP}"
    usage = "-addext", "keyUsage=digitalSignature,keyCertSign"
    run("openssl", "req", "-x509", "-key", KEY, "-out", CERTIFICATE, *names, *usage)
    token = secrets.token_hex()
    (HOME / "tokens").write_text(f"{token},admin,admin,system:masters\n")
    server = {"server": f"https://{SERVER}", "certificate-authority": str(CERTIFICATE)}
    kubeconfig = {
        "clusters": [{"name": "it", "cluster": server}],
        "users": [{"name": "it", "user": {"token": token}}],
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "current-context": "it",
    }
    KUBECONFIG.write_text(json.dumps({"apiVersion": "v1", "kind": "Config", **kubeconfig}))
    return token


def _make_image():
    root, archive = HOME / "image", HOME / "image.tar"
    root.mkdir()
    shutil.copy("/run/busybox", root)
    for name in ("lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    config = json.dumps({"Entrypoint": ["/busybox", "sleep", "1d"]})
    run(ROOT / "packaging/pack-image", root, IMAGE, config, archive)
    return archive
