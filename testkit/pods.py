"""The real client in front of a mock API server on loopback, and a folder for the cgroups."""

import hashlib
import json
import queue
import threading
import time
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from lightkube import KubeConfig
from lightkube.config.models import Cluster as Address
from lightkube.config.models import User

from damond.kernel import cgroups
from damond.kubernetes import watcher
from damond.kubernetes.cluster import Cluster
from damond.kubernetes.provider import PodTargets

SYSTEMD = "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{uid_}.slice/cri-containerd-{id}.scope"  # noqa: E501


def as_line(body):
    """As in Go, most of what isn't ASCII is left unescaped."""
    return json.dumps(body, ensure_ascii=False).encode() + b"\n"


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, code, *bodies):
        self.send_response(code)
        self.end_headers()
        self.send(*bodies)

    def send(self, *bodies):
        self.wfile.write(b"".join(map(as_line, bodies)))

    def do_GET(self):
        server, query = self.server, parse_qs(urlsplit(self.path).query)
        server.queries.append(query)
        if server.refusal:
            self.answer(*server.refusal)
        elif "watch" not in query:
            server.changes = queue.Queue()
            items = list(server.pods.values())
            self.answer(200, {"metadata": {"resourceVersion": "1"}, "items": items})
        else:
            self.answer(200)
            for change in iter(server.changes.get, None):
                self.send(change)

    def do_POST(self):
        event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if event["metadata"]["namespace"] in self.server.closed_namespaces:
            self.answer(403, {"code": 403, "message": "the namespace is being terminated"})
        else:
            self.server.events.append(event)
            self.answer(201, event)


class Node(ThreadingHTTPServer):
    """The API server and the kubelet, and damond's provider in front of them."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.pods, self.events, self.queries, self.changes = {}, [], [], queue.Queue()
        self.refusal, self.closed_namespaces = None, set()
        self.config_file, self.provider = folder / "damond.toml", None

    @contextmanager
    def serving(self):
        with self:
            threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
            yield self
            if self.provider:
                self.provider.pods.close()
            self.refusal = 503, {}
            self.changes.put(None)
            self.until(lambda: not {"pods", "events"} & {t.name for t in threading.enumerate()})
            self.shutdown()

    def start(self, config="", settings=None, overrides=None):
        self.config_file.write_text(config)
        address = Address(server=f"http://127.0.0.1:{self.server_port}")
        kubeconfig = KubeConfig.from_one(cluster=address, user=User(token="test")).get()
        pods = watcher.PodWatcher(Cluster(kubeconfig, "node-1"))
        self.provider = PodTargets(
            self.config_file, {}, (), settings or {}, overrides or {}, pods=pods
        )
        self.loaded = self.provider.load()
        self.until(lambda: self.refusal or any("watch" in query for query in self.queries))

    def pod(self, name, annotations, *, containers=("app",), swap="max", layout=SYSTEMD, **more):
        """A pod and its cgroups. `more` has namespace, qos, priority, resources and run."""
        uid, statuses = str(uuid.uuid5(uuid.NAMESPACE_DNS, name)), []
        for each in containers:
            digest = hashlib.sha256(f"{name} {each} {more.get('run')}".encode()).hexdigest()
            cgroup = cgroups.ROOT / layout.format(uid=uid, uid_=uid.replace("-", "_"), id=digest)
            cgroup.mkdir(parents=True, exist_ok=True)
            (cgroup / "memory.swap.max").write_text(swap)
            state = {"running": {"startedAt": "2027-01-01T00:00:00Z"}}
            statuses.append({"name": each, "containerID": f"any://{digest}", "state": state})
        about = {"name": name, "namespace": more.get("namespace", "shop"), "uid": uid}
        specs = [{"name": each, "resources": more.get("resources", {})} for each in containers]
        return {
            "metadata": about | {"resourceVersion": "2", "annotations": annotations},
            "spec": {"containers": specs, "priority": more.get("priority", 0)},
            "status": {"qosClass": more.get("qos", "Burstable"), "containerStatuses": statuses},
        }

    def put(self, pod):
        self.pods[pod["metadata"]["name"]] = pod
        self.changes.put({"type": "MODIFIED", "object": pod})

    def add(self, *arguments, **options):
        self.put(self.pod(*arguments, **options))

    def delete(self, name):
        self.changes.put({"type": "DELETED", "object": self.pods.pop(name)})

    def targets(self):
        return {each.name: each for each in self.provider.current(*self.loaded)}

    def until(self, condition):
        deadline_s = time.monotonic() + 60
        while not (value := condition()):
            assert time.monotonic() < deadline_s
            time.sleep(0.01)
        return value
