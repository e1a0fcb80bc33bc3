"""The guest as an operator sees it: the installed package, systemctl and curl."""

import json
import subprocess
from pathlib import Path

from testkit.rig import until

DAMOND = "/usr/bin/damond"
DROP_INS = Path("/etc/damond/damond.toml.d")
AUDIT_LOG = Path("/var/log/damond/audit.jsonl")
MIB = 1 << 20
TARGET = """
[targets.holder]
unit = "holder"
warmup = "5s"
horizon = "4s"
save = "90%"
"""


def run(*command, status=0, stdin=None):
    """A command's output. With a `status` of None, any exit status will do."""
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=500)
    assert status in (None, done.returncode), f"{command}: {done.stdout}{done.stderr}"
    return done.stdout if done.returncode == 0 else done.stdout + done.stderr


def unit_property(name, unit="damond"):
    return run("systemctl", "show", "--value", "-p", name, unit).strip()


def api(url, *options, body=None):
    """The JSON answer; None while the daemon is not listening."""
    options += ("--data-binary", "@-") if body else ()
    curl = ("curl", "-qs", "--noproxy", "*", "--unix-socket", "/run/damond/damond.sock")
    answer = run(*curl, *options, f"http://localhost{url}", status=None, stdin=json.dumps(body))
    return json.loads(answer or "null")


def target():
    """The status of the one target."""
    return until(lambda: (api("/v1/status") or {}).get("targets"))[0]


def events(name):
    lines = AUDIT_LOG.read_text().split("\n")[:-1]
    return [json.loads(line) for line in lines if f'"event":"{name}"' in line]


def kdamond_count():
    return int(Path("/sys/kernel/mm/damon/admin/kdamonds/nr_kdamonds").read_text())


def cgroup_bytes(unit, file):
    return int(Path(f"/sys/fs/cgroup/system.slice/{unit}.service/{file}").read_text())
