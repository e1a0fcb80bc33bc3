"""The real server on a real socket, in front of a loop that has no kernel."""

import json
import subprocess
import time

import numpy as np
import pytest

from damond.api.server import serve
from damond.api.status import Heat, ModelHealth, Status, TargetStatus
from damond_policy.predict.features import NAMES
from damond_policy.predict.model import Model

MIB = 1 << 20


class Loop:
    def __init__(self):
        self.states = {"db": "active", 'a&b "[red]\x1b[2J': "waiting"}
        self.restore_ends_s = 0
        self.loaded = Model.load()
        self.rows = np.random.default_rng(0).uniform(0, 50, (200, len(NAMES))).astype(np.float32)

    def status(self):
        if time.monotonic() > self.restore_ends_s:
            self.states = {n: s.replace("restoring", "paused") for n, s in self.states.items()}
        targets = [
            TargetStatus(
                name=name,
                state=state,
                pids=[7],
                watched_bytes=100 * MIB,
                far_bytes=0 if state == "paused" else 60 * MIB,
                pool_bytes=20 * MIB,
                saved_bytes=40 * MIB,
                skipped_bytes={"locked": MIB},
                stall_share=0.0002,
                stall_budget_share=0.001,
                prefetched_bytes_total=10 * MIB,
                prefetch_hit_bytes_total=9 * MIB,
                model=ModelHealth(auc=0.975),
                heat=Heat(accessed=[0, 1], p_hot=[0, 1], far=[1, 0]),
            )
            for name, state in self.states.items()
        ]
        return Status(pid=1, unix_time_s=time.time(), uptime_s=9, cell_budget=64, targets=targets)

    def _set(self, target, state):
        self.states |= dict.fromkeys([target] if target else self.states, state)

    def pause(self, target):
        self._set(target, "paused")

    def resume(self, target):
        self._set(target, "active")

    def restore(self, target):
        self.restore_ends_s = time.monotonic() + 0.1
        self._set(target, "restoring")

    def model(self, target):
        return self.loaded

    def recent_rows(self, target):
        return self.rows


@pytest.fixture
def loop():
    return Loop()


@pytest.fixture
def path(loop, tmp_path_factory):
    path = tmp_path_factory.mktemp("api") / "s"
    with serve(loop, path):
        yield path


@pytest.fixture
def curl(path):
    def ask(url, *options, body=None):
        """The status code, the body (parsed, if JSON) and any Retry-After."""
        options += ("--data-binary", "@-") if body is not None else ()
        trailer = "\n%{http_code} %header{retry-after}"
        command = ["curl", "-qsS", "--noproxy", "*", "--unix-socket", path, "-w", trailer, *options]
        text = body if isinstance(body, str) else json.dumps(body)
        done = subprocess.run(
            [*command, f"http://localhost{url}"], input=text, capture_output=True, text=True
        )
        answer, _, last = done.stdout.rpartition("\n")
        code, _, retry = last.partition(" ")
        return int(code), json.loads(answer) if answer.startswith("{") else answer, retry

    return ask
