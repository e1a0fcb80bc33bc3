"""Default settings on Redis with BGSAVE and a preloading gunicorn. One run, in this order."""

import random
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from testkit.rig import MIB, PAGE, Rig, until

WORKERS = 3


def output(*command, data=None):
    return subprocess.run(command, input=data, capture_output=True, check=False).stdout


def start(rig, name, *command):
    cgroup = rig.cgroup(name)
    server = subprocess.Popen(cgroup.wrap(*command), cwd=rig.folder, stdout=subprocess.DEVNULL)
    rig.callback(server.wait)
    rig.callback(server.kill)
    return cgroup


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("services")) as rig:
        options = "--port 0 --unixsocket redis --enable-debug-command yes --rdbcompression no"
        redis = start(rig, "redis", "redis-server", "--save", "", *options.split())
        options = f"--preload -w {WORKERS} -b unix:web -t 600 -c python:shop shop:application"
        path = f"PYTHONPATH={Path(__file__).parent}"
        web = start(rig, "web", "env", path, "/usr/bin/gunicorn", *options.split())

        def ask(*words, data=None):
            return output("redis-cli", "-s", rig.folder / "redis", *words, data=data)

        def get(page):
            return output("curl", "-s", "--unix-socket", rig.folder / "web", f"http://web/{page}")

        until(lambda: ask("ping") == b"PONG\n")
        for key in range(8):
            pages = (random.randbytes(PAGE // 4).ljust(PAGE) for _ in range(8 * MIB // PAGE))
            ask("-x", "set", str(key), data=b"".join(pages))
        ask("memory", "purge")
        until(lambda: web.anonymous_bytes() > (32 + WORKERS * 16) * MIB and get(""), 300)
        digest, sizes = ask("debug", "digest"), {one: one.untiered_bytes() for one in (redis, web)}
        for load in (
            ["redis-cli", "-s", "redis", "-r", "-1", "-i", "0.5", "getrange", "0", "0", "99"],
            ["curl", "-s", "--rate", "1/s", "--unix-socket", "web", "http://web/?[1-9999]"],
        ):
            start(rig, None, *load)
        daemon = rig.daemon(defaults={}).start("--cgroup", "redis", "--cgroup", "web")
        yield SimpleNamespace(**locals())
        daemon.show()


def wait_for_a_saving(run, cgroup, share, timeout_s):
    try:
        until(lambda: cgroup.anonymous_bytes() < (1 - share) * run.sizes[cgroup], timeout_s)
    finally:
        print(run.daemon.target(cgroup.name), (cgroup.path / "memory.stat").read_text().split())
        run.daemon.show()
    assert run.daemon.check_saving(cgroup, cgroup.name) > share - 0.05


def test_both_shrink_and_status_agrees_with_the_kernel(run):
    wait_for_a_saving(run, run.redis, 0.55, 300)
    wait_for_a_saving(run, run.web, 0.25, 120)
    status = run.daemon.target("web")
    counted_bytes = status.watched_bytes + status.skipped_bytes.get("forked", 0)
    assert counted_bytes == pytest.approx(run.web.untiered_bytes(), rel=0.1)


def test_a_snapshot_takes_no_more_memory_than_without_damond_and_the_saving_returns(run):
    used_bytes = []

    def saved():
        used_bytes.append(run.redis.anonymous_bytes())
        return b"rdb_bgsave_in_progress:0" in run.ask("info", "persistence")

    assert b"started" in run.ask("bgsave")
    until(saved, 300)
    assert b"rdb_last_bgsave_status:ok" in run.ask("info", "persistence")
    assert 0.8 < max(used_bytes) / run.sizes[run.redis] < 1.05
    wait_for_a_saving(run, run.redis, 0.55, 120)


def test_their_data_is_intact(run):
    assert [run.get("check") for _ in range(WORKERS)] == [b"intact"] * WORKERS
    assert run.ask("debug", "digest") == run.digest
