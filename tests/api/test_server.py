import re
import socket
import threading
import time
from http.client import HTTPConnection
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families
from waitress.trigger import trigger

from damond.api.metrics import DAEMON_METRICS, TARGET_METRICS, TIER_METRICS
from damond.api.server import serve
from damond_policy.errors import DamondError

ROOT = Path(__file__).parents[2]


def test_only_the_owner_may_use_the_socket(path):
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_second_daemon_does_not_take_the_socket(loop, path, curl):
    with pytest.raises(DamondError, match="another damond"), serve(loop, path):
        pass
    assert curl("/v1/status")[0] == 200


def test_stopping_just_after_an_answer_writes_to_no_closed_pipe(loop, tmp_path, monkeypatch):
    wake, writable = trigger._physical_pull, []

    def wake_after_a_worker(self):
        wake(self)
        time.sleep(0.2)
        writable.append(not self._closed)

    monkeypatch.setattr(trigger, "_physical_pull", wake_after_a_worker)
    with serve(loop, tmp_path / "s"):
        pass
    assert writable == [True]


def test_a_killed_daemons_socket_is_replaced_and_nothing_is_left_behind(loop, tmp_path):
    path, threads = tmp_path / "s", set(threading.enumerate())
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(path))
    with serve(loop, path):
        started = set(threading.enumerate()) - threads
    for thread in started:
        thread.join(5)
    assert started
    assert not any(thread.is_alive() for thread in started)
    assert not path.exists()


def test_a_file_in_the_sockets_place_is_kept(loop, tmp_path):
    (tmp_path / "s").write_text("mine")
    with pytest.raises(DamondError, match="can't listen"), serve(loop, tmp_path / "s"):
        pass
    assert (tmp_path / "s").read_text() == "mine"


def test_a_control_acts_on_the_named_target_alone(loop, curl):
    code, status, _ = curl("/v1/pause?target=db", "-X", "POST")
    assert (code, [target["state"] for target in status["targets"]]) == (200, ["paused"])
    assert list(loop.states.values()) == ["paused", "waiting"]


@pytest.mark.parametrize(
    ("url", "options", "code"),
    [
        ("/v1/pause", [], 405),
        ("/v1/pause?target=nobody", ["-X", "POST"], 404),
        ("/v1/pause?target=", ["-X", "POST"], 404),
        ("/v1/pause?taget=db", ["-X", "POST"], 400),
        ("/v1/pause?target=db&target=x", ["-X", "POST"], 400),
        ("/v1/pause", ["-d", '{"target": "db"}'], 400),
    ],
)
def test_a_mistaken_control_changes_nothing(loop, curl, url, options, code):
    answer = curl(url, *options)
    assert (answer[0], list(answer[1])) == (code, ["error"])
    assert loop.states["db"] == "active"


def test_metrics_carry_the_status_whatever_a_target_is_called(loop, curl):
    families = {f.name: f for f in text_string_to_metric_families(curl("/metrics")[1])}
    saved = {one.labels["target"]: one.value for one in families["damond_saved_bytes"].samples}
    assert saved == dict.fromkeys(loop.states, 40 << 20)
    assert families["damond_prefetched_bytes"].type == "counter"


def test_the_alert_rules_use_metrics_that_exist(curl):
    used = set(re.findall(r"damond_\w+", (ROOT / "systemd/alerts.yml").read_text()))
    assert used
    assert used <= set(re.findall(r"^damond_\w+", curl("/metrics")[1], re.M))


def test_the_manual_lists_every_metric():
    manual = (ROOT / "docs/api.md").read_text()
    assert [
        name for name in DAEMON_METRICS | TARGET_METRICS | TIER_METRICS if f"`{name}`" not in manual
    ] == []


def test_tcp_serves_the_metrics_and_nothing_else(loop, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()

    def code(method, url):
        connection = HTTPConnection(*address)
        connection.request(method, url)
        with connection.getresponse() as response:
            connection.close()
            return response.status

    with serve(loop, tmp_path / "s", address):
        codes = [code("GET", "/metrics"), code("GET", "/v1/status"), code("POST", "/v1/pause")]
    assert codes == [200, 404, 404]
