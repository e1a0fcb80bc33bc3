"""Following the node's pods and reporting on them, on threads of their own."""

import random
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from damond.audit.journal import say
from damond.config.schema import Defaults
from damond.kubernetes import annotations
from damond.kubernetes.cluster import Cluster, Complaint
from damond.kubernetes.containers import ContainerCgroups, why_no_swap
from damond.kubernetes.pod import Pod
from damond_policy.errors import InputError

MIN_RETRY_S, MAX_RETRY_S = 1.0, 30.0
# The API server forgets an event after an hour.
REPEAT_S = 1800.0


class OptedIn(NamedTuple):
    """A running container of a pod that asks to be tiered."""

    namespace: str
    pod: str
    container: str
    cgroup: Path
    asked: Defaults


class _Examined(NamedTuple):
    pod: Pod
    containers: list[OptedIn]
    complaints: list[Complaint]


class PodWatcher:
    """Keeps `containers` up to date. While the API server is away, they stay as they were."""

    def __init__(self, cluster: Cluster) -> None:
        self.containers: list[OptedIn] = []
        """It is replaced whole, and only when it changes."""
        self._cluster, self._cgroups = cluster, ContainerCgroups()
        self._pods: dict[str, _Examined] = {}
        self._watch_problem: str | None = None
        self._post_problem: str | None = None
        self._closed, self._changed = threading.Event(), threading.Event()
        threading.Thread(target=self._watch, name="pods", daemon=True).start()
        threading.Thread(target=self._report, name="events", daemon=True).start()

    @property
    def problem(self) -> str | None:
        return self._watch_problem or self._post_problem

    def close(self) -> None:
        self._closed.set()
        self._changed.set()

    def _watch(self) -> None:
        retry_s = 0.0
        # At random, so that the nodes don't all ask at once when the server is back.
        while not self._closed.wait(retry_s * random.uniform(0.5, 1)):
            began_s = time.monotonic()
            try:
                for pods in self._cluster.pods():
                    self._take(pods)
                    self._note(None)
            except Exception as error:  # No answer of the server's may end the watching.
                self._note(
                    f"pods can't be watched, so those known go on as they are: {_why(error)}"
                )
            lasted = time.monotonic() - began_s > MAX_RETRY_S
            retry_s = MIN_RETRY_S if lasted else min(max(2 * retry_s, MIN_RETRY_S), MAX_RETRY_S)

    def _note(self, problem: str | None) -> None:
        if problem != self._watch_problem:
            say(problem or "pods are being watched again")
        self._watch_problem = problem

    def _take(self, pods: Mapping[str, Pod]) -> None:
        old = self._pods
        self._cgroups.begin_round()
        self._pods = {
            uid: old[uid] if uid in old and old[uid].pod is pod else self._examine(pod)
            for uid, pod in pods.items()
        }
        containers = [one for each in self._pods.values() for one in each.containers]
        if containers != self.containers:
            self.containers = containers
        self._changed.set()

    def _examine(self, pod: Pod) -> _Examined:
        found, about = _Examined(pod, [], []), pod.metadata

        def complain(reason: str, message: str) -> None:
            found.complaints.append(
                Complaint(about.namespace, about.name, about.uid, reason, message)
            )

        try:
            asked = annotations.parse(about.annotations)
        except InputError as error:
            complain("BadAnnotation", f"The pod is not tiered: {error}")
            return found
        if asked is None:
            return found
        for name, container_id in pod.running().items():
            if cgroup := self._cgroups.find(about.uid, container_id):
                found.containers.append(OptedIn(about.namespace, about.name, name, cgroup, asked))
                if why := why_no_swap(pod, name, cgroup):
                    complain("SwapNotAllowed", f"Container {name} may not swap: {why}")
            elif about.deletionTimestamp is None:
                complain("CgroupNotFound", f"Container {name} is not tiered: it has no cgroup here")
        return found

    def _report(self) -> None:
        posted_s: dict[Complaint, float] = {}
        while not self._closed.is_set():
            self._changed.wait(MAX_RETRY_S)
            self._changed.clear()
            standing = [one for each in self._pods.values() for one in each.complaints]
            oldest_s, problem = time.monotonic() - REPEAT_S, None
            posted_s = {c: posted_s[c] for c in standing if posted_s.get(c, oldest_s) > oldest_s}
            for complaint in (each for each in standing if each not in posted_s):
                name = f"{complaint.namespace}.{complaint.pod}"
                try:
                    self._cluster.post(complaint)
                except Exception as error:
                    problem = f"an event can't be posted on {name}: {_why(error)}"
                else:
                    posted_s[complaint] = time.monotonic()
                    say(complaint.message, name)
            self._post_problem = problem


def _why(error: Exception) -> str:
    return str(error).partition("\n")[0][:300] or type(error).__name__
